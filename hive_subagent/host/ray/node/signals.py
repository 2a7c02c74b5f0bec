"""Takes a subagent's signals on its node's loopback, for the daemon to answer."""

import asyncio
import itertools
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

import anyio
import uvicorn
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hive_subagent.host.ray.messages import SignalRequest, SignalResponse

MAX_BODY_BYTES = 8 << 20  # the daemon would refuse more, so Ray need not carry it
_SIGNAL_PATH_PATTERN = re.compile(r"/signal/mcp/[\w-]+", re.ASCII)


class SignalRelay:
    """An ASGI app that knows no token, and passes on nothing but signals."""

    url: str

    def __init__(self, forward_request: Callable[[SignalRequest], None]) -> None:
        self._forward_request = forward_request
        self._request_counter = itertools.count()
        self._pending_responses: dict[int, asyncio.Future[SignalResponse]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._handle_request(Request(scope, receive))
        await response(scope, receive, send)

    def set_response(self, request_id: int, response: SignalResponse) -> None:
        self._pending_responses.pop(request_id).set_result(response)

    @asynccontextmanager
    async def run_server(self) -> AsyncIterator[Self]:
        config = uvicorn.Config(
            RequestBodyLimitMiddleware(self, MAX_BODY_BYTES),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            date_header=False,
            timeout_keep_alive=75,
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(uvicorn.Server(config).serve, [listener])
                yield self
                tasks.cancel_scope.cancel()

    async def _handle_request(self, request: Request) -> Response:
        if not _SIGNAL_PATH_PATTERN.fullmatch(path := request.scope["path"]):
            return Response(status_code=404)
        if request.method != "POST":  # a GET would open a stream, of which there is no need
            return Response(status_code=405, headers={"allow": "POST"})
        body, request_id = await request.body(), next(self._request_counter)
        pending_response = self._pending_responses[request_id] = (
            asyncio.get_running_loop().create_future()
        )
        self._forward_request(SignalRequest(request_id, path, dict(request.headers), body))
        response = await pending_response
        return Response(response.body, response.status_code, response.headers)
