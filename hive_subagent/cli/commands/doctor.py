"""`doctor`: report setup problems and their fixes."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import JsonOption
from hive_subagent.cli.render import terminal
from hive_subagent.cli.render.terminal import escape_text, render_hanging_indent
from hive_subagent.home import Home

if TYPE_CHECKING:
    from hive_subagent.cli.diagnostics import Diagnostic

_STYLE_BY_STATUS = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def check_setup(as_json: JsonOption = False) -> None:
    """Check the setup, and show how to fix it. Exits 1 if a check fails."""
    from hive_subagent.cli import diagnostics

    results = diagnostics.run_diagnostics(Home.from_environment())
    is_healthy = all(result.status != "fail" for result in results)
    if as_json:
        checks = [
            {key: value for key, value in asdict(result).items() if value} for result in results
        ]
        terminal.print_json({"ok": is_healthy, "checks": checks})
    else:
        print_diagnostics(results)
    raise typer.Exit(ExitCode.SUCCESS if is_healthy else ExitCode.FAILED)


def print_diagnostics(results: Iterable[Diagnostic]) -> None:
    for result in results:
        style = _STYLE_BY_STATUS[result.status]
        label = Text.assemble((f"{result.status:6}", style), f"{result.name:14}")
        fix = escape_text(f"\nFix: {result.fix}" if result.fix else "", "bold")
        body = Text.assemble(escape_text(result.detail), fix)
        terminal.print_lines(render_hanging_indent(label, body))
