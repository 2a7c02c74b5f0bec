import json
import signal

import psutil

from hive_subagent.testing import Say, Stall, bash, need_help, wait_until
from tests.cli.support import get_stdout, run_json_command


def wait_for_connection(process):
    return wait_until(lambda: psutil.Process(process.pid).net_connections())


def test_exit_code_reflects_outcome(daemon):
    daemon.run_subagent("done")
    daemon.run_subagent("capped", goal="g", max_turns=1)
    daemon.run_subagent("asks", need_help("?"))
    daemon.start_subagent("slow", Stall())
    expected_codes = {
        "done": 0,
        "done slow": 0,
        "capped": 1,
        "done capped --until all": 1,
        "capped asks": 5,
        "asks slow --until all": 5,
        "slow --timeout 0": 124,
        "done slow --until all --timeout-s 0.1": 124,
        "done absent": 4,
        "slow --timeout -1": 2,
    }
    for arguments, expected_code in expected_codes.items():
        assert daemon.run_cli("wait", *arguments.split()).returncode == expected_code, arguments
    expected = daemon.call("wait", names=["done", "slow"])
    assert run_json_command(daemon, "wait", "done", "slow") == expected
    assert get_stdout(daemon.run_cli("wait", "done", "slow")).endswith("Still pending: slow\n")


def test_terminal_shows_progress_then_outcome(daemon, open_terminal):
    stall = Stall(bash("until [ -e go ]; do sleep 0.05; done"))
    daemon.start_subagent("a", stall, Say("All done."))
    terminal = open_terminal("wait", "a")
    terminal.wait_for_text("running")
    stall.release()
    terminal.wait_for_text("Bash: until")
    (daemon.folder / "go").touch()
    assert terminal.wait_for_exit() == 0
    assert "All done." in terminal.read_text()


def test_sigint_stops_wait_but_not_subagent(daemon, open_terminal):
    daemon.start_subagent("a", Stall())
    terminal = open_terminal("wait", "a")
    terminal.wait_for_text("running")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait_for_exit() == 130
    assert "Traceback" not in terminal.read_text()
    assert daemon.get_status("a")["state"] == "running"


def test_wait_reconnects_after_restarts_on_other_ports(daemon, spawn_cli):
    stalls = Stall(), Stall()
    daemon.start_subagent("a", *stalls, then=Say("Carried on."))
    process = spawn_cli("wait", "a", "--json")
    for stall, signal_number in zip(stalls, (signal.SIGTERM, signal.SIGKILL), strict=True):
        assert stall.reached.wait(30)
        wait_for_connection(process)
        daemon.stop_daemon(signal_number)
        assert "unavailable" in process.stderr.readline()
        daemon.serve(on_restart="resume")
    assert json.load(process.stdout)["settled"][0]["result"] == "Carried on."
    assert process.wait(30) == 0


def test_wait_exits_3_after_reconnect_timeout(daemon, spawn_cli):
    daemon.start_subagent("a", Stall())
    process = spawn_cli("wait", "a", "--reconnect-s", "0.2")
    wait_for_connection(process)
    daemon.stop_daemon()
    assert process.wait(30) == 3
