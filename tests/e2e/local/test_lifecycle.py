"""The daemon's lifecycle: its home directory, port, environment, shutdown and config reload."""

import json
import signal
import socket
import stat
import subprocess
import sys

import pytest

from hive_subagent.testing import Stall, bash, goal_reached, wait_until
from tests.support import DaemonRig

pytestmark = pytest.mark.exec_daemon


def test_home_is_private_and_tokens_persist(rig):
    rig.serve()
    modes = {
        name: stat.S_IMODE((rig.home.path / name).stat().st_mode)
        for name in (".", "token", "read-token", "journal.db")
    }
    assert modes == {".": 0o700, "token": 0o600, "read-token": 0o600, "journal.db": 0o600}
    daemon_info = json.loads(rig.home.daemon_json_path.read_text())
    assert daemon_info == {"url": rig.url, "pid": rig.process.pid}
    token = rig.home.token
    rig.stop_daemon()
    assert rig.serve().home.token == token != rig.home.read_token


def test_second_daemon_reports_the_pid_of_the_first(daemon):
    result = daemon.run_cli("serve")
    assert result.returncode == 1
    assert f"pid {daemon.process.pid}" in " ".join(result.stderr.split())
    assert daemon.call("status")["total"] == 0


def test_port_in_use_is_reported(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(RuntimeError, match=f"port {port} is in use"):
            rig.serve(port=port)


def test_unavailable_sandbox_is_always_reported(rig):
    if sys.platform != "linux":
        pytest.skip("only on Linux can the sandbox be missing")
    rig.env["PATH"] = str(rig.root)
    with pytest.raises(RuntimeError, match="bubblewrap and socat"):
        rig.serve(sandbox="required")
    assert "No sandbox works here" in rig.serve(sandbox="auto").run_subagent("a")["notes"][0]


def test_subagent_inherits_no_virtualenv_or_parent_session_variables(rig):
    rig.env |= {"VIRTUAL_ENV": "/a/venv", "PATH": f"/a/venv/bin:{rig.env['PATH']}"}
    rig.env |= {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1", "CLAUDECODE": "1", "CLAUDE_OWN": "kept"}
    view = rig.serve(sandbox="off").run_subagent("a")
    env = rig.list_claude_processes()[0].environ()
    assert "/a/venv" not in str(env)
    assert not {"CLAUDECODE", "HIVE_SUBAGENT_HOME"} & env.keys()
    assert env["CLAUDE_OWN"] == "kept"
    wait_until(lambda: "<a>" in rig.get_transcript_path(view).read_text())


def test_signals_work_behind_a_proxy(rig):
    # The scripted API serves no signals, so one that went through this "proxy" would be lost.
    rig.env |= {"HTTP_PROXY": rig.api.url, "http_proxy": rig.api.url, "NO_PROXY": "example.org"}
    assert rig.serve(sandbox="off").run_subagent("a", goal_reached("s"))["state"] == "goal_reached"


def test_configured_mcp_server_is_available_to_subagents(rig):
    server = rig.root / "server.py"
    server.write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "server = MCPServer('x')\n"
        "server.tool(name='answer')(lambda: '42')\n"
        "server.run()\n"
    )
    servers = {
        "extra": {"command": sys.executable, "args": [str(server)], "alwaysLoad": True},
        "broken": {"command": "false"},
    }
    view = rig.serve(sandbox="external", mcp_servers=servers).run_subagent("a")
    assert "mcp__extra__answer" in rig.api.requests[0].tool_names
    assert view["notes"] == ["The MCP server 'broken' did not connect."]


def test_lookup_by_name_ignores_sessions_of_users_and_other_daemons(daemon, tmp_path):
    assert daemon.run_claude("--print", "--name=user-session", "hello").returncode == 0
    with DaemonRig(tmp_path / "other", daemon.api) as other_daemon:
        other_daemon.env["HOME"] = daemon.env["HOME"]
        other_daemon.serve(sandbox="off").run_subagent("other-daemon")
    for name in ("user-session", "other-daemon"):
        assert daemon.expect_tool_error("continue", name=name, prompt="p").startswith("not_found")


def test_unrelated_process_is_not_killed(daemon):
    with subprocess.Popen(
        ["sleep", "6015"], cwd=daemon.folder, env=daemon.env
    ) as unrelated_process:
        daemon.start_subagent("a", bash("sleep 6015"))
        wait_until(lambda: daemon.find_processes("6015"))
        daemon.kill_daemon()
        wait_until(lambda: len(daemon.list_processes()) == 1)
        assert unrelated_process.poll() is None
        unrelated_process.kill()


def test_killed_reaper_is_replaced(daemon):
    def list_reapers():
        processes = daemon.list_processes()
        return {process for process in processes if process.ppid() == daemon.process.pid}

    (first_reaper,) = wait_until(list_reapers)
    first_reaper.kill()
    wait_until(lambda: list_reapers() - {first_reaper})
    daemon.start_subagent("a", bash("sleep 6016"))
    wait_until(lambda: daemon.find_processes("6016"))
    daemon.kill_daemon()
    wait_until(lambda: not daemon.list_processes())


def test_startup_kills_orphans_if_the_reaper_also_died(daemon):
    daemon.start_subagent("a", bash("sleep 6017"))
    wait_until(lambda: daemon.find_processes("6017"))
    other_processes = set(daemon.list_processes()) - set(daemon.list_subagent_processes())
    (reaper,) = (process for process in other_processes if process.pid != daemon.process.pid)
    daemon.process.send_signal(signal.SIGSTOP)
    reaper.kill()
    daemon.kill_daemon()
    assert daemon.find_processes("6017")
    assert not daemon.serve().list_subagent_processes()


def test_drain_finishes_live_runs_keeps_the_queue_and_rejects_starts(rig):
    daemon = rig.serve(sandbox="off", max_running=1)
    daemon.start_subagent("running", stall := Stall())
    queued_script = daemon.start_subagent("queued")
    response = daemon.send_request("POST", "/api/daemon/stop", json={"drain_s": 600})
    assert response.json()["status"] == "draining"
    error = daemon.expect_tool_error("start", name="late", prompt="p", dir=daemon.folder)
    assert error.startswith("unavailable")
    stall.release()
    assert daemon.process.wait(60) == 0
    assert queued_script.requests == []
    daemon.serve()
    states = [daemon.wait_until_settled(name)["state"] for name in ("running", "queued")]
    assert states == ["done", "done"]


def test_sighup_reloads_and_an_invalid_file_keeps_the_previous_config(rig):
    def reload_config(text):
        rig.home.config_path.write_text(text)
        rig.process.send_signal(signal.SIGHUP)

    def get_config_status():
        return rig.send_request("GET", "/api/status").json()["config"]

    rig.home.config_path.write_text("max_running = 1")
    daemon = rig.serve(sandbox="off")
    daemon.start_subagent("a", Stall())
    daemon.start_subagent("b")
    reload_config("max_runing = 2")
    assert "Did you mean 'max_running'?" in wait_until(lambda: get_config_status().get("error"))
    assert (get_config_status()["valid"], daemon.get_status("b")["state"]) == (False, "queued")
    reload_config("max_running = 2")
    assert daemon.wait_until_settled("b")["state"] == "done"
    assert get_config_status() == {"valid": True}
