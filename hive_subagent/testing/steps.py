"""The steps of a script: the possible responses to one Messages API request."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    """One request to the Messages API."""

    body: dict[str, Any]

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", [])]

    @property
    def system_prompt(self) -> str:
        return _extract_text(self.body.get("system", ""))

    @property
    def prompts(self) -> list[str]:
        """The text blocks of all non-assistant messages, oldest first."""
        return [block["text"] for block in self._list_blocks("text")]

    @property
    def results(self) -> list[str]:
        """The text of every tool result, oldest first."""
        return [
            _extract_text(block.get("content", "")) for block in self._list_blocks("tool_result")
        ]

    @property
    def text(self) -> str:
        """All prompts and tool results, without the system prompt."""
        return "\n".join(self.prompts + self.results)

    def _list_blocks(self, block_type: str) -> list[dict[str, Any]]:
        return [
            block
            for message in self.body["messages"]
            if message["role"] != "assistant"
            for block in _normalize_blocks(message["content"])
            if block["type"] == block_type
        ]


def _normalize_blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _extract_text(content: str | list[dict[str, Any]]) -> str:
    return "\n".join(block.get("text") or json.dumps(block) for block in _normalize_blocks(content))


@dataclass(frozen=True)
class Say:
    """Reply with `text`. This ends the turn, unless `stop_reason` indicates truncation."""

    text: str
    stop_reason: str = "end_turn"
    input_tokens: int | None = None  # a large number makes `claude` compact the conversation
    output_tokens: int | None = None  # a large number raises the cost


@dataclass(frozen=True)
class Call:
    """Call `tool` with `input`, preceded by the text `say` if that is set."""

    tool: str
    input: Mapping[str, Any] = field(default_factory=dict)
    say: str = ""


@dataclass(frozen=True)
class Fail:
    """Respond with the HTTP error `status`."""

    status: int
    type: str = "api_error"
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stall:
    """Block the request until `release()` is called or `seconds` elapse, then run `then`.

    With `mid_stream`, the start of the reply is sent first.
    """

    then: Step = Say("ok")
    seconds: float | None = None
    mid_stream: bool = False
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self) -> None:
        self.released.set()


# A list is several tool calls in one reply; a function picks its step from the request.
type Step = Say | Call | list[Call] | Fail | Stall | Callable[[Request], Step]


def bash(command: str, **options: Any) -> Call:
    return Call("Bash", {"command": command, **options})


def write_file(path: object, content: str) -> Call:
    return Call("Write", {"file_path": str(path), "content": content})


def goal_reached(summary: str, **arguments: Any) -> Call:
    return Call("mcp__hive__goal_reached", {"summary": summary, **arguments})


def need_help(question: str) -> Call:
    return Call("mcp__hive__need_help", {"question": question})
