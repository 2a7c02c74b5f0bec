"""The listening socket, and the HTTP server that accepts connections from it.

This is the only module that depends on uvicorn's internals. Its public options do not suffice:
`limit_concurrency` applies after a connection has taken a file descriptor, and the header size
limit is only for h11, its pure-Python parser. tests/unit/server/test_listener.py fails if the
internals change.
"""

import asyncio
import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
import structlog
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hive_subagent import __version__
from hive_subagent.core.errors import UnavailableError
from hive_subagent.server import connections

_RETRY_INTERVAL_S = 0.01
_IDLE_TIMEOUT_S = 1
_SHUTDOWN_TIMEOUT_S = 1
_MAX_HEADER_BYTES = 1 << 20

log = structlog.get_logger()


def open_listener(bind: str, port: int) -> socket.socket:
    """Return a socket that listens on `bind` and `port`. Raises UnavailableError on failure."""
    family = socket.AF_INET6 if ":" in bind else socket.AF_INET
    try:
        listener = socket.create_server((bind, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UnavailableError(
                f"port {port} is in use by another program. Stop it, or choose another"
                " with --port or the setting port."
            ) from None
        raise UnavailableError(
            f"cannot listen on {bind}:{port} ({error.strerror}). Check the settings bind and port."
        ) from None
    # Accepted sockets inherit TCP_NODELAY. asyncio sets it only on sockets that it created.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_address(listener: socket.socket) -> tuple[str, int]:
    """Return the host, in URL syntax, and the port at which a local client reaches `listener`."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host, port


class _HeaderLimitProtocol(HttpToolsProtocol):
    """Limits the header size. httptools buffers headers of any size, before authentication."""

    _header_byte_count = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_byte_count += len(data)
        if self._header_byte_count > _MAX_HEADER_BYTES:
            self.send_400_response(f"invalid: the headers are over {_MAX_HEADER_BYTES >> 20} MiB.")
        else:
            super().data_received(data)

    def on_body(self, body: bytes) -> None:
        self._header_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_byte_count = 0
        super().on_message_complete()


class HttpServer(uvicorn.Server):
    """A uvicorn server with a connection limit. uvicorn's accept loop exhausts file descriptors."""

    def __init__(self, app: ASGIApp) -> None:
        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            with suppress(asyncio.CancelledError):  # by `shutdown`; uvicorn would log an error
                if self._is_overloaded:
                    await connections.serve_overloaded(app, scope, receive, send)
                else:
                    await app(scope, receive, send)

        self._connection_limit = connections.get_connection_limit()
        self._listeners: list[socket.socket] = []
        config = uvicorn.Config(
            handle_request,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # the path of a signal URL contains its token
            proxy_headers=False,
            server_header=False,
            headers=[("hive-version", __version__)],
            timeout_keep_alive=75,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon installs its own signal handlers

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._listeners = sockets or []
        await super().startup([])

    async def main_loop(self) -> None:
        async with anyio.create_task_group() as task_group:
            for listener in self._listeners:
                task_group.start_soon(self._accept_connections, listener)
            task_group.start_soon(self._close_idle_connections)
            await super().main_loop()
            task_group.cancel_scope.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Cancel the calls that outlast _SHUTDOWN_TIMEOUT_S, and drop their connections.

        uvicorn's own timeout would log errors and answer with a 500, although a call may yet take
        effect. A dropped connection tells the client what a kill does.
        """
        with anyio.move_on_after(_SHUTDOWN_TIMEOUT_S):
            await super().shutdown(sockets)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        for task in self.server_state.tasks:
            task.cancel()

    @property
    def _is_overloaded(self) -> bool:
        return len(self.server_state.connections) > self._connection_limit // 2

    async def _accept_connections(self, listener: socket.socket) -> None:
        """Accept from `listener`. At the limit, connections stay in the kernel's backlog."""
        loop = asyncio.get_running_loop()
        is_failing = False
        listener.setblocking(False)
        while True:
            await anyio.wait_readable(listener)
            if len(self.server_state.connections) >= self._connection_limit:
                await anyio.sleep(_RETRY_INTERVAL_S)
                continue
            try:
                await loop.connect_accepted_socket(self._create_protocol, listener.accept()[0])
                is_failing = False
            except BlockingIOError, ConnectionError:  # the client disconnected before accept()
                pass
            except OSError as error:
                if not is_failing:
                    log.warning("accept.failed", error=error.strerror)
                is_failing = True
                await anyio.sleep(_RETRY_INTERVAL_S)

    def _create_protocol(self) -> asyncio.Protocol:
        return _HeaderLimitProtocol(self.config, self.server_state, app_state={})

    async def _close_idle_connections(self) -> None:
        """Under overload, close the connections that have been open for _IDLE_TIMEOUT_S.

        A newer connection is skipped, since its request may still be in transit.
        """
        while True:
            previous_connections = set(self.server_state.connections)
            await anyio.sleep(_IDLE_TIMEOUT_S)
            if self._is_overloaded:
                for connection in previous_connections & self.server_state.connections:
                    connection.shutdown()  # an active connection closes after its response
