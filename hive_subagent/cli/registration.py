"""The daemon's entry among the user's MCP servers in Claude Code."""

import shlex
from typing import Any

from hive_subagent.claude import config_files
from hive_subagent.home import Home

MCP_SERVER_NAME = "hive"
# Uses only shell built-ins, so it depends on neither PATH nor this Python installation.
_HEADERS_HELPER_COMMAND = shlex.join(
    ["/bin/sh", "-c", r'read -r token <"$0"; printf "{\"Authorization\": \"Bearer %s\"}" "$token"']
)


def build_endpoint_config(url: str) -> dict[str, str]:
    return {"type": "http", "url": f"{url}/mcp"}


def build_expected_registration(home: Home, url: str) -> dict[str, str]:
    """Return the entry for the daemon at `url`. It has a headersHelper instead of the token."""
    return {
        **build_endpoint_config(url),
        "headersHelper": f"{_HEADERS_HELPER_COMMAND} {shlex.quote(str(home.path / 'token'))}",
    }


def read_current_registration() -> dict[str, Any] | None:
    claude_state = config_files.read_json(config_files.get_claude_state_file())
    entry: dict[str, Any] | None = claude_state.get("mcpServers", {}).get(MCP_SERVER_NAME)
    return entry


def is_other_server(entry: dict[str, Any], url: str) -> bool:
    """Return whether `entry` is an unrelated server, not the daemon at `url` or an earlier one."""
    has_hive_helper = entry.get("headersHelper", "").startswith(_HEADERS_HELPER_COMMAND)
    return not has_hive_helper and entry.get("url") != build_endpoint_config(url)["url"]
