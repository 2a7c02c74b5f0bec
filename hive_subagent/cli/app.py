"""The table of commands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated

import typer

from hive_subagent import __version__
from hive_subagent.cli.exits import report_errors

_EXIT_CODES_HELP = (
    "Exit codes: 0 success, 1 failure or another outcome, 2 usage, 3 no daemon, 4 no such name,"
    " 5 needs an answer, 124 timeout."
)
_SETUP_PANEL, _SUBAGENTS_PANEL, _DAEMON_PANEL = "Getting started", "Subagents", "The daemon"


@dataclass(frozen=True)
class CommandSpec:
    module: str  # in the package `commands`
    function: str
    help_panel: str


@dataclass(frozen=True)
class CommandGroupSpec:
    module: str
    function_by_command: Mapping[str, str]
    help_panel: str
    help: str


COMMANDS: dict[str, CommandSpec | CommandGroupSpec] = {
    "demo": CommandSpec("demo", "run_demo", _SETUP_PANEL),
    "init": CommandSpec("init", "initialize_project", _SETUP_PANEL),
    "check": CommandSpec("check", "check_commit", _SETUP_PANEL),
    "connect": CommandSpec("connect", "connect_claude", _SETUP_PANEL),
    "doctor": CommandSpec("doctor", "check_setup", _SETUP_PANEL),
    "dashboard": CommandSpec("dashboard", "open_dashboard", _SETUP_PANEL),
    "run": CommandSpec("run", "run_task_file", _SUBAGENTS_PANEL),
    "report": CommandSpec("report", "show_report", _SUBAGENTS_PANEL),
    "start": CommandSpec("start", "start_subagent", _SUBAGENTS_PANEL),
    "continue": CommandSpec("start", "continue_subagent", _SUBAGENTS_PANEL),
    "status": CommandSpec("status", "show_status", _SUBAGENTS_PANEL),
    "cost": CommandSpec("cost", "show_cost", _SUBAGENTS_PANEL),
    "wait": CommandSpec("wait", "wait_for_subagents", _SUBAGENTS_PANEL),
    "log": CommandSpec("log", "show_log", _SUBAGENTS_PANEL),
    "diff": CommandSpec("diff", "show_diff", _SUBAGENTS_PANEL),
    "merge": CommandSpec("merge", "merge_subagents", _SUBAGENTS_PANEL),
    "approve": CommandSpec("control", "decide_approval", _SUBAGENTS_PANEL),
    "interrupt": CommandSpec("control", "interrupt_subagents", _SUBAGENTS_PANEL),
    "remove": CommandSpec("control", "remove_subagent", _SUBAGENTS_PANEL),
    "restore": CommandSpec("control", "restore_checkpoint", _SUBAGENTS_PANEL),
    "attach": CommandSpec("attach", "attach_session", _SUBAGENTS_PANEL),
    "serve": CommandSpec("daemon", "serve_in_foreground", _DAEMON_PANEL),
    "daemon": CommandGroupSpec(
        "daemon",
        {
            "start": "start_daemon",
            "stop": "stop_daemon",
            "restart": "restart_daemon",
            "reload": "reload_config",
            "status": "show_daemon_status",
        },
        _DAEMON_PANEL,
        "Manage the daemon in the background.",
    ),
    "service": CommandGroupSpec(
        "service",
        {"install": "install_service"},
        _DAEMON_PANEL,
        "Have the system start the daemon at login.",
    ),
}


def build_cli(command_name: str | None = None) -> typer.Typer:
    """Return an app with only the command `command_name`, or with all if there is no such command.

    Help, completion and suggestions for typos need all commands.
    """
    app = typer.Typer(
        no_args_is_help=True,
        epilog=_EXIT_CODES_HELP,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,  # they can print local variables, including the token
    )
    app.callback()(_handle_global_options)
    for name in [command_name] if command_name in COMMANDS else COMMANDS:
        entry = COMMANDS[name]
        if isinstance(entry, CommandGroupSpec):
            group = typer.Typer(help=entry.help, no_args_is_help=True)
            for subcommand, function in entry.function_by_command.items():
                group.command(subcommand)(_load_command(entry.module, function))
            app.add_typer(group, name=name, rich_help_panel=entry.help_panel)
        else:
            command = _load_command(entry.module, entry.function)
            app.command(name, rich_help_panel=entry.help_panel)(command)
    return app


def _load_command(module: str, function: str) -> Callable[..., None]:
    return report_errors(getattr(import_module(f"hive_subagent.cli.commands.{module}"), function))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hive-subagent {__version__}")
        raise typer.Exit


def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            metavar="",
            help="Show the version.",
        ),
    ] = False,
) -> None:
    """Hand work to headless Claude Code sessions, and trust what comes back."""
