"""`serve` and the `daemon` commands."""

import json
import os
import signal
import socket

import pytest

from hive_subagent.cli import background
from hive_subagent.client import discovery
from hive_subagent.testing import Say, Stall, wait_until
from tests.cli.support import get_error_message, get_stdout, run_json_command

pytestmark = pytest.mark.exec_daemon


@pytest.mark.parametrize(
    "flag", ["--port=65536", "--port=x", "--max-running=0", "--sandbox=on", "--bind="]
)
def test_error_names_invalid_flag(rig, flag):
    for command in (["serve"], ["daemon", "start"]):
        assert flag.partition("=")[0] in get_error_message(rig.run_cli(*command, flag), 2)
    assert not rig.home.lock_path.exists()


def test_start_status_and_stop(background_rig):
    rig = background_rig
    (rig.folder / "hive_subagent.py").write_text(
        "raise SystemExit('the working directory was imported')"
    )
    rig.command.insert(1, "-P")
    started = run_json_command(
        rig, "daemon start", "--max-running", "3", env={"HIVE_SUBAGENT_HOME": "../hive"}
    )
    assert (started["started"], started["url"]) == (True, rig.url)
    assert os.getsid(started["pid"]) == started["pid"]
    assert run_json_command(rig, "daemon start") == {**started, "started": False}
    assert "not applied" in rig.run_cli("daemon", "start", "--max-running", "4").stderr
    rig.run_subagent("a")
    status = run_json_command(rig, "daemon status")
    assert (status["max_running"], status["counts"]) == (3, {"done": 1})
    assert "1 done" in get_stdout(rig.run_cli("daemon", "status"))
    assert run_json_command(rig, "daemon stop") == {"stopped": True}
    assert started["pid"] not in [process.pid for process in rig.list_processes()]
    assert not rig.list_subagent_processes()
    assert "No daemon runs" in get_stdout(rig.run_cli("daemon", "stop"))


def test_concurrent_starts_launch_one_daemon_after_sigkill(background_rig, spawn_cli):
    background_rig.serve().stop_daemon(signal.SIGKILL)
    processes = [spawn_cli("daemon", "start", "--json") for _ in range(3)]
    results = [json.load(process.stdout) for process in processes]
    assert [process.wait(30) for process in processes] == [0, 0, 0]
    assert sorted(result["started"] for result in results) == [False, False, True]
    assert len({result["pid"] for result in results}) == 1


def test_startup_failure_reports_cause(background_rig):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        port = other_server.getsockname()[1]
        message = get_error_message(
            background_rig.run_cli("daemon", "start", "--port", str(port)), 1
        )
    assert f"port {port} is in use" in message
    background_rig.home.config_path.write_text("max_runing = 2")
    message = get_error_message(background_rig.run_cli("daemon", "start"), 1)
    assert "Did you mean 'max_running'" in message
    assert "in use" not in message


def test_reload_applies_valid_config_and_reports_invalid_config(daemon):
    daemon.home.config_path.write_text("max_running = 2")
    assert run_json_command(daemon, "daemon reload")["config"] == {"valid": True}
    daemon.home.config_path.write_text("max_running = 0")
    assert "max_running" in get_error_message(daemon.run_cli("daemon", "reload"), 2)
    stdout = get_stdout(daemon.run_cli("daemon", "status"))
    assert "2 may run at once" in stdout
    assert "last valid settings" in stdout
    assert "max_running" in get_error_message(daemon.run_cli("daemon", "restart"), 2)
    assert daemon.process.poll() is None


def test_drain_lets_running_work_finish(daemon, spawn_cli):
    daemon.start_subagent("a", stall := Stall(Say("Finished.")))
    assert stall.reached.wait(30)
    stop_process = spawn_cli("daemon", "stop", "--drain")
    wait_until(lambda: daemon.send_request("GET", "/api/status").json()["status"] == "draining")
    assert get_error_message(daemon.run_cli("start", "b", "hi"), 1).startswith("unavailable: ")
    assert "is stopping" in get_error_message(daemon.run_cli("daemon", "start"), 1)
    assert stop_process.poll() is None
    stall.release()
    assert stop_process.wait(60) == 0
    assert daemon.process.wait(30) == 0
    assert daemon.serve().get_status("a")["result"] == "Finished."


def test_restart_keeps_flags_and_resumes_runs_after_drain_timeout(background_rig):
    rig = background_rig
    before = run_json_command(rig, "daemon restart", "--max-running", "3")
    rig.start_subagent("a", first_stall := Stall(), second_stall := Stall())
    assert first_stall.reached.wait(30)
    after = run_json_command(rig, "daemon restart", "--drain-s", "0.1", "--resume")
    assert after["pid"] != before["pid"]
    assert run_json_command(rig, "daemon status")["max_running"] == 3
    assert second_stall.reached.wait(30)
    run_json_command(rig, "daemon restart", "--max-running", "5")
    assert run_json_command(rig, "daemon status")["max_running"] == 5
    assert rig.wait_until_settled("a")["cause"] == "restart"


def test_unresponsive_daemon_is_killed(daemon, monkeypatch):
    monkeypatch.setattr("hive_subagent.client.RESPONSE_TIMEOUT_S", 0.1)
    monkeypatch.setattr(background, "TERMINATE_TIMEOUT_S", 2)
    daemon.run_subagent("a")
    daemon.process.send_signal(signal.SIGSTOP)
    background.stop_daemon(daemon.home, discovery.find_daemon(daemon.home), drain_s=0, resume=False)
    assert daemon.process.wait(30) == -signal.SIGKILL
