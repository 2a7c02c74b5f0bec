"""Checks that a process applied its sandbox policy. Each check returns an error or None.

`claude` continues silently if managed settings override its settings, if one invalid value voids
them, or if a variable disables hooks. So no prompt is sent until its responses pass these checks.
"""

from collections.abc import Callable
from typing import Any

from hive_subagent.claude import program
from hive_subagent.claude.config_files import get_nested_value
from hive_subagent.claude.sandbox_policy import SandboxPolicy

type ControlResponse = dict[str, Any]

_ADMINISTRATOR_HINT = "ask whoever manages Claude Code here"
# Values that disable the sandbox, or make it deny the subagent's working directory too.
_INCOMPATIBLE_SANDBOX_SETTINGS = {
    "enabled": False,
    "filesystem.disabled": True,
    "filesystem.allowManagedReadPathsOnly": True,
}


def check_managed_settings(policy: SandboxPolicy, settings: ControlResponse) -> str | None:
    """Return an error if `settings` are incompatible with the sandbox that `policy` requires."""
    for key, value in _INCOMPATIBLE_SANDBOX_SETTINGS.items():
        if policy.is_sandboxed and get_nested_value(settings, "sandbox", *key.split(".")) is value:
            return (
                f"Claude Code's managed settings set sandbox.{key} to {str(value).lower()}, so a"
                f' subagent cannot be sandboxed; {_ADMINISTRATOR_HINT}, or set sandbox = "off"'
            )
    return None


def format_mcp_policy_hint(settings: ControlResponse) -> str:
    """Return the text to append to the error if the signal server does not connect."""
    for key in ("allowedMcpServers", "deniedMcpServers"):
        if settings.get(key) is not None:
            return (
                f", as Claude Code's settings have {key}; {_ADMINISTRATOR_HINT} to allow"
                " the serverUrl http://127.0.0.1:*/signal/mcp/*"
            )
    return ""


def _check_initialization(policy: SandboxPolicy, response: ControlResponse) -> str | None:
    version = program.parse_version(response.get("claude_code_version", ""))
    if version_error := program.get_version_error(version):
        return f"the program {version_error}"
    if not (response.get("hooks_applied") and response.get("hook_on_failure_supported")):
        return "claude did not register the hook that checks its tool calls; update Claude Code"
    agent_name = policy.options.agent
    if agent_name and all(agent["name"] != agent_name for agent in response.get("agents", ())):
        return f"claude did not load the agent {agent_name}; check the front matter of its file"
    return None


def _check_hooks_enabled(policy: SandboxPolicy, response: ControlResponse) -> str | None:
    if "bareMode" in response:
        return (
            "claude runs in bare mode, where its tool calls go unchecked; remove --bare or"
            " CLAUDE_CODE_SIMPLE from its wrapper or its managed settings"
        )
    return None


def _check_settings_applied(policy: SandboxPolicy, response: ControlResponse) -> str | None:
    effective = response.get("effective") or {}
    if not policy.is_sandboxed:
        return None
    denied_paths = get_nested_value(effective, "sandbox", "filesystem", "denyRead") or ()
    ask_rules = get_nested_value(effective, "permissions", "ask") or ()
    expected = {*map(str, policy.all_denied_paths), *policy.build_settings()["permissions"]["ask"]}
    is_applied = expected <= {*denied_paths, *ask_rules}
    return check_managed_settings(policy, effective) or (
        None if is_applied else "claude did not apply its sandbox settings"
    )


# Maps the subtype of a control request to the check of its response.
STARTUP_CHECKS: dict[str, Callable[[SandboxPolicy, ControlResponse], str | None]] = {
    "initialize": _check_initialization,
    "get_hooks_listing": _check_hooks_enabled,
    "get_settings": _check_settings_applied,
}
