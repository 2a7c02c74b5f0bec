"""The source branch receives all of a run's work, and never incomplete work."""

import shutil

import pytest

from hive_subagent.processes import jobs
from hive_subagent.workspace.clone import branch

COMMIT = "git add -A && git commit -qm Work"
CONFLICT = f"echo theirs > a; {COMMIT}"


@pytest.mark.parametrize(
    "script",
    [
        "touch new",
        f"touch new; {COMMIT}",
        f"git checkout -qb feature; touch new; {COMMIT}",
        "git checkout -qb feature; touch new",
        f"git checkout -q main; touch new; {COMMIT}",
        f"git checkout -q --detach; touch new; {COMMIT}",
        f"touch new; {COMMIT}; git checkout -q HEAD~",
        f"touch new; {COMMIT}; git checkout -q main",
        f"git checkout -qb other; git branch -qD hive/a; touch new; {COMMIT}",
        "touch new; git stash -qu; git tag v1; git stash pop -q",
    ],
)
def test_work_is_delivered_from_any_head(project, script):
    refs_before = project.run_shell("git for-each-ref")
    agent = project.start_subagent()
    result = agent.deliver_work(script)
    assert (result.commit_error, result.changes.paths) == (None, ("new",))
    assert project.list_files("hive/a") == ["a", "b", "new"]
    assert project.run_shell("git for-each-ref | grep -v hive/a") == refs_before
    assert agent.begin_run().deliver_work().changes.paths == ("new",)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_edit_hidden_by_index_flag_is_delivered(project, flag):
    project.start_subagent().deliver_work(f"git update-index {flag} a; echo hidden > a")
    assert project.run_shell("git show hive/a:a") == "hidden"


@pytest.mark.parametrize(
    ("script", "expected_text"),
    [
        (f"{CONFLICT}; git rebase main || :", "a rebase is still open"),
        (f"{CONFLICT}; git rebase --apply main || :", "a rebase is still open"),
        (f"{CONFLICT}; git merge main || :", "a merge is still open"),
        (f"{CONFLICT}; git merge main || git add -A", "a merge is still open"),
        (f"{CONFLICT}; git cherry-pick main || :", "a cherry-pick is still open"),
        ("git bisect start main HEAD", "a bisect is still open"),
        ("echo theirs > a; git stash -q; git merge -q main; git stash pop || :", "a still have"),
        (f"{CONFLICT}; git merge main || {{ {COMMIT}; }}", "conflict markers in a"),
        (f"{CONFLICT}; git merge main || git reset -q", "conflict markers in a"),
        ("git show main:a > a; touch .git/index.lock", "a git command was killed"),
        (f"{CONFLICT}; git checkout -q HEAD~; touch new", "HEAD has work that hive/a lacks"),
    ],
)
@pytest.mark.parametrize("is_final", [True, False])
def test_incomplete_work_leaves_branch_unchanged(project, script, expected_text, is_final):
    agent = project.start_subagent()
    tip_before = project.run_shell("git rev-parse hive/a")
    project.commit_changes("echo ours > a")
    agent.begin_run()
    if is_final:
        assert expected_text in agent.deliver_work(script).commit_error.message
    else:
        assert expected_text in agent.interrupt_run(script).notes[0]
    assert project.run_shell("git rev-parse hive/a") == tip_before


def test_next_run_can_continue_open_rebase(project):
    agent = project.start_subagent()
    agent.deliver_work(f"{CONFLICT}; touch later; {COMMIT}")
    project.commit_changes("echo ours > a")
    agent.begin_run().interrupt_run("git rebase main || :")
    result = agent.begin_run().deliver_work("echo both > a; git add a; git rebase --continue")
    assert (result.changes.commit_count, result.changes.paths) == (2, ("a", "later"))
    assert result.notes == ()


def test_intended_conflict_markers_are_committed(project):
    write_markers = "printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n' > sample"
    script = f"{write_markers}; echo 'sample conflict-marker-size=32' > .gitattributes"
    assert project.start_subagent().deliver_work(script).commit_error is None
    write_heading = "printf 'License\\n=======\\n' > README.rst"
    assert project.start_subagent("b").deliver_work(write_heading).commit_error is None


