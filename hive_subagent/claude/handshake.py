"""Initializes a `claude` process, and queues its prompts until the start-up checks pass."""

from collections.abc import Iterator
from typing import Any

from hive_subagent.claude import permissions, startup_checks
from hive_subagent.claude.channel import ControlChannel, Frame
from hive_subagent.claude.cost_tracker import CostTracker
from hive_subagent.claude.launch import SessionAssignment, SessionConfig
from hive_subagent.claude.sandbox_policy import SIGNAL_SERVER, SandboxPolicy
from hive_subagent.core import events

_PAUSE_HOOK = [{"hookCallbackIds": ["paused"]}]
_HOOKS = {
    "PreToolUse": [
        {
            "matcher": permissions.CHECKED_TOOLS_PATTERN,
            "hookCallbackIds": ["permission_check"],
            "onFailure": "block",
        }
    ],
    "PreCompact": [{"hookCallbackIds": ["compacting"]}],
    "SessionStart": [{"matcher": "compact", "hookCallbackIds": ["compacted"]}],
    "UserPromptSubmit": _PAUSE_HOOK,
    "PostToolBatch": _PAUSE_HOOK,
}


def build_prestart_request() -> bytes:
    """Return the `initialize` request for a prestarted process, which has no subagent yet.

    The response stays unread until a session is assigned to the process.
    """
    chunks: list[bytes] = []
    ControlChannel(chunks.append).send_request("initialize", hooks=_HOOKS)
    return b"".join(chunks)


class Handshake:
    def __init__(
        self,
        channel: ControlChannel,
        policy: SandboxPolicy,
        session_config: SessionConfig,
        cost_tracker: CostTracker,
    ) -> None:
        self._channel = channel
        self._policy = policy
        self._pending_checks = set(startup_checks.STARTUP_CHECKS)
        self._queued_prompts: list[Frame] = []
        self._mcp_policy_hint = ""
        self._cost_tracker = cost_tracker
        if session_config.assignment:
            self._assign_session(session_config.assignment, session_config.system_prompt)
        else:
            channel.send_request(
                "initialize",
                hooks=_HOOKS,
                appendSystemPrompt=session_config.system_prompt,
                agents=session_config.extensions.agents,
            )
        channel.send_request("get_hooks_listing")
        channel.send_request("get_settings")

    def connect_mcp_servers(self, signal_url: str, servers: dict[str, Any]) -> None:
        signal_server = {"type": "http", "url": signal_url, "alwaysLoad": True}
        all_servers = {**servers, SIGNAL_SERVER: signal_server}
        self._channel.send_request("mcp_set_servers", servers=all_servers)

    def send_prompt(self, frame: Frame) -> None:
        self._queued_prompts.append(frame)
        self._flush_prompts()

    def drop_prompts(self) -> None:
        self._queued_prompts.clear()

    def on_response(self, subtype: str, response: Frame) -> Iterator[events.ProcessEvent]:
        if subtype in startup_checks.STARTUP_CHECKS:
            yield from self._run_startup_check(subtype, response)
        elif subtype == "mcp_set_servers":
            for server in response.get("errors", {}):
                if server == SIGNAL_SERVER:  # omit the error text, which contains the token
                    detail = "claude could not reach the daemon's signal tools"
                    yield events.ErrorOccurred("launch", detail + self._mcp_policy_hint)
                else:
                    yield events.NoteAdded(f"The MCP server {server!r} did not connect.")

    def on_error_response(self, subtype: str) -> Iterator[events.ProcessEvent]:
        if subtype in ("claim_session", "apply_flag_settings"):
            self._pending_checks.add(subtype)
            # The run retries, and a subagent's second process is always a cold launch.
            detail = f"the prestarted claude refused {subtype}"
            yield events.ErrorOccurred("crash", detail, is_transient=True)
        elif subtype in (*startup_checks.STARTUP_CHECKS, "mcp_set_servers"):
            yield events.ErrorOccurred("launch", f"claude refused {subtype}; update Claude Code")

    def _assign_session(self, assignment: SessionAssignment, system_prompt: str) -> None:
        """Send a prestarted process its working directory and its settings.

        `claude` accepts `permissions` only after `claim_session`, and other settings only before
        it.
        """
        settings = dict(assignment.settings)
        permission_settings = settings.pop("permissions", None)
        self._channel.send_request("apply_flag_settings", settings=settings)
        self._channel.send_request(
            "claim_session",
            cwd=assignment.work_directory,
            additional_directories=assignment.additional_directories,
            append_system_prompt=system_prompt,
            title=assignment.title,
        )
        if permission_settings:
            self._channel.send_request(
                "apply_flag_settings", settings={"permissions": permission_settings}
            )

    def _run_startup_check(self, subtype: str, response: Frame) -> Iterator[events.ProcessEvent]:
        if error := startup_checks.STARTUP_CHECKS[subtype](self._policy, response):
            yield events.ErrorOccurred("launch", error)
            return
        if subtype == "initialize":
            yield from self._cost_tracker.on_account(response.get("account") or {})
        elif subtype == "get_settings":
            effective_settings = response.get("effective") or {}
            self._mcp_policy_hint = startup_checks.format_mcp_policy_hint(effective_settings)
        self._pending_checks.discard(subtype)
        self._flush_prompts()

    def _flush_prompts(self) -> None:
        while self._queued_prompts and not self._pending_checks:
            self._channel.send_frame(self._queued_prompts.pop(0))
