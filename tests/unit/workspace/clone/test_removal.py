"""Removal without `force` deletes no only copy of any work, and succeeds if there is none."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_subagent.core.errors import ConflictError, ForceRequiredError
from hive_subagent.git.repository import discover_repository
from hive_subagent.host.ray.daemon.branches import BranchReplica
from hive_subagent.workspace.clone import edit_log
from hive_subagent.workspace.clone.branch import Branch
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell

COMMIT = "git add -A && git commit -qm Work"
COMMIT_NEW_FILE = f"echo work > new; {COMMIT}"


@pytest.mark.parametrize(
    ("script", "expected_text"),
    [
        ("touch new", "uncommitted files: new"),
        ("echo x > a; git add a; git show HEAD:a > a", "uncommitted files: a"),
        ("git update-index --assume-unchanged a; echo x > a", "uncommitted files: a"),
        ("git init -q app; touch app/x", "uncommitted files: app/"),
        (COMMIT_NEW_FILE, "its own hive/a"),
        (f"git checkout -qb side; {COMMIT_NEW_FILE}; git checkout -q hive/a", "branch side"),
        (f"git checkout -q main; {COMMIT_NEW_FILE}; git checkout -q hive/a", "branch main"),
        (f"{COMMIT_NEW_FILE}; git tag kept; git reset -q --hard HEAD~", "tag kept"),
        (f"git checkout -q --detach; {COMMIT_NEW_FILE}", "HEAD"),
        (f"git checkout -q --detach; {COMMIT_NEW_FILE}; git checkout -q hive/a", "on no branch"),
        ("echo x > a; git stash -q", "stash@{0}"),
        ("touch new; git stash -qu", "stash@{0}"),
        (f"{COMMIT_NEW_FILE}; rm ../.a/memory.json", "cannot be checked"),
    ],
)
def test_work_anywhere_in_clone_requires_force(project, script, expected_text):
    agent = project.start_subagent()
    agent.run_shell(script)
    with pytest.raises(ConflictError) as refusal:
        agent.remove_workspace()
    assert expected_text in refusal.value.message
    assert agent.directory.exists()
    agent.remove_workspace(force=True)
    assert not list(agent.directory.parent.iterdir())
    assert project.run_shell("git branch --format='%(refname:short)'") == "main"


def get_refusal(agent):
    with pytest.raises(ForceRequiredError) as refusal:
        agent.remove_workspace()
    return refusal.value.extra_fields


def assert_ignored_work(agent, expected_paths):
    """Assert that the notes and `remove` both name exactly `expected_paths`."""
    notes = edit_log.get_ignored_edit_notes(agent.steps.clone)
    if expected_paths:
        assert [note.rpartition(": ")[2] for note in notes] == [f"{expected_paths}."]
        assert get_refusal(agent)["at_stake"].endswith(f"that git ignores: {expected_paths}")
    else:
        assert notes == []
    agent.remove_workspace(force=bool(expected_paths))
    assert not agent.directory.exists()


@pytest.mark.parametrize(
    ("script", "expected_paths"),
    [
        ("mkdir lib; cat > lib/util.py <<EOF\nwork\nEOF", "lib/util.py"),
        ("mkdir -p lib/__pycache__; touch lib/a.py lib/__pycache__/a.pyc", "lib/a.py"),
        ("mkdir -p src/lib; touch src/new.py src/lib/a.py src/.env", "src/.env, src/lib/a.py"),
        ("mkdir lib; cd lib; touch $(seq 21)", "lib/"),
        ("mkdir lib; touch lib/a.py; chmod 0 lib", "lib" if os.geteuid() else "lib/a.py"),
        ("mkdir lib; echo x > lib/a.py; ln -s $PWD/lib ../../project", "lib/a.py"),
        ("mkdir lib; echo x > lib/a.py; cp -r lib ../../project", ""),
        ("mkdir -p node_modules/x src/__pycache__; touch node_modules/x/a src/__pycache__/a", ""),
        ("cp a .env", ""),
        ("mkdir -p lib/empty; mkfifo lib/pipe", ""),
    ],
)
def test_ignored_file_is_work_unless_regenerable(project, script, expected_paths):
    project.commit_changes("printf '%s\\n' lib .env node_modules __pycache__ > .gitignore")
    agent = project.start_subagent()
    agent.deliver_work(script)
    assert_ignored_work(agent, expected_paths)


def test_ignored_file_in_submodule_is_work(project):
    project.commit_changes("echo lib > .gitignore")
    project.commit_changes(
        "git clone -q . ../sub; git -c protocol.file.allow=always submodule -q add ../sub"
    )
    agent = project.start_subagent()
    agent.deliver_work("mkdir sub/lib; echo x > sub/lib/util.py")
    assert_ignored_work(agent, "lib/util.py")


@pytest.mark.parametrize(
    ("name", "later_script", "is_work"),
    [
        ("node_modules/x/index.js", ":", True),
        ("node_modules/x/index.js", "rm -r node_modules/x", False),
        ("node_modules/x/index.js", "cp -r node_modules ../../project", False),
        (".git/COMMIT_EDITMSG", ":", False),
    ],
)
def test_file_tool_edit_in_regenerable_directory_is_work(project, name, later_script, is_work):
    project.commit_changes("echo node_modules > .gitignore; mkdir -p node_modules/x")
    agent = project.start_subagent()
    edit_log.record_edited_path(agent.steps.clone, agent.directory / name)
    agent.deliver_work(f"echo x | tee node_modules/x/installed.js > {name}; {later_script}")
    assert_ignored_work(agent, name if is_work else "")


@pytest.mark.parametrize(
    ("script", "expected_paths"),
    [
        (":", ""),
        ("echo generated > gen/client.py", ""),
        ("echo handmade. > gen/client.py", "gen/client.py"),
        ("touch gen/extra.py", "gen/extra.py"),
        ("echo DEBUG=1 >> .env", ".env"),
    ],
)
@pytest.mark.parametrize("has_setup", [False, True])
def test_setup_output_and_copies_are_work_only_if_changed(
    project, has_setup, script, expected_paths
):
    generate = "mkdir gen; echo generated > gen/client.py"
    project.commit_changes(
        "printf '%s\\n' gen .env | tee .gitignore > .worktreeinclude; echo A=1 > .env"
    )
    if has_setup:
        agent = project.start_subagent(setup=generate)
        agent.run_setup(generate)
    else:
        project.run_shell(generate)
        agent = project.start_subagent()
    project.run_shell("echo A=2 > .env; rm -rf gen")
    agent.deliver_work(script)
    assert_ignored_work(agent, expected_paths)


def test_refusal_names_every_kind_of_work(project):
    project.commit_changes("echo lib > .gitignore")
    agent = project.start_subagent()
    agent.deliver_work(f"for n in 1 2 3; do touch $n; {COMMIT}; done")
    agent.run_shell("echo x > a; git stash -q; touch 'Dr. No'; mkdir lib; touch lib/util.py")
    assert get_refusal(agent)["at_stake"].split("; ") == [
        "hive/a has 3 unmerged commits",
        f"{agent.directory} has unmerged work in stash@{{0}}",
        f"{agent.directory} has uncommitted files: Dr. No",
        f"{agent.directory} has files that git ignores: lib/util.py",
    ]


@pytest.mark.parametrize(
    "script",
    ["echo other > new", "echo ignored > lib/a", "echo other > app/a", "git commit -q --amend -mB"],
)
def test_at_stake_id_changes_only_with_the_work(project, script):
    project.commit_changes("echo lib > .gitignore")
    agent = project.start_subagent()
    agent.run_shell(f"{COMMIT_NEW_FILE}; git init -q app")
    agent.run_shell("mkdir lib; echo x | tee new > app/a; echo y > lib/a")
    before = get_refusal(agent)
    project.commit_changes("touch unrelated")
    assert get_refusal(agent) == before
    agent.run_shell(script)
    after = get_refusal(agent)
    assert after["at_stake"] == before["at_stake"]
    assert after["at_stake_id"] != before["at_stake_id"]


def test_refusal_counts_commits_shared_with_base_branch(project):
    lower = project.start_subagent("a")
    lower.deliver_work(f"for n in 1 2 3 4 5; do touch $n; {COMMIT}; done")
    upper = project.start_subagent("b", base="hive/a")
    upper.deliver_work(COMMIT_NEW_FILE)
    before = get_refusal(upper)
    assert before["at_stake"] == "hive/b has 6 unmerged commits (5 also on hive/a)"
    lower.remove_workspace()
    after = get_refusal(upper)
    assert after["at_stake"] == "hive/b has 6 unmerged commits"
    assert after["at_stake_id"] != before["at_stake_id"]


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(
    ("merge_script", "undo_script"),
    [
        ("git merge -q hive/a", "git reset -q --hard HEAD~"),
        ("git merge -q --squash hive/a; git commit -qm Squashed", "git reset -q --hard HEAD~"),
        ("git merge -q hive/a", "git rebase -q --onto HEAD~ HEAD main"),
        ("git merge -q hive/a", "git commit -q --amend -m B; git reset -q --hard HEAD~"),
    ],
)
def test_last_copy_of_an_undone_merge_is_a_conflict(project, merge_script, undo_script, order):
    agents = {"a": project.start_subagent("a")}
    agents["a"].deliver_work(COMMIT_NEW_FILE)
    project.run_shell(merge_script)
    agents["b"] = project.start_subagent("b")
    project.run_shell(undo_script)
    first, last = order
    agents[first].remove_workspace()
    assert get_refusal(agents[last])["at_stake"] == f"hive/{last} has 1 unmerged commit"
    assert project.run_shell(f"git show hive/{last}:new") == "work"


@pytest.mark.parametrize(
    "rewrite_script",
    [
        "for n in 1 2; do echo $n > b; git commit -qa --amend -m Amended; done",
        f"git checkout -qb upstream HEAD~; touch c; {COMMIT}; git rebase -q upstream main",
    ],
)
def test_base_that_the_user_rewrote_is_not_at_stake(project, rewrite_script):
    project.commit_changes("echo two > b")
    idle, agent = project.start_subagent("idle"), project.start_subagent()
    agent.deliver_work(COMMIT_NEW_FILE)
    project.run_shell(rewrite_script)
    assert get_refusal(agent)["at_stake"] == "hive/a has 1 unmerged commit"
    project.run_shell("git cherry-pick hive/a")
    agent.remove_workspace()
    idle.remove_workspace()
    assert project.run_shell("git branch --list 'hive/*'") == ""


def test_refusal_on_ray_names_the_work_on_both_machines(project):
    """`project` is the node's repository. The calls are those of a removal on Ray."""
    daemon_repository = project.root / "clone"
    project.run_shell(
        f"git clone -q . {daemon_repository}; cd {daemon_repository}; {GIT_IDENTITY_SCRIPT}"
    )
    lower = project.start_subagent("a")
    lower.deliver_work("touch lower")
    upper = project.start_subagent("b", base="hive/a")
    upper.deliver_work("touch upper")
    upper.run_shell("touch uncommitted")
    lineage = project.run_shell("git rev-list hive/b").split()
    run_shell(f"git fetch -q {project.directory} hive/a:hive/a hive/b", daemon_repository)
    branch = Branch(
        project.run_job(discover_repository, daemon_repository), "hive/b", upper.agent.session_id
    )
    replica = BranchReplica(branch, lineage[0], lineage)
    project.run_job(replica.receive_pack, b"")
    run_shell(f"git switch -q hive/b; {COMMIT_NEW_FILE}; git switch -q main", daemon_repository)

    merged_commits = project.run_job(replica.list_merged_commits, None)
    remote_losses = pickle.loads(pickle.dumps(project.run_job(replica.list_losses)))
    with pytest.raises(ForceRequiredError) as refusal:
        project.run_job(upper.steps.remove_workspace, False, merged_commits, remote_losses)
    fields = pickle.loads(pickle.dumps(refusal.value)).extra_fields
    assert fields == refusal.value.extra_fields
    assert fields["at_stake"].split("; ") == [
        "hive/b has 2 unmerged commits (1 also on hive/a)",
        "hive/b has 1 unmerged commit on the daemon's machine",
        f"{upper.directory} has uncommitted files: uncommitted",
    ]


