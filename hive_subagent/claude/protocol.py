"""The stream-json protocol of one process, without I/O: lines in, events and lines out.

The SDK's client is not used, since it can neither change MCP servers nor cancel queued prompts.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json

from hive_subagent.api.views import MAX_ANSWER_LENGTH
from hive_subagent.claude import (
    access_denials,
    content,
    instructions,
    login_expiry,
    outcomes,
    permissions,
    retries,
)
from hive_subagent.claude.answer import AnswerBuffer
from hive_subagent.claude.channel import ControlChannel, Frame
from hive_subagent.claude.cost_tracker import (
    CostTracker,
    has_unknown_cost_basis,
    parse_session_cost,
)
from hive_subagent.claude.handshake import Handshake
from hive_subagent.claude.launch import SessionConfig
from hive_subagent.claude.sandbox_policy import EDIT_TOOLS, SIGNAL_SERVER, SandboxPolicy
from hive_subagent.claude.watchdog import Watchdog
from hive_subagent.core import events, prompts
from hive_subagent.core.run import Approval, ToolCall
from hive_subagent.core.text import truncate_json_values, truncate_middle

MAX_APPROVAL_TEXT_LENGTH = 20_000
_COST_EVENT_TYPES = (events.CostIncurred, events.BillingDetected)
# JavaScript can split a surrogate pair, and UTF-8 cannot encode a lone surrogate.
_LONE_SURROGATE_PATTERN = re.compile(
    rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE
)


class MalformedFrameError(Exception):
    """A frame of a known type has an unexpected shape."""


def _validate_event(event: events.ProcessEvent) -> events.ProcessEvent:
    """Raise if a field has the wrong type: once stored, it would keep the record from loading."""
    event_type: type = type(event)
    _get_type_adapter(event_type).dump_python(event, warnings="error")
    return event


@cache
def _get_type_adapter(event_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(event_type)


class StreamJsonProtocol:
    def __init__(
        self,
        write: Callable[[bytes], None],
        policy: SandboxPolicy,
        session_config: SessionConfig,
        watchdog: Watchdog,
        before_command: Callable[[str], None] = lambda _: None,
        before_edit: Callable[[Path], None] = lambda _: None,
    ) -> None:
        """`before_command` is called with the id of each tool call that is about to run a command.

        `before_edit` is called with each path that a file tool may be about to write.
        """
        self._before_command = before_command
        self._before_edit = before_edit
        self._watchdog = watchdog
        self._channel = ControlChannel(write)
        self._policy = policy
        self._cost_tracker = CostTracker()
        self._retry_monitor = retries.RetryMonitor()
        self._unanswered_message_ids: set[str] = set()
        self._permission_requests: dict[str, Frame] = {}
        self._question_call_ids: set[str] = set()
        self._running_call_ids: set[str] = set()
        self._undelivered_message_ids: set[str] = set()
        self._answer_buffer = AnswerBuffer()
        self._last_message: Frame = {}
        # Maps the id of each pause to its hook event, or to None if a nested agent has paused.
        self._paused_hook_events: dict[str, str | None] = {}
        # Maps a request id to the pause event to report once that cost is known.
        self._cost_requests: dict[str, events.ProcessPaused | None] = {}
        self._additional_context: list[str] = []  # for the main agent's next request
        self._spec_text = ""
        self._login_expires_at = session_config.login_expires_at
        self._reports_state = False
        self._in_turn = False
        self._is_stopping = False
        self._background_task_ids: list[str] = []
        self._had_background_tasks = False
        self.has_run_tools = False
        self._command_call_ids: set[str] = set()  # their results may show access denials
        self._state: events.ProcessState = "working"
        self._handshake = Handshake(self._channel, policy, session_config, self._cost_tracker)
        self._request_cost()

    def connect_mcp_servers(self, signal_url: str, servers: dict[str, Any]) -> None:
        self._handshake.connect_mcp_servers(signal_url, servers)

    def send_prompt(self, message_id: str, texts: Sequence[str], spec_text: str) -> None:
        self._spec_text = spec_text
        self._unanswered_message_ids.add(message_id)
        self._undelivered_message_ids.add(message_id)
        self._state = "working"
        message = {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}
        # client_composed disables slash commands and the expansion of @file.
        prompt = {"type": "user", "uuid": message_id, "client_composed": True, "message": message}
        self._handshake.send_prompt(prompt)

    def answer_request(self, request_id: str, allow: bool, reason: str = "") -> None:
        """Answer the pause or the permission request `request_id`. An unknown id is ignored."""
        if request_id in self._paused_hook_events:
            output_fields = self._pop_context(self._paused_hook_events.pop(request_id))
            self._channel.send_response(request_id, {"continue": allow, **output_fields})
        if (request := self._permission_requests.pop(request_id, None)) is None:
            return
        if allow:
            self._notify_before_command(request)
            self._record_approved_file(request)
            response = {"behavior": "allow", "updatedInput": request["input"]}
        else:
            response = {"behavior": "deny", "message": reason or prompts.APPROVAL_DENIED}
        self._channel.send_response(request_id, response)

    def add_context(self, text: str) -> None:
        """Attach `text` to the answer to the main agent's next pause, which precedes a request."""
        if text not in self._additional_context:
            self._additional_context.append(text)

    def _pop_context(self, hook_event: str | None) -> Frame:
        if not (hook_event and self._additional_context):
            return {}
        text, self._additional_context = "\n\n".join(self._additional_context), []
        return {"hookSpecificOutput": {"hookEventName": hook_event, "additionalContext": text}}

    def request_stop(self) -> None:
        """Interrupt the turn and background tasks. Afterwards, report only logs and costs."""
        self._is_stopping = True
        self._handshake.drop_prompts()
        if self._state != "idle":
            self._channel.send_request("interrupt", cancel_queued=True)
        for request_id in list(self._paused_hook_events):
            self.answer_request(request_id, False)
        for task_id in self._background_task_ids:
            self._channel.send_request("stop_task", task_id=task_id)

    def feed_line(self, line: bytes, now: float) -> Iterator[events.ProcessEvent]:
        """Yield the events for one `line` of stdout. Raises `MalformedFrameError`."""
        if b"\\ud" in line:
            line = _LONE_SURROGATE_PATTERN.sub(lambda match: match[1] or b"\\ufffd", line)
        try:
            frame = from_json(line, cache_strings=False, allow_inf_nan=False)
        except ValueError:
            return  # not JSON, such as a wrapper script's banner or a blank line
        self._watchdog.record_frame(frame, now)
        previous_state = self._state
        try:
            for event in self._dispatch_frame(frame):
                if isinstance(event, events.OutputLogged):
                    yield event
                elif not self._is_stopping or isinstance(event, _COST_EVENT_TYPES):
                    yield _validate_event(event)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise MalformedFrameError from error
        if self._state != previous_state and not self._is_stopping:
            yield events.ProcessStateChanged(self._state)

    def check_timeouts(self, now: float) -> Iterator[events.ProcessEvent]:
        has_pending_call = bool(self._permission_requests or self._running_call_ids)
        watchdog = self._watchdog
        match watchdog.check_timeouts(
            now,
            self._state,
            has_pending_call=has_pending_call,
            has_background_tasks=bool(self._background_task_ids),
        ):
            case "ping":
                self._channel.send_request("get_session_cost")
            case "stalled":
                silent_s = now - watchdog.last_activity_at
                yield events.ErrorOccurred("stall", f"claude was silent for {silent_s:.0f} s")
            case "background_timeout":
                if self._background_task_ids:
                    timeout_s = watchdog.background_timeout_s
                    yield events.NoteAdded(
                        f"A background command was stopped after {timeout_s:g} s."
                    )
                self._state = "not_reusable"
                yield events.ProcessStateChanged(self._state)

    def _dispatch_frame(self, frame: Any) -> Iterator[events.ProcessEvent]:
        match frame:
            case {"type": "stream_event", "event": {"delta": {"stop_reason": str(reason)}}}:
                if frame.get("parent_tool_use_id") is None:
                    self._answer_buffer.on_stop(reason)
                if reason == "tool_use":
                    self._request_cost()
                elif reason == "max_tokens":  # `claude` continues at once, with no hook in between
                    self._request_cost(events.ProcessPaused("", after_tools=False))
            case {"type": "assistant" | "user"}:
                yield from self._handle_message(frame)
            case {"type": "command_lifecycle", "command_uuid": str(message_id), "state": state}:
                yield from self._handle_lifecycle(message_id, state)
            case {"type": "system"}:
                yield from self._handle_system_frame(frame)
            case {"type": "result"}:
                yield from self._handle_result(frame)
            case {
                "type": "control_request",
                "request_id": str(request_id),
                "request": dict(request),
            }:
                yield from self._handle_control_request(request_id, request)
            case {"type": "control_cancel_request", "request_id": str(request_id)}:
                self._permission_requests.pop(request_id, None)
                yield events.ApprovalCancelled(request_id)
            case {"type": "control_response", "response": dict(response)}:
                yield from self._handle_control_response(response)
            case {"type": "rate_limit_event", "rate_limit_info": dict(info)}:
                self._retry_monitor.on_rate_limit(info)
                yield from self._cost_tracker.on_rate_limit(info)
            case {"type": "tool_progress", "subagent_retry": dict(retry)}:
                if error := retries.check_retry_delay(retry, retry.get("error_category", "")):
                    yield error

    def _handle_message(self, frame: Frame) -> Iterator[events.ProcessEvent]:
        if superseded_uuids := frame.get("supersedes"):
            self._answer_buffer.retract_messages(superseded_uuids)
        if frame["type"] == "assistant" and frame.get("parent_tool_use_id") is None:
            self._last_message = {key: frame.get(key) for key in ("error", "api_error_params")}
            if not frame.get("error"):
                self._answer_buffer.on_message(frame)
        if frame.get("error"):
            return  # `claude`'s description of a failure, which the result repeats
        for block in content.get_content_blocks(frame):
            if block.get("type") == "tool_use":
                self._running_call_ids.add(block["id"])
                self.has_run_tools |= not block["name"].startswith(f"mcp__{SIGNAL_SERVER}__")
                if block["name"] == content.ASK_TOOL and frame.get("parent_tool_use_id") is None:
                    # The tool is disabled and the call fails, but a fork may have seen it before.
                    self._question_call_ids.add(block["id"])
                    self.add_context(prompts.QUESTION_ACKNOWLEDGEMENT)
                    yield events.SignalReceived(question=content.format_question(block["input"]))
                if block["name"] in permissions.COMMAND_TOOLS:
                    self._command_call_ids.add(block["id"])
            self._running_call_ids.discard(call_id := block.get("tool_use_id", ""))
            if call_id in self._command_call_ids:
                self._command_call_ids.remove(call_id)
                output = content.get_result_text(block)
                has_failed = bool(block.get("is_error"))
                if denials := access_denials.find_access_denials(self._policy, output, has_failed):
                    yield events.AccessDenied(tuple(denials))
        yield from content.iter_log_events(frame, self._question_call_ids)

    def _handle_lifecycle(self, message_id: str, state: str) -> Iterator[events.ProcessEvent]:
        if state == "started":
            self._undelivered_message_ids.discard(message_id)
            yield events.MessageDelivered(message_id)
        # A delivered message is cancelled if its turn fails, and the result gives that error.
        elif state in ("cancelled", "discarded") and message_id in self._undelivered_message_ids:
            yield events.ErrorOccurred(
                "launch", "claude dropped a prompt; look at your UserPromptSubmit hooks"
            )

    def _handle_system_frame(self, frame: Frame) -> Iterator[events.ProcessEvent]:
        match frame:
            case {"subtype": "init"}:
                self._in_turn, self._state = True, "working"
                if self._policy.is_sandboxed and frame.get("sandbox_enabled") is False:
                    yield events.ErrorOccurred("launch", "claude did not turn its sandbox on")
                expires_at, self._login_expires_at = self._login_expires_at, None
                if self._cost_tracker.uses_login:
                    yield from login_expiry.iter_warnings(expires_at)
            case {"subtype": "session_state_changed", "state": state}:
                self._reports_state = True
                if state == "idle":
                    self._end_turn()
            case {"subtype": "background_tasks_changed", "tasks": list(tasks)}:
                self._background_task_ids = [task["task_id"] for task in tasks]
                self._had_background_tasks |= bool(tasks)
            case {"subtype": "api_retry", "error": _, "attempt": int()}:
                yield self._retry_monitor.classify_retry(frame)
            case {"retracted_message_uuids": list(retracted_uuids)}:
                self._answer_buffer.retract_messages(retracted_uuids)

    def _handle_result(self, frame: Frame) -> Iterator[events.ProcessEvent]:
        usd = self._cost_tracker.record_result(frame)
        is_basis_unknown = has_unknown_cost_basis(frame)
        if usd or is_basis_unknown:
            yield events.CostIncurred(usd, is_basis_unknown)
        yield from login_expiry.iter_warnings(login_expiry.parse_result_expiry(frame))
        # A turn that `claude` started itself has an origin, and answers none of the prompts.
        default_ids = () if frame.get("origin") else self._unanswered_message_ids
        message_ids = frozenset(frame.get("user_message_uuids", default_ids))
        self._unanswered_message_ids -= message_ids
        self._running_call_ids.clear()
        self._in_turn = False
        denied_calls = tuple(
            ToolCall(call["tool_use_id"], call["tool_name"], call["tool_input"])
            for call in frame.get("permission_denials", [])
        )
        # If a hook blocks the prompt, the result is a "success" with no turns.
        is_prompt_blocked = message_ids and frame.get("num_turns") == 0
        text = self._answer_buffer.pop_text() or (frame.get("result") or "")[:MAX_ANSWER_LENGTH]
        if not frame.get("is_error") and not is_prompt_blocked:
            yield events.MessagesAnswered(message_ids, text, denied_calls)
            if self._background_task_ids or not self._reports_state:
                self._end_turn()
            return
        if not frame.get("startup_failure_reason"):
            yield events.MessagesAnswered(message_ids, "", denied_calls, is_success=False)
        reset_at = self._retry_monitor.usage_limit_reset_at
        yield outcomes.classify_turn_failure(frame, self._last_message, reset_at)

    def _end_turn(self) -> None:
        if not self._unanswered_message_ids and not self._in_turn:
            final_state: events.ProcessState = (
                "not_reusable" if self._had_background_tasks else "idle"
            )
            self._state = "waiting" if self._background_task_ids else final_state

    def _handle_control_request(
        self, request_id: str, request: Frame
    ) -> Iterator[events.ProcessEvent]:
        match request:
            case {"subtype": "hook_callback", "callback_id": "compacted"}:
                hook_output = {
                    "hookEventName": "SessionStart",
                    "additionalContext": self._spec_text,
                }
                self._channel.send_response(
                    request_id, {"hookSpecificOutput": hook_output} if self._spec_text else {}
                )
            case {"subtype": "hook_callback", "callback_id": "compacting"}:
                # Compaction reloads the instruction files. A new process would skip these links.
                directory = self._policy.work_directory
                if links := instructions.find_unsafe_instruction_files(self._policy, directory):
                    detail = f"{links[0].name} is a symlink to a denied file"
                    yield events.ErrorOccurred("crash", detail, is_transient=True)
                else:
                    self._channel.send_response(request_id, {})
            case {"subtype": "hook_callback", "callback_id": "paused", "input": dict(hook_input)}:
                hook_event, is_nested = hook_input["hook_event_name"], "agent_id" in hook_input
                self._paused_hook_events[request_id] = None if is_nested else hook_event
                if self._is_stopping:
                    self.answer_request(request_id, False)
                elif hook_event == "PostToolBatch":
                    self._request_cost(events.ProcessPaused(request_id, after_tools=True))
                else:  # the previous turn's result has reported the cost
                    yield events.ProcessPaused(request_id, after_tools=False)
            case {"subtype": "hook_callback", "input": dict(hook_input)}:
                yield from self._handle_permission_check(request_id, hook_input)
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(tool_input)}:
                self._permission_requests[request_id] = request
                call_id = request.get("tool_use_id") or request_id
                if permissions.can_auto_approve(self._policy, request):
                    self.answer_request(request_id, True)
                else:
                    truncated_input = truncate_json_values(tool_input, MAX_APPROVAL_TEXT_LENGTH)
                    tool_call = ToolCall(call_id, tool, truncated_input)
                    grant_key = permissions.build_grant_key(tool, tool_input)
                    reason = truncate_middle(request.get("decision_reason") or "", 300)
                    yield events.ApprovalRequested(
                        Approval(request_id, tool_call, grant_key, reason)
                    )
            case _:
                response = {"subtype": "error", "request_id": request_id, "error": "not supported"}
                self._channel.send_frame({"type": "control_response", "response": response})

    def _handle_permission_check(
        self, request_id: str, hook_input: Frame
    ) -> Iterator[events.ProcessEvent]:
        tool, tool_input, cwd = hook_input["tool_name"], hook_input["tool_input"], hook_input["cwd"]
        is_nested = "agent_id" in hook_input
        decision = permissions.decide_tool_call(self._policy, tool, tool_input, cwd, is_nested)
        if not decision or decision.behavior == "allow":
            self._notify_before_command(hook_input)
        if tool in EDIT_TOOLS and not (decision and decision.behavior == "deny"):
            self._before_edit(permissions.resolve_target_path(tool_input, cwd))
        if not decision:
            self._channel.send_response(request_id, {})
            return
        hook_output = {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision.behavior,
            "permissionDecisionReason": decision.reason,
        }
        self._channel.send_response(request_id, {"hookSpecificOutput": hook_output})
        if decision.access_denial:
            yield events.AccessDenied((decision.access_denial,))

    def _record_approved_file(self, request: Frame) -> None:
        """Let the model ask to edit this file again, although it exists in a denied directory."""
        if request["tool_name"] in EDIT_TOOLS:
            path = permissions.resolve_target_path(request["input"], "/")
            approved_files = (*self._policy.approved_files, path)
            self._policy = replace(self._policy, approved_files=approved_files)

    def _notify_before_command(self, call: Frame) -> None:
        if call["tool_name"] in permissions.COMMAND_TOOLS:
            self._before_command(str(call.get("tool_use_id")))

    def _handle_control_response(self, response: Frame) -> Iterator[events.ProcessEvent]:
        request_id, body = str(response.get("request_id")), response.get("response") or {}
        subtype = request_id.partition(" ")[0]
        if request_id in self._cost_requests:
            pause_event = self._cost_requests.pop(request_id)
            yield from self._handle_cost_response(subtype, body, pause_event)
        elif response.get("subtype") == "error":
            yield from self._handshake.on_error_response(subtype)
        else:
            yield from self._handshake.on_response(subtype, body)

    def _request_cost(self, pause_event: events.ProcessPaused | None = None) -> None:
        self._cost_requests[self._channel.send_request("get_session_cost")] = pause_event

    def _handle_cost_response(
        self, subtype: str, body: Frame, pause_event: events.ProcessPaused | None
    ) -> Iterator[events.ProcessEvent]:
        if subtype == "get_usage":
            total_usd = body.get("session", {}).get("total_cost_usd")
        elif (total_usd := parse_session_cost(body.get("text", ""))) is None:
            # Only a fallback, since get_usage also fetches the plan's limits from the server.
            usage_request_id = self._channel.send_request("get_usage", skip_behaviors=True)
            self._cost_requests[usage_request_id] = pause_event
            return
        if total_usd is not None and (usd := self._cost_tracker.record_estimate(total_usd)):
            yield events.CostIncurred(usd, has_unknown_cost_basis(body))
        if pause_event:
            self._cost_tracker.finish_request()
            yield pause_event
