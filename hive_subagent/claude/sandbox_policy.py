"""A subagent's sandbox policy, and the flags and settings that pass it to `claude`."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from claude_agent_sdk import SandboxNetworkConfig, SandboxSettings

from hive_subagent.claude.placeholders import PROJECT_CONFIG_NAME
from hive_subagent.claude.user_settings import UserSettings
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import SandboxStatus

SIGNAL_SERVER = "hive"
EDIT_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write")
SEARCH_TOOLS = ("Glob", "Grep")

# All other built-in tools are disabled. Some access other conversations, start a turn after the run
# has ended or create a worktree in the user's repository, and a later release may add more.
_OFFERED_TOOLS = (
    *("Bash", "Monitor", "TaskStop", "Read", "Edit", "Write", "NotebookEdit"),
    *("Agent", "Skill", "ToolSearch", "WebFetch", "WebSearch", "ExitPlanMode"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool"),
)
_IGNORES_CASE = sys.platform == "darwin"


@dataclass(frozen=True)
class ClonePaths:
    """A subagent's clone. It may write anywhere under `root`, whatever its working directory."""

    root: Path
    source_checkout: Path  # the user's checkout

    def map_to_source(self, path: Path) -> Path:
        """Return the path that is to `source_checkout` what `path` is to `root`."""
        return Path(os.path.normpath(self.source_checkout / os.path.relpath(path, self.root)))

    def map_from_source(self, path: Path) -> Path:
        """The inverse of `map_to_source`."""
        return Path(os.path.normpath(self.root / os.path.relpath(path, self.source_checkout)))


