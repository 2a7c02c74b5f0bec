"""The reuse of the sandboxed process that runs `verify`."""

from hive_subagent.testing import wait_until, write_file


def test_cancelled_verify_is_killed_and_its_executor_is_reused(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.start_subagent("a", verify="trap '' TERM; test -e late || sleep 6011")
    (command,) = wait_until(lambda: daemon.find_processes("6011"))
    (executor,) = (process for process in command.parents() if "mcp" in process.cmdline())
    view = daemon.continue_subagent("a", "more", write_file(daemon.folder / "late", "x"))
    assert (view["verified"], daemon.find_processes("6011")) == (True, [])
    assert executor.is_running()
