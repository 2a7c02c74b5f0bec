"""Decides whether to allow, deny or ask for a tool call, before `claude` applies its own rules.

The sandbox restricts only commands, and an allow rule in the user's settings can let a file tool
leave the workspace or a command leave the sandbox. This check sees every call, regardless of those
rules.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hive_subagent.claude import access_denials, instructions
from hive_subagent.claude.placeholders import PROJECT_CONFIG_NAME
from hive_subagent.claude.sandbox_policy import (
    EDIT_TOOLS,
    SEARCH_TOOLS,
    SIGNAL_SERVER,
    SandboxPolicy,
    is_inside,
)
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.run import AccessDenial

READ_TOOLS = (*SEARCH_TOOLS, "Read")
COMMAND_TOOLS = ("Bash", "Monitor")
CHECKED_TOOLS_PATTERN = "|".join(
    (*READ_TOOLS, *EDIT_TOOLS, *COMMAND_TOOLS, "Agent", f"mcp__{SIGNAL_SERVER}__.*")
)

_PATH_INPUT_KEYS = ("file_path", "notebook_path", "path")
# Any other input key, including one from a later release, may request more than the sandbox allows.
_SAFE_INPUT_KEYS = {
    *("command", "description", "timeout", "timeout_ms", "run_in_background", "persistent"),
    "dangerouslyDisableSandbox",
}
# The reasons `claude` gives when it cannot determine from a command's text that it is safe.
_INCONCLUSIVE_REASON_TYPES = (
    None,
    "other",
    "subcommandResults",
    "safetyCheck",
    "workingDir",
    "mode",
)


class PermissionDecision(NamedTuple):
    behavior: Literal["allow", "ask", "deny"]
    reason: str
    access_denial: AccessDenial | None = None


def decide_tool_call(
    policy: SandboxPolicy, tool: str, tool_input: dict[str, Any], cwd: str, is_nested: bool
) -> PermissionDecision | None:
    """Return the decision for a call of `tool`, or None to defer to `claude`'s own rules.

    Relative paths in `tool_input` are resolved against `cwd`. `is_nested` is true for the calls of
    a nested agent.
    """
    if tool in COMMAND_TOOLS:
        decision = _decide_command_call(policy, tool_input)
    elif tool in READ_TOOLS or tool in EDIT_TOOLS:
        decision = _decide_file_call(policy, tool, resolve_target_path(tool_input, cwd))
    elif tool == "Agent":
        # Isolation would add a worktree and a branch to the user's repository.
        reason = "Nested agents work in your working directory. Drop isolation."
        decision = PermissionDecision("deny", reason) if tool_input.get("isolation") else None
    elif tool.startswith(f"mcp__{SIGNAL_SERVER}__"):
        if is_nested:
            reason = "Only the main agent signals. Report to it in your answer."
            decision = PermissionDecision("deny", reason)
        else:  # allowed here, since managed settings can override the allow rule
            decision = PermissionDecision("allow", "it is a signal")
    else:
        decision = None
    if decision and decision.behavior == "ask" and policy.permission_mode == "bypassPermissions":
        return None
    return decision


def runs_in_sandbox(policy: SandboxPolicy, tool_input: dict[str, Any]) -> bool:
    """Return whether the command in `tool_input` is certain to run in the sandbox."""
    command = re.sub(r"""["'\\]""", "", str(tool_input.get("command", "")))
    programs = (
        re.split(r"[\s:*]", rule.strip())[0] for rule in policy.user_settings.excluded_commands
    )
    is_excluded = any(re.search(rf"(?<![\w.-]){re.escape(name)}", command) for name in programs)
    disables_sandbox = tool_input.get("dangerouslyDisableSandbox")
    return policy.is_sandboxed and not is_excluded and not disables_sandbox


def can_auto_approve(policy: SandboxPolicy, request: dict[str, Any]) -> bool:
    """Return whether `request` is for a sandboxed command that `claude` could not analyze."""
    return (
        request["tool_name"] in COMMAND_TOOLS
        and request.get("decision_reason_type") in _INCONCLUSIVE_REASON_TYPES
        and "matched_ask_rule" not in request
        and _is_safe_command(policy, request["input"])
    )


