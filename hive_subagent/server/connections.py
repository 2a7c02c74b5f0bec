"""The limit on open connections, which reserves file descriptors for runs and their signals.

Connections may use at most half of the process's file descriptors. Above half of that limit, the
server is *overloaded*: it rejects blocking calls and closes idle connections. The remaining
connections serve short calls, such as a subagent's signal or an `interrupt`.
"""

import resource
from collections.abc import Awaitable, Callable

import anyio
from starlette.requests import Request as HttpRequest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hive_subagent.core.errors import UnavailableError, get_first_exception
from hive_subagent.core.validation import Request

_MAX_CONNECTIONS = 4096
_OVERLOADED_SCOPE_KEY = "hive.overloaded"


def get_connection_limit() -> int:
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (
        _MAX_CONNECTIONS
        if soft_limit == resource.RLIM_INFINITY
        else min(soft_limit // 2, _MAX_CONNECTIONS)
    )


def check_not_overloaded(scope: Scope) -> None:
    """Raise UnavailableError if the request in `scope` arrived while the server was overloaded."""
    if scope.get(_OVERLOADED_SCOPE_KEY):
        raise UnavailableError(
            "too many connections are open to accept a blocking call, so this call had no effect."
            " Wait for many names in one call, or raise the daemon's `ulimit -n`."
        )


async def run_with_admission_control[T](
    http_request: HttpRequest,
    request: Request,
    call: Callable[[], Awaitable[T]],
    *,
    read_only: bool,
) -> T:
    """Return the result of `call`. Raises UnavailableError if `request` blocks under overload.

    A blocking `read_only` call is cancelled when its client disconnects. The connection limit no
    longer counts such a call, so their number would otherwise be unbounded.
    """
    if request.is_blocking:
        check_not_overloaded(http_request.scope)
    if not (request.is_blocking and read_only):
        return await call()

    async def raise_on_disconnect() -> None:
        while (await http_request.receive())["type"] != "http.disconnect":
            pass
        raise UnavailableError("the client disconnected.")

    try:
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(raise_on_disconnect)
            result = await call()
            task_group.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise get_first_exception(group) from None
    return result


async def serve_overloaded(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Serve one request with `scope` marked as overloaded, then close its connection."""

    async def send_with_close_header(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), (b"connection", b"close")]
            message = {**message, "headers": headers}
        await send(message)

    await app({**scope, _OVERLOADED_SCOPE_KEY: True}, receive, send_with_close_header)