def test_commit_on_copied_ref_is_backed_up_on_refresh(project):
    agent = project.start_subagent()
    agent.run_shell(f"git checkout -q main; {COMMIT_NEW_FILE}; git checkout -q hive/a")
    source_tip = project.run_shell("git rev-parse main")
    assert agent.begin_run().run_shell("git rev-parse main") == source_tip
    with pytest.raises(ConflictError, match="refs/kept/"):
        agent.remove_workspace()


SQUASH = "git merge -q --squash hive/a; git commit -qm Squashed"
EDIT_NEARBY_LINE = f"sed -i 4s/.*/user/ long; {COMMIT}"


@pytest.mark.parametrize(
    "merge_script",
    [
        "git merge -q hive/a",
        SQUASH,
        f"{EDIT_NEARBY_LINE}; {SQUASH}",
        f"{EDIT_NEARBY_LINE}; {SQUASH}; git rm -q new long; {COMMIT}",
        f"{EDIT_NEARBY_LINE}; git cherry-pick main..hive/a",
        "git checkout -q hive/a -- .; touch more; rm b; git add -A; git commit -qm Mixed",
        "git tag keep hive/a",
        "git checkout -q --detach hive/a",
    ],
)
def test_merged_work_needs_no_force(project, merge_script):
    project.commit_changes("seq 20 > long")
    agent = project.start_subagent()
    edit_script = f"sed -i 6s/.*/work/ long; {COMMIT}"
    agent.deliver_work(f"{COMMIT_NEW_FILE}; git branch backup; {edit_script}; rm b")
    with pytest.raises(ConflictError, match="3 unmerged commits"):
        agent.remove_workspace()
    project.run_shell(merge_script)
    agent.remove_workspace()
    assert not agent.directory.exists()


