"""The events that `claude`'s frames produce. FUZZ_EXAMPLES sets the number of fuzzed examples."""

import json
import os
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter
from pydantic_core import to_json

from hive_subagent.api import log
from hive_subagent.api.views import build_view
from hive_subagent.claude import billing_source
from hive_subagent.claude.launch import SessionConfig
from hive_subagent.claude.protocol import MalformedFrameError, StreamJsonProtocol
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.claude.watchdog import Watchdog
from hive_subagent.core import events
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.records import Limits, Subagent, WorkLocation
from hive_subagent.core.transitions import apply_event, create_subagent


def build_system_frame(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


def build_assistant_frame(*blocks, **fields):
    return {"type": "assistant", "message": {"content": list(blocks)}, **fields}


def build_text_block(text):
    return {"type": "text", "text": text}


def build_tool_use(tool, **tool_input):
    return {"type": "tool_use", "id": "t", "name": tool, "input": tool_input}


def build_stop_frame(reason):
    return {"type": "stream_event", "event": {"delta": {"stop_reason": reason}}}


def build_lifecycle_frame(state):
    return {"type": "command_lifecycle", "command_uuid": "m", "state": state}


def build_result(**fields):
    return {"type": "result", "result": "last", "user_message_uuids": ["m"], **fields}


def build_request(**fields):
    return {"type": "control_request", "request_id": "r", "request": fields}


def build_response(subtype, number=0, **body):
    reply = {"subtype": "success", "request_id": f"{subtype} {number}", "response": body}
    return {"type": "control_response", "response": reply}


def build_retry(error, attempt, status, **fields):
    return build_system_frame(
        "api_retry", error=error, attempt=attempt, error_status=status, **fields
    )


def build_rate_limit_event(**rate_limit_info):
    return {"type": "rate_limit_event", "rate_limit_info": rate_limit_info}


def build_answered_event(text, **fields):
    return events.MessagesAnswered(frozenset("m"), text, **fields)


INIT, IDLE = (
    build_system_frame("init", apiKeySource="none"),
    build_system_frame("session_state_changed", state="idle"),
)
RUNNING = build_system_frame("session_state_changed", state="running")
BACKGROUND = build_system_frame("background_tasks_changed", tasks=[{"task_id": "b"}])
PERMISSION_REQUEST = build_request(
    subtype="can_use_tool", tool_name="WebFetch", input={"url": "https://example.org"}
)
PERMISSION_HOOK = build_request(
    subtype="hook_callback", input={"tool_name": "Read", "tool_input": {"path": "x"}, "cwd": "/w"}
)
DENIAL = {"tool_use_id": "t", "tool_name": "Write", "tool_input": {"content": "x"}}
TOOL_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [build_text_block("out")]}
MAX_LOGIN = build_response(
    "initialize",
    account={"subscriptionType": "Claude Max"},
    claude_code_version="9.0.0",
    hooks_applied=True,
    hook_on_failure_supported=True,
)