@dataclass(frozen=True)
class SandboxPolicy:
    """What one subagent may access. If two listed paths are nested, the inner one takes effect."""

    work_directory: Path
    options: SubagentOptions
    sandbox: SandboxStatus
    trusted: bool = False
    requires_approval: bool = False  # every change needs approval
    user_settings: UserSettings = field(default_factory=UserSettings)
    clone: ClonePaths | None = None
    # The current directory of `claude`, if that is not `work_directory`. It gets the placeholders.
    launch_directory: Path | None = None

    writable_paths: tuple[Path, ...] = ()  # in addition to the workspace
    private_paths: tuple[Path, ...] = ()  # the subagent's own, readable
    readable_paths: tuple[Path, ...] = ()  # the user's, readable
    denied_paths: tuple[Path, ...] = ()  # unless `read_dirs` allows them
    always_denied_paths: tuple[Path, ...] = ()  # no option allows them
    read_only_paths: tuple[Path, ...] = ()
    protected_paths: tuple[Path, ...] = ()  # the `read_only_paths` too large for a checkpoint
    hook_paths: tuple[Path, ...] = ()  # the user's git obeys them, so an edit needs approval
    symlinks: tuple[Path, ...] = ()  # in denied directories, leading to readable paths
    # Maps paths near the clone to the readable paths with the same position near the checkout.
    path_aliases: dict[Path, Path] = field(default_factory=dict)
    approved_files: tuple[Path, ...] = ()  # the parent has let a file tool write them
    skipped_instructions: tuple[Path, ...] = ()

    allowed_domains: tuple[str, ...] = ()
    allowed_ports: tuple[int, ...] = ()
    daemon_ports: tuple[int, ...] = ()  # never in `allowed_ports`
    allows_unix_sockets: bool = False  # true if the sandbox does not filter them
    withheld_variables: tuple[str, ...] = ()

    @property
    def workspace_root(self) -> Path:
        return self.clone.root if self.clone else self.work_directory

    @property
    def is_sandboxed(self) -> bool:
        return self.sandbox == "on"

    @property
    def permission_mode(self) -> str:
        mode = self.options.permission_mode
        # acceptEdits also runs commands such as `rm` in the working directory without approval.
        is_unenforced = (
            self.options.read_only and not self.is_sandboxed and mode in ("acceptEdits", "auto")
        )
        return "default" if self.requires_approval or is_unenforced or mode == "manual" else mode

    @property
    def additional_directories(self) -> list[Path]:
        """The directories for `--add-dir`.

        An untrusted project's settings are not loaded, so its CLAUDE.md is read only if it is
        added.
        """
        roots = [] if self.workspace_root == self.work_directory else [self.workspace_root]
        return roots if self.trusted else [*roots, self.work_directory]

    @property
    def all_denied_paths(self) -> list[Path]:
        """Includes nested paths, since Claude Code's settings may allow the outer directory."""
        return sorted({*self.always_denied_paths, *self.denied_paths})

    def can_read(self, path: Path) -> bool:
        prefix, rules = _format_prefix(path), self._read_rules
        while prefix and prefix not in rules:
            prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
        return rules.get(prefix, True)

    @cached_property
    def _read_rules(self) -> dict[str, bool]:
        """Whether each listed path is readable. One that is both denied and allowed is allowed."""
        denied_paths = (*self.denied_paths, *self.always_denied_paths)
        rules = dict.fromkeys(map(_format_prefix, denied_paths), False)
        return rules | dict.fromkeys(map(_format_prefix, self.allowed_paths), True)

    def is_always_denied(self, path: Path) -> bool:
        denied_length = _get_match_length(path, self.always_denied_paths)
        return denied_length > _get_match_length(path, self.allowed_paths)

    def build_settings_flags(self, settings_file: Path) -> list[str]:
        """Return the settings flags, for a conversation's process and for an executor's alike."""
        sources = "user,project,local" if self.trusted else "user"
        return [f"--setting-sources={sources}", f"--settings={settings_file}"]

    def build_tool_flags(self) -> list[str]:
        options = self.options
        allow_rules = [f"mcp__{SIGNAL_SERVER}", *options.allowed_tools]
        deny_rules = [
            *options.disallowed_tools,
            *self.user_settings.project_restrictions.deny_rules,
        ]
        if options.read_only:
            deny_rules += EDIT_TOOLS
        elif self.sandbox == "external" and not self.requires_approval:
            allow_rules.append("Bash")
        search_tools = (tool for tool in SEARCH_TOOLS if tool in allow_rules or options.agent)
        # Pass these rules as flags, since one invalid rule could void the whole settings file.
        return [
            f"--tools={','.join((*_OFFERED_TOOLS, *search_tools))}",
            f"--permission-mode={self.permission_mode}",
            *(f"--allowedTools={rule}" for rule in allow_rules),
            *(f"--disallowedTools={rule}" for rule in deny_rules),
        ]

    def build_settings(self) -> dict[str, Any]:
        restrictions = self.user_settings.project_restrictions
        ask_rules = list(map(self._anchor_rule, restrictions.ask_rules))
        deny_rules = map(self._anchor_rule, restrictions.deny_rules)
        file_rules = [rule for rule in deny_rules if rule.startswith(("Read(", "Edit("))]
        if self.is_sandboxed and self.permission_mode != "bypassPermissions":
            ask_rules.append("Bash(dangerouslyDisableSandbox:true)")
        return {
            "crossSessionInbound": "refuse",
            "claudeMdExcludes": _stringify_paths(self.skipped_instructions),
            # The sandbox enforces a file rule only if it is in the settings.
            "permissions": {"ask": ask_rules, "deny": file_rules},
            "sandbox": self._build_sandbox_settings() if self.is_sandboxed else {"enabled": False},
        }

    @property
    def allowed_paths(self) -> tuple[Path, ...]:
        return self.workspace_root, *self.writable_paths, *self.private_paths, *self.readable_paths

    def _build_sandbox_settings(self) -> SandboxSettings:
        restrictions = self.user_settings.project_restrictions
        # A read-only subagent may write in its clone, as tests must. Nothing reaches its branch.
        is_read_only = self.options.read_only and not self.clone
        read_only = [*self.read_only_paths, *([self.work_directory] if is_read_only else [])]
        read_only += filter(self.can_read, self.hook_paths)  # the mount would expose a denied file
        if not (self.clone or self.launch_directory or is_read_only):
            read_only.append(self.work_directory / PROJECT_CONFIG_NAME)
        is_root_current = self.workspace_root == (self.launch_directory or self.work_directory)
        writable = [*self.writable_paths, *([] if is_root_current else [self.workspace_root])]
        reallowed = sorted(
            {path for path in self.allowed_paths if not self._is_readable_through_parent(path)}
        )
        sandbox: SandboxSettings = {
            "enabled": True,
            "failIfUnavailable": True,
            "autoAllowBashIfSandboxed": not self.requires_approval,
            "network": self._build_network_settings(),
            "filesystem": {
                "disabled": False,
                "allowWrite": _stringify_paths(writable),
                "denyWrite": [
                    *_stringify_paths(read_only),
                    *self._resolve_project_paths(restrictions.deny_write),
                ],
                "denyRead": [
                    *_stringify_paths(self.all_denied_paths),
                    *self._resolve_project_paths(restrictions.deny_read),
                ],
                "allowRead": _stringify_paths(reallowed),
            },
            "credentials": {
                "envVars": [{"name": name, "mode": "deny"} for name in self.withheld_variables]
            },
        }
        if sys.platform == "darwin":  # where `git init` and `git clone` fail without it
            cast("dict[str, Any]", sandbox)["allowNewRepositories"] = True  # not in the SDK's type
        return sandbox

    def _is_readable_through_parent(self, path: Path) -> bool:
        return self.can_read(path.parent) and path not in self.denied_paths

    def _anchor_rule(self, rule: str) -> str:
        """Make a path with one leading slash absolute: it is relative to the project's root."""
        return re.sub(
            r"^(Read|Edit)\(/(?!/)", lambda match: f"{match[1]}(/{self.workspace_root}/", rule
        )

    def _resolve_project_paths(self, paths: Iterable[str]) -> list[str]:
        return [path if path.startswith("~") else str(self.workspace_root / path) for path in paths]

    def _build_network_settings(self) -> SandboxNetworkConfig:
        network: SandboxNetworkConfig = {
            "allowedDomains": [
                *self.allowed_domains,
                *(f"127.0.0.1:{port}" for port in self.allowed_ports),
            ],
            "deniedDomains": list(self.user_settings.project_restrictions.denied_domains),
            "allowAllUnixSockets": self.allows_unix_sockets,
        }
        if sys.platform == "darwin":  # where commands share the machine's loopback
            network["allowLocalBinding"] = True
            network["allowUnixSockets"] = _stringify_paths(
                (self.workspace_root, *self.writable_paths, *self.private_paths)
            )
            # pip and Go verify TLS certificates through it. It can fetch URLs that a certificate
            # names, bypassing the proxy, so it stays closed unless a host is allowed.
            if self.allowed_domains:
                network["allowMachLookup"] = ["com.apple.trustd.agent"]
        return network


def is_inside(path: Path, directories: Iterable[Path]) -> bool:
    """Return whether `path` is one of `directories`, or is below one."""
    return _format_prefix(path).startswith(tuple(map(_format_prefix, directories)))


def _get_match_length(path: Path, directories: Iterable[Path]) -> int:
    """Return the length of the innermost of `directories` that contains `path`, or else 0."""
    prefixes = filter(_format_prefix(path).startswith, map(_format_prefix, directories))
    return max(map(len, prefixes), default=0)


def _format_prefix(path: Path) -> str:
    """Return `path` with one trailing slash. Comparing these is far faster than `Path.parts`."""
    prefix = f"{str(path).removesuffix('/')}/"
    return prefix.casefold() if _IGNORES_CASE else prefix


def _stringify_paths(paths: Iterable[Path]) -> list[str]:
    return list(map(str, paths))
