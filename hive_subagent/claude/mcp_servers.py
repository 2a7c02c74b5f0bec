"""Selects, by name, from the MCP servers that the user has configured in Claude Code."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hive_subagent.claude.config_files import (
    TRUST_HINT,
    get_claude_state_file,
    get_nested_value,
    read_json,
)
from hive_subagent.claude.sandbox_policy import SIGNAL_SERVER
from hive_subagent.core.errors import InvalidInputError, NotFoundError
from hive_subagent.core.text import format_truncated_list

type McpServerConfigs = dict[str, Any]

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def select_mcp_servers(
    names: Iterable[str],
    project_directories: Sequence[Path],
    is_trusted: bool,
    default_servers: McpServerConfigs,
    daemon_markers: Iterable[str],
) -> McpServerConfigs:
    """Return the servers in `names`, plus `default_servers` from the daemon's settings.

    Raises `NotFoundError` for an unknown name. Raises `InvalidInputError` for a server of an
    untrusted project, or one whose configuration contains any of `daemon_markers`, such as the
    daemon's port or token path.
    """
    if not (requested_names := [name for name in names if name not in default_servers]):
        return default_servers
    state = read_json(get_claude_state_file())
    local_configs = [
        get_nested_value(state, "projects", str(directory)) for directory in project_directories
    ]
    project_servers = _collect_servers(
        read_json(directory / ".mcp.json") for directory in project_directories
    )
    available = (
        _collect_servers([state])
        | (project_servers if is_trusted else {})
        | _collect_servers(local_configs)
    )
    selected = {}
    for name in requested_names:
        if name not in available and name in project_servers:
            raise InvalidInputError(
                f"the MCP server {name!r} belongs to {project_directories[0]}, which is not"
                f" trusted. {TRUST_HINT}"
            )
        if name not in available:
            valid_names = sorted(available.keys() - {SIGNAL_SERVER})
            hint = (
                f"Use one of {format_truncated_list(valid_names)}"
                if valid_names
                else "Omit mcp_servers"
            )
            raise NotFoundError(f"the user has no MCP server named {name!r}. {hint}.")
        selected[name] = _expand_variables(available[name], os.environ)
        config_text = json.dumps(selected[name])
        if name == SIGNAL_SERVER or any(marker in config_text for marker in daemon_markers):
            raise InvalidInputError(
                f"the MCP server {name!r} is this daemon, which no subagent gets. Omit it."
            )
    return default_servers | selected


def _collect_servers(configs: Iterable[Any]) -> McpServerConfigs:
    servers: McpServerConfigs = {}
    for config in configs:
        if isinstance(table := get_nested_value(config, "mcpServers"), dict):
            servers |= table
    return servers


def _expand_variables(value: Any, env: Mapping[str, str]) -> Any:
    """Expand ${NAME} in `value`. `claude` does so only for servers from its own files."""
    if isinstance(value, dict):
        return {key: _expand_variables(item, env) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, env) for item in value]
    if isinstance(value, str):
        return _VARIABLE_PATTERN.sub(
            lambda match: env.get(match[1], match[0] if match[2] is None else match[2]), value
        )
    return value