@pytest.mark.parametrize(
    "merge_script", ["git cherry-pick hive/a~", "git checkout -q hive/a -- new"]
)
def test_partially_merged_work_requires_force(project, merge_script):
    agent = project.start_subagent()
    agent.deliver_work(f"{COMMIT_NEW_FILE}; echo more > a")
    project.run_shell("touch other; git add other; git commit -qm Other")
    project.run_shell(f"{merge_script}; git commit -qm Part || :")
    with pytest.raises(ConflictError):
        agent.remove_workspace()


def test_source_history_and_regenerable_files_need_no_force(project):
    project.commit_changes("echo build > .gitignore; git branch topic")
    agent = project.start_subagent()
    agent.deliver_work(
        "mkdir -p build/ro; touch build/ro/x; chmod -R a-w build; git checkout -q topic"
    )
    project.run_shell("git branch -qD topic; echo other > b; git commit -qa --amend -m Rewritten")
    agent.remove_workspace()
    assert not list(agent.directory.parent.iterdir())


def test_concurrent_removals_keep_last_copy_of_shared_work(project):
    author = project.start_subagent("author")
    author.deliver_work(COMMIT_NEW_FILE)
    reviewer = project.start_subagent("review", base="hive/author", read_only=True)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(agent.remove_workspace) for agent in (author, reviewer)]
        errors = [future.exception() for future in futures]
    assert sorted(type(error).__name__ for error in errors) == ["ForceRequiredError", "NoneType"]
    assert project.run_shell("git log --all --format=%s -- new") == "Work"


@pytest.mark.parametrize("force", [False, True])
def test_only_daemon_owned_branch_and_directory_are_deleted(project, force):
    agent = project.start_subagent()
    shutil.rmtree(agent.directory)
    project.run_shell(f"git branch -qD hive/a; git worktree add -qb hive/a {agent.directory}")
    agent.run_shell(f"{COMMIT_NEW_FILE}; git checkout -q --detach; touch theirs")
    agent.remove_workspace(force)
    assert agent.run_shell("git status --short; git log -1 --format=%s hive/a") == "?? theirs\nWork"
