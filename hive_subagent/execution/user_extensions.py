"""Selects which of the user's Claude Code agents and MCP servers a subagent gets."""

from collections.abc import Iterator

from hive_subagent.claude import agents, mcp_servers, user_settings
from hive_subagent.claude.launch import UserExtensions
from hive_subagent.config import Settings
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.core.text import format_truncated_list
from hive_subagent.home import expand_path
from hive_subagent.sandbox.policy_builder import PolicyBuilder
from hive_subagent.sandbox.trust import is_project_trusted, list_project_directories


def load_user_extensions(
    options: SubagentOptions, location: WorkLocation, policy_builder: PolicyBuilder
) -> UserExtensions:
    """Return the agent definition and the MCP servers that `options` names.

    Raises `NotFoundError` for an unknown name, and `InvalidInputError` for one that is not allowed.
    """
    settings, project_directories = (
        policy_builder.get_settings(),
        list_project_directories(location),
    )
    is_trusted = is_project_trusted(location, settings)
    daemon_markers = [
        *(f":{port}/mcp" for port in policy_builder.daemon_ports),
        str(policy_builder.daemon_home / "token"),
    ]
    definitions = {}
    if options.agent:
        definitions[options.agent] = agents.find_agent_definition(
            options.agent, project_directories, is_trusted
        )
    servers = mcp_servers.select_mcp_servers(
        options.mcp_servers, project_directories, is_trusted, settings.mcp_servers, daemon_markers
    )
    return UserExtensions(definitions, servers)


def iter_configuration_notes(agent: Subagent, settings: Settings) -> Iterator[str]:
    """Yield a note for each part of the configuration that does not take effect for `agent`."""
    location = agent.location
    features = user_settings.list_features_requiring_trust(list_project_directories(location))
    if features and not is_project_trusted(location, settings):
        yield (
            f"The project's {', '.join(features)} in .claude are left out, as it is not trusted;"
            " only its deny and ask rules apply. The user can trust it by opening it in Claude"
            " Code, or with the setting trusted_dirs."
        )
    if missing := [path for path in agent.options.read_dirs if not expand_path(path).exists()]:
        yield f"These read_dirs do not exist: {format_truncated_list(missing)}."
