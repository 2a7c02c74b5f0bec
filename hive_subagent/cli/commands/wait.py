"""`wait`: block until subagents settle, and report the outcome in the exit code."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from hive_subagent.cli.exits import ExitCode, get_outcome_exit_code
from hive_subagent.cli.options import (
    GroupOption,
    JsonOption,
    ReconnectTimeoutOption,
    complete_name,
    define_number_option,
)
from hive_subagent.cli.render import cards, terminal
from hive_subagent.cli.render.table import render_table
from hive_subagent.client import Client, WaitMode
from hive_subagent.client.transport import RECONNECT_TIMEOUT_S

if TYPE_CHECKING:
    from hive_subagent.api.responses import View, Waited

_LONG_POLL_TIMEOUT_S = 600.0
_REDRAW_INTERVAL_S = 0.25


def wait_for_subagents(
    names: Annotated[
        list[str] | None, typer.Argument(help="The subagents.", autocompletion=complete_name)
    ] = None,
    group: GroupOption = None,
    until: Annotated[
        WaitMode, typer.Option(help="all returns early when one needs an answer; idle does not.")
    ] = "any",
    timeout_s: Annotated[
        float | None,
        define_number_option("--timeout-s", "--timeout", help="No limit if not given."),
    ] = None,
    reconnect_s: ReconnectTimeoutOption = RECONNECT_TIMEOUT_S,
    as_json: JsonOption = False,
) -> None:
    """Wait until subagents end or need an answer.

    Exits 0 for done, goal_reached or merged, 5 if one needs an answer, 124 at the timeout, else 1.
    """
    client = Client()
    client.transport.reconnect_timeout_s = reconnect_s
    if group or not names:  # the daemon resolves the group, or rejects the arguments
        snapshot = client.wait_for_subagents(names or (), group=group, timeout_s=0)
        names = list_waited_names(snapshot)
    result = wait_until_settled(client, names or [], until, timeout_s)
    print_wait_result_and_exit(result, until, as_json)


def print_wait_result_and_exit(result: Waited, until: WaitMode, as_json: bool) -> None:
    """Print the settled and pending subagents in `result`, and exit with its exit code."""
    if as_json:
        terminal.print_json(result)
    else:
        cards.print_views(result["settled"])
        if result["pending"]:
            terminal.print_text(f"Still pending: {' '.join(result['pending'])}", "cyan")
    raise typer.Exit(get_exit_code(result, until))


def print_view_and_exit(
    client: Client, view: View, wait: bool, wait_s: float | None, as_json: bool
) -> None:
    """Print `view` and exit. With `wait` or `wait_s`, first wait for the subagent to settle."""
    exit_code = ExitCode.FAILED if view["state"] == "failed" else ExitCode.SUCCESS
    if wait or wait_s:
        result = wait_until_settled(client, [view["name"]], "any", wait_s)
        settled = result["settled"]
        view = settled[0] if settled else client.get_status(view["name"])
        exit_code = get_exit_code(result, "any")
    cards.print_view(view, as_json)
    raise typer.Exit(exit_code)


def wait_until_settled(
    client: Client,
    names: Sequence[str],
    until: WaitMode,
    timeout_s: float | None,
) -> Waited:
    """Poll until any or all of `names` have settled, as `until` says, or `timeout_s` elapses."""
    client.transport.require_daemon()  # fail at once if no daemon is running
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    with _open_progress_display(client, names) as redraw:

        def poll_daemon() -> Waited:
            interval_s = _REDRAW_INTERVAL_S if redraw else _LONG_POLL_TIMEOUT_S
            poll_timeout_s = max(0, min(deadline - time.monotonic(), interval_s))
            result = client.wait_for_subagents(names, until=until, timeout_s=poll_timeout_s)
            if redraw and result["pending"]:
                redraw()
            return result

        while True:
            result = client.transport.retry_across_restarts(poll_daemon, deadline)
            if get_exit_code(result, until) != ExitCode.TIMED_OUT or time.monotonic() >= deadline:
                return result


def get_exit_code(result: Waited, until: WaitMode) -> ExitCode:
    exit_code = get_outcome_exit_code({view["state"] for view in result["settled"]})
    returns_early = until == "any" or (until == "all" and exit_code == ExitCode.NEEDS_ANSWER)
    if result["pending"] and not (returns_early and result["settled"]):
        return ExitCode.TIMED_OUT
    return exit_code


def list_waited_names(result: Waited) -> list[str]:
    return [*(view["name"] for view in result["settled"]), *result["pending"]]


@contextmanager
def _open_progress_display(
    client: Client, names: Sequence[str]
) -> Iterator[Callable[[], None] | None]:
    """Yield a function that redraws the table of `names`, or None if not on a terminal."""
    console = terminal.stderr_console
    if not (console.is_terminal and terminal.stdout_console.is_terminal):
        yield None
        return
    from rich.live import Live

    visible_names = names[: max(1, console.height - 3)]
    hidden_count = len(names) - len(visible_names)
    footer = [Text(f"and {hidden_count} more", "dim")] if hidden_count else []
    with Live(console=console, transient=True, auto_refresh=False) as live:

        def draw_table() -> None:
            views = [client.get_status(name) for name in visible_names]
            lines = render_table(views, console.width)
            live.update(Text("\n").join([*lines, *footer]), refresh=True)

        yield draw_table
