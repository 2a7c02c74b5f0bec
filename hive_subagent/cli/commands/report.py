"""`report`: the account of a group."""

from typing import TYPE_CHECKING, Annotated

import typer

from hive_subagent.cli.options import JsonOption
from hive_subagent.cli.render import terminal
from hive_subagent.cli.render.report import format_report
from hive_subagent.client import Client

if TYPE_CHECKING:
    from hive_subagent.api.reports import Report


def show_report(
    group: Annotated[str, typer.Argument(help="The group.")], as_json: JsonOption = False
) -> None:
    """Show what needs you, what landed and what did not, as Markdown."""
    print_report(Client().get_report(group), as_json)


def print_report(report: Report, as_json: bool) -> None:
    if as_json:
        terminal.print_json(report)
    else:
        print(format_report(report), flush=True)
