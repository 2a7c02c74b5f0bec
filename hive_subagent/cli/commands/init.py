"""`init`: find a check that works, and write it to the project's file."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive_subagent.cli.commands.check import (
    DirectoryOption,
    SetupOption,
    VerifyOption,
    print_commands,
    print_result,
)
from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import define_flag, make_path_absolute
from hive_subagent.cli.render import terminal
from hive_subagent.home import Home, expand_path

if TYPE_CHECKING:
    from hive_subagent.core.events import CommandEnded
    from hive_subagent.ecosystems.base import CheckProposal


def initialize_project(
    verify: VerifyOption = None,
    setup: SetupOption = None,
    allowed_domains: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host that the commands may reach.")
    ] = None,
    force: Annotated[
        bool, define_flag("--force", help="Replace the commands in the file.")
    ] = False,
    dir: DirectoryOption = Path(),
) -> None:
    """Find and try this project's setup and verify, and write .hive-subagent.toml."""
    from hive_subagent.config import load_settings
    from hive_subagent.standalone import checker, initializer

    home, directory = Home.from_environment(), expand_path(make_path_absolute(dir))
    request = initializer.InitRequest(directory, setup, verify, tuple(allowed_domains or ()), force)
    run_init = partial(initializer.initialize_project, request=request, console=_Console())
    if not checker.run_with_checker(home, load_settings(home.config_path), run_init):
        raise typer.Exit(ExitCode.FAILED)


class _Console:
    """Implements `initializer.InitConsole`."""

    def confirm(self, question: str) -> bool:
        return sys.stdin.isatty() and sys.stdout.isatty() and typer.confirm(question)

    def report_attempt(self, proposal: CheckProposal) -> None:
        terminal.print_note("Trying on HEAD:")
        print_commands(proposal.setup, proposal.verify)

    def report_rejection(self, result: CommandEnded, reason: str) -> None:
        print_result(result)
        terminal.print_text(f"Not usable: {reason}.", "red")

    def print_text(self, text: str) -> None:
        terminal.print_text(text)
