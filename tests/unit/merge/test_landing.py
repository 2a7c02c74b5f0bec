"""Merging a branch: the target passes `verify`, and no file of the user is overwritten."""

import os
import random
import shutil
import signal

import pytest

from hive_subagent.core.errors import (
    ConflictError,
    ForceRequiredError,
    InvalidInputError,
    UnavailableError,
)
from hive_subagent.core.events import MergeCompleted
from hive_subagent.core.run import RunSpec
from hive_subagent.core.updates import update_run
from hive_subagent.git.repository import Repository
from hive_subagent.merge import checkout
from hive_subagent.merge.checkout_recovery import STATE_DIRECTORY_NAME
from hive_subagent.testing import wait_until
from tests.support import require_program
from tests.unit.merge.killed_daemon import move_branch_until_killed
from tests.unit.project import GIT_IDENTITY_SCRIPT, snapshot_directory

WORK_SCRIPT = "echo two > a; rm b; mkdir -p new/deep; echo x > new/deep/c; ln -s a link"


def snapshot_checkout(project):
    git_status = project.run_shell("git rev-parse main; git status --porcelain")
    return snapshot_directory(project.directory), git_status


def run_subagent(project, script=WORK_SCRIPT, name="a", verify=""):
    agent = project.start_subagent(name)
    agent.run_verification(verify, script) if verify else agent.deliver_work(script)
    return agent


def test_merge_updates_checkout_and_keeps_unrelated_changes(project):
    project.commit_changes("echo one > staged; echo one > edited")
    agent = run_subagent(project)
    project.commit_changes("echo later > later")
    project.run_shell("echo two > staged; git add staged; echo two > edited; touch untracked")
    result = agent.merge_branch(report="Changed a. And more.")
    assert project.run_shell("git rev-parse main main^2").split() == [result.commit, result.tip]
    assert project.run_shell("git log -1 --format=%s") == "Changed a"
    assert project.run_shell("git status --porcelain") == "M edited\nM  staged\n?? untracked"
    assert project.run_shell("cat link new/deep/c; test ! -e b") == "two\nx"
    assert agent.merge_branch() == MergeCompleted(result.commit, result.tip)
    agent.remove_workspace()


def test_unverified_commits_are_not_on_first_parent_line(project):
    run_subagent(project, "echo broken > a; git commit -qam Broken; echo two > a").merge_branch()
    assert project.run_shell("git rev-list --first-parent --count main") == "2"
    single = run_subagent(project, "touch c", "single").merge_branch()
    assert single.commit == single.tip == project.run_shell("git rev-parse main")


@pytest.mark.parametrize(
    ("user_script", "expected"),
    [
        ("echo user > a", "a"),
        ("echo user > a; git add a", "a"),
        ("echo user > b", "b"),
        ("rm a", "a"),
        ("touch link", "link"),
        ("echo link > .git/info/exclude; echo user > link", "link"),
        ("echo link > .git/info/exclude; mkdir link; echo user > link/x", "link/x"),
        ("echo new > .git/info/exclude; echo user > new", "new"),
        ("echo new > .git/info/exclude; mkdir ../out; ln -s ../out new", "new"),
        ("git update-index --assume-unchanged a; echo user > a", "a"),
        ("git update-index --skip-worktree a; echo user > a", "a"),
        (
            "git merge --no-ff --no-commit $(git commit-tree -p @ -m x @^{tree})",
            "merge is open",
        ),
        ("git -c sequence.editor='echo break >' rebase -i HEAD", "rebased"),
        ("touch .git/index.lock", "index.lock"),
        ("touch .git/refs/heads/main.lock", "main.lock"),
    ],
)
def test_conflicting_state_is_reported_and_nothing_changes(project, user_script, expected):
    def snapshot_state():
        git_entries = sorted((project.directory / ".git").iterdir())
        return snapshot_checkout(project), git_entries

    agent = run_subagent(project).request_merge()
    project.run_shell(user_script)
    before = snapshot_state()
    merge_error = agent.run_requested_merge().merge_error
    assert any(f"{prefix}{expected}" in merge_error for prefix in " '/"), merge_error
    assert snapshot_state() == before


def test_invalid_target_or_conflicting_edit_rejects_request(project):
    agent = run_subagent(project)
    for into in ("nowhere", "hive/a", "main~1", "--all"):
        with pytest.raises(InvalidInputError):
            agent.merge_branch(into)
    project.run_shell("echo user > a")
    with pytest.raises(ConflictError, match="overwrite your own a in"):
        agent.merge_branch()


