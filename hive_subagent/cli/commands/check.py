"""`check`: run the project's check on a commit, with no daemon and no model."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import make_path_absolute
from hive_subagent.cli.render import terminal
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.home import Home, expand_path

if TYPE_CHECKING:
    from hive_subagent.core.events import CommandEnded
    from hive_subagent.standalone.checker import Checker

DirectoryOption = Annotated[
    Path, typer.Option("--dir", "-C", metavar="DIR", help="The project's directory.")
]
VerifyOption = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="The command that runs the tests.")
]
SetupOption = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="The command that installs dependencies.")
]


def check_commit(
    ref: Annotated[str, typer.Argument(help="The commit to check.")] = "HEAD",
    verify: VerifyOption = None,
    setup: SetupOption = None,
    dir: DirectoryOption = Path(),
) -> None:
    """Run the check on a commit as the daemon would, with no model. Exits 1 if it fails."""
    from hive_subagent.config import load_settings
    from hive_subagent.standalone import checker, project_defaults, results

    home, directory = Home.from_environment(), expand_path(make_path_absolute(dir))
    settings = load_settings(home.config_path)
    options, notes = project_defaults.resolve_options(
        directory, settings, verify=verify, setup=setup
    )
    for note in notes:
        terminal.print_note(note, "yellow")
    if not options.get("verify", "").strip():
        raise InvalidInputError(
            "no verify command applies here. Run `hive-subagent init`, or give --verify COMMAND."
        )

    async def deny_host(host: str) -> bool:
        terminal.print_note(f"The sandbox denied {host}. `hive-subagent init` can allow it.")
        return False

    async def run_check(checker: Checker) -> CommandEnded:
        commit = await checker.resolve_commit(directory, ref)
        terminal.print_note(f"Checking {ref} ({commit[:10]}), without uncommitted changes.")
        print_commands(options.get("setup", ""), options["verify"])
        return await checker.run_check(directory, commit, options, deny_host)

    started_at = time.monotonic()
    result = checker.run_with_checker(home, settings, run_check)
    print_result(result)
    duration = f"{time.monotonic() - started_at:.1f} s"
    if result.exit_code == 0:
        terminal.print_text(f"Passed in {duration}.", "green")
        return
    terminal.print_text(f"Failed in {duration}: {results.describe_failure(result)}.", "bold red")
    if verify:
        terminal.print_note("`hive-subagent init` proposes and tries commands for this project.")
    raise typer.Exit(ExitCode.FAILED)


def print_commands(setup: str, verify: str) -> None:
    for label, command in (("setup: ", setup), ("verify:", verify)):
        if command:
            terminal.print_note(f"  {label} {command}")


def print_result(result: CommandEnded) -> None:
    """Print the end of the output of `result`, and its explanations."""
    from rich.text import Text

    from hive_subagent.standalone import results

    if output := result.output_tail.rstrip():
        terminal.print_text(Text.from_ansi(output.replace("\r\n", "\n")).plain)
    for explanation in results.iter_explanations(result):
        terminal.print_text(explanation, "yellow")
