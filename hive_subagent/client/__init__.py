"""The Python client of the daemon's JSON API. The command line is built on it.

To keep its import fast, the types of requests and responses are imported only for type checkers.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast
from urllib.parse import quote

from hive_subagent.client.transport import OPERATION_TIMEOUT_S, RESPONSE_TIMEOUT_S, Transport
from hive_subagent.core.errors import HiveError, InvalidInputError
from hive_subagent.home import Home, expand_path

if TYPE_CHECKING:
    from hive_subagent.api import responses
    from hive_subagent.api.diffs import DiffPage
    from hive_subagent.api.log import Entry, Page
    from hive_subagent.api.merge_queues import MergeQueues
    from hive_subagent.api.reports import Report
    from hive_subagent.api.saved_states import SavedStates
    from hive_subagent.client.options import (
        ContinueOptions,
        Detail,
        ListOptions,
        MergeOptions,
        RestoreOptions,
        StartOptions,
        StrPath,
    )

__all__ = ["Client", "HiveError"]

WaitMode = Literal["any", "all", "idle"]


class Client:
    """Calls the daemon whose home directory is `home`, by default the command line's.

    Options and responses are those of the HTTP API, and a failure raises HiveError. A client holds
    no connection, so it needs no closing, and outlives restarts of the daemon.
    """

    def __init__(self, home: StrPath | None = None) -> None:
        self.home = Home(expand_path(os.fspath(home))) if home else Home.from_environment()
        self.transport = Transport(self.home)

    def start_subagent(
        self, name: str, prompt: str, dir: StrPath = ".", **options: Unpack[StartOptions]
    ) -> responses.View:
        """Start a subagent in `dir`. If the response is lost, retry without starting a second."""
        body = {"name": name, "prompt": prompt, "dir": make_path_absolute(dir), **options}
        return cast("responses.View", self.transport.post_idempotent("/api/subagents", body))

    def preview_start(
        self, name: str, prompt: str, dir: StrPath = ".", **options: Unpack[StartOptions]
    ) -> responses.DryRun:
        """Validate the arguments of `start_subagent`, and return the launch that it would make."""
        body = {"name": name, "prompt": prompt, "dir": make_path_absolute(dir), **options}
        return cast(
            "responses.DryRun", self.transport.post("/api/subagents", body | {"dry_run": True})
        )

    def continue_subagent(
        self, name: str, prompt: str, **options: Unpack[ContinueOptions]
    ) -> responses.View:
        """Send `prompt` to a subagent. It is delivered once, even if the response is lost."""
        path, body = _build_subagent_path(name, "continue"), {"prompt": prompt, **options}
        return cast("responses.View", self.transport.post_idempotent(path, body))

    def continue_group(
        self, group: str, prompt: str, **options: Unpack[ContinueOptions]
    ) -> responses.Continued:
        """Send `prompt` to the members of `group` that ended without success."""
        body = {"group": group, "prompt": prompt, **options}
        return cast("responses.Continued", self.transport.post_idempotent("/api/continue", body))

    def wait_for_subagents(
        self,
        names: Sequence[str] = (),
        *,
        group: str | None = None,
        until: WaitMode = "any",
        timeout_s: float = 600,
    ) -> responses.Waited:
        """Wait until `names` or `group` settle. After `timeout_s`, the others are in `pending`."""
        body = {"names": names, "group": group, "until": until, "timeout_s": timeout_s}
        response = self.transport.post("/api/wait", body, timeout_s + RESPONSE_TIMEOUT_S)
        return cast("responses.Waited", response)

    def get_status(self, name: str, detail: Detail = "summary") -> responses.View:
        """Return the view of a subagent."""
        return cast("responses.View", self.transport.get(_build_subagent_path(name), detail=detail))

    def list_subagents(self, **options: Unpack[ListOptions]) -> responses.Listing:
        """Return a page of subagents, first those that need an answer."""
        query: dict[str, Any] = {**options}
        if directory := options.get("dir"):
            query["dir"] = make_path_absolute(directory)
        return cast("responses.Listing", self.transport.get("/api/subagents", **query))

    def get_report(self, group: str) -> Report:
        """Return the account of `group`."""
        return cast("Report", self.transport.get(f"/api/groups/{_quote_name(group)}/report"))

    def get_log(self, name: str, *, cursor: int | None = None, limit: int | None = None) -> Page:
        """Return a page of a subagent's log: the newest, or the one at `cursor`."""
        path = _build_subagent_path(name, "log")
        return cast("Page", self.transport.get(path, cursor=cursor, limit=limit))

    @contextmanager
    def open_event_stream(self, after: int | None = None) -> Iterator[Iterator[Entry]]:
        """Yield an iterator over all subagents' log entries from now on, or after the seq `after`.

        The iterator raises HiveError when the daemon stops.
        """
        with self.transport.open_stream("/api/events", after=after) as lines:
            prefix = b"data: "
            yield (json.loads(line[len(prefix) :]) for line in lines if line.startswith(prefix))

    def get_diff(
        self, name: str, path: str = "", *, cursor: int = 0, full: bool = False
    ) -> DiffPage:
        """Return a page of a subagent's changes under `path`. `full` includes very long patches."""
        route = _build_subagent_path(name, "diff")
        page = self.transport.get(route, OPERATION_TIMEOUT_S, path=path, cursor=cursor, full=full)
        return cast("DiffPage", page)

    def decide_approval(
        self, name: str, request: str, *, allow: bool, remember: bool = False, reason: str = ""
    ) -> responses.View:
        """Allow or refuse the `request` in a subagent's `approval`."""
        body = {"request": request, "allow": allow, "remember": remember, "reason": reason}
        return cast("responses.View", self._post_action(name, "approve", body))

    def merge_subagents(
        self, names: Sequence[str] = (), **options: Unpack[MergeOptions]
    ) -> responses.Waited:
        """Queue the merges of `names`, or of the option `group`."""
        return cast(
            "responses.Waited", self.transport.post("/api/merge", {"names": names, **options})
        )

    def get_merge_queues(self) -> MergeQueues:
        """Return the entries of each merge queue."""
        return cast("MergeQueues", self.transport.get("/api/merge-queue"))

    def interrupt_subagent(self, name: str, *, force: bool = False) -> responses.View:
        """End a subagent's run. `force` skips the grace period."""
        return cast("responses.View", self._post_action(name, "interrupt", {"force": force}))

    def interrupt_group(self, group: str, *, force: bool = False) -> responses.Waited:
        """End the run of each member of `group`."""
        body = {"group": group, "force": force}
        return cast("responses.Waited", self.transport.post("/api/interrupt", body))

    def remove_subagent(
        self, name: str, *, force: bool = False, at_stake_id: str | None = None
    ) -> responses.Removal:
        """Delete an ended subagent and its branch. `force` discards unmerged work."""
        body = {"name": name, "force": force, "at_stake_id": at_stake_id}
        return cast("responses.Removal", self.transport.post("/api/remove", body))

    def remove_group(self, group: str, *, force: bool = False) -> responses.GroupRemoval:
        """Remove the members of `group` that can be removed. `kept` explains the others."""
        body = {"group": group, "force": force}
        return cast("responses.GroupRemoval", self.transport.post("/api/remove", body))

    def restore_checkpoint(
        self, name: str, **options: Unpack[RestoreOptions]
    ) -> responses.Restoration:
        """Undo the changes of a subagent that has no worktree."""
        return cast("responses.Restoration", self._post_action(name, "restore", {**options}))

    def list_saved_states(self, name: str) -> SavedStates:
        """Return the states that a subagent's restores overwrote."""
        return cast("SavedStates", self.transport.get(_build_subagent_path(name, "states")))

    def release_process(self, name: str) -> responses.View:
        """Stop an ended subagent's idle process, so that another program can resume its session."""
        return cast("responses.View", self._post_action(name, "release", {}))

    def get_totals(self) -> responses.Totals:
        """Return the cost by group, by project and over the last 24 hours."""
        return cast("responses.Totals", self.transport.get("/api/totals"))

    def get_daemon_status(self) -> dict[str, Any]:
        """Return the daemon's version, health and counts by state."""
        return dict(self.transport.get("/api/daemon"))

    def reload_config(self) -> dict[str, Any]:
        """Have the daemon read config.toml again."""
        return dict(self.transport.post("/api/daemon/reload", {}))

    def stop_daemon(self, *, drain_s: float = 0, resume: bool = False) -> None:
        """Begin the daemon's shutdown, without waiting for its exit."""
        body = {"drain_s": drain_s, "resume": resume}
        self.transport.post("/api/daemon/stop", body, RESPONSE_TIMEOUT_S)

    def _post_action(self, name: str, action: str, body: dict[str, Any]) -> Any:
        return self.transport.post(_build_subagent_path(name, action), body)


def make_path_absolute(path: StrPath) -> str:
    """Return `path` as an absolute path, since the daemon has a different working directory.

    A leading `~` is left for the daemon to expand, since the run may be on another host.
    """
    path = Path(path)
    try:
        return str(path if str(path).startswith("~") else path.absolute())
    except FileNotFoundError:
        raise InvalidInputError(
            "the current directory no longer exists. Change to one that exists."
        ) from None


def _build_subagent_path(name: str, action: str = "") -> str:
    return f"/api/subagents/{_quote_name(name)}/{action}".rstrip("/")


def _quote_name(name: str) -> str:
    if not name or "/" in name:  # the path would match another route
        raise InvalidInputError(f"{name!r} is not a name. `hive-subagent status` lists them.")
    return quote(name, errors="replace")
