"""The ASGI application: the table of all HTTP routes."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import cache
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Scope

from hive_subagent.core.errors import HiveError
from hive_subagent.server import api, bodies, dashboard_routes, openapi
from hive_subagent.server.admin import AdminOperations, DaemonControls
from hive_subagent.server.endpoint import McpEndpoint, McpTool, build_rpc_error_response
from hive_subagent.server.errors import build_error_response, build_exception_response
from hive_subagent.server.markup.renderer import MarkupRenderer
from hive_subagent.server.metrics import MetricsCollector
from hive_subagent.server.operations import INSTRUCTIONS, Operation, build_operations
from hive_subagent.server.schema_validator import SchemaValidator
from hive_subagent.server.signal_tools import SignalEndpoint
from hive_subagent.supervisor.operations import Supervisor

STATIC_DIRECTORY = Path(__file__).parent / "static"
_DASHBOARD_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "referrer-policy": "no-referrer",
    # Otherwise, displaying a link from a subagent would trigger a DNS lookup of its host.
    "x-dns-prefetch-control": "off",
    "cache-control": "no-cache",
}


class _NoCacheStaticFiles(StaticFiles):
    """Static files that browsers must revalidate, so an upgrade never mixes module versions."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        return response


@asynccontextmanager
async def open_app(supervisor: Supervisor, controls: DaemonControls) -> AsyncIterator[ASGIApp]:
    """Yield the application, which has no authentication: wrap it in AuthMiddleware."""
    schema_validator, renderer = SchemaValidator(), MarkupRenderer()
    operations = build_operations(
        supervisor, AdminOperations(supervisor, controls), schema_validator
    )
    operations += dashboard_routes.build_dashboard_operations(supervisor, renderer)
    get_openapi_document = cache(lambda: openapi.build_openapi_document(operations))
    tools = [
        _build_tool(operation, operation.tool_description)
        for operation in operations
        if operation.tool_description
    ]
    parent_endpoint = McpEndpoint(tools, INSTRUCTIONS)
    signal_endpoint = SignalEndpoint(supervisor.signals, schema_validator)
    api_limit = Middleware(bodies.limit_body_size, bodies.MAX_BODY_BYTES, build_exception_response)
    mcp_limit = Middleware(bodies.limit_body_size, bodies.MAX_BODY_BYTES, build_rpc_error_response)
    signal_limit = Middleware(
        bodies.limit_body_size, bodies.MAX_SIGNAL_BODY_BYTES, build_rpc_error_response
    )

    async def serve_dashboard(_: Request) -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html", headers=_DASHBOARD_HEADERS)

    async def serve_openapi_document(_: Request) -> Response:
        return JSONResponse(get_openapi_document())

    routes = [
        Route("/mcp", parent_endpoint, middleware=[mcp_limit]),
        Route("/signal/mcp/{token}", signal_endpoint, middleware=[signal_limit]),
        *(
            Route(
                route.path,
                api.create_operation_handler(operation, route, supervisor),
                methods=[route.method],
                middleware=[api_limit],
            )
            for operation in operations
            for route in operation.routes
        ),
        Route("/api/events", api.create_event_stream_handler(supervisor)),
        Route("/api/openapi.json", serve_openapi_document),
        Route("/metrics", MetricsCollector(supervisor).handle_scrape),
        Route("/", serve_dashboard),
        Mount("/static", _NoCacheStaticFiles(directory=STATIC_DIRECTORY)),
    ]
    async with (
        parent_endpoint.run_session_managers(),
        signal_endpoint.run_session_managers(),
        aclosing(renderer),
    ):
        yield Starlette(
            routes=routes,
            exception_handlers={
                HTTPException: _handle_http_exception,
                HiveError: _handle_hive_error,
                ClientDisconnect: _handle_client_disconnect,
            },
        )


def _build_tool(operation: Operation, description: str) -> McpTool:
    return McpTool(
        operation.name,
        operation.request_type,
        description,
        lambda request, _token: operation.handler(request),
        operation.read_only,
        operation.is_long_running,
        operation.documented_by,
    )


async def _handle_hive_error(_: Request, error: Exception) -> Response:
    return build_exception_response(error)


async def _handle_client_disconnect(_: Request, __: Exception) -> Response:
    """Return a response that no client reads, so that a disconnect logs no traceback."""
    return build_error_response(400, "invalid", "the request body is incomplete.")


async def _handle_http_exception(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = "not_found" if error.status_code == 404 else "invalid"
    return build_error_response(
        error.status_code, kind, f"{error.detail}. /api/openapi.json lists the routes."
    )
