"""`status`: one subagent, or a table of them."""

from pathlib import Path
from typing import Annotated, Literal, cast

import typer

from hive_subagent.cli.options import (
    GroupOption,
    JsonOption,
    complete_name,
    define_flag,
)
from hive_subagent.cli.render import cards, terminal, values
from hive_subagent.cli.render.table import render_table
from hive_subagent.client import Client
from hive_subagent.core.states import State


def show_status(
    name: Annotated[
        str | None, typer.Argument(help="Only this subagent.", autocompletion=complete_name)
    ] = None,
    detail: Annotated[
        Literal["summary", "full"],
        typer.Option(metavar="LEVEL", help="full adds options, runs and the long answer."),
    ] = "summary",
    full: Annotated[bool, define_flag("--full", help="The same as --detail full.")] = False,
    dir: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Only those started in or under it.")
    ] = None,
    group: GroupOption = None,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only those in this state.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", metavar="N", help="Page size; 50 if not given.")
    ] = None,
    cursor: Annotated[int | None, typer.Option(metavar="N", help="Where the page starts.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a subagent, or list them: first those that need you."""
    detail = "full" if full else detail
    if name is not None:
        cards.print_view(Client().get_status(name, detail), as_json)
        return
    listing = Client().list_subagents(
        detail=detail,
        dir=dir,
        group=group,
        state=cast("State | None", state),  # the daemon validates it
        limit=limit,
        cursor=cursor,
    )
    views = listing["subagents"]
    if as_json:
        terminal.print_json(listing)
        return
    if not views and (dir or group or state or cursor):
        terminal.print_text("No subagent matches.")
    elif not views:
        terminal.print_text("No subagents yet. Start one with `hive-subagent start NAME PROMPT`.")
    elif detail == "full":
        cards.print_views(views)
    else:
        terminal.print_lines(render_table(views, terminal.stdout_console.width))
    if views and (dir or group):
        remaining_usd = listing.get("budget_left_usd")
        budget_text = ""
        if remaining_usd is not None:
            budget_text = f"; {values.format_cost(remaining_usd)} of the budget is left"
        terminal.print_text(f"Together: {values.format_cost(listing['cost_usd'])}{budget_text}.")
    if "cursor" in listing:
        terminal.print_note(
            f"{len(views)} of {listing['total']}; --cursor {listing['cursor']} shows the next page."
        )
