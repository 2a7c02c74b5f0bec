"""Prestarted processes: the standby `claude`, and the executor for `verify`."""

import json
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest

from hive_subagent.claude.prestart import find_proxy_socket
from hive_subagent.testing import Say, Stall, bash, goal_reached, need_help, wait_until, write_file


def list_prestarted_processes(daemon):
    """Return the prestarted processes that have no session assigned yet."""
    with suppress(psutil.Error):
        return [
            process
            for process in daemon.find_processes("--await-claim")
            if process.cwd().endswith("/prestarted")
        ]


def get_session_id(process):
    flag = next(flag for flag in process.cmdline() if flag.startswith("--session-id="))
    return flag.partition("=")[2]


def run_and_wait_for_standby(daemon, **options):
    daemon.run_subagent("first", **options)
    (standby,) = wait_until(lambda: list_prestarted_processes(daemon))
    return standby


def test_next_start_uses_standby_without_stale_or_foreign_state(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"CLAUDE.md": "The old rule."})
    standby = run_and_wait_for_standby(
        daemon, env={"FIRST_ONLY": "secret-value"}, instructions="First instructions."
    )
    assert "FIRST_ONLY" not in standby.environ()
    if sys.platform == "linux":  # the daemon offers the standby only once its proxy is listening
        wait_until(lambda: find_proxy_socket(standby.pid))
    daemon.commit_files({"CLAUDE.md": "The new rule."})
    script = daemon.start_subagent(
        "a", bash("pwd; echo $XDG_CACHE_HOME"), goal_reached("s"), worktree=True
    )
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["session_id"]) == ("goal_reached", get_session_id(standby))
    assert standby.cwd() == view["dir"]
    request = script.requests[1]
    assert request.results[0].startswith(view["dir"])
    assert view["session_id"] in request.results[0]
    assert "The new rule." in request.text
    assert not any(
        stale in json.dumps(request.body) for stale in ("old rule", "First instructions")
    )
    assert "a (hive " in daemon.get_transcript_path(view).read_text()


@pytest.mark.parametrize(
    "options", [{"group": "g"}, {"worktree": True, "auto_merge": True, "verify": "true"}]
)
def test_backlog_task_is_launched_cold_and_leaves_the_standby(rig, options):
    rig.commit_files({"README": ""})
    daemon = rig.serve(sandbox="off", spare=True)
    standby = run_and_wait_for_standby(daemon)
    script = daemon.start_subagent("a", Stall(), **options)
    wait_until(lambda: script.requests)
    (process,) = daemon.find_processes(f"--session-id={daemon.get_status('a')['session_id']}")
    assert "--await-claim" not in process.cmdline()
    assert list_prestarted_processes(daemon) == [standby]


@pytest.mark.parametrize("change", ["settings", "skill", "option", "env", "killed", "project"])
def test_incompatible_standby_is_replaced_by_a_cold_launch(rig, change):
    daemon = rig.serve(sandbox="off", spare=True, trusted_dirs=[str(rig.folder)], max_retries=0)
    standby = run_and_wait_for_standby(daemon)
    options = {"option": {"model": "haiku"}, "env": {"env": {"A": "1"}}}.get(change, {})
    if change == "settings":
        daemon.write_user_settings(model="haiku")
    elif change == "project":
        daemon.run_shell("""mkdir .claude; echo '{"model": "haiku"}' > .claude/settings.json""")
    elif change == "skill":
        daemon.run_shell("mkdir -p ~/.claude/skills/x; echo new > ~/.claude/skills/x/SKILL.md")
    elif change == "killed":
        standby.kill()
        wait_until(lambda: not standby.is_running())
    assert daemon.run_subagent("a", **options)["state"] == "done"
    assert not standby.is_running()
    is_haiku = change in ("settings", "option", "project")
    assert ("haiku" in daemon.api.requests[-1].body["model"]) == is_haiku


