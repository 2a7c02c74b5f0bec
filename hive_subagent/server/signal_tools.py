"""The tools on /signal/mcp/<token>. The token identifies the calling run."""

from functools import partial

from mcp import types
from starlette.types import Receive, Scope, Send

from hive_subagent.api.requests import GoalReached, NeedHelp
from hive_subagent.server.endpoint import McpEndpoint, McpTool
from hive_subagent.server.errors import build_error_response
from hive_subagent.server.schema_validator import SchemaValidator
from hive_subagent.supervisor.signals import SignalToolHandler

_GOAL_REACHED_DESCRIPTION = "Report that the work is done and checked. Then end your turn."
_NEED_HELP_DESCRIPTION = (
    "Ask the parent for a decision or fact that you cannot get yourself."
    " Then end your turn; its answer is your next message."
)


class SignalEndpoint(McpEndpoint):
    def __init__(self, signals: SignalToolHandler, schema_validator: SchemaValidator) -> None:
        async def handle_signal(request: GoalReached | NeedHelp, token: str) -> str:
            if isinstance(request, GoalReached):
                schema = signals.get_output_schema(token)
                await schema_validator.check_output(request.output, schema)
            return signals.handle_signal(token, request)

        # Marked read-only, since plan mode would otherwise deny them.
        build_tool = partial(McpTool, handler=handle_signal, read_only=True)
        tools = [
            build_tool("goal_reached", GoalReached, _GOAL_REACHED_DESCRIPTION),
            build_tool("need_help", NeedHelp, _NEED_HELP_DESCRIPTION),
        ]
        super().__init__(tools, adapt_definition=self._adapt_output_field)
        self._signals = signals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._signals.is_valid_token(scope["path_params"]["token"]):
            await super().__call__(scope, receive, send)
        else:
            response = build_error_response(404, "not_found", "no live run has this token.")
            await response(scope, receive, send)

    def _adapt_output_field(self, tool: types.Tool, token: str) -> types.Tool:
        """Return `tool` with an `output` field only if the run of `token` has an output schema.

        The field declares the schema's type, since the model might otherwise send a string.
        """
        fields = dict(tool.input_schema["properties"])
        schema = self._signals.get_output_schema(token)
        if fields.pop("output", None) is not None and schema is not None:
            type_constraint = {"type": schema["type"]} if "type" in schema else {}
            fields["output"] = {
                **type_constraint,
                "description": "Must match the JSON Schema in your prompt",
            }
        return tool.model_copy(update={"input_schema": {**tool.input_schema, "properties": fields}})
