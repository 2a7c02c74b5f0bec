"""The update of a checkout and its recovery use the allowlisted config of the right checkout."""

import shutil
from contextlib import nullcontext
from functools import partial

import anyio
import pytest

from hive_subagent.core.errors import UnavailableError
from hive_subagent.git.repository import discover_repository
from hive_subagent.merge import atomic_checkout, checkout
from hive_subagent.merge.checkout_recovery import STATE_DIRECTORY_NAME
from hive_subagent.testing import wait_until
from tests.unit.merge.killed_daemon import move_branch_until_killed
from tests.unit.project import run_shell

# Each creates the checkout ../target, in which the branch `target` is checked out.
LAYOUT_SCRIPTS = {
    "main": "git clone -q . ../target; git -C ../target switch -qc target",
    "linked": "git clone -q . ../main; git -C ../main worktree add -q ../target",
    "bare": "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../target",
    "reftable": "git clone -q --ref-format=reftable . ../main"
    "; git -C ../main worktree add -q ../target",
}


@pytest.fixture(params=LAYOUT_SCRIPTS)
def repository(request, project):
    """The checkout `target`, in which the tag `new` is one commit ahead of HEAD."""
    if request.param == "reftable":
        request.getfixturevalue("newest_git")
    project.commit_changes("echo two > a; touch added")
    project.run_shell("git tag new; git reset -q --hard HEAD~")
    project.run_shell(LAYOUT_SCRIPTS[request.param])
    return project.run_job(discover_repository, project.root / "target")


def move_target_branch(project, repository):
    old, new = run_shell("git rev-parse target new", repository.root).split()
    return project.run_job(checkout.move_branch, repository, "refs/heads/target", old, new, "test")


def install_git_shim(project, monkeypatch, argument_pattern, command):
    """Put a git on PATH that runs `command` after a call that matches `argument_pattern`."""
    shim = project.root / "bin/git"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\n'
        f'case "$*" in {argument_pattern}) {command};; esac\n'
    )
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", str(shim.parent), prepend=":")


def cancel_move(project, repository, monkeypatch, argument_pattern, on_paused=lambda: None):
    """Cancel a move while it is paused after the git call that matches `argument_pattern`."""
    paused, resumed = project.root / "paused", project.root / "resumed"
    old, new = run_shell("git rev-parse target new", repository.root).split()
    command = f"touch {paused}; until test -e {resumed}; do sleep 0.02; done"
    install_git_shim(project, monkeypatch, argument_pattern, command)
    move_branch = partial(checkout.move_branch, repository, "refs/heads/target", old, new, "test")

    async def run_until_cancelled():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(project.processes.run_job, move_branch)
            await anyio.to_thread.run_sync(wait_until, paused.exists)
            on_paused()
            tasks.cancel_scope.cancel()
            resumed.touch()

    anyio.run(run_until_cancelled)


def test_switch_to_branch_after_precheck_makes_move_outdated(project, repository, monkeypatch):
    """The job reads each checkout's HEAD with `--git-dir`, under another one's config."""
    run_shell("git switch -qc other", repository.root)
    check_checkouts = checkout._check_checkouts

    def check_then_switch(*arguments):
        assert check_checkouts(*arguments) is None
        run_shell("git switch -q target", repository.root)

    with monkeypatch.context() as patch:
        patch.setattr(checkout, "_check_checkouts", check_then_switch)
        assert move_target_branch(project, repository) is False
    assert run_shell("git status --porcelain; cat a", repository.root) == "one"
    assert move_target_branch(project, repository) is True
    assert run_shell("git status --porcelain; cat a", repository.root) == "two"


@pytest.mark.parametrize(
    ("argument_pattern", "expected"), [("read-tree?-m*", "one"), ("update-ref?-m*", "two")]
)
def test_recovery_process_uses_allowlisted_config_after_daemon_is_killed(
    project, repository, monkeypatch, argument_pattern, expected
):
    marker = project.root / "marker"
    (repository.common_dir / "info/attributes").write_text("a filter=x\n")
    run_shell(f"git config filter.x.clean 'touch {marker}; cat'", repository.root)
    install_git_shim(project, monkeypatch, argument_pattern, "kill -9 $PPID")
    move_branch_until_killed(project, repository, "refs/heads/target", "new")
    state_directory = repository.common_dir / STATE_DIRECTORY_NAME
    wait_until(lambda: not state_directory.exists())
    assert not marker.exists()
    assert run_shell("git status --porcelain; cat a", repository.root) == expected
    assert not list(repository.common_dir.glob("**/*.lock"))


@pytest.mark.parametrize(
    ("argument_pattern", "expected"), [("read-tree?-m*", "one"), ("update-ref?-m*", "two")]
)
def test_cancelled_move_is_finished_or_undone_before_the_job_returns(
    project, repository, monkeypatch, argument_pattern, expected
):
    cancel_move(project, repository, monkeypatch, argument_pattern)
    assert run_shell("git status --porcelain; cat a", repository.root) == expected
    assert not (repository.common_dir / STATE_DIRECTORY_NAME).exists()
    assert not list(repository.common_dir.glob("**/*.lock"))


@pytest.mark.parametrize("repository", ["main"], indirect=True)
@pytest.mark.parametrize("argument_pattern", ["update-ref?--stdin", "read-tree?-m*"])
def test_cancelled_move_leaves_the_ref_lock_of_the_users_git(
    project, repository, monkeypatch, argument_pattern
):
    lock = repository.common_dir / "refs/heads/target.lock"
    cancel_move(project, repository, monkeypatch, argument_pattern, lock.touch)
    assert run_shell("git status --porcelain; cat a", repository.root) == "one"
    assert list(repository.common_dir.glob("**/*.lock")) == [lock]


@pytest.mark.parametrize("repository", ["linked"], indirect=True)
def test_later_recovery_uses_config_of_interrupted_checkout(project, repository, monkeypatch):
    """Without the checkout's core.autocrlf, a file that git wrote would look like the user's."""
    run_shell(
        "git config extensions.worktreeConfig true; git config --worktree core.autocrlf true",
        repository.root,
    )
    with monkeypatch.context() as patch:
        install_git_shim(project, patch, "read-tree?-m*", "kill -9 $$")
        patch.setattr(atomic_checkout, "_recover_if_unfinished", lambda *_: nullcontext())
        patch.setattr(atomic_checkout, "finish_or_roll_back", lambda *_, **__: None)
        with pytest.raises(UnavailableError):
            move_target_branch(project, repository)
    assert (repository.root / "a").read_bytes() == b"two\r\n"
    project.run_job(checkout.recover_interrupted_move, repository)
    assert run_shell("git status --porcelain; cat a", repository.root) == "one"
