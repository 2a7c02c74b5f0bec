"""Git is a managed child process, and an operation that is killed is completed or undone."""

import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from hive_subagent.testing import bash, wait_until


@pytest.fixture
def block_git(rig):
    """Return a function that makes the daemon's git block, while busy, at a given subcommand."""
    command_path, shim = rig.root / "blocked-command", rig.root / "bin/git"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\nif [ "$1" = "$(cat {command_path})" ]; then\n'
        f'sh -c "while test -s {command_path}; do sleep 0.1; done" blocked-git; fi\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    shim.chmod(0o755)
    command_path.touch()
    rig.commit_files({f"file{number}": "x" for number in range(3)})
    rig.env["PATH"] = f"{shim.parent}:{rig.env['PATH']}"
    rig.serve(sandbox="external")
    return command_path.write_text


def kill_daemon_while_git_blocks(daemon, block_git):
    wait_until(lambda: daemon.find_processes("blocked-git"))
    daemon.kill_daemon()
    wait_until(lambda: not daemon.list_subagent_processes())
    block_git("")
    daemon.serve()


def test_slow_preparation_is_reported_and_interruptible(rig, block_git):
    block_git("read-tree")
    rig.start_subagent("a", worktree=True)
    wait_until(lambda: rig.find_processes("blocked-git"))
    assert rig.get_status("a")["activity"] == "preparing its worktree"
    view = rig.call("interrupt", name="a")
    assert view["state"] == "interrupted"
    assert not rig.list_subagent_processes()
    assert not Path(view["dir"]).exists()
    block_git("")
    assert rig.continue_subagent("a", "again", bash("touch new"))["changes"]["paths"] == ["new"]


@pytest.mark.parametrize("command", ["init", "read-tree", "update-ref"])
def test_daemon_kill_during_clone_creation(rig, block_git, command):
    block_git(command)
    rig.start_subagent("a", worktree=True)
    kill_daemon_while_git_blocks(rig, block_git)
    assert rig.wait_until_settled("a")["state"] == "interrupted"
    rig.call("remove", name="a")
    assert rig.run_subagent("a", bash("touch new"), worktree=True)["changes"]["paths"] == ["new"]


@pytest.mark.parametrize("command", ["write-tree", "unpack-objects"])
def test_daemon_kill_during_commit(rig, block_git, command):
    block_git(command)
    rig.start_subagent("a", bash("touch new"), worktree=True)
    kill_daemon_while_git_blocks(rig, block_git)
    view = rig.wait_until_settled("a")
    assert (view["state"], view["changes"]["commits"]) == ("done", 1)
    assert rig.run_git("diff", "--name-only", "main", "hive/a") == "new"


def test_daemon_kill_during_removal(rig, block_git):
    directory = Path(rig.run_subagent("a", worktree=True)["dir"])
    block_git("branch")
    with ThreadPoolExecutor() as pool:
        pool.submit(rig.call, "remove", name="a")
        kill_daemon_while_git_blocks(rig, block_git)
    wait_until(lambda: rig.call("status")["total"] == 0)
    assert not list(directory.parent.iterdir())
    assert rig.run_git("branch", "--list", "hive/a") == ""


def drop_removal_by_shutdown(daemon, block_git, interface):
    """Send SIGTERM while the git of a `remove` call blocks. Return the error of that call."""
    daemon.run_subagent("a", worktree=True)
    block_git("branch")
    with ThreadPoolExecutor() as pool:
        if interface == "mcp":
            removal = pool.submit(daemon.call, "remove", name="a")
        else:
            removal = pool.submit(daemon.send_request, "POST", "/api/remove", json={"name": "a"})
        wait_until(lambda: daemon.find_processes("blocked-git"))
        daemon.process.terminate()
        return removal.exception(timeout=30)


@pytest.mark.parametrize("interface", ["mcp", "api"])
def test_call_that_outlasts_a_shutdown_loses_its_connection(rig, block_git, interface):
    """A client then retries as it does after a kill. It could not parse a plain-text error."""
    error = drop_removal_by_shutdown(rig, block_git, interface)
    block_git("")
    assert isinstance(error, httpx2.TransportError)
    rig.stop_daemon()
    assert not rig.list_subagent_processes()
    assert '"level": "error"' not in rig.home.log_path.read_text()
    rig.serve()
    wait_until(lambda: rig.call("status")["total"] == 0)


@pytest.mark.parametrize("interface", ["mcp", "api"])
def test_daemon_kill_during_shutdown_ends_the_git_of_a_call(rig, block_git, interface):
    drop_removal_by_shutdown(rig, block_git, interface)
    kill_daemon_while_git_blocks(rig, block_git)
    wait_until(lambda: rig.call("status")["total"] == 0)


def test_daemon_kill_during_loss_check_loses_no_work(rig, block_git):
    directory = Path(rig.run_subagent("a", worktree=True)["dir"])
    (directory / "new").touch()
    block_git("write-tree")
    with ThreadPoolExecutor() as pool:
        pool.submit(rig.call, "remove", name="a")
        kill_daemon_while_git_blocks(rig, block_git)
    assert rig.continue_subagent("a", "again")["changes"]["paths"] == ["new"]
    assert '"level": "error"' not in rig.home.log_path.read_text()


@pytest.mark.parametrize("end_reason", ["timeout_s", "interrupt", "stop"])
def test_git_blocked_on_fifo_is_terminated(daemon, end_reason):
    daemon.commit_files({"a": "a"})
    options = {"timeout_s": 4} if end_reason == "timeout_s" else {}
    daemon.start_subagent("a", bash("mkdir d && mkfifo d/.gitignore"), worktree=True, **options)
    if end_reason == "timeout_s":
        assert daemon.wait_until_settled("a")["state"] == "timed_out"
    else:
        wait_until(lambda: daemon.find_processes("--modified"))
        if end_reason == "stop":
            assert daemon.stop_daemon() is None
        else:
            assert daemon.call("interrupt", name="a")["notes"]
    wait_until(lambda: not daemon.list_subagent_processes())


def test_hung_filter_is_interruptible(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({".gitattributes": "*.slow filter=slow"})
    daemon.run_git("config", "filter.slow.clean", "sleep 6020")
    daemon.start_subagent("a", bash("echo x > x.slow"), worktree=True)
    wait_until(lambda: daemon.find_processes("6020"))
    assert daemon.call("interrupt", name="a")["state"] == "interrupted"
    assert not daemon.find_processes("6020") + daemon.find_processes("serve")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process with prlimit")
def test_removal_deletes_nothing_if_journal_write_fails(daemon):
    daemon.commit_files({"a": "a"})
    directory = Path(daemon.run_subagent("a", worktree=True)["dir"])
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert "nothing was changed" in daemon.expect_tool_error("remove", name="a")
    assert (directory / "a").exists()
    assert daemon.run_git("rev-parse", "hive/a")


def test_unsupported_git_version_is_reported(rig):
    old_git = rig.root / "bin/git"
    old_git.parent.mkdir()
    old_git.write_text("#!/bin/sh\necho git version 2.37.7\n")
    old_git.chmod(0o755)
    rig.env["PATH"] = f"{old_git.parent}:{rig.env['PATH']}"
    (rig.folder / "mine").touch()
    rig.serve(sandbox="off")
    refusal = rig.expect_tool_error("start", name="a", prompt="p", dir=rig.folder)
    assert refusal.startswith("unavailable: worktrees and checkpoints need git 2.38 or newer")
    assert "2.38 or newer" in " ".join(rig.run_cli("doctor").stdout.split())
