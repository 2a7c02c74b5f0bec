"""Loads the user's Claude Code agent definitions.

`claude` silently ignores an unknown agent, and an agent's tool list would exclude the signal tools.
So the daemon parses the agent's file, and passes `claude` a definition that includes them.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from hive_subagent.claude.config_files import (
    TRUST_HINT,
    get_claude_config_directory,
    get_nested_value,
    read_json,
)
from hive_subagent.claude.sandbox_policy import SIGNAL_SERVER
from hive_subagent.core.errors import InvalidInputError, NotFoundError
from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import text_files

type AgentDefinition = dict[str, Any]

_AGENT_FILE_PATTERN = re.compile(r"\ufeff?\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n(.*))?", re.DOTALL)
_LIST_FIELDS = ("tools", "disallowedTools", "skills")
# Other fields, such as permissionMode and mcpServers, are controlled by the parent's options.
_COPIED_FIELDS = (*_LIST_FIELDS, "model", "effort", "hooks")
_SIGNAL_TOOLS = [f"mcp__{SIGNAL_SERVER}__{name}" for name in ("goal_reached", "need_help")]


def find_agent_definition(
    name: str, project_directories: Sequence[Path], is_trusted: bool
) -> AgentDefinition:
    """Return the agent called `name`. `project_directories` is ordered outermost first.

    As in Claude Code, a project's agent overrides the user's agent of the same name. Raises
    `NotFoundError` if there is none, and `InvalidInputError` if only an untrusted project has it.
    """
    user_agents = {
        **dict(_iter_plugin_agents()),
        **dict(_iter_directory_agents(get_claude_config_directory() / "agents")),
    }
    project_agents = {
        agent_name: definition
        for directory in project_directories
        for agent_name, definition in _iter_directory_agents(directory / ".claude/agents")
    }
    available_agents = user_agents | project_agents if is_trusted else user_agents
    if name in available_agents:
        return available_agents[name]
    if name in project_agents:
        raise InvalidInputError(
            f"the agent {name!r} belongs to {project_directories[0]}, which is not trusted."
            f" {TRUST_HINT}"
        )
    hint = (
        f"Use one of {format_truncated_list(sorted(available_agents))}"
        if available_agents
        else "The user has none, so omit agent"
    )
    raise NotFoundError(f"no Claude Code agent is named {name!r}. {hint}.")


def _iter_plugin_agents() -> Iterator[tuple[str, AgentDefinition]]:
    config_directory = get_claude_config_directory()
    installed = read_json(config_directory / "plugins/installed_plugins.json").get("plugins")
    settings = read_json(config_directory / "settings.json")
    for plugin, installs in installed.items() if isinstance(installed, dict) else ():
        if get_nested_value(settings, "enabledPlugins", plugin) and isinstance(installs, list):
            install_paths = (get_nested_value(install, "installPath") for install in installs)
            for directory in filter(None, install_paths):
                for name, definition in _iter_directory_agents(Path(directory, "agents")):
                    definition.pop("hooks", None)  # Claude Code runs none for a plugin's agent
                    yield f"{plugin.partition('@')[0]}:{name}", definition


def _iter_directory_agents(directory: Path) -> Iterator[tuple[str, AgentDefinition]]:
    for file in sorted(directory.rglob("*.md")):
        text = replace_invalid_utf8(text_files.read_regular_file(file.resolve()))
        match = _AGENT_FILE_PATTERN.fullmatch(text.replace("\r\n", "\n"))
        if match and "name" in (fields := _parse_front_matter(match[1])):
            yield str(fields["name"]), _build_definition(fields, (match[2] or "").strip())


def _parse_front_matter(front_matter: str) -> dict[str, Any]:
    """Parse each field separately, since Claude Code accepts invalid YAML in a description."""
    fields: dict[str, Any] = {}
    for entry in re.split(r"\n(?=\w+:)", front_matter):
        with suppress(yaml.YAMLError, RecursionError):
            if isinstance(parsed := yaml.safe_load(entry), dict):
                fields |= parsed
    return fields


def _build_definition(fields: dict[str, Any], prompt: str) -> AgentDefinition:
    definition = {
        key: fields[key] for key in _COPIED_FIELDS if fields.get(key) not in (None, "inherit")
    }
    for key in _LIST_FIELDS:
        if isinstance(definition.get(key), str):
            definition[key] = re.findall(r"[^\s,(]+(?:\([^)]*\))?", definition[key])
    if isinstance(definition.get("tools"), list) and "*" not in definition["tools"]:
        definition["tools"] += _SIGNAL_TOOLS
    return {**definition, "description": str(fields["name"]), "prompt": prompt or "Do the task."}
