"""The error responses of the HTTP server."""

import structlog
from starlette.responses import JSONResponse, Response

from hive_subagent.core.errors import HiveError

log = structlog.get_logger()


def convert_to_hive_error(error: Exception) -> HiveError:
    """Return `error` if it is a HiveError. Otherwise log it as a bug and return a generic error."""
    if isinstance(error, HiveError):
        return error
    log.error("call.broke", exc_info=error)
    return HiveError(f"the daemon raised {type(error).__name__}; see its log. Try again.")


def build_error_response(status: int, kind: str, message: str, **fields: object) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": f"{kind}: {message}", "kind": kind, **fields}, status, headers)


def build_exception_response(error: Exception) -> Response:
    hive_error = convert_to_hive_error(error)
    return build_error_response(
        hive_error.http_status, hive_error.kind, hive_error.message, **hive_error.extra_fields
    )
