"""Default timeouts for blocking MCP calls, by client.

MCP has no way for a client to declare its request timeout. The reference TypeScript client, on
which many programs are built, times out after 60 s even if it receives progress. So only a client
that is known to have a longer timeout gets the default of the request model.
"""

import math

from mcp import types
from starlette.datastructures import Headers

from hive_subagent.core.validation import Request

SHORT_TIMEOUT_S = 50  # leaves 10 s to deliver the response under load
_LONG_CALL_CLIENTS = frozenset({"claude-code"})


def supports_long_calls(
    headers: Headers, client_params: types.InitializeRequestParams | None
) -> bool:
    """Return whether the client is known to wait longer than SHORT_TIMEOUT_S for a response."""
    # Every MCP client must accept a stream, so this is a script, such as curl, with no timeout.
    if "text/event-stream" not in headers.get("accept", ""):
        return True
    # Before protocol 2026-07-28, the client's name is only in the handshake, which is not stored.
    client_name = (
        client_params.client_info.name
        if client_params
        else headers.get("user-agent", "").partition("/")[0]
    )
    return client_name in _LONG_CALL_CLIENTS


def get_short_timeout_defaults(request_type: type[Request]) -> dict[str, float]:
    """Return the defaults to override in `request_type` for a client with a short timeout."""
    # In a request that has wait_s, timeout_s limits the run and not the call.
    field_name = "wait_s" if "wait_s" in request_type.model_fields else "timeout_s"
    if not (field := request_type.model_fields.get(field_name)):
        return {}
    default_s = math.inf if field.default is None else field.default
    return {field_name: SHORT_TIMEOUT_S} if default_s > SHORT_TIMEOUT_S else {}
