"""Sends one JSON line to each receiver whenever a subagent settles.

Each receiver has a cursor in the journal, which advances only after a delivery. An unreachable or
slow receiver therefore blocks nothing else, and gets every line at least once.
"""

import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.api.log import Entry
from hive_subagent.api.responses import View
from hive_subagent.config import Settings
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.states import UNSETTLED_STATES
from hive_subagent.execution.claude_process import StderrTail
from hive_subagent.home import expand_path
from hive_subagent.processes.children import ProcessManager, ProcessSpec
from hive_subagent.supervisor.operations import Supervisor

DELIVERY_TIMEOUT_S = 30
MAX_RETRY_DELAY_S = 30

log = structlog.get_logger()


class NotificationSender:
    def __init__(
        self,
        supervisor: Supervisor,
        get_settings: Callable[[], Settings],
        processes: ProcessManager,
    ) -> None:
        self._supervisor = supervisor
        self._get_settings = get_settings
        self._processes = processes
        self._senders = {
            "notify_socket": self._send_to_socket,
            "notify_command": self._send_to_command,
        }
        self._scopes_by_receiver: dict[str, anyio.CancelScope] = {}

    def apply_settings(self, tasks: TaskGroup) -> None:
        """Start or cancel a delivery task in `tasks` for each receiver, to match the settings.

        A newly configured receiver starts at the current end of the log.
        """
        journal = self._supervisor.store.journal
        for receiver in self._senders:
            is_configured = bool(getattr(self._get_settings(), receiver))
            if not is_configured and receiver in self._scopes_by_receiver:
                self._scopes_by_receiver.pop(receiver).cancel()
            cursor = journal.get_meta(receiver)
            if is_configured != (cursor is not None):
                cursor = journal.get_last_seq() if is_configured else None
                self._save_cursor(receiver, cursor)
            if is_configured and receiver not in self._scopes_by_receiver:
                scope = self._scopes_by_receiver[receiver] = anyio.CancelScope()
                tasks.start_soon(self._follow_log, receiver, cursor, scope)

    async def _follow_log(
        self, receiver: str, cursor: int | None, scope: anyio.CancelScope
    ) -> None:
        with scope:
            async for entry in self._supervisor.queries.stream_events(cursor, for_receiver=True):
                if "view" in entry and _needs_notification(entry["view"]):
                    await self._deliver_entry(receiver, self._senders[receiver], entry)
                    self._save_cursor(receiver, entry["seq"])

    async def _deliver_entry(
        self, receiver: str, send: Callable[[bytes], Awaitable[None]], entry: Entry
    ) -> None:
        line = json.dumps({"seq": entry["seq"], **entry["view"]}).encode() + b"\n"
        delay_s = 0.25
        while True:
            try:
                with anyio.fail_after(DELIVERY_TIMEOUT_S):
                    return await send(line)
            except (OSError, anyio.BrokenResourceError) as error:
                log.warning("notify.failed", receiver=receiver, error=repr(error), retry_s=delay_s)
            await anyio.sleep(delay_s)
            delay_s = min(2 * delay_s, MAX_RETRY_DELAY_S)

    async def _send_to_socket(self, line: bytes) -> None:
        path = expand_path(self._get_settings().notify_socket or "")
        async with await anyio.connect_unix(path) as stream:
            await stream.send(line)

    async def _send_to_command(self, line: bytes) -> None:
        script = f"exec >&2\n{self._get_settings().notify_command}"
        spec = ProcessSpec(["sh", "-c", script], Path.home(), os.environ)
        stderr = StderrTail()
        async with (
            self._processes.spawn_child(spec) as child,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(stderr.read_stderr, child)
            assert child.process.stdin
            with suppress(OSError, anyio.BrokenResourceError):  # the command may ignore stdin
                await child.process.stdin.send(line)
                await child.process.stdin.aclose()
            exit_code = await child.process.wait()
            tasks.cancel_scope.cancel()
        if exit_code:
            raise ChildProcessError(f"exited {exit_code}: {stderr}")

    def _save_cursor(self, receiver: str, cursor: int | None) -> None:
        with suppress(UnavailableError):  # at worst, a line is sent again after a restart
            self._supervisor.store.journal.set_meta(receiver, cursor)


def _needs_notification(view: View) -> bool:
    """Return whether `view` has settled. A reviewer's outcome shows in that of its author."""
    is_settled = view["state"] not in UNSETTLED_STATES or "stalled" in view
    return is_settled and "review_of" not in view