# Maps a case's id to its frames and their expected events, other than log events.
CASES = {
    "complete turn": (
        [
            build_lifecycle_frame("started"),
            RUNNING,
            INIT,
            build_assistant_frame(build_text_block("Hi.")),
            build_result(),
            IDLE,
        ],
        [
            events.MessageDelivered("m"),
            build_answered_event("Hi."),
            events.ProcessStateChanged("idle"),
        ],
    ),
    "answer split by max_tokens": (
        [
            RUNNING,
            build_assistant_frame(build_text_block("a")),
            build_stop_frame("max_tokens"),
            build_assistant_frame(build_text_block("b")),
            build_result(),
        ],
        [build_answered_event("ab")],
    ),
    "text before a tool call": (
        [
            RUNNING,
            build_assistant_frame(build_text_block("a"), build_tool_use("Bash")),
            build_assistant_frame(build_text_block("b")),
            build_result(),
        ],
        [build_answered_event("b")],
    ),
    "text of a nested agent": (
        [
            RUNNING,
            build_assistant_frame(build_text_block("a")),
            build_assistant_frame(build_text_block("b"), parent_tool_use_id="t"),
            build_result(),
        ],
        [build_answered_event("a")],
    ),
    "result that answers no prompt": (
        [RUNNING, build_result(user_message_uuids=[], result=""), IDLE],
        [events.MessagesAnswered(frozenset(), "")],
    ),
    "background command": (
        [
            RUNNING,
            BACKGROUND,
            build_result(),
            build_system_frame("background_tasks_changed", tasks=[]),
            IDLE,
        ],
        [
            build_answered_event("last"),
            events.ProcessStateChanged("waiting"),
            events.ProcessStateChanged("not_reusable"),
        ],
    ),
    "undelivered prompt is discarded": (
        [build_lifecycle_frame("discarded")],
        [
            events.ErrorOccurred(
                "launch", "claude dropped a prompt; look at your UserPromptSubmit hooks"
            )
        ],
    ),
    "turn of a delivered prompt fails": (
        [
            build_lifecycle_frame("started"),
            build_assistant_frame(build_text_block("API Error"), error="server_error"),
            build_lifecycle_frame("cancelled"),
            build_result(is_error=True),
        ],
        [
            events.MessageDelivered("m"),
            build_answered_event("", is_success=False),
            events.ErrorOccurred("api", "last", is_transient=True),
        ],
    ),
    "sandbox disabled": (
        [build_system_frame("init", sandbox_enabled=False, apiKeySource="none")],
        [events.ErrorOccurred("launch", "claude did not turn its sandbox on")],
    ),
    "repeated authentication failure": (
        [build_retry("authentication_failed", attempt, 401) for attempt in (1, 2)],
        [events.ErrorOccurred("auth", "the API answered 401")],
    ),
    "one 401 in each of two requests": (
        [build_retry("overloaded", 1, 529), build_retry("authentication_failed", 2, 401)] * 2,
        [],
    ),
    "retry at the reset of a usage limit": (
        [build_retry("rate_limit", 1, 429, retry_delay_ms=3.6e6, usage_limit={"resets_at": 9})],
        [
            events.ErrorOccurred(
                "rate_limit",
                "the API answered 429 (next attempt at 1970-01-01T00:00:09.000Z)",
                is_transient=True,
                reset_at=9,
            )
        ],
    ),
    "superseded message": (
        [
            RUNNING,
            build_assistant_frame(build_text_block("a"), uuid="1"),
            build_stop_frame("end_turn"),
            build_assistant_frame(build_text_block("retracted"), uuid="2"),
            build_stop_frame("max_tokens"),
            build_assistant_frame(build_text_block("b"), uuid="3", supersedes=["2", "unknown"]),
            build_result(),
        ],
        [build_answered_event("a\n\nb")],
    ),
    "message retracted by a refusal fallback": (
        [
            RUNNING,
            build_assistant_frame(build_text_block("retracted"), uuid="1"),
            build_stop_frame("refusal"),
            build_assistant_frame(build_text_block("b"), uuid="2"),
            build_system_frame("model_refusal_fallback", retracted_message_uuids=["1"]),
            build_result(),
        ],
        [build_answered_event("b")],
    ),
    "extra usage reported after its request's cost": (
        [
            MAX_LOGIN,
            build_response("get_session_cost", 3, text="$0.00"),
            build_stop_frame("tool_use"),
            build_response("get_session_cost", 4, text="$0.25"),
            build_rate_limit_event(isUsingOverage=True),
        ],
        [
            events.BillingDetected("login"),
            events.CostIncurred(0.25),
            events.CostIncurred(-0.25),
            events.BillingDetected(billing_source.EXTRA_USAGE),
            events.CostIncurred(0.25),
        ],
    ),
    "429 while extra usage covers the plan's limit": (
        [
            build_rate_limit_event(status="rejected", resetsAt=9, isUsingOverage=True),
            build_result(is_error=True, api_error_status=429),
        ],
        [
            build_answered_event("", is_success=False),
            events.ErrorOccurred("rate_limit", "last", is_transient=True),
        ],
    ),
    "unknown cost basis": (
        [
            RUNNING,
            build_result(
                model_usage_since_last_result={"m": {"costUSD": 1, "costBasis": "unknown"}}
            ),
        ],
        [events.CostIncurred(1, is_cost_basis_unknown=True), build_answered_event("last")],
    ),
    "estimated, then exact cost": (
        [
            RUNNING,
            build_response("get_session_cost", 3, text="$1.00"),
            build_stop_frame("tool_use"),
            build_response("get_session_cost", 4, text="$1.25"),
            build_result(model_usage_since_last_result={"model": {"costUSD": 0.75}}),
        ],
        [events.CostIncurred(0.25), events.CostIncurred(0.5), build_answered_event("last")],
    ),
    "unknown frames": ([[1], "text", {"type": "unknown"}, None], []),
}
FRAMES = [
    *(frame for frames, _ in CASES.values() for frame in frames),
    PERMISSION_REQUEST,
    PERMISSION_HOOK,
    build_request(subtype="can_use_tool", tool_name="AskUserQuestion", input={"questions": []}),
    {"type": "user", "message": {"content": [TOOL_RESULT]}},
    {"type": "control_cancel_request", "request_id": "r"},
    {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 9}},
    build_result(permission_denials=[DENIAL], total_cost_usd=1),
    build_result(is_error=True, api_error_status=429),
    build_response("initialize", account={"apiProvider": "bedrock"}),
    build_response("mcp_set_servers", errors={"docs": "down"}),
]


def create_prompted_protocol():
    sent_lines = []
    policy = SandboxPolicy(Path("/w"), SubagentOptions(), "on")
    protocol = StreamJsonProtocol(
        sent_lines.append, policy, SessionConfig("system"), Watchdog(60, 60)
    )
    protocol.send_prompt("m", ["prompt"], "run spec")
    return protocol, sent_lines


def feed_frames(protocol, *frames):
    return [
        event for frame in frames for event in protocol.feed_line(json.dumps(frame).encode(), 0)
    ]


