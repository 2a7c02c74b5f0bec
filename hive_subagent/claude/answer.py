"""Collects a turn's full answer, since a `result` frame holds only its last block."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hive_subagent.api.views import MAX_ANSWER_LENGTH
from hive_subagent.claude import content


class _Segment(NamedTuple):
    message_uuid: str | None
    separator: str  # from the previous segment
    text: str


@dataclass
class AnswerBuffer:
    """The model's text since its last tool call. Calls of signal tools do not count."""

    _segments: list[_Segment] = field(default_factory=list)
    _separator: str = ""

    def on_stop(self, stop_reason: str) -> None:
        """Choose the next separator: after `max_tokens`, the next message continues mid-word."""
        self._separator = "" if stop_reason == "max_tokens" else "\n\n"

    def on_message(self, frame: dict[str, Any]) -> None:
        for block in content.get_content_blocks(frame):
            match block:
                case {"type": "text", "text": str(text)} if text:
                    length = sum(len(segment.text) for segment in self._segments)
                    if (capacity := MAX_ANSWER_LENGTH - length) > 0:
                        segment = _Segment(frame.get("uuid"), self._separator, text[:capacity])
                        self._segments.append(segment)
                    self._separator = ""
                case {"type": "tool_use", "name": str(tool)} if not content.is_signal_tool(tool):
                    self._segments.clear()

    def retract_messages(self, message_uuids: Container[str | None]) -> None:
        """Remove the text of the messages in `message_uuids`. Unknown uuids are ignored."""
        while self._segments and self._segments[-1].message_uuid in message_uuids:
            self._separator = self._segments.pop().separator  # the replacement inherits it
        self._segments = [
            segment for segment in self._segments if segment.message_uuid not in message_uuids
        ]

    def pop_text(self) -> str:
        """Return the buffered text, and clear the buffer."""
        segments, self._segments, self._separator = self._segments, [], ""
        parts = [part for segment in segments for part in (segment.separator, segment.text)]
        return "".join(parts[1:])[:MAX_ANSWER_LENGTH]
