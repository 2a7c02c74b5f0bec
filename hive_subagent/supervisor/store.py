"""The single write path: event, transition, journal, listeners."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import anyio
import structlog

from hive_subagent.api.log import LogLine, build_log_lines
from hive_subagent.config import Settings
from hive_subagent.core.errors import NotFoundError, UnavailableError
from hive_subagent.core.events import CostIncurred, Event, StopRequested
from hive_subagent.core.outcomes import get_outcome_cause
from hive_subagent.core.records import Subagent
from hive_subagent.core.states import State
from hive_subagent.core.transitions import apply_event
from hive_subagent.journal import Journal
from hive_subagent.supervisor.notifier import ChangeNotifier

MAX_RECENTLY_ENDED = 32  # a follow-up would otherwise parse its record four times
MAX_UNSAVED_LINES = 500

type Listener = Callable[[Subagent, Event], None]
log = structlog.get_logger()


class Store:
    """Holds live and recently ended subagents in memory, and loads others from the journal."""

    def __init__(self, journal: Journal, get_settings: Callable[[], Settings]) -> None:
        self.journal = journal
        self.change_notifier = ChangeNotifier()
        self.live_subagents = {agent.name: agent for agent in journal.list_live_subagents()}
        self.outcome_counts = Counter[State]()
        self.spent_usd = 0.0
        self._get_settings = get_settings
        self._recently_ended: dict[str, Subagent] = {}  # oldest first
        self._boot_id, self._write_count = secrets.token_hex(4), 0
        self._unsaved: dict[str, tuple[Subagent, list[LogLine]]] = {}
        self._requested_sync_count = self._completed_sync_count = 0
        self._sync_lock = anyio.Lock(fast_acquire=True)
        self._listeners: dict[str, list[Listener]] = {}
        self._observers: list[Callable[[Subagent], None]] = []

    @property
    def revision(self) -> str:
        """An opaque value that changes whenever the result of any query may have changed."""
        return f"{self._boot_id}-{self._write_count}"

    @property
    def unsaved_subagents(self) -> list[Subagent]:
        """The records that could not be written to the journal."""
        return [agent for agent, _ in self._unsaved.values()]

    def list_group_members(self, group: str) -> list[str]:
        if names := self.journal.list_group_members(group):
            return names
        raise NotFoundError(f"no subagent is in the group {group!r}. Call status to list them.")

    def load_group_members(self, group: str) -> list[Subagent]:
        return list(map(self.get_subagent, self.list_group_members(group)))

    def find_subagent(self, name: str) -> Subagent | None:
        agent = self.find_in_memory(name) or self._recently_ended.get(name)
        return agent or self.journal.load_subagent(name)

    def find_in_memory(self, name: str) -> Subagent | None:
        """Return the in-memory record of `name`, which may be newer than the journal's, or None."""
        return self._unsaved[name][0] if name in self._unsaved else self.live_subagents.get(name)

    def get_subagent(self, name: str) -> Subagent:
        """Return the record of `name`. Raises NotFoundError if there is none."""
        if agent := self.find_subagent(name):
            return agent
        raise NotFoundError(f"no subagent is named {name!r}. Call status to list them.")

    def get_payer(self, agent: Subagent) -> Subagent:
        """Return the subagent whose cost and limits include those of `agent`."""
        return (agent.author and self.find_subagent(agent.author)) or agent

    def accept_event(self, before: Subagent, event: Event) -> Subagent:
        """Apply `event`, a parent's request, to the record `before`, and return the new record.

        Raises UnavailableError, and changes nothing, if the journal cannot be written.
        """
        after, lines = self._compute_transition(before, event)
        self._save_subagent(after, lines)
        self._requested_sync_count += 1
        return self._publish_change(before, event, after)

    def record_event(self, name: str, event: Event) -> Subagent:
        """Apply `event`, which has already occurred, to `name`, and return the new record.

        If the journal cannot be written, the record stays in memory until `flush_unsaved`.
        """
        before = self.get_subagent(name)
        after, lines = self._compute_transition(before, event)
        try:
            self._save_subagent(after, lines)
        except UnavailableError as error:
            if name not in self._unsaved:
                log.error("journal.unwritable", name=name, error=str(error.__cause__))
            self._unsaved[name] = after, lines[-MAX_UNSAVED_LINES:]
        self._requested_sync_count += (
            isinstance(event, StopRequested) or before.run.is_live != after.run.is_live
        )
        return self._publish_change(before, event, after)

    async def sync_to_disk(self) -> None:
        """Wait until every request and outcome so far is durable. Callers share one sync."""
        required_count = self._requested_sync_count
        if self._completed_sync_count < required_count:
            async with self._sync_lock:
                if self._completed_sync_count < required_count:
                    covered_count = self._requested_sync_count
                    try:
                        await anyio.to_thread.run_sync(self.journal.sync_to_disk)
                    # The write is committed, so failing the call would misreport it.
                    except OSError as error:
                        log.error("journal.unsynced", error=str(error))
                    self._completed_sync_count = covered_count

    def flush_unsaved(self) -> None:
        """Retry the journal writes that failed earlier."""
        with suppress(UnavailableError):
            for agent, lines in list(self._unsaved.values()):
                self._save_subagent(agent, lines)
                self._requested_sync_count += 1
                self.increment_revision()

    def delete_subagent(self, agent: Subagent) -> None:
        self.journal.delete_subagent(agent, time.time())
        self._recently_ended.pop(agent.name, None)
        self._unsaved.pop(agent.name, None)
        self._requested_sync_count += 1
        self.increment_revision()

    def increment_revision(self) -> None:
        self._write_count += 1
        self.change_notifier.notify_all()

    def add_observer(self, observer: Callable[[Subagent], None]) -> None:
        """Pass each live record to `observer` now, and every changed record from now on.

        Observers are called before listeners.
        """
        self._observers.append(observer)
        for agent in self.live_subagents.values():
            observer(agent)

    def has_listener(self, name: str) -> bool:
        return name in self._listeners

    @contextmanager
    def register_listener(self, names: Iterable[str], listener: Listener) -> Iterator[None]:
        """Call `listener` after each event of a subagent in `names`, until the context exits."""
        names = set(names)
        for name in names:
            self._listeners.setdefault(name, []).append(listener)
        try:
            yield
        finally:
            for name in names:
                self._listeners[name].remove(listener)
                if not self._listeners[name]:
                    del self._listeners[name]

    def _compute_transition(self, before: Subagent, event: Event) -> tuple[Subagent, list[LogLine]]:
        after = apply_event(before, event, time.time(), self._get_settings().limits)
        unsaved_lines = self._unsaved[before.name][1] if before.name in self._unsaved else []
        return after, [*unsaved_lines, *build_log_lines(before, event, after)]

    def _save_subagent(self, agent: Subagent, lines: list[LogLine]) -> None:
        self.journal.save_subagent(agent, lines)
        self._unsaved.pop(agent.name, None)
        self._recently_ended.pop(agent.name, None)
        if not agent.run.is_live:
            self._recently_ended[agent.name] = agent
        if len(self._recently_ended) > MAX_RECENTLY_ENDED:
            del self._recently_ended[next(iter(self._recently_ended))]

    def _publish_change(self, before: Subagent, event: Event, after: Subagent) -> Subagent:
        name, run = after.name, after.run
        if run.is_live:
            self.live_subagents[name] = after
        elif self.live_subagents.pop(name, None):
            self.outcome_counts[run.state] += 1
        if isinstance(event, CostIncurred):
            self.spent_usd += event.cost_usd
        if run.state != before.run.state:
            log.info(
                "run.changed",
                name=name,
                run=run.number,
                state=run.state,
                cause=get_outcome_cause(run.outcome),
            )
        self.increment_revision()
        for observer in self._observers:
            observer(after)
        for listener in tuple(self._listeners.get(name, ())):
            listener(after, event)
        return after
