"""One line is sent each time a subagent settles, even to an unreachable or slow receiver."""

import json
import socket
import tempfile
from pathlib import Path

import pytest

from hive_subagent.testing import need_help, wait_until, write_file


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # a socket's path must be short
        yield Path(directory, "notify")


def test_unreachable_receiver_gets_every_line_after_a_restart(rig, socket_path):
    daemon = rig.serve(sandbox="off", notify_socket=socket_path)
    daemon.run_subagent("a", need_help("Why?"))
    daemon.run_subagent("b", write_file(daemon.root / "outside", "x"))
    daemon.call("remove", name="a")
    daemon.kill_daemon()
    daemon.serve()
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as server:
        server.settimeout(60)
        lines = []
        for _ in range(3):
            with server.accept()[0] as connection, connection.makefile() as stream:
                lines.append(json.loads(stream.read()))
    states = [(line["name"], line["state"]) for line in lines]
    assert states == [("a", "need_help"), ("b", "needs_approval"), ("b", "interrupted")]
    assert lines[0]["question"] == "Why?"


def test_slow_or_failing_command_blocks_no_run_and_loses_no_line(rig):
    output_path, unblock_path, failed_path = (
        rig.root / name for name in ("output", "unblock", "failed")
    )
    fails_once = f"[ -e {failed_path} ] && cat >> {output_path} || ! touch {failed_path}"
    command = f"until [ -e {unblock_path} ]; do sleep 0.02; done; {fails_once}"
    daemon = rig.serve(sandbox="off", notify_command=command)
    daemon.run_subagent("a", need_help("$(touch injected)\n'\""))
    assert daemon.run_subagent("b")["state"] == "done"
    unblock_path.touch()
    wait_until(lambda: output_path.exists() and output_path.read_text().count("\n") == 2)
    assert [json.loads(line)["name"] for line in output_path.read_text().splitlines()] == ["a", "b"]
