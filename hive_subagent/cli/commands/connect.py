"""`connect`: start the daemon and register it as an MCP server in Claude Code."""

import json
from typing import Annotated

from hive_subagent.cli import background, claude, registration
from hive_subagent.cli.commands import daemon, doctor
from hive_subagent.cli.options import define_flag
from hive_subagent.cli.registration import MCP_SERVER_NAME
from hive_subagent.cli.render import terminal
from hive_subagent.core.errors import ConflictError
from hive_subagent.home import Home


def connect_claude(
    print_only: Annotated[
        bool,
        define_flag("--print", help="Print the settings for another MCP client, token included."),
    ] = False,
    force: Annotated[
        bool, define_flag("--force", help=f"Replace another MCP server named {MCP_SERVER_NAME}.")
    ] = False,
) -> None:
    """Start the daemon if none runs, and register it with Claude Code."""
    home = Home.from_environment()
    if print_only:
        _print_settings(home)
        return
    from hive_subagent.cli import diagnostics

    claude_path = claude.locate_configured_claude(home)
    running_daemon, started = background.ensure_daemon(home)
    terminal.print_text(daemon.format_status_text(running_daemon, started))
    terminal.print_text(_register_mcp_server(claude_path, home, running_daemon.url, force))
    results = diagnostics.run_diagnostics(home)
    doctor.print_diagnostics([result for result in results if result.status != "ok"])
    terminal.print_text(
        'In a new Claude Code session, try: "Have a hive subagent summarise this directory."'
    )


def _print_settings(home: Home) -> None:
    running_daemon, started = background.ensure_daemon(home)
    if started:
        terminal.print_note(daemon.format_status_text(running_daemon, started))
    headers = {"Authorization": f"Bearer {home.token}"}
    server = {**registration.build_endpoint_config(running_daemon.url), "headers": headers}
    terminal.print_json({"mcpServers": {MCP_SERVER_NAME: server}})


def _register_mcp_server(claude_path: str, home: Home, url: str, force: bool) -> str:
    entry = registration.read_current_registration()
    expected = registration.build_expected_registration(home, url)
    if entry == expected:
        return f"It is already registered with Claude Code as `{MCP_SERVER_NAME}`."
    if entry is not None:
        if registration.is_other_server(entry, url) and not force:
            raise ConflictError(
                f"Claude Code has another MCP server named {MCP_SERVER_NAME!r}. Rename that one,"
                " or replace it with --force."
            )
        claude.run_claude_subcommand(
            claude_path, "mcp", "remove", "--scope", "user", MCP_SERVER_NAME
        )
    claude.run_claude_subcommand(
        claude_path, "mcp", "add-json", "--scope", "user", MCP_SERVER_NAME, json.dumps(expected)
    )
    if entry is None:
        return f"Registered it with Claude Code as `{MCP_SERVER_NAME}`, for all your projects."
    return f"Updated `{MCP_SERVER_NAME}` in Claude Code, for all your projects."