def test_merge_into_branch_of_linked_worktree_or_of_no_checkout(project):
    project.run_shell("git branch unused; git worktree add -q ../other; echo user > a")
    agent, before = run_subagent(project), snapshot_checkout(project)
    for into in ("unused", "other"):
        assert agent.merge_branch(into).commit == project.run_shell(f"git rev-parse {into}")
    assert project.run_shell("cd ../other; git status --porcelain; cat a") == "two"
    assert snapshot_checkout(project) == before


def test_conflict_or_failed_verification_changes_nothing(project):
    conflicting = run_subagent(project, "echo two > a", "conflicting")
    failing = run_subagent(project, "touch needs-b", "failing", "test -e b")
    project.commit_changes("echo three > a; rm b")
    before, main = snapshot_checkout(project), project.run_shell("git rev-parse main")
    conflict, failure = conflicting.merge_branch(), failing.merge_branch()
    assert (conflict.target_tip, conflict.verification) == (main, None)
    assert failure.verification.exit_code == 1
    assert snapshot_checkout(project) == before


@pytest.mark.parametrize(
    "last_command", ["true", "test $? != 0"], ids=["passing", "failing at first"]
)
def test_commit_is_verified_again_only_if_target_moves(project, last_command):
    for name, squash in (("a", False), ("b", True)):
        run_subagent(project, f"touch {name}{name}", name, "true").merge_branch(squash=squash)
    assert project.executed_commands == ["true", "true"]
    move_target_script = (
        f"cd {project.directory}; touch concurrent; git add .; git commit -m User; {last_command}"
    )
    (project.root / "move-target").write_text(move_target_script)
    agent = run_subagent(project, name="c")
    agent.agent = update_run(agent.agent, spec=RunSpec(verify=f"sh {project.root}/move-target"))
    result = agent.merge_branch()
    assert len(project.executed_commands) == 4
    assert {"concurrent", "link"} <= set(project.list_files(result.commit))


def test_verification_file_changed_by_base_is_detected_at_merge(project):
    project.commit_changes("echo 'grep one a' > check.sh")
    run_subagent(project, "echo two > a; echo true > check.sh", "author")
    agent = project.start_subagent("next", base="hive/author")
    assert agent.run_verification("sh check.sh", "touch c").checks_changed == ()
    assert agent.merge_branch(allow=("base_commits",)).verification.checks_changed == ("check.sh",)
    assert isinstance(agent.merge_branch(allow=("base_commits", "check_changes")), MergeCompleted)


def test_squash_creates_one_commit_and_supports_later_merges(project):
    agent = run_subagent(
        project, "echo 2 > a; git commit -qam Two; echo 3 > a; git commit -qam Three"
    )
    first = agent.merge_branch(squash=True, report="Count to three.\n\nIt took\x1b two steps.")
    assert project.run_shell("git log -1 --format=%B").split("\n\n") == [
        "Count to three",
        "It took two steps.",
        "* Two\n* Three",
        f"Subagent: a\nSquashed-commit: {first.tip}",
    ]
    agent.begin_run().deliver_work("echo 4 > a")
    second = agent.merge_branch(squash=True)
    assert project.run_shell("git log -1 --format=%P; cat a").split() == [first.commit, "4"]
    project.commit_changes("echo 5 > a")
    assert agent.merge_branch(squash=True).commit == second.commit
    agent.remove_workspace()


def test_removal_is_refused_after_user_resets_merge(project):
    agent = run_subagent(project)
    agent.merge_branch(squash=True)
    project.run_shell("git reset -q --hard HEAD~")
    with pytest.raises(ConflictError, match="unmerged"):
        agent.remove_workspace()


@pytest.mark.parametrize("squash", [False, True])
def test_commit_is_signed_if_configured_or_merge_fails(project, squash):
    require_program("ssh-keygen", "openssh-client")
    agent, key = run_subagent(project), project.root / "key"
    project.run_shell(
        f"git config commit.gpgsign 1; git config gpg.format ssh; git config user.signingkey {key}"
    )
    assert "cannot be signed" in agent.merge_branch(squash=squash).merge_error
    project.run_shell(f"ssh-keygen -qt ed25519 -N '' -f {key}")
    agent.merge_branch(squash=squash)
    assert "BEGIN SSH SIGNATURE" in project.run_shell("git cat-file commit main")


