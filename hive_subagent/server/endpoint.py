"""A stateless MCP endpoint over a table of tools."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from hive_subagent import __version__
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.validation import Request
from hive_subagent.server import bodies, client_timeouts
from hive_subagent.server.connections import run_with_admission_control
from hive_subagent.server.errors import convert_to_hive_error

# Claude Code aborts a call after 60 s without data, and after 300 s without progress.
PROGRESS_INTERVAL_S = 5
_ORIGINAL_HEADERS_SCOPE_KEY = "hive.headers"
# Gemini CLI adds this to every tool's schema for internal use, and sends it with the call.
_IGNORED_CLIENT_ARGUMENTS = frozenset({"wait_for_previous"})
# Omitted to save tokens. Bounds are still validated, and the error message states them.
_OMITTED_SCHEMA_KEYWORDS = {
    "title",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "maxProperties",
    "propertyNames",
}


@dataclass(frozen=True)
class McpTool:
    name: str
    request_type: type[Request]
    description: str
    # Called with the parsed request and the token in the URL path, or "" if there is none.
    handler: Callable[[Any, str], Awaitable[Mapping[str, Any] | str]]
    read_only: bool = False
    is_long_running: bool = False  # can take minutes even without wait_s
    # Another tool's request type. The descriptions of the fields shared with it are omitted.
    documented_by: type[Request] | None = None

    @cached_property
    def definition(self) -> types.Tool:
        schema = self.request_type.model_json_schema()
        fields = {name: _minimize_schema(field) for name, field in schema["properties"].items()}
        for name in fields.keys() & (self.documented_by.model_fields if self.documented_by else ()):
            fields[name].pop("description", None)
        required = schema.get("required", [])
        sorted_fields = dict(sorted(fields.items(), key=lambda item: item[0] not in required))
        return types.Tool(
            name=self.name,
            description=self.description,
            input_schema={"type": "object", "properties": sorted_fields}
            | ({"required": required} if required else {}),
            annotations=types.ToolAnnotations(read_only_hint=True) if self.read_only else None,
        )

    def get_definition_with_defaults(self, defaults: Mapping[str, float]) -> types.Tool:
        """Return the definition with `defaults` applied, since a model copies a listed default."""
        schema = self.definition.input_schema
        fields = schema["properties"]
        updated_fields = {
            name: {**fields[name], "default": value} for name, value in defaults.items()
        }
        return self.definition.model_copy(
            update={"input_schema": {**schema, "properties": fields | updated_fields}}
        )


def _minimize_schema(field: dict[str, Any]) -> dict[str, Any]:
    """Return the schema `field` without nullability, which `required` implies, or bounds."""
    field = {**field.get("anyOf", [{}])[0], **field}
    minimized = {
        key: value
        for key, value in field.items()
        if key not in _OMITTED_SCHEMA_KEYWORDS and key != "anyOf"
    }
    if not minimized.get("default"):
        minimized.pop("default", None)
    if minimized.get("additionalProperties") is True:
        del minimized["additionalProperties"]
    if "items" in minimized:
        minimized["items"] = _minimize_schema(minimized["items"])
    return minimized


def build_rpc_error_response(error: InvalidInputError) -> Response:
    """Return the JSON-RPC parse error for a request body that caused `error`."""
    rpc_error = {"code": types.PARSE_ERROR, "message": str(error)}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": rpc_error}, 400)


class McpEndpoint:
    """An ASGI app. `adapt_definition` can change a tool's definition for the caller's token."""

    def __init__(
        self,
        tools: Sequence[McpTool],
        instructions: str | None = None,
        adapt_definition: Callable[[types.Tool, str], types.Tool] = lambda tool, _: tool,
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._adapt_definition = adapt_definition
        server = Server(
            "hive-subagent",
            version=__version__,
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda _: None,  # no argument is mirrored in a header
        )
        server.middleware.clear()  # its tracing would record the token in a signal URL
        # Plain JSON is faster and works with curl. Only a long-running call needs a stream.
        self._json_manager, self._streaming_manager = (
            StreamableHTTPSessionManager(
                server,
                stateless=True,
                json_response=json_response,
                max_request_body_size=bodies.MAX_BODY_BYTES,
            )
            for json_response in (True, False)
        )

    @asynccontextmanager
    async def run_session_managers(self) -> AsyncIterator[None]:
        async with self._json_manager.run(), self._streaming_manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(scope, receive)
        body = await request.body()
        try:
            message = bodies.parse_json_body(body)
        except InvalidInputError as error:
            return await build_rpc_error_response(error)(scope, receive, send)
        pending_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        match message:
            case {"params": {"name": str(name)} as params} if self._is_long_running(
                name, params.get("arguments")
            ):
                is_mcp_client = "mcp-protocol-version" in request.headers or "_meta" in params
                accept = request.headers.get("accept", "")
                should_stream = is_mcp_client and "text/event-stream" in accept
            case _:
                should_stream = False
        # `curl -d` sends a form content type, so override it. The bearer token, not the content
        # type, prevents cross-site requests.
        overrides = {b"content-type": b"application/json", b"accept": b"*/*"}
        headers = [header for header in scope["headers"] if header[0] not in overrides]
        mcp_scope = {
            **scope,
            "headers": [*headers, *overrides.items()],
            _ORIGINAL_HEADERS_SCOPE_KEY: request.headers,
        }
        manager = self._streaming_manager if should_stream else self._json_manager
        return await manager.handle_request(mcp_scope, replay_body, send)

    def _is_long_running(self, name: str, arguments: object) -> bool:
        if (tool := self._tools.get(name)) and (
            tool.is_long_running or client_timeouts.get_short_timeout_defaults(tool.request_type)
        ):
            return True
        return isinstance(arguments, dict) and bool(arguments.get("wait_s"))

    async def _list_tools(
        self, context: ServerRequestContext[Any], _: object
    ) -> types.ListToolsResult:
        definitions = [
            tool.get_definition_with_defaults(_get_client_defaults(tool, context))
            for tool in self._tools.values()
        ]
        token = _get_path_token(context)
        return types.ListToolsResult(
            tools=[self._adapt_definition(definition, token) for definition in definitions]
        )

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := self._tools.get(params.name)):
            raise MCPError(
                types.INVALID_PARAMS,
                f"not_found: there is no such tool. Use {', '.join(self._tools)}.",
            )
        arguments = params.arguments or {}
        if not self._is_long_running(tool.name, arguments):
            return await _execute_tool(tool, arguments, context)
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(_report_progress, context)
            result = await _execute_tool(tool, arguments, context)
            task_group.cancel_scope.cancel()
        return result


async def _execute_tool(
    tool: McpTool, arguments: Mapping[str, Any], context: ServerRequestContext[Any]
) -> types.CallToolResult:
    tool_arguments = {
        name: value for name, value in arguments.items() if name not in _IGNORED_CLIENT_ARGUMENTS
    }
    for name, default in _get_client_defaults(tool, context).items():
        if tool_arguments.get(name) is None:
            tool_arguments[name] = default
    try:
        request = tool.request_type.parse(tool_arguments)
        call = partial(tool.handler, request, _get_path_token(context))
        result = await run_with_admission_control(
            _get_http_request(context), request, call, read_only=tool.read_only
        )
    except Exception as error:
        text = str(convert_to_hive_error(error))
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
    if isinstance(result, str):
        return types.CallToolResult(content=[types.TextContent(text=result)])
    content = types.TextContent(text=to_json(result).decode())
    return types.CallToolResult(content=[content], structured_content=result)


def _get_client_defaults(tool: McpTool, context: ServerRequestContext[Any]) -> Mapping[str, float]:
    """Return the default arguments that override those of `tool` for the calling client."""
    headers = _get_http_request(context).scope[_ORIGINAL_HEADERS_SCOPE_KEY]
    if client_timeouts.supports_long_calls(headers, context.session.client_params):
        return {}
    return client_timeouts.get_short_timeout_defaults(tool.request_type)


def _get_http_request(context: ServerRequestContext[Any]) -> HttpRequest:
    assert isinstance(context.request, HttpRequest)
    return context.request


def _get_path_token(context: ServerRequestContext[Any]) -> str:
    return str(_get_http_request(context).path_params.get("token", ""))


async def _report_progress(context: ServerRequestContext[Any]) -> None:
    elapsed_s = 0
    while True:
        await anyio.sleep(PROGRESS_INTERVAL_S)
        elapsed_s += PROGRESS_INTERVAL_S
        await context.session.report_progress(elapsed_s, message="waiting")