def test_setup_output_is_committed_only_if_edited(project):
    project.commit_changes("echo node_modules/ > .gitignore")
    agent = project.start_subagent(setup="below")
    agent.run_setup(
        f"ln -s {project.directory}/node_modules .; echo changed > a; rm b; mkdir gen env"
        "; touch gen/x 'odd [name]*' env/pyvenv.cfg"
    )
    assert agent.deliver_work(f"touch mine env/later; {COMMIT}").changes.paths == ("mine",)
    result = agent.begin_run().deliver_work("echo edited > a; echo edited > gen/x; touch gen/y")
    assert result.changes.paths == ("a", "gen/x", "gen/y", "mine")


def test_interrupted_setup_commits_nothing(project):
    agent = project.start_subagent(setup="below")
    agent.interrupt_run("touch half-installed")
    assert project.list_files("hive/a") == ["a", "b"]
    agent.remove_workspace()


def test_copied_file_is_rejected_in_any_commit(project):
    project.commit_changes("echo .env | tee .gitignore > .worktreeinclude; echo secret > .env")
    script = "git add -f .env; git commit -qm Oops; git rm -q --cached .env; git commit -qm Undo"
    failure = project.start_subagent().deliver_work(script).commit_error
    assert "its commits contain .env" in failure.message
    assert project.run_shell("git rev-list --count main..hive/a") == "0"


def test_rewrite_that_drops_changes_creates_backup_ref(project):
    agent = project.start_subagent()
    agent.deliver_work("touch first")
    amend_script = "echo more > first; git commit -qa --amend -m Better"
    assert agent.begin_run().deliver_work(amend_script).notes == ()
    result = agent.begin_run().deliver_work("git reset -q --hard HEAD~")
    assert "It dropped its changes to first" in result.notes[0]
    assert agent.run_shell(f"git show {result.notes[0].split()[-1][:-1]}:first") == "more"


def test_commit_fails_if_all_work_is_outside_branch(project):
    agent = project.start_subagent()
    failure = agent.deliver_work("echo x > a; git stash -q").commit_error
    assert "there is work in stash@{0}" in failure.message
    notes = agent.deliver_work("touch new").notes
    assert notes == ("Only in the worktree, not on hive/a: stash@{0}.",)


def test_nested_repository_fails_commit_and_other_files_are_saved(project):
    agent = project.start_subagent()
    script = "touch new; git init -q app; touch app/main.py"
    assert "the files in app/" in agent.deliver_work(script).commit_error.message
    assert agent.interrupt_run().changes.paths == ("new",)
    assert agent.begin_run().deliver_work("rm -rf app/.git").changes.paths == ("app/main.py", "new")


def test_changes_are_counted_from_current_merge_base(project):
    agent = project.start_subagent()
    agent.deliver_work("touch mine")
    project.commit_changes("touch $(seq 30)")
    changes = agent.begin_run().deliver_work("git merge -q main; touch more").changes
    assert changes.paths == ("mine", "more")
    assert changes.base == project.run_shell("git rev-parse main")


@pytest.mark.parametrize(
    ("break_script", "fix_script", "expected_text"),
    [
        ("touch .git/refs/heads/hive/a.lock", "rm .git/refs/heads/hive/a.lock", "a.lock"),
        ("git checkout -q hive/a", "git checkout -q main", "hive/a is checked out"),
        ("mv .git ../moved", "mv ../moved .git", "the repository is no longer at"),
    ],
)
def test_next_run_retries_failed_branch_update(
    project, monkeypatch, break_script, fix_script, expected_text
):
    monkeypatch.setattr(branch, "_LOCK_TIMEOUT_S", 0.2)
    agent = project.start_subagent()
    project.run_shell(break_script)
    failure = agent.begin_run().deliver_work("touch new").commit_error
    assert failure.kind == "repository"
    assert expected_text in failure.message
    project.run_shell(fix_script)
    assert agent.begin_run().deliver_work().commit_error is None
    assert "new" in project.list_files("hive/a")


