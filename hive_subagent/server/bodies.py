"""Size limits and JSON parsing for request bodies."""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hive_subagent.core.errors import InvalidInputError

# The largest valid arguments fit even if every byte is escaped.
MAX_BODY_BYTES = 8 << 20
MAX_SIGNAL_BODY_BYTES = 2 << 20
# A parsed empty array takes about 25 times its size in the body. The largest valid output has
# 128,000 containers.
MAX_CONTAINERS = 150_000
_JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def limit_body_size(
    app: ASGIApp, max_bytes: int, build_response: Callable[[InvalidInputError], Response]
) -> ASGIApp:
    """Wrap `app` so that a body of over `max_bytes` gets the response of `build_response`.

    Starlette enforces the limit, but its plain-text 413 is not the documented error format.
    """
    limited_app = RequestBodyLimitMiddleware(app, max_bytes)
    size_error = InvalidInputError(
        f"the request is over {max_bytes >> 20} MiB. Put large data in a file."
    )

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_rejected = False

        async def send_unless_rejected(message: Message) -> None:
            nonlocal is_rejected
            is_rejected = is_rejected or message.get("status") == 413
            if not is_rejected:
                await send(message)

        await limited_app(scope, receive, send_unless_rejected)
        if is_rejected:
            await build_response(size_error)(scope, receive, send)

    return handle_request


def parse_json_body(body: bytes) -> dict[str, Any]:
    """Return `body` as a JSON object, or {} if it is empty. Raises InvalidInputError otherwise."""
    # The first count is faster, but includes brackets inside strings.
    if (
        _count_brackets(body) > MAX_CONTAINERS
        and _count_brackets(_JSON_STRING_PATTERN.sub(b"", body)) > MAX_CONTAINERS
    ):
        raise InvalidInputError(
            f"the body has over {MAX_CONTAINERS} arrays and objects. Put large data in a file."
        )
    try:
        document = from_json(body or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(
            f"the body is not JSON in UTF-8 ({error}). Send one JSON object."
        ) from None
    if not isinstance(document, dict):
        raise InvalidInputError("the body is not a JSON object. Send one.")
    return document


def _count_brackets(text: bytes) -> int:
    return text.count(b"[") + text.count(b"{")
