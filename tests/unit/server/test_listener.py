"""The uvicorn internals that server/listener.py depends on. These tests fail if uvicorn changes."""

import inspect
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest
import uvicorn
from anyio.streams.buffered import BufferedByteReceiveStream
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hive_subagent.server import connections, listener

pytestmark = pytest.mark.anyio

RESPONSE_BODY = b"<end of response>"
EXPECTED_PARAMETERS = [
    (uvicorn.Server, "capture_signals", []),
    (uvicorn.Server, "startup", ["sockets"]),
    (uvicorn.Server, "main_loop", []),
    (HttpToolsProtocol, "__init__", ["config", "server_state", "app_state"]),
    (HttpToolsProtocol, "data_received", ["data"]),
    (HttpToolsProtocol, "on_body", ["body"]),
    (HttpToolsProtocol, "on_message_complete", []),
    (HttpToolsProtocol, "send_400_response", ["msg"]),
    (HttpToolsProtocol, "shutdown", []),
]


async def handle_request(scope, receive, send):
    await Request(scope, receive).body()
    await PlainTextResponse(RESPONSE_BODY)(scope, receive, send)


@asynccontextmanager
async def open_server():
    """Yield an HttpServer, and a function that opens a connection to it."""
    server = listener.HttpServer(handle_request)
    with listener.open_listener("127.0.0.1", 0) as server_socket, anyio.fail_after(30):
        async with anyio.create_task_group() as task_group, AsyncExitStack() as clients:

            async def open_connection():
                client = await anyio.connect_tcp(*server_socket.getsockname())
                return await clients.enter_async_context(client)

            task_group.start_soon(server.serve, [server_socket])
            yield server, open_connection
            server.should_exit = True


async def send_request(client, padding_bytes=0, body=b""):
    head = b"POST / HTTP/1.1\r\nhost: localhost\r\nx-padding: %b\r\ncontent-length: %d\r\n\r\n"
    await client.send(head % (b"a" * padding_bytes, len(body)) + body)
    return await BufferedByteReceiveStream(client).receive_until(RESPONSE_BODY, 4096)


@pytest.mark.parametrize(("base_class", "method", "expected"), EXPECTED_PARAMETERS)
def test_uvicorn_method_has_expected_parameters(base_class, method, expected):
    parameters = inspect.signature(getattr(base_class, method)).parameters
    assert [name for name in parameters if name != "self" and name[0] != "_"] == expected


async def test_uvicorn_installs_no_signal_handlers():
    expected = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
    async with open_server() as (_, open_connection):
        await send_request(await open_connection())
        assert [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)] == expected


async def test_connection_over_limit_is_accepted_after_idle_ones_are_closed(monkeypatch):
    monkeypatch.setattr(connections, "get_connection_limit", lambda: 2)
    async with open_server() as (server, open_connection):
        idle_clients = [await open_connection() for _ in range(2)]
        response = await send_request(await open_connection())
        assert response.startswith(b"HTTP/1.1 200")
        assert len(server.server_state.connections) < 3
        assert not server.servers  # uvicorn's accept loop is not running
        with pytest.raises(anyio.EndOfStream):
            await idle_clients[0].receive()


async def test_header_limit_applies_per_request_and_excludes_body():
    limit = listener._MAX_HEADER_BYTES
    async with open_server() as (_, open_connection):
        client = await open_connection()
        for body in (b"", b"", b"", b"a" * (3 * limit)):
            response = await send_request(client, limit // 2, body)
            assert response.startswith(b"HTTP/1.1 200")
        await client.send(b"GET / HTTP/1.1\r\nx-padding: ".ljust(limit + 1, b"a"))
        assert (await client.receive()).startswith(b"HTTP/1.1 400")
