"""A restore that receives a real SIGKILL can be repeated and undone with no manual step."""

import os
import pickle
import shutil
import signal
import subprocess
import sys

import pytest

from hive_subagent.git.command import GitError
from hive_subagent.workspace.in_place import file_writer, recovery
from tests.support import REPOSITORY_ROOT
from tests.unit.project import snapshot_directory
from tests.unit.workspace.in_place.helpers import remove_workspace
from tests.unit.workspace.random_steps import kill_in_ref_transaction, write_kill_hook

RESTORE_PROGRAM = "import pickle, sys; pickle.load(sys.stdin.buffer).restore_checkpoint()"
GIT_STATE_SCRIPT = "git symbolic-ref HEAD; git rev-parse main; git stash list; git status --short"


@pytest.fixture(autouse=True)
def shorten_stale_lock_age(monkeypatch):
    monkeypatch.setattr(recovery, "STALE_LOCK_AGE_S", 0)


def read_state(project):
    return snapshot_directory(project.directory), project.run_shell(GIT_STATE_SCRIPT)


def list_locks(project):
    return sorted(path.name for path in (project.directory / ".git").glob("**/*.lock"))


def install_git_wrapper(project, patch, script):
    """Put a `git` on PATH that runs `script`, and then the real git with the test's hooks."""
    (wrapper := project.root / "bin/git").parent.mkdir()
    hooks_option = f"core.hooksPath={project.root}/hooks"
    wrapper.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} -c {hooks_option} "$@"\n')
    wrapper.chmod(0o755)
    patch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")


def restore_in_killed_process(agent, wrapper_script):
    with pytest.MonkeyPatch.context() as patch:
        install_git_wrapper(agent.project, patch, wrapper_script)
        argv = [sys.executable, "-c", RESTORE_PROGRAM]
        result = subprocess.run(argv, input=pickle.dumps(agent), cwd=REPOSITORY_ROOT, check=False)
    assert result.returncode == -signal.SIGKILL


@pytest.mark.parametrize("is_repeated", [False, True])
def test_restore_killed_with_its_git_leaves_no_lock_in_the_way(project, is_repeated):
    initial = read_state(project)
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent")
    project.run_shell("echo user > notes")
    overwritten = read_state(project)
    write_kill_hook(project.root / "hooks", 0, "$RESTORE_PID")
    restore_in_killed_process(agent, "export RESTORE_PID=$PPID")
    assert "main.lock" in list_locks(project)
    if is_repeated:
        agent.restore_checkpoint()
        assert read_state(project) == initial
    agent.restore_checkpoint(undo=True)
    assert (read_state(project), list_locks(project)) == (overwritten, [])


def test_restore_killed_while_writing_leaves_no_temporary_file(project):
    project.run_shell(f"yes | head -c {file_writer._MAX_BATCH_BYTES + 1} > large")
    agent = project.start_in_place()
    agent.end_run("rm large")
    restore_in_killed_process(agent, 'test "$2" = blob && echo partial && exec kill -9 $PPID')
    assert project.run_shell("cat .hive-restore") == "partial"
    assert agent.restore_checkpoint().deleted == ()
    assert project.run_shell("ls -A").split() == [".git", "a", "b", "large"]
    remove_workspace(agent)


def test_restore_whose_git_alone_is_killed_deletes_its_locks(project, monkeypatch):
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent")
    write_kill_hook(project.root / "hooks", 0)
    install_git_wrapper(project, monkeypatch, ":")
    with pytest.raises(GitError):
        agent.restore_checkpoint()
    assert list_locks(project) == []


@pytest.mark.parametrize("transaction_index", range(4))
@pytest.mark.parametrize("is_undone", [False, True])
def test_kill_during_stash_rewrite_keeps_user_stashes(project, transaction_index, is_undone):
    project.run_shell("echo 1 > a; git stash -qm first")
    agent = project.start_in_place()
    agent.end_run("echo 2 > a; git stash -qm agent; echo 3 > a; git commit -qam Agent")
    project.run_shell("echo 4 > a; git stash -qm second; git pack-refs --all")
    with kill_in_ref_transaction(project.root / "hooks", transaction_index):
        agent.restore_checkpoint()
    assert list_locks(project)
    agent.restore_checkpoint(undo=is_undone)
    messages = project.run_shell("git stash list | sed 's/.* //'").split()
    assert messages == ["second", *["agent"] * is_undone, "first"]
    assert list_locks(project) == []


def test_lock_from_before_the_restore_is_not_deleted(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent; touch -d -1min .git/refs/heads/main.lock")
    for _ in range(2):
        with pytest.raises(GitError, match=r"main\.lock"):
            agent.restore_checkpoint()
    assert list_locks(project) == ["main.lock"]


def test_lock_that_names_another_commit_is_not_deleted(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent")
    with kill_in_ref_transaction(project.root / "hooks", 0):
        agent.restore_checkpoint()
    project.run_shell("git commit-tree -m User HEAD^{tree} > .git/refs/heads/main.lock")
    locks = list_locks(project)
    agent.begin_run()
    assert list_locks(project) == locks
