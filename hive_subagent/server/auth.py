"""Authentication for all routes. A route requires a token unless it is listed here as public."""

import secrets
from collections.abc import Callable
from typing import Literal

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hive_subagent.config import Settings
from hive_subagent.server.errors import build_error_response

AccessLevel = Literal["read", "write"]

PUBLIC_PATHS = frozenset({"/", "/api/status", "/api/version"})
_LOOPBACK_HOSTS = frozenset({"127.0.0.1", "localhost", "[::1]"})
_CORS_ALLOWED_HEADERS = (
    *("authorization", "content-type", "idempotency-key", "if-none-match", "last-event-id"),
    *("mcp-method", "mcp-name", "mcp-protocol-version", "mcp-session-id"),
)


class AuthMiddleware:
    """Checks the Host header, the Origin header and the bearer token before it calls `app`."""

    def __init__(
        self,
        app: ASGIApp,
        get_settings: Callable[[], Settings],
        daemon_host: str,
        token: str,
        read_token: str,
    ) -> None:
        self._app = app
        self._get_settings = get_settings
        self._default_hosts = _LOOPBACK_HOSTS | {daemon_host}
        self._tokens: dict[AccessLevel, bytes] = {
            "write": token.encode(),
            "read": read_token.encode(),
        }
        self._cors_app = CORSMiddleware(
            self._serve_if_authorized,
            # __call__ has already checked allowed_origins, which a reload can change.
            allow_origin_regex=".*",
            allow_methods=("GET", "POST", "DELETE"),
            allow_headers=_CORS_ALLOWED_HEADERS,
            allow_private_network=True,
            expose_headers=("etag",),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin", "")
        app: ASGIApp
        if not self._is_allowed_host(host):
            app = build_error_response(
                403, "forbidden", "the Host header is not allowed. See allowed_hosts."
            )
        elif not origin or origin.lower() in (f"http://{host}", f"https://{host}"):
            app = self._serve_if_authorized
        elif origin in self._get_settings().allowed_origins:
            app = self._cors_app
        else:
            app = build_error_response(
                403, "forbidden", "the Origin header is not allowed. See allowed_origins."
            )
        await app(scope, receive, send)

    async def _serve_if_authorized(self, scope: Scope, receive: Receive, send: Send) -> None:
        error_response = self._check_token(scope, dict(scope["headers"]).get(b"authorization", b""))
        await (error_response or self._app)(scope, receive, send)

    def _is_allowed_host(self, host: str) -> bool:
        hostname = host if host.endswith("]") else host.rpartition(":")[0] or host
        if hostname in self._default_hosts:
            return True
        return any(
            allowed_host.lower() in (host, hostname)
            for allowed_host in self._get_settings().allowed_hosts
        )

    def _check_token(self, scope: Scope, authorization: bytes) -> Response | None:
        """Return an error response, or None if `authorization` permits the request in `scope`."""
        path, is_read = scope["path"], scope["method"] in ("GET", "HEAD")
        if path.startswith("/signal/mcp/"):  # the route validates the token in its path
            return None
        if is_read and (path in PUBLIC_PATHS or path.startswith("/static/")):
            return None
        scheme, _, credentials = authorization.partition(b" ")
        for access, token in self._tokens.items():
            if scheme.lower() == b"bearer" and secrets.compare_digest(credentials.strip(), token):
                scope["access"] = access
                if access == "write" or (is_read and path != "/mcp"):
                    return None
                return build_error_response(
                    403, "forbidden", "the read token is read-only. Use the file `token`."
                )
        return build_error_response(
            401,
            "unauthorized",
            "send `Authorization: Bearer` with the file `token` from the daemon's home.",
        )
