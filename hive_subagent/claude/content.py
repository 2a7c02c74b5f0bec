"""Converts the content blocks of `claude`'s messages into log events."""

import json
from collections.abc import Container, Iterator
from typing import Any

from hive_subagent.api.log import MAX_ENTRY_LENGTH
from hive_subagent.claude.sandbox_policy import SIGNAL_SERVER
from hive_subagent.core.events import OutputLogged
from hive_subagent.core.text import format_single_line, truncate_json_values, truncate_middle

MAX_TOOL_TEXT_LENGTH = 4_000
MAX_SIGNAL_TEXT_LENGTH = 400_000  # above the maximum length of a report with its output
ASK_TOOL = "AskUserQuestion"
# A long answer is split into several events, so that other requests are served in between.
_LOG_EVENT_LENGTH = 4 * MAX_ENTRY_LENGTH
_ACTIVITY_INPUT_KEYS = ("command", "file_path", "pattern", "url", "query", "description")


def get_content_blocks(frame: dict[str, Any]) -> list[dict[str, Any]]:
    content = frame.get("message", {}).get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def is_signal_tool(tool: str) -> bool:
    return tool == ASK_TOOL or tool.startswith(f"mcp__{SIGNAL_SERVER}__")


def iter_log_events(
    frame: dict[str, Any], question_call_ids: Container[str]
) -> Iterator[OutputLogged]:
    """Yield the log events for the message `frame`.

    The calls in `question_call_ids` fail but still reach the parent, so they are not logged as
    errors.
    """
    is_nested = frame.get("parent_tool_use_id") is not None
    for block in get_content_blocks(frame):
        match block:
            case {"type": "text", "text": str(text)} if text and frame["type"] == "assistant":
                for start in range(0, len(text), _LOG_EVENT_LENGTH):
                    end = start + _LOG_EVENT_LENGTH
                    yield OutputLogged(
                        "text", text[start:end], nested=is_nested, continues=end < len(text)
                    )
            case {"type": "tool_use", "name": str(tool), "input": dict(tool_input)}:
                if tool == ASK_TOOL:
                    tool_input = {"question": format_question(tool_input)}
                limit = MAX_SIGNAL_TEXT_LENGTH if is_signal_tool(tool) else MAX_TOOL_TEXT_LENGTH
                text = json.dumps(truncate_json_values(tool_input, limit), ensure_ascii=False)
                subject = next(
                    (str(tool_input[key]) for key in _ACTIVITY_INPUT_KEYS if key in tool_input), ""
                )
                activity = format_single_line(f"{tool}: {subject}" if subject else tool)
                yield OutputLogged(
                    "tool", truncate_middle(text, 3 * limit), tool, activity, nested=is_nested
                )
            case {"type": "tool_result"}:
                text = get_result_text(block)
                is_error = (
                    bool(block.get("is_error"))
                    and block.get("tool_use_id") not in question_call_ids
                )
                yield OutputLogged(
                    "result", text, activity="thinking", error=is_error, nested=is_nested
                )


def format_question(tool_input: dict[str, Any]) -> str:
    """Return the questions and choices of an AskUserQuestion call, or JSON if it is malformed."""
    try:
        return "\n".join(map(_format_single_question, tool_input["questions"]))
    except LookupError, TypeError:
        return json.dumps(tool_input, ensure_ascii=False)


def _format_single_question(question: dict[str, Any]) -> str:
    choices = " / ".join(option["label"] for option in question["options"])
    return f"{question['question']} ({choices})"


def get_result_text(block: dict[str, Any]) -> str:
    content = block.get("content", "")
    if not isinstance(content, str):
        content = "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
    return truncate_middle(content, MAX_TOOL_TEXT_LENGTH)