@pytest.mark.parametrize(("frames", "expected_events"), CASES.values(), ids=CASES)
def test_frames_produce_expected_events(frames, expected_events):
    actual_events = feed_frames(create_prompted_protocol()[0], *frames)
    assert [
        event for event in actual_events if not isinstance(event, events.OutputLogged)
    ] == expected_events


@pytest.mark.parametrize(("allow", "behavior"), [(True, "allow"), (False, "deny")])
def test_permission_request_is_answered_once(allow, behavior):
    protocol, sent_lines = create_prompted_protocol()
    (approval_event,) = feed_frames(protocol, PERMISSION_REQUEST)
    assert approval_event.approval.grant == "fetch example.org"
    sent_lines.clear()
    for _ in range(2):
        protocol.answer_request("r", allow)
    assert [json.loads(line)["response"]["response"]["behavior"] for line in sent_lines] == [
        behavior
    ]


LONG_RETRY = {"attempt": 9, "retry_delay_ms": 300_000, "error_status": 529}


@pytest.mark.parametrize(
    "frame",
    [
        build_system_frame("api_retry", error="overloaded", **LONG_RETRY),
        {"type": "tool_progress", "subagent_retry": {"error_category": "overloaded", **LONG_RETRY}},
    ],
)
def test_long_retry_delay_is_a_transient_error(frame):
    earliest_retry_at = time.time() + 300
    (error,) = feed_frames(create_prompted_protocol()[0], frame)
    assert (error.cause, error.is_transient) == ("api", True)
    assert earliest_retry_at <= error.reset_at <= time.time() + 300


def test_only_logs_and_costs_are_reported_after_stop():
    protocol, _ = create_prompted_protocol()
    protocol.request_stop()
    reported_events = feed_frames(
        protocol,
        PERMISSION_REQUEST,
        build_assistant_frame(build_text_block("late")),
        build_result(total_cost_usd=1),
        IDLE,
    )
    assert reported_events == [events.OutputLogged("text", "late"), events.CostIncurred(1)]


edge_case_text = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["\ud83d", "\0", "//[", "~"]
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | edge_case_text
)
json_values = st.recursive(
    scalars,
    lambda children: st.lists(children) | st.dictionaries(edge_case_text, children),
    max_leaves=4,
)
example_count = int(os.environ.get("FUZZ_EXAMPLES", "200"))
fuzz_settings = settings(derandomize=True, max_examples=example_count, deadline=None, database=None)


@st.composite
def mutate_value(draw, value):
    """Return `value` with one nested item replaced or removed."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 5))):
        return draw(json_values)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)):
        copy[key] = draw(mutate_value(value[key]))
    else:
        del copy[key]
    return copy


valid_frames = st.sampled_from(FRAMES)


@fuzz_settings
@given(st.lists(valid_frames | valid_frames.flatmap(mutate_value) | st.binary(), max_size=8))
def test_fuzzed_frames_keep_record_and_log_serializable(frames):
    """A malformed frame may fail its own run, but nothing else."""
    protocol, adapter = create_prompted_protocol()[0], TypeAdapter(Subagent)
    agent = create_subagent("a", "id", WorkLocation("/w", "/w", "on"), SubagentOptions(), 0)
    for event in (
        events.PromptSubmitted("p", RunOptions()),
        events.RunAdmitted(),
        events.WorkspacePrepared("on"),
    ):
        agent = apply_event(agent, event, 0, Limits())
    for frame in frames:
        try:
            line = frame if isinstance(frame, bytes) else json.dumps(frame).encode()
            reported_events = list(protocol.feed_line(line, 0))
        except MalformedFrameError:
            continue
        for event in reported_events:
            if not isinstance(event, events.ProcessStateChanged):
                previous, agent = agent, apply_event(agent, event, 0, Limits())
                to_json(
                    [(line.text, line.data) for line in log.build_log_lines(previous, event, agent)]
                )
    view = build_view(adapter.validate_json(adapter.dump_json(agent)), "full")
    assert json.loads(json.dumps(view, allow_nan=False)) == build_view(agent, "full")


@fuzz_settings
@given(
    st.sampled_from(["Read", "Bash", "WebFetch", "AskUserQuestion", "mcp__hive__need_help"]),
    st.data(),
)
def test_fuzzed_tool_input_is_logged_and_answered(tool, data):
    keys = st.sampled_from(["file_path", "path", "command", "url", "questions", "question"])
    tool_input = data.draw(st.dictionaries(keys, json_values))
    protocol, sent_lines = create_prompted_protocol()
    sent_lines.clear()
    hook = build_request(
        subtype="hook_callback", input={"tool_name": tool, "tool_input": tool_input, "cwd": "/w"}
    )
    permission_request = build_request(subtype="can_use_tool", tool_name=tool, input=tool_input)
    reported_events = feed_frames(
        protocol,
        build_assistant_frame(build_tool_use(tool, **tool_input)),
        hook,
        permission_request,
    )
    assert [event.tool for event in reported_events if isinstance(event, events.OutputLogged)] == [
        tool
    ]
    assert sent_lines
