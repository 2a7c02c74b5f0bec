"""`log`: a subagent's messages and tool calls."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from hive_subagent.cli.options import (
    JsonOption,
    NameArgument,
    ReconnectTimeoutOption,
    define_flag,
)
from hive_subagent.cli.render import styles, terminal, values
from hive_subagent.cli.render.terminal import escape_text, render_hanging_indent
from hive_subagent.client import Client
from hive_subagent.client.transport import RECONNECT_TIMEOUT_S
from hive_subagent.core import states

if TYPE_CHECKING:
    from hive_subagent.api.log import Entry, Page

_POLL_INTERVAL_S = 0.2
_MAX_PREVIEW_LINES, _MAX_PREVIEW_CHARACTERS = 6, 600
_STYLE_BY_KIND = {"prompt": "bold", "daemon": "italic", "result": "dim", "notice": "yellow"}


def show_log(
    name: NameArgument,
    follow: Annotated[
        bool, define_flag("--follow", "-f", help="Keep reading until its run ends.")
    ] = False,
    show_all: Annotated[bool, define_flag("--all", help="From the first entry on.")] = False,
    full: Annotated[bool, define_flag("--full", help="Do not truncate long tool calls.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", metavar="N", help="Page size; 50 if not given.")
    ] = None,
    cursor: Annotated[
        int | None, typer.Option(metavar="N", help="0, or a page's `cursor` or `older`.")
    ] = None,
    reconnect_s: ReconnectTimeoutOption = RECONNECT_TIMEOUT_S,
    as_json: JsonOption = False,
) -> None:
    """Show what a subagent said and did, by default the newest.

    With --follow or --all, --json gives one entry a line.
    """
    client = Client()
    client.transport.reconnect_timeout_s = reconnect_s
    page = client.get_log(name, cursor=0 if show_all else cursor, limit=limit)
    is_streaming = follow or show_all
    entries = _stream_entries(client, page, follow) if is_streaming else page["entries"]
    if not as_json:
        if "older" in page:
            terminal.print_note(f"Earlier entries: --all, or --cursor {page['older']}")
        for entry in _join_split_entries(entries):
            terminal.print_lines(_render_entry(entry, full))
        if page.get("more") and not is_streaming:
            terminal.print_note(f"Later entries: --cursor {page['cursor']}")
    elif is_streaming:
        for entry in entries:
            terminal.print_json(entry, indent=None)
    else:
        terminal.print_json(page)


def _stream_entries(client: Client, page: Page, follow: bool) -> Iterator[Entry]:
    name = page["name"]

    def fetch_next_page() -> tuple[bool, Page]:
        # Read the state before the page, so that the final page has the run's last entries.
        is_live = follow and client.get_status(name)["state"] in states.LIVE_STATES
        return is_live, client.get_log(name, cursor=page["cursor"], limit=1000)

    yield from page["entries"]
    while True:
        is_live, page = client.transport.retry_across_restarts(fetch_next_page)
        yield from page["entries"]
        if not page.get("more"):
            if not is_live:
                return
            time.sleep(_POLL_INTERVAL_S)


def _join_split_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Merge the `entries` into which a long text was split. The last text may be incomplete."""
    parts: list[Entry] = []

    def join_parts() -> Entry:
        return {**parts[0], "text": "".join(part["text"] for part in parts)}

    for entry in entries:
        parts.append(entry)
        if not entry.get("continues"):
            yield join_parts()
            parts.clear()
    if parts:
        yield join_parts()


def _render_entry(entry: Entry, full: bool) -> list[Text]:
    kind, text = entry["kind"], entry["text"].rstrip()
    if kind == "tool":
        text = f"{entry['tool']}\n{_format_arguments(text)}".rstrip()
    if kind in ("tool", "result") and not full:
        text = _truncate_preview(text)
    body = escape_text(text, "red" if entry.get("error") else _STYLE_BY_KIND.get(kind, ""))
    if state := entry.get("state"):
        body = Text.assemble(escape_text(state, styles.get_state_style(state)), "  ", body)
    label = "unseen" if entry.get("withdrawn") else f"{'>' if entry.get('nested') else ''}{kind}"
    timestamp = f"{values.parse_local_time(entry['at']):%H:%M:%S}"
    return render_hanging_indent(escape_text(f"{timestamp} {label:8} ", "dim"), body)


def _format_arguments(text: str) -> str:
    try:
        return values.format_fields(json.loads(text))
    except ValueError:  # long arguments are stored truncated
        return text


def _truncate_preview(text: str) -> str:
    preview = "\n".join(text[:_MAX_PREVIEW_CHARACTERS].split("\n")[:_MAX_PREVIEW_LINES])
    if preview == text:
        return text
    return f"{preview}\n[… {len(text) - len(preview)} more characters: --full]"