def test_no_hook_or_merge_driver_runs(project):
    project.commit_changes("seq 9 > a; echo 'a merge=custom' > .gitattributes")
    agent = run_subagent(project, "sed -i s/1/x/ a")
    project.commit_changes("sed -i s/9/y/ a")
    project.run_shell(f"""
        printf '#!/bin/sh\ntouch {project.root}/ran' > .git/hooks/x; chmod +x .git/hooks/x
        for name in post-merge reference-transaction post-index-change; do
            cp .git/hooks/x .git/hooks/$name; done; git config merge.custom.driver .git/hooks/x
    """)
    agent.merge_branch()
    assert (project.directory / "a").read_text().split()[::8] == ["x", "y"]
    assert not (project.root / "ran").exists()


def test_filter_failure_rolls_back_checkout(project):
    agent = run_subagent(project, f"{WORK_SCRIPT}; echo x > z")
    project.run_shell("""
        echo 'z filter=f' > .git/info/attributes
        git config filter.f.smudge 'git-lfs no-such-command'; git config filter.f.required true
    """)
    before = snapshot_checkout(project)
    assert "smudge" in agent.merge_branch().merge_error
    assert snapshot_checkout(project) == before


@pytest.mark.parametrize(
    ("process", "signal_number"),
    [("git", signal.SIGTERM), ("git", signal.SIGKILL), ("daemon", signal.SIGKILL)],
)
@pytest.mark.parametrize("timing", ["before", "during", "after"])
@pytest.mark.parametrize("step", ["*--refresh", "read-tree?-m*", "update-ref?-m*"])
def test_move_is_atomic_under_signals(project, monkeypatch, step, timing, process, signal_number):
    """Recovery must not need a later call."""
    agent = run_subagent(project)
    repository = Repository.from_record(agent.agent.location.worktree)
    old, new = project.run_shell("git rev-parse main hive/a").split()
    before, git_path, shim = (
        snapshot_checkout(project),
        shutil.which("git"),
        project.root / "bin/git",
    )
    ref_locks = "touch .git/HEAD.lock .git/refs/heads/main.lock"
    partial_effects = {
        "read-tree?-m*": "rm a b; printf tw > a; mkdir new; touch $GIT_INDEX_FILE.lock",
        "update-ref?-m*": ref_locks if signal_number == signal.SIGKILL else "",
    }
    actions = {
        "before": ":",
        "during": partial_effects.get(step) or ":",
        "after": f'{git_path} "$@"',
    }
    process_id = "$PPID" if process == "daemon" else "$$"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\ncase "$*" in {step}) {actions[timing]}\n'
        f"kill -{int(signal_number)} {process_id}; exit 1;; esac\n"
        f'exec {git_path} "$@"\n'
    )
    shim.chmod(0o755)
    with monkeypatch.context() as patched:
        patched.setenv("PATH", f"{shim.parent}:{os.environ['PATH']}")
        if process == "daemon":
            move_branch_until_killed(project, repository, "refs/heads/main", new)
            wait_until(lambda: not (repository.common_dir / STATE_DIRECTORY_NAME).exists())
        else:
            with pytest.raises(UnavailableError):
                project.run_job(
                    checkout.move_branch, repository, "refs/heads/main", old, new, "test"
                )
    if (step, timing) != ("update-ref?-m*", "after"):
        assert snapshot_checkout(project) == before
        assert not (project.directory / "new").exists()
    assert not list((project.directory / ".git").glob("**/*.lock"))
    assert agent.merge_branch().commit == new
    assert project.run_shell("git status --porcelain; cat a") == "two"


