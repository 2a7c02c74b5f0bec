"""The sandboxed Bash tool that `claude mcp serve` offers, with no model."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import ClientSession, MCPError, types
from mcp.shared.message import SessionMessage

from hive_subagent.execution.claude_process import PIPE_CLOSED_ERRORS, StderrTail, iter_stream_lines
from hive_subagent.processes.children import ChildProcess

# Takes the tool's arguments. Returns the output, and whether the call succeeded.
type BashTool = Callable[[dict[str, Any]], Awaitable[tuple[str, bool]]]


@asynccontextmanager
async def open_bash_tool(child: ChildProcess) -> AsyncIterator[BashTool]:
    """Yield a function that calls the Bash tool of `child` over its stdin and stdout.

    mcp's stdio transport would start the process itself, without a tag or a registry entry.
    """
    incoming_sender, incoming_receiver = anyio.create_memory_object_stream[
        SessionMessage | Exception
    ]()
    outgoing_sender, outgoing_receiver = anyio.create_memory_object_stream[SessionMessage]()
    stderr = StderrTail()

    async def read_messages() -> None:
        with incoming_sender, suppress(*PIPE_CLOSED_ERRORS):
            async for line in iter_stream_lines(child.process.stdout):
                with suppress(ValueError):  # not JSON-RPC, such as a wrapper script's banner
                    message = types.jsonrpc_message_adapter.validate_json(line)
                    await incoming_sender.send(SessionMessage(message))

    async def write_messages() -> None:
        assert child.process.stdin
        with outgoing_receiver, suppress(*PIPE_CLOSED_ERRORS):
            async for item in outgoing_receiver:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await child.process.stdin.send(f"{line}\n".encode())

    async def call_tool(arguments: dict[str, Any]) -> tuple[str, bool]:
        try:
            await session.initialize()  # only the first call waits for this
            return _parse_tool_result(await session.call_tool("Bash", arguments))
        except (MCPError, *PIPE_CLOSED_ERRORS):  # the process has exited
            return str(stderr), False

    async with (
        anyio.create_task_group() as tasks,
        ClientSession(incoming_receiver, outgoing_sender, validate_tool_results=False) as session,
    ):
        tasks.start_soon(read_messages)
        tasks.start_soon(write_messages)
        tasks.start_soon(stderr.read_stderr, child)
        yield call_tool
        tasks.cancel_scope.cancel()


def _parse_tool_result(result: types.CallToolResult) -> tuple[str, bool]:
    text = "".join(block.text for block in result.content if isinstance(block, types.TextContent))
    return (text, False) if result.is_error else (str(json.loads(text)["stdout"]), True)