def iter_allow_rule_paths(options: SubagentOptions, is_edit: bool) -> Iterable[Path]:
    """Yield the literal prefix of each rule like Edit(//data/**). `claude` matches the rest."""
    for rule in options.allowed_tools:
        match = re.fullmatch(r"(\w+)\((/(?=/)|~)([^*?\[]*)(.*)\)", rule)
        if match and (match[1] in EDIT_TOOLS or (match[1] in READ_TOOLS and not is_edit)):
            prefix = match[3].rpartition("/")[0] if match[4] else match[3]
            yield Path(Path.home() if match[2] == "~" else "/", prefix.lstrip("/")).resolve()


def build_grant_key(tool: str, tool_input: dict[str, Any]) -> str:
    """Return the key under which `remember` allows this command, file, host or exact call."""
    if tool in COMMAND_TOOLS:
        prefix = "unsandboxed " if tool_input.get("dangerouslyDisableSandbox") else ""
        return f"{prefix}command {tool_input.get('command')}"
    if tool in READ_TOOLS or tool in EDIT_TOOLS:
        return f"{'read' if tool in READ_TOOLS else 'edit'} {resolve_target_path(tool_input, '/')}"
    if tool == "SandboxNetworkAccess":
        return f"host {tool_input.get('host')}"
    if tool == "WebFetch":
        url = str(tool_input.get("url"))
        with suppress(ValueError):
            return f"fetch {urlsplit(url).netloc}"
        return f"fetch {url}"
    digest = hashlib.sha256(json.dumps(tool_input, sort_keys=True).encode()).hexdigest()
    return f"tool {tool} {digest}"


def iter_granted_files(grant_keys: Iterable[str]) -> Iterable[Path]:
    """Yield the file of each of `grant_keys` that allows an edit."""
    for kind, _, path in (key.partition(" ") for key in grant_keys):
        if kind == "edit":
            yield Path(path)


def _is_safe_command(policy: SandboxPolicy, tool_input: dict[str, Any]) -> bool:
    """Return whether the command in `tool_input` may run in the sandbox without approval.

    A rule against `git push` would not match `$(echo git) push`, so a rule applies if all of its
    words occur anywhere in the command.
    """
    words = set(re.findall(r"[\w.-]+", re.sub(r"""["'\\]""", "", str(tool_input.get("command")))))
    rules = (*policy.user_settings.restricted_command_rules, *policy.options.disallowed_tools)
    rule_word_sets = (
        set(re.findall(r"[\w.-]+", rule[4:])) for rule in rules if rule.startswith("Bash")
    )
    return (
        "command" in tool_input
        and tool_input.keys() <= _SAFE_INPUT_KEYS
        and policy.permission_mode != "plan"
        and not policy.requires_approval
        and not any(rule_words <= words for rule_words in rule_word_sets)
        and runs_in_sandbox(policy, tool_input)
    )


def _decide_command_call(
    policy: SandboxPolicy, tool_input: dict[str, Any]
) -> PermissionDecision | None:
    if policy.is_sandboxed and not runs_in_sandbox(policy, tool_input):
        if policy.options.read_only:
            return PermissionDecision("deny", "You are read-only, so commands stay in the sandbox.")
        return PermissionDecision("ask", "it would run outside the sandbox")
    has_allow_rule = policy.user_settings.allows_commands or any(
        rule.startswith("Bash") for rule in policy.options.allowed_tools
    )
    if has_allow_rule and (
        policy.requires_approval or (policy.options.read_only and not policy.is_sandboxed)
    ):
        return PermissionDecision("ask", "it might change a file")
    # In this mode, `claude` denies any command that it cannot analyze.
    if policy.permission_mode == "dontAsk" and _is_safe_command(policy, tool_input):
        return PermissionDecision("allow", "it stays in the sandbox")
    return None


