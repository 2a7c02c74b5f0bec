"""The command line and the session configuration of a conversation's process.

Secrets never go on the command line. They are sent on stdin.
"""

from dataclasses import dataclass, field
from typing import Any

from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.core.records import Subagent

LAUNCH_VARIABLES = {
    "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
    "CLAUDE_CODE_STARTUP_FAILURE_RESULTS": "1",  # or a start-up failure looks like a crash
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    # Auto memory is written outside the working directory, and loaded in the user's sessions.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_SIMPLE": "0",  # 1 would disable the permission check's hook
}


@dataclass(frozen=True)
class UserExtensions:
    """The user's agent definitions and MCP servers that a subagent gets."""

    agents: dict[str, Any] = field(default_factory=dict)
    mcp_servers: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SessionAssignment:
    """The values sent to a prestarted process that a cold launch passes as flags."""

    work_directory: str
    additional_directories: list[str]
    title: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class SessionConfig:
    system_prompt: str  # appended to the default system prompt
    extensions: UserExtensions = field(default_factory=UserExtensions)
    assignment: SessionAssignment | None = None
    login_expires_at: float | None = None  # of the stored login, which the process may not use


def build_launch_flags(
    agent: Subagent, policy: SandboxPolicy, title: str, resume: bool
) -> list[str]:
    return [
        *build_common_flags(agent, policy),
        *(f"--add-dir={directory}" for directory in policy.additional_directories),
        f"--{'resume' if resume else 'session-id'}={agent.session_id}",
        f"--name={title}",
    ]


def build_common_flags(agent: Subagent, policy: SandboxPolicy) -> list[str]:
    """Return the flags that depend on neither directory nor session, for prestarting too."""
    optional_flags = {"model": agent.options.model, "effort": agent.options.effort}
    return [
        "--print",
        "--verbose",
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--include-partial-messages",  # so that a long answer does not look like a stall
        "--permission-prompt-tool=stdio",
        "--strict-mcp-config",  # or it inherits the user's servers, including this daemon
        # Passed even if empty, since the user's default agent may lack the signal tools.
        f"--agent={agent.options.agent or ''}",
        *(f"--{flag}={value}" for flag, value in optional_flags.items() if value),
        *policy.build_tool_flags(),
    ]