def test_standby_counts_against_max_running_and_is_evicted(rig):
    daemon = rig.serve(sandbox="off", spare=True, max_running=2)
    daemon.run_subagent("ended")
    daemon.call("interrupt", name="ended")
    daemon.send_request("POST", "/api/subagents/ended/release")
    standby = run_and_wait_for_standby(daemon)
    for name in ("first", "ended"):
        daemon.add_script(f"again-{name}", stall := Stall())
        daemon.call("continue", name=name, prompt=f"<again-{name}>")
        wait_until(stall.reached.is_set)
        assert len(daemon.list_claude_processes()) <= 2
    assert not standby.is_running()


def test_standby_is_terminated_when_the_daemon_is_idle(rig):
    daemon = rig.serve(sandbox="off", spare=True, linger_s=3)
    daemon.start_subagent("a", bash("ls"), stall := Stall())
    wait_until(stall.reached.is_set)  # before this, its own process may still be unassigned
    (standby,) = wait_until(lambda: list_prestarted_processes(daemon))
    wait_until(lambda: not standby.is_running())
    assert daemon.get_status("a")["state"] == "running"


def test_subagents_share_the_executor_of_a_check_slot(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"README": ""})
    # The failure of the first check makes the base's run too, before the model's second turn.
    options = {"worktree": True, "verify": "test -e new", "max_parallel_checks": 1}
    daemon.start_subagent("a", Say("Not yet."), stall := Stall(bash("echo a > new")), **options)
    wait_until(stall.reached.is_set)
    executors = daemon.find_processes("serve")
    assert daemon.run_subagent("b", bash("echo b > new"), **options)["verified"]
    assert daemon.find_processes("serve") == executors != []


def test_verify_executor_is_prestarted_and_reused_until_stale(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    (data_file := daemon.user_home / "data").touch()
    daemon.start_subagent("a", stall := Stall(), verify="true")
    (executor,) = wait_until(lambda: daemon.find_processes("serve"))
    stall.release()
    assert daemon.wait_until_settled("a")["verified"]
    assert daemon.continue_subagent("a", "more", bash("touch b"), verify="test -e b")["verified"]
    assert daemon.find_processes("serve") == [executor]
    assert daemon.run_git("status", "--porcelain") == "?? b"

    view = daemon.continue_subagent("a", "wider", verify=f"cat {data_file}", read_dirs=[data_file])
    assert view["verified"]
    assert not executor.is_running()
    daemon.call("continue", name="a", prompt="p", verify="sleep 6051")
    wait_until(lambda: daemon.find_processes("6051"))
    assert daemon.continue_subagent("a", "other", verify="true")["verified"]
    assert not daemon.find_processes("6051")
    daemon.call("remove", name="a", force=True)
    assert not daemon.find_processes("serve")


@pytest.mark.parametrize("tool", ["interrupt", "remove"])
def test_base_check_is_terminated_with_its_subagent(sandboxed_daemon, tool):
    daemon, stall = sandboxed_daemon, Stall(need_help("Which?"))
    daemon.commit_files({"a": "a"})
    daemon.start_subagent("a", stall, verify="sleep 6053", worktree=True)
    wait_until(lambda: daemon.find_processes("6053"))
    if tool == "remove":
        stall.release()
        assert daemon.wait_until_settled("a")["state"] == "need_help"
    daemon.call(tool, name="a")
    wait_until(lambda: not daemon.find_processes("6053"))


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the proxy have a Unix socket")
def test_executor_and_its_proxy_outlast_a_merge(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"README": ""})
    verify = (
        f"curl -sS -d x {daemon.api.url}/probe && socket=$(echo $TMPDIR/../claude-host-*/*/*.sock)"
        " && test -S $socket && ! chmod 0 $socket && ! touch $socket.new"
    )
    options = {"worktree": True, "max_parallel_checks": 1, "max_turns": 1, "auto_merge": True}
    options |= {"verify": verify, "local_ports": [urlsplit(daemon.api.url).port]}
    sockets = []
    for name in "ab":
        view = daemon.run_subagent(name, write_file(name, ""), **options)
        assert (view["state"], view.get("flaky_checks")) == ("merged", None), view
        (executor,) = daemon.find_processes("serve")
        sockets.append(find_proxy_socket(executor.pid))
    assert sockets[0]
    assert sockets[0] == sockets[1]