def test_user_commits_on_branch_are_never_dropped(project):
    def commit_as_user(name):
        project.run_shell(f"git checkout -q hive/a; touch {name}; {COMMIT}; git checkout -q main")

    agent = project.start_subagent()
    commit_as_user("between")
    assert (agent.begin_run().directory / "between").exists()
    commit_as_user("during")
    message = agent.deliver_work("touch new").commit_error.message
    assert agent.deliver_work(f"git merge -q {message.split()[7][:-1]}").commit_error is None
    assert project.list_files("hive/a") == ["a", "b", "between", "during", "new"]


def test_hung_git_is_killed(project, monkeypatch):
    monkeypatch.setattr(jobs, "HANG_TIMEOUT_S", 0.7)
    agent = project.start_subagent()
    failure = agent.deliver_work("mkdir d; mkfifo d/.gitignore; touch new").commit_error
    assert "named pipe" in failure.message
    assert agent.begin_run().deliver_work("rm d/.gitignore").changes.paths == ("new",)


def test_corrupted_clone_repository_loses_no_file(project):
    agent = project.start_subagent()
    agent.deliver_work("touch first")
    agent.begin_run().run_shell(f"touch second; {COMMIT}; rm -rf .git/objects/?? .git/index")
    assert agent.interrupt_run().changes is None
    assert agent.begin_run().deliver_work().changes.paths == ("first", "second")
    project.run_shell("git fsck --strict")


def test_deleted_worktree_is_recreated_from_branch(project):
    agent = project.start_subagent()
    agent.deliver_work("touch first")
    shutil.rmtree(agent.directory)
    assert agent.begin_run().deliver_work("touch second").changes.paths == ("first", "second")


def test_daemon_ignores_hooks_config_and_symlinks_in_clone(project):
    marker_path, outside_directory = project.root / "ran", project.root / "victim"
    outside_directory.mkdir()
    agent = project.start_subagent()
    script = f"""
        printf '#!/bin/sh\\ntouch {marker_path}\\ncat\\n' > evil; chmod +x evil
        for hook in reference-transaction post-index-change; do cp evil .git/hooks/$hook; done
        echo '* filter=evil diff=evil' > .gitattributes
        for key in core.fsmonitor filter.evil.clean diff.evil.textconv core.alternateRefsCommand
        do git config $key $PWD/evil; done
        cp -r .git ../other; echo $PWD/../other > .git/commondir
        rm -rf .git/logs .git/info; ln -s {outside_directory} .git/logs
        ln -s {outside_directory} .git/info
        for n in $(seq 10 99); do ln -sT {outside_directory} .git/objects/$n 2>/dev/null || :; done
    """
    assert "evil" in agent.deliver_work(script).changes.paths
    project.run_shell("git merge -q hive/a")
    agent.begin_run().remove_workspace()
    assert not marker_path.exists()
    assert not list(outside_directory.iterdir())


def test_special_file_names_are_delivered(project):
    names = "$'new\\nline' $'\\xff' ':(glob)*' -- '-rf' 'é '"
    assert project.start_subagent().deliver_work(f"touch {names}").changes.file_count == 5


@pytest.mark.parametrize(
    ("content", "attributes"),
    [
        (r"one\r\ntwo\r\n", "text eol=lf"),
        (r"one\r\ntwo\n", "text eol=crlf"),
        (r"$Id: old $\n", "ident"),
    ],
)
def test_file_that_predates_its_attributes_is_committed_only_if_edited(
    project, content, attributes
):
    project.commit_changes(f"printf '{content}' > old.md")
    project.run_shell(
        f"echo '*.md {attributes}' > .gitattributes; git add .gitattributes; git commit -qm A"
    )
    blob = project.run_shell("git rev-parse main:old.md")
    agent = project.start_subagent()
    # The new mtime makes git read the file, as it does by chance in the second of a checkout.
    script = "echo two > a; touch -d tomorrow old.md"
    assert agent.run_verification("grep two a", script).exit_code == 0
    assert agent.merge_branch().commit == project.run_shell("git rev-parse main")
    assert project.run_shell("git rev-parse main:old.md") == blob
    changes = agent.begin_run().deliver_work(r"printf 'more\r\n' >> old.md").changes
    assert changes.paths == ("old.md",)
