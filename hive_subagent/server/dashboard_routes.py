"""The routes that only the dashboard uses: state labels, and responses with markup."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from hive_subagent.api import requests
from hive_subagent.api.diffs import MAX_PATCH_LENGTH, DiffPage
from hive_subagent.api.log import Page
from hive_subagent.api.responses import View
from hive_subagent.api.views import build_view
from hive_subagent.core.states import INPUT_REQUIRED_STATES, LIVE_STATES, SUCCESS_STATES, State
from hive_subagent.core.validation import Request
from hive_subagent.server.markup import Node
from hive_subagent.server.markup.renderer import MarkupRenderer
from hive_subagent.server.operations import Operation, OperationRoute
from hive_subagent.supervisor.operations import Supervisor

StateCategory = Literal["asking", "live", "finished", "stopped"]
StateTone = Literal["ask", "live", "idle", "good", "bad"]


class _StateStyle(NamedTuple):
    label: str
    tone: StateTone
    icon: str


_CATEGORY_LABELS: dict[StateCategory, str] = {
    "asking": "Needs you",
    "live": "Live",
    "finished": "Finished",
    "stopped": "Stopped",
}
_STYLE_BY_STATE: dict[State, _StateStyle] = {
    "needs_approval": _StateStyle("Needs approval", "ask", "lock"),
    "need_help": _StateStyle("Has a question", "ask", "speech"),
    "running": _StateStyle("Running", "live", "running"),
    "in_review": _StateStyle("In review", "live", "eye"),
    "waiting": _StateStyle("Waiting", "idle", "pause"),
    "queued": _StateStyle("Queued", "idle", "queued"),
    "backing_off": _StateStyle("Backing off", "idle", "clock"),
    "done": _StateStyle("Done", "good", "check"),
    "goal_reached": _StateStyle("Goal reached", "good", "goal"),
    "merged": _StateStyle("Merged", "good", "merge"),
    "turn_cap": _StateStyle("Out of turns", "bad", "limit"),
    "over_budget": _StateStyle("Over budget", "bad", "limit"),
    "timed_out": _StateStyle("Timed out", "bad", "clock"),
    "interrupted": _StateStyle("Interrupted", "idle", "stop"),
    "failed": _StateStyle("Failed", "bad", "cross"),
}


class StateTraits(TypedDict):
    label: str
    tone: StateTone
    icon: str
    category: StateCategory
    live: bool
    rank: int  # the sort key of a listing, ascending


class Vocabulary(TypedDict):
    categories: dict[StateCategory, str]
    states: dict[State, StateTraits]
    user_home: str  # what `~` expands to in a path


class MarkedView(View):
    markup: dict[str, list[Node] | None]  # by field


class MarkedPage(Page):
    markup: dict[int, list[Node] | None]  # by the `seq` of a text's first entry


class MarkedDiff(DiffPage):
    markup: dict[str, list[list[Node]] | None]  # by path, for each line of the patch


def build_dashboard_operations(supervisor: Supervisor, renderer: MarkupRenderer) -> list[Operation]:
    async def get_states(_: Request) -> Vocabulary:
        traits = {state: _get_state_traits(state) for state in get_args(State)}
        return Vocabulary(categories=_CATEGORY_LABELS, states=traits, user_home=str(Path.home()))

    async def get_subagent(request: requests.Named) -> MarkedView:
        view = build_view(supervisor.store.get_subagent(request.name), "full")
        await supervisor.store.sync_to_disk()
        texts = {key: str(text) for key in ("question", "result") if (text := view.get(key))}
        return {**view, "markup": await renderer.render_markdown(texts)}

    async def get_log(request: requests.Log) -> MarkedPage:
        page = await supervisor.queries.get_log_page(request)
        return {**page, "markup": await renderer.render_markdown(_collect_message_texts(page))}

    async def get_diff(request: requests.Diff) -> MarkedDiff:
        page = await supervisor.get_diff(request)
        patches = {
            file["path"]: file["patch"]
            for file in page["files"]
            if 0 < len(file.get("patch", "")) <= MAX_PATCH_LENGTH
        }
        return {**page, "markup": await renderer.render_patches(patches)}

    path = "/subagents/{name}"
    rows: list[tuple[str, str, type[Request], Callable[[Any], Awaitable[Any]], Any]] = [
        ("/states", "The label and style of each state", Request, get_states, Vocabulary),
        (path, "A full view", requests.Named, get_subagent, MarkedView),
        (f"{path}/log", "A page of its log", requests.Log, get_log, MarkedPage),
        (f"{path}/diff", "A page of its changes", requests.Diff, get_diff, MarkedDiff),
    ]
    return [_build_get_operation(*row) for row in rows]


def _build_get_operation(
    path: str,
    summary: str,
    request_type: type[Request],
    handler: Callable[[Any], Awaitable[Any]],
    response_type: Any,
) -> Operation:
    route = OperationRoute("GET", f"/api/page{path}", f"{summary} (dashboard only)", response_type)
    return Operation(f"page_{handler.__name__}", request_type, handler, [route], read_only=True)


def _get_state_traits(state: State) -> StateTraits:
    label, tone, icon = _STYLE_BY_STATE[state]
    is_live = state in LIVE_STATES
    category: StateCategory
    if state in INPUT_REQUIRED_STATES:
        category, rank = "asking", 0 if is_live else 1
    elif is_live:
        category, rank = "live", 2
    else:
        category, rank = "finished" if state in SUCCESS_STATES else "stopped", 3
    return StateTraits(
        label=label, tone=tone, icon=icon, category=category, live=is_live, rank=rank
    )


def _collect_message_texts(page: Page) -> dict[int, str]:
    """Return the prompts and texts in `page`, reassembled, by the `seq` of their first entry."""
    texts: dict[int, str] = {}
    first_seq = None
    for entry in page["entries"]:
        if entry["kind"] in ("prompt", "text"):
            first_seq = first_seq or entry["seq"]
            texts[first_seq] = texts.get(first_seq, "") + entry["text"]
        if not entry.get("continues"):
            first_seq = None
    return texts
