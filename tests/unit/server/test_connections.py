"""With more clients than file descriptors, the excess is rejected and runs are unaffected."""

import json
import resource
import select
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import anyio
import pytest

from hive_subagent.server.listener import HttpServer, open_listener
from hive_subagent.testing import Stall, bash, goal_reached, wait_until
from tests.unit.server.support import build_tool_call, open_authenticated_app

CLIENT_COUNT = 300
CALLS = {
    "api": ("POST /api/wait", {"names": ["stalled"]}),
    "mcp": ("POST /mcp", build_tool_call("wait", names=["stalled"])),
    "events": ("GET /api/events", {}),
}


def build_raw_request(kind, token):
    line, body = CALLS[kind][0], json.dumps(CALLS[kind][1])
    head = f"{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}"
    return f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


@pytest.fixture
def limited_daemon(rig):
    rig.command = ["/bin/sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *rig.command]
    return rig.serve(sandbox="external")


@pytest.fixture
def open_connection(limited_daemon):
    address = urlsplit(limited_daemon.url)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 1024), hard_limit))
    with ExitStack() as stack:
        yield lambda: stack.enter_context(
            socket.create_connection((address.hostname, address.port), 60)
        )


def assert_runs_unaffected(daemon, stall):
    stall.release()
    assert daemon.wait_for_state("a", "goal_reached")["result"] == "Signalled."
    daemon.start_subagent("b", bash("true"), goal_reached("Started under load."))
    daemon.wait_for_state("b", "goal_reached")
    assert daemon.home.log_path.stat().st_size < 10_000


@pytest.mark.parametrize("kind", CALLS)
def test_blocking_calls_over_limit_are_rejected(limited_daemon, open_connection, kind):
    limited_daemon.start_subagent("stalled", Stall())
    limited_daemon.start_subagent("a", stall := Stall(goal_reached("Signalled.")))
    received = {open_connection(): b"" for _ in range(CLIENT_COUNT)}
    for client in received:
        client.sendall(build_raw_request(kind, limited_daemon.home.token))

    def count_rejections():
        for client in select.select(received, [], [], 0)[0]:
            received[client] += client.recv(65536)
        return sum(b"unavailable: too many connections" in data for data in received.values())

    wait_until(lambda: count_rejections() >= CLIENT_COUNT - 64)
    assert_runs_unaffected(limited_daemon, stall)
    assert limited_daemon.call("interrupt", name="stalled")["state"] == "interrupted"
    for client in received:
        client.close()
    wait_until(
        lambda: limited_daemon.send_request("POST", "/api/wait", json={"names": ["a"]}).is_success
    )


def test_idle_connections_are_closed_under_overload(limited_daemon, open_connection):
    limited_daemon.start_subagent("a", stall := Stall(goal_reached("Signalled.")))
    idle_clients = [open_connection() for _ in range(CLIENT_COUNT)]
    assert_runs_unaffected(limited_daemon, stall)
    assert idle_clients[0].recv(1) == b""


def test_oversized_headers_close_connection(limited_daemon, open_connection):
    client = open_connection()
    client.sendall(b"GET / HTTP/1.1\r\nx: ")
    with pytest.raises(ConnectionError):
        client.sendall(b"a" * (32 << 20))
    assert limited_daemon.call("status")["total"] == 0


def test_truncated_body_logs_no_traceback(limited_daemon, open_connection):
    for path in ("/mcp", "/api/wait"):
        head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n"
        client = open_connection()
        client.sendall(
            f"{head}authorization: Bearer {limited_daemon.home.token}\r\n\r\n{{".encode()
        )
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    limited_daemon.stop_daemon()
    assert "Traceback" not in limited_daemon.home.log_path.read_text()


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["api", "mcp"])
async def test_wait_is_cancelled_on_client_disconnect(recorder, kind):
    started, ended = anyio.Event(), anyio.Event()

    async def wait_forever(_):
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    recorder.wait_for_subagents = wait_forever
    with open_listener("127.0.0.1", 0) as listener, anyio.fail_after(30):
        async with open_authenticated_app(recorder) as app, anyio.create_task_group() as task_group:
            server = HttpServer(app)
            task_group.start_soon(server.serve, [listener])
            async with await anyio.connect_tcp(*listener.getsockname()) as client:
                await client.send(build_raw_request(kind, "write"))
                await started.wait()
            await ended.wait()
            server.should_exit = True
    assert not server.server_state.tasks
