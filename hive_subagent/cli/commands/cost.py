"""`cost`: the cost by group, by project and over the last 24 hours."""

from typing import TYPE_CHECKING

from hive_subagent.cli.options import JsonOption
from hive_subagent.cli.render import cards, terminal, values
from hive_subagent.client import Client
from hive_subagent.core.text import format_count

if TYPE_CHECKING:
    from hive_subagent.api.responses import GroupTotal, ProjectTotal


def show_cost(as_json: JsonOption = False) -> None:
    """Show what has been spent, by group and by project."""
    totals = Client().get_totals()
    if as_json:
        terminal.print_json(totals)
        return
    rows = [("last 24 hours", f"{values.format_spending(totals['daily'])}, billed by the token")]
    rows += [("group", f"{total['group']}: {_format_total(total)}") for total in totals["groups"]]
    rows += [
        ("project", f"{total['project']}: {_format_total(total)}") for total in totals["projects"]
    ]
    terminal.print_lines(cards.render_labeled_rows(rows))


def _format_total(total: GroupTotal | ProjectTotal) -> str:
    return f"{values.format_spending(total)}, {format_count(total['subagents'], 'subagent')}"
