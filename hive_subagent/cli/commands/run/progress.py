"""Follow tasks on the daemon's event stream, so that the cost is proportional to their changes."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING

from rich.live import Live
from rich.text import Text

from hive_subagent.cli.render import styles, terminal
from hive_subagent.cli.render.table import format_detail, render_table
from hive_subagent.client import Client
from hive_subagent.core.errors import NotFoundError
from hive_subagent.core.states import UNSETTLED_STATES, State
from hive_subagent.core.text import format_single_line, format_truncated_list

if TYPE_CHECKING:
    from hive_subagent.api.log import Entry
    from hive_subagent.api.responses import View

_PAGE_SIZE = 1000
_MAX_DETAIL_LENGTH = 160
_MAX_ACTIVE_ROWS = 20


def follow_tasks(client: Client, group_by_name: Mapping[str, str]) -> set[State]:
    """Show progress on stderr until no task can move without a person, and return their states."""
    console, progress = terminal.stderr_console, Progress(group_by_name)
    groups = list(dict.fromkeys(group_by_name.values()))

    def follow_events() -> set[State]:
        # Open the stream before the snapshots, so that no change falls between them.
        with client.open_event_stream() as entries:
            for view in _list_views(client, groups):
                progress.update_view(view)
            while True:
                # Only `wait` gives the states of all members at one instant.
                results = [client.wait_for_subagents(group=group, timeout_s=0) for group in groups]
                views = [view for result in results for view in result["settled"]]
                pending_names = {name for result in results for name in result["pending"]}
                progress.apply_snapshot(views, pending_names)
                if not progress.pending_names:
                    return _get_final_states(views, group_by_name)
                while progress.pending_names:
                    progress.handle_entry(next(entries))

    display = Live(console=console, transient=True, get_renderable=progress.render)
    with display if console.is_terminal else nullcontext():
        return client.transport.retry_across_restarts(follow_events)


class Progress:
    """The latest view of each task. It prints a line for each change of state."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = frozenset(names)
        self.pending_names = set(self._names)
        self._status_by_name: dict[str, tuple[State, bool]] = {}
        self._state_counts = Counter[State]()
        self._active_views: dict[str, View] = {}
        self._lock = threading.Lock()  # the live display calls `render` from its own thread

    def handle_entry(self, entry: Entry) -> None:
        if view := entry.get("view"):
            self.update_view(view)
        elif view := self._active_views.get(entry["name"]):
            activity = f"{entry.get('tool', entry['kind'])}: {entry['text']}"
            with self._lock:
                view["activity"] = format_single_line(activity)

    def apply_snapshot(self, settled_views: Iterable[View], pending_names: set[str]) -> None:
        for view in settled_views:
            self.update_view(view)
        self.pending_names = pending_names & self._names

    def update_view(self, view: View) -> None:
        name, state, is_stalled = view["name"], view["state"], view.get("stalled", False)
        if name not in self._names:
            return
        is_pending = state in UNSETTLED_STATES and not is_stalled
        (self.pending_names.add if is_pending else self.pending_names.discard)(name)
        previous_status = self._status_by_name.get(name)
        if previous_status == (state, is_stalled):
            return
        self._status_by_name[name] = state, is_stalled
        with self._lock:
            self._state_counts[state] += 1
            if previous_status:
                self._state_counts[previous_status[0]] -= 1
            if is_pending and state not in ("waiting", "queued"):
                self._active_views[name] = view
            else:
                self._active_views.pop(name, None)
        if not (is_pending and terminal.stderr_console.is_terminal):
            detail = format_single_line(format_detail(view), _MAX_DETAIL_LENGTH)
            line = f"{name}: {state}" + (f" ({detail})" if detail else "")
            terminal.print_note(line, styles.get_view_style(view))

    def render(self) -> Text:
        """Return a table of the first active tasks, and the counts by state."""
        console = terminal.stderr_console
        row_count = max(1, min(_MAX_ACTIVE_ROWS, console.height - 3))
        with self._lock:
            views = list(itertools.islice(self._active_views.values(), row_count))
            lines = render_table(views, console.width) if views else []
            counts = ", ".join(f"{count} {state}" for state, count in (+self._state_counts).items())
        return Text("\n").join([*lines, Text(f"{counts or 'Connecting'}. Ctrl-C detaches.", "dim")])


def _list_views(client: Client, groups: Iterable[str]) -> Iterator[View]:
    for group in groups:
        cursor: int | None = 0
        while cursor is not None:
            listing = client.list_subagents(group=group, limit=_PAGE_SIZE, cursor=cursor)
            yield from listing["subagents"]
            cursor = listing.get("cursor")


def _get_final_states(views: Iterable[View], group_by_name: Mapping[str, str]) -> set[State]:
    """Return the states of the tasks among `views`. Raises NotFoundError if one is missing."""
    state_by_name = {view["name"]: view["state"] for view in views}
    if missing_names := [name for name in group_by_name if name not in state_by_name]:
        raise NotFoundError(
            f"these tasks were removed meanwhile: {format_truncated_list(missing_names)}."
            " `hive-subagent report` shows the others."
        )
    return {state_by_name[name] for name in group_by_name}
