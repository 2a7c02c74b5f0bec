"""The JSON API: the HTTP handler of an operation, and the event stream."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.server import bodies
from hive_subagent.server.connections import check_not_overloaded, run_with_admission_control
from hive_subagent.server.errors import build_exception_response
from hive_subagent.server.operations import Operation, OperationRoute
from hive_subagent.supervisor.operations import Supervisor

JSON_MEDIA_TYPE = "application/json"
# The handlers of these operations take the Idempotency-Key header as `idempotency_key`.
IDEMPOTENCY_KEY_OPERATIONS = frozenset({"start", "continue"})
IDEMPOTENCY_KEY_PATTERN = "^[ -~]{1,255}$"


def create_operation_handler(
    operation: Operation, route: OperationRoute, supervisor: Supervisor
) -> Callable[[HttpRequest], Awaitable[Response]]:
    """Return a handler that parses a request to `route`, runs `operation` and replies in JSON."""

    async def handle_request(http_request: HttpRequest) -> Response:
        headers = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
        if access := http_request.scope.get("access"):
            headers["hive-access"] = access
        if route.has_etag:
            headers["etag"] = f'"{supervisor.store.revision}"'
            if headers["etag"] in http_request.headers.get("if-none-match", ""):
                return Response(status_code=304, headers=headers)
        body = b"" if route.method == "GET" else await http_request.body()
        try:
            arguments = {
                **http_request.query_params,
                **bodies.parse_json_body(body),
                **http_request.path_params,
            }
            request = operation.request_type.parse(arguments)
            keywords = _get_idempotency_argument(operation, http_request)
            call = partial(operation.handler, request, **keywords)
            read_only = operation.read_only
            result = await run_with_admission_control(
                http_request, request, call, read_only=read_only
            )
            content = to_json(result)
        except Exception as error:
            return build_exception_response(error)
        return Response(content, headers=headers, media_type=JSON_MEDIA_TYPE)

    return handle_request


def _get_idempotency_argument(operation: Operation, http_request: HttpRequest) -> dict[str, str]:
    key = http_request.headers.get("idempotency-key")
    if key is None or operation.name not in IDEMPOTENCY_KEY_OPERATIONS:
        return {}
    if not re.fullmatch(IDEMPOTENCY_KEY_PATTERN, key):
        raise InvalidInputError(
            "Idempotency-Key is not 1 to 255 printable ASCII characters. Send a UUID."
        )
    return {"idempotency_key": key}


def create_event_stream_handler(
    supervisor: Supervisor,
) -> Callable[[HttpRequest], Awaitable[Response]]:
    """Return a handler that streams the log entries after Last-Event-ID as server-sent events."""

    async def handle_request(request: HttpRequest) -> Response:
        check_not_overloaded(request.scope)
        last_event_id = request.headers.get("last-event-id") or request.query_params.get("after")
        if last_event_id and not (last_event_id.isdecimal() and len(last_event_id) < 19):
            raise InvalidInputError("Last-Event-ID is not a number. Send the last id received.")
        after_seq = int(last_event_id) if last_event_id else supervisor.store.journal.get_last_seq()

        async def generate_events() -> AsyncIterator[bytes]:
            # Send an id first, so that a client that reconnects before any event misses none.
            yield b"id: %d\nretry: 1000\n\n" % after_seq
            async for entry in supervisor.queries.stream_events(after_seq):
                yield b"id: %d\ndata: %b\n\n" % (entry["seq"], to_json(entry))

        return EventSourceResponse(generate_events(), send_timeout=60, sep="\n")

    return handle_request
