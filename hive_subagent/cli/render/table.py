"""Render subagents as a table, one per row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from hive_subagent.cli.render import styles, values
from hive_subagent.cli.render.terminal import escape_text
from hive_subagent.core import states
from hive_subagent.core.text import format_single_line

if TYPE_CHECKING:
    from hive_subagent.api.responses import View

_COLUMN_HEADERS = ("NAME", "STATE", "TURN", "TIME", "COST")
# The maximum width of the columns after NAME, including a few words of DETAIL.
_OTHER_COLUMNS_WIDTH = 58


def render_table(views: Sequence[View], width: int) -> list[Text]:
    """Return the lines of a table of `views` that fits `width` columns.

    Names are never truncated, since the next command needs them: a long name gets its own line.
    """
    rows = [_format_cells(view) for view in views]
    widths = [max(map(len, column)) for column in zip(_COLUMN_HEADERS, *rows, strict=True)]
    max_name_width = max(width - _OTHER_COLUMNS_WIDTH, len(_COLUMN_HEADERS[0]))
    widths[0] = max(
        len(name) for name, *_ in (_COLUMN_HEADERS, *rows) if len(name) <= max_name_width
    )

    def render_row(cells: Sequence[str], detail: str, style: str = "") -> Text:
        name, state, *numbers = cells
        number_cells = [
            cell.rjust(column_width) for cell, column_width in zip(numbers, widths[2:], strict=True)
        ]
        parts = [escape_text(name.ljust(widths[0])), escape_text(state.ljust(widths[1]), style)]
        row = Text("  ").join(
            [
                *parts,
                *map(escape_text, number_cells),
                escape_text(format_single_line(detail, width)),
            ]
        )
        row.truncate(width, overflow="ellipsis")
        row.rstrip()
        return row

    lines = [render_row(_COLUMN_HEADERS, "DETAIL")]
    lines[0].stylize("dim")
    for view, (name, *other_cells) in zip(views, rows, strict=True):
        if len(name) > max_name_width:
            lines.append(escape_text(name))
            name = ""
        style = styles.get_view_style(view)
        lines.append(render_row([name, *other_cells], format_detail(view), style))
    return lines


def _format_cells(view: View) -> tuple[str, ...]:
    cost = values.format_view_cost(view)
    return (
        view["name"],
        view["state"],
        values.format_turn(view),
        values.format_elapsed_time(view),
        cost,
    )


def format_detail(view: View) -> str:
    """Return the text of the DETAIL column: the most relevant field for the state of `view`."""
    if approval := view.get("approval"):
        return values.format_tool_call(approval["tool"], approval["input"])
    if view["state"] in states.LIVE_STATES:
        return view.get("activity") or " ".join(view.get("waiting_for", ()))
    if view["state"] not in states.SUCCESS_STATES:
        return view.get("question") or view["summary"]
    details = [f"{len(view['denied'])} denied"] if "denied" in view else []
    if view.get("needs_consent"):
        details.append("needs consent to its check changes")
    elif view.get("verified"):
        details.append("verified")
    if view.get("flaky_checks"):
        details.append("flaky")
    if "changes" in view:
        details.append(values.format_changes(view["changes"]))
    return ", ".join(details)
