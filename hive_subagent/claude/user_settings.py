"""Reads the parts of the user's Claude Code settings that affect the sandbox policy."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hive_subagent.claude import variables
from hive_subagent.claude.config_files import (
    get_claude_config_directory,
    get_nested_value,
    read_json,
)
from hive_subagent.fs import text_files

MANAGED_SETTINGS_DIRECTORY = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_PROJECT_SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json")
_RULE_PATTERN = re.compile(r"[A-Za-z][\w*.-]*(\([^\0]+\))?")


@dataclass(frozen=True)
class ProjectRestrictions:
    """A project's rules that only restrict. They apply whether or not it is trusted."""

    deny_rules: tuple[str, ...] = ()
    ask_rules: tuple[str, ...] = ()
    deny_read: tuple[str, ...] = ()
    deny_write: tuple[str, ...] = ()
    denied_domains: tuple[str, ...] = ()


@dataclass(frozen=True)
class UserSettings:
    excluded_commands: tuple[str, ...] = ()
    allows_commands: bool = False
    restricted_command_rules: tuple[str, ...] = ()  # the deny and ask rules for Bash
    project_restrictions: ProjectRestrictions = ProjectRestrictions()
    env: dict[str, str] = field(default_factory=dict)  # from the user's and the managed settings
    project_env: dict[str, str] = field(default_factory=dict)


def read_managed_settings() -> list[dict[str, Any]]:
    files = [
        MANAGED_SETTINGS_DIRECTORY / "managed-settings.json",
        *MANAGED_SETTINGS_DIRECTORY.glob("managed-settings.d/*.json"),
    ]
    return list(map(read_json, files))


def read_user_settings(
    project_directories: Iterable[Path], trusted_directory: Path | None
) -> UserSettings:
    """Merge the user's, the managed and the project's settings.

    `project_directories` are in the user's checkout. `trusted_directory` is the working directory
    of `claude` if the project is trusted, and None otherwise.
    """
    global_settings = [
        read_json(get_claude_config_directory() / "settings.json"),
        *read_managed_settings(),
    ]
    project_settings = read_project_settings(project_directories)
    trusted_settings = read_project_settings(
        (trusted_directory, *trusted_directory.parents) if trusted_directory else ()
    )
    effective = [*global_settings, *trusted_settings]
    restricting_rules = (
        rule
        for key in ("deny", "ask")
        for rule in _collect_rules([*effective, *project_settings], key)
    )
    return UserSettings(
        _collect_strings(effective, "sandbox", "excludedCommands"),
        any(rule.startswith("Bash") for rule in _collect_rules(effective, "allow")),
        tuple(rule for rule in restricting_rules if rule.startswith("Bash")),
        ProjectRestrictions(
            _collect_rules(project_settings, "deny"),
            _collect_rules(project_settings, "ask"),
            _collect_strings(project_settings, "sandbox", "filesystem", "denyRead"),
            _collect_strings(project_settings, "sandbox", "filesystem", "denyWrite"),
            _collect_strings(project_settings, "sandbox", "network", "deniedDomains"),
        ),
        _collect_env(global_settings),
        _collect_env(read_project_settings([trusted_directory] if trusted_directory else [])),
    )


def list_features_requiring_trust(project_directories: Iterable[Path]) -> list[str]:
    """Return the Claude Code features in `project_directories` that load only if trusted."""
    patterns_by_feature = {"settings": _PROJECT_SETTINGS_FILES} | {
        feature: (f".claude/{feature}/*",) for feature in ("skills", "agents", "commands")
    }
    directories = _exclude_config_parent(
        directory for directory in project_directories if (directory / ".claude").is_dir()
    )
    return [
        feature
        for feature, patterns in patterns_by_feature.items()
        if any(
            path.lstat().st_size
            for directory in directories
            for pattern in patterns
            for path in directory.glob(pattern)
        )
    ]


def read_project_settings(project_directories: Iterable[Path]) -> list[dict[str, Any]]:
    directories = _exclude_config_parent(project_directories)
    return [
        read_json(directory / name) for directory in directories for name in _PROJECT_SETTINGS_FILES
    ]


def copy_project_settings(project_directory: Path, output_directory: Path) -> None:
    for name in _PROJECT_SETTINGS_FILES:
        text = json.dumps(read_json(project_directory / name))
        text_files.write_atomically(output_directory / name, text)


def _exclude_config_parent(directories: Iterable[Path]) -> list[Path]:
    """Omit the directory whose `.claude` is the user's configuration, not a project's."""
    return [path for path in directories if path / ".claude" != get_claude_config_directory()]


def _collect_strings(files: Sequence[dict[str, Any]], *keys: str) -> tuple[str, ...]:
    values = (get_nested_value(file, *keys) for file in files)
    items = (item for value in values if isinstance(value, list) for item in value)
    return tuple(dict.fromkeys(item for item in items if isinstance(item, str) and item))


def _collect_rules(files: Sequence[dict[str, Any]], kind: str) -> tuple[str, ...]:
    return tuple(filter(_RULE_PATTERN.fullmatch, _collect_strings(files, "permissions", kind)))


def _collect_env(files: Sequence[dict[str, Any]]) -> dict[str, str]:
    tables = (table for file in files if isinstance(table := file.get("env"), dict))
    return {
        name: str(value)
        for table in tables
        for name, value in table.items()
        if variables.is_variable_name(name)
    }