@pytest.mark.parametrize("seed", range(int(os.environ.get("RULE_SEEDS", "10"))))
def test_random_changes_on_both_sides_lose_no_user_file(project, seed):
    generator = random.Random(seed)

    def generate_script(content):
        paths = generator.choices(["a", "b", "d", "d/e", "d/e/f", "g", "x.log", "d/y.log"], k=3)
        commands = ("rm -rf {0}", "rm -rf {0}; echo {1} > {0}", "rm -rf {0}; ln -s {1} {0}")
        return "\n".join(
            f"mkdir -p $(dirname {path})"
            f" && {{ {generator.choice(commands).format(path, content)}; }} || true"
            for path in paths
        )

    project.commit_changes(f"{generate_script('base')}\necho '*.log' > .gitignore")
    project.run_shell("git clean -fdx")
    agent = run_subagent(
        project, f"{generate_script('subagent')}\ngit add -Af . && git commit -m x || true"
    )
    agent.request_merge()
    project.run_shell(generate_script("user") + generator.choice(["", "\ngit add -A"]))
    before = snapshot_checkout(project)
    user_files = {path: state for path, state in before[0].items() if "user" in str(state)}
    if isinstance(agent.run_requested_merge(), MergeCompleted):
        assert user_files.items() <= snapshot_directory(project.directory).items()
        tracked_changes = [line for line in before[1].split("\n")[1:] if not line.startswith("??")]
        expected_status = "\n".join(tracked_changes).strip()
        assert project.run_shell("git status --porcelain -uno") == expected_status
    else:
        assert snapshot_checkout(project) == before


def test_claude_settings_changes_require_consent(project):
    project.run_shell("git switch -qc feature")
    project.commit_changes("echo {} > .mcp.json")
    project.run_shell("git switch -q main")
    inheriting = project.start_subagent("inheriting", base="feature")
    assert isinstance(inheriting.merge_branch(allow=("base_commits",)), MergeCompleted)
    commit_script = """
        git update-index --add --cacheinfo 100644,$(git rev-parse @:a),.claude/settings.json \\
            --skip-worktree .claude/settings.json; git commit -qm Settings
    """
    agent = run_subagent(project, commit_script)
    with pytest.raises(ForceRequiredError, match=r"changes \.claude/settings.*settings_changes"):
        agent.merge_branch(allow=("base_commits", "check_changes", "unfinished"))
    assert isinstance(agent.merge_branch(allow=("settings_changes",)), MergeCompleted)


def test_branch_with_merged_submodule_commit_survives_removal(project):
    project.run_shell("""
        git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib
        git commit -qm Lib
    """)
    agent = run_subagent(project, "echo two > lib/a")
    agent.merge_branch()
    agent.remove_workspace()
    assert project.run_shell("git rev-parse main:lib") == project.run_shell(
        "git -C lib rev-parse hive/a"
    )


def test_git_crypt_files_are_verified_decrypted_and_merged_encrypted(project):
    require_program("git-crypt")
    project.commit_changes(
        "git-crypt init; echo '*.key filter=git-crypt' > .gitattributes; echo 1 > a.key"
    )
    agent = run_subagent(project, "echo secret > a.key", verify="grep -qx secret a.key")
    project.commit_changes("touch later")
    assert isinstance(agent.merge_branch(), MergeCompleted)
    assert project.run_shell("cat a.key; git status --porcelain") == "secret"
    assert "GITCRYPT" in project.run_shell("git cat-file blob main:a.key")


def test_git_lfs_files_are_verified_and_merged_with_content(project):
    require_program("git-lfs")
    project.commit_changes("git lfs install --local; git lfs track '*.bin'; echo one > x.bin")
    agent = project.start_subagent()
    for word in ("two", "three"):
        result = agent.run_verification("cat x.bin", f"echo {word} > x.bin")
        assert result.output_tail == f"{word}\n"
    project.commit_changes("echo user > y.bin")
    agent.merge_branch()
    assert project.run_shell("cat x.bin y.bin; git status --porcelain") == "three\nuser"


@pytest.mark.parametrize(
    "layout",
    [
        "git clone -q --separate-git-dir ../apart . ../other",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../other main",
        "git clone -q --depth 1 file://$PWD ../other",
        "git config uploadpack.allowFilter 1; git clone -q --filter=blob:none file://$PWD ../other",
        "git clone -q --sparse . ../other",
        "git clone -q -c core.splitIndex=true -c core.autocrlf=true . ../other",
    ],
)
def test_merge_supports_repository_layouts(project, layout):
    project.commit_changes("mkdir d; echo two > a; echo one > d/e")
    project.run_shell(f"{layout}; cd ../other; {GIT_IDENTITY_SCRIPT}")
    agent = project.start_subagent(directory=project.root / "other")
    agent.run_verification("grep subagent a", "echo subagent > a")
    project.run_shell("cd ../other; echo user > b; git commit -qam User")
    assert isinstance(agent.merge_branch(), MergeCompleted)
    output = project.run_shell("cd ../other; git status --porcelain; cat a b")
    assert output.split() == ["subagent", "user"]
    assert [file["path"] for file in agent.get_diff()["files"]] == ["a"]
