"""Added context goes into the main agent's next pause, once, and starts no turn."""

import json
from pathlib import Path

import pytest

from hive_subagent.claude.launch import SessionConfig
from hive_subagent.claude.protocol import StreamJsonProtocol
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.claude.watchdog import Watchdog
from hive_subagent.core.options import SubagentOptions
from tests.unit.claude.test_protocol import build_request


@pytest.mark.parametrize("hook_event", ["UserPromptSubmit", "PostToolBatch"])
def test_context_is_sent_once_to_main_agent(hook_event):
    lines = []
    policy = SandboxPolicy(Path("/w"), SubagentOptions(), "on")
    protocol = StreamJsonProtocol(lines.append, policy, SessionConfig(""), Watchdog(60, 60))

    def answer_pause(**fields):
        hook_input = {"hook_event_name": hook_event, **fields}
        frame = build_request(subtype="hook_callback", callback_id="paused", input=hook_input)
        list(protocol.feed_line(json.dumps(frame).encode(), 0))
        protocol.answer_request("r", True)
        return json.loads(lines[-1])["response"]["response"].get("hookSpecificOutput")

    lines.clear()
    protocol.add_context("first")
    protocol.add_context("second")
    assert not lines
    assert answer_pause(agent_id="nested") is None
    assert answer_pause() == {"hookEventName": hook_event, "additionalContext": "first\n\nsecond"}
    assert answer_pause() is None