def _decide_file_call(policy: SandboxPolicy, tool: str, path: Path) -> PermissionDecision | None:
    is_edit = tool in EDIT_TOOLS
    if (
        is_edit
        and policy.permission_mode == "plan"
        and path.parent.name == "plans"
        and not policy.is_always_denied(path)
    ):
        return None
    if deny_decision := _find_deny_decision(policy, tool, path):
        return deny_decision
    if is_edit and policy.requires_approval:
        return PermissionDecision("ask", "it changes a file")
    if is_edit and not policy.clone and path.name.casefold() == PROJECT_CONFIG_NAME:
        return PermissionDecision("ask", "it changes the options of later subagents")
    if is_edit and is_inside(path, policy.hook_paths):
        return PermissionDecision("ask", "the user's git runs it outside the sandbox")
    if _is_in_allowed_scope(policy, path, is_edit):
        return None
    # `claude` refuses to change a file that the model has not read.
    readable_paths = (*policy.private_paths, *policy.readable_paths)
    if not is_edit and (path in policy.approved_files or is_inside(path, readable_paths)):
        return PermissionDecision("allow", "the path is readable")
    return PermissionDecision("ask", "the path is outside its working directory")


def _is_in_allowed_scope(policy: SandboxPolicy, path: Path, is_edit: bool) -> bool:
    rule_paths = iter_allow_rule_paths(policy.options, is_edit)
    return is_inside(path, (policy.workspace_root, *policy.writable_paths, *rule_paths))


def _find_deny_decision(policy: SandboxPolicy, tool: str, path: Path) -> PermissionDecision | None:
    is_edit = tool in EDIT_TOOLS
    searches_denied_path = tool in SEARCH_TOOLS and any(
        is_inside(denied_path, [path]) and not policy.can_read(denied_path)
        for denied_path in policy.all_denied_paths
    )
    if searches_denied_path or policy.is_always_denied(path) or is_inside(path, [Path("/proc")]):
        return PermissionDecision("deny", "Access to that path is denied.")
    if _is_in_allowed_scope(policy, path, is_edit):
        if is_edit and (
            roots := [root for root in policy.protected_paths if is_inside(path, [root])]
        ):
            reason = "That path is write-protected, since no checkpoint holds it."
            denial = access_denials.describe_protected_path(roots[0])
            return PermissionDecision("deny", reason, denial)
        if is_edit and is_inside(path, policy.read_only_paths):
            return PermissionDecision("deny", "That path is read-only.")
        symlinks = policy.trusted and instructions.find_unsafe_instruction_files(
            policy, path.parent
        )
        if symlinks:
            reason = f"{symlinks[0]} is a symlink to a denied file. Delete it first."
            return PermissionDecision("deny", reason)
        return None
    if is_edit and is_inside(path, (*policy.private_paths, *policy.read_only_paths)):
        return PermissionDecision("deny", "That path is read-only.")
    if policy.clone and path.is_relative_to(policy.clone.source_checkout):
        clone_path = policy.clone.root / path.relative_to(policy.clone.source_checkout)
        if is_edit or (os.path.lexists(clone_path) and not policy.can_read(path)):
            reason = f"That is the user's checkout. Use your own copy: {clone_path}"
            return PermissionDecision("deny", reason)
    if path in policy.approved_files:
        return None
    for alias, target in policy.path_aliases.items():
        # Only commands can follow the link.
        if path.is_relative_to(alias) and not policy.can_read(path):
            return PermissionDecision("deny", f"Use {target / path.relative_to(alias)} instead.")
    # Editing a denied file would reveal its content, so only creating one can be approved.
    if not policy.can_read(path) and (not is_edit or os.path.lexists(path)):
        reason = "Access to that path is denied. If you need it, ask for it with need_help."
        return PermissionDecision("deny", reason, access_denials.get_file_denial(policy, path))
    return None


def resolve_target_path(tool_input: dict[str, Any], cwd: str) -> Path:
    """Return the real path of the file that `tool_input` names, relative to `cwd`."""
    target = next(filter(None, map(tool_input.get, _PATH_INPUT_KEYS)), ".")
    text = str(target).strip().replace("\0", "")
    # `claude` normalizes `..` lexically, before the kernel follows any symlink.
    return Path(os.path.realpath(os.path.normpath(Path(cwd, os.path.expanduser(text)))))  # noqa: PTH111
