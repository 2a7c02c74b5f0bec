"""The read-only operations."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing

import anyio
from anyio.lowlevel import checkpoint

from hive_subagent.api.log import MAX_PAGE_LENGTH, Entry, Page
from hive_subagent.api.reports import Report, build_report
from hive_subagent.api.requests import Grouped, Log, Status, Wait
from hive_subagent.api.responses import Listing, Totals, View, Waited
from hive_subagent.api.views import build_view, build_wait_view
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.events import Event
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Preparing
from hive_subagent.core.states import INPUT_REQUIRED_STATES
from hive_subagent.core.validation import Request
from hive_subagent.home import expand_path
from hive_subagent.supervisor.budgets import BudgetTracker
from hive_subagent.supervisor.store import Store

SHUTDOWN_MESSAGE = "the daemon is stopping. Call again once it is back: nothing is lost."
_ADMISSION_TIMEOUT_S = 2  # how long a response waits for the run's admission and worktree creation
_MAX_CACHED_RESPONSES = 32
_MAX_SEQ = 2**62


class Queries:
    def __init__(self, store: Store, budgets: BudgetTracker) -> None:
        self._store = store
        self._budgets = budgets
        self._status_cache: dict[Status, View | Listing] = {}
        self._cache_revision = ""
        self._waiters: set[anyio.Event] = set()
        self._is_closed = False

    def close(self) -> None:
        """End every wait and event stream, so that none delays a shutdown."""
        self._is_closed = True
        self._store.change_notifier.notify_all()
        for waiter in self._waiters:
            waiter.set()

    async def get_status(self, request: Status) -> View | Listing:
        """Return one view or a listing. Responses are cached until the next write, for pollers."""
        if (
            self._cache_revision != self._store.revision
            or len(self._status_cache) > _MAX_CACHED_RESPONSES
        ):
            self._status_cache, self._cache_revision = {}, self._store.revision
        if (response := self._status_cache.get(request)) is None:
            response = self._status_cache[request] = self._build_status(request)
        await self._store.sync_to_disk()
        return response

    async def get_totals(self, _: Request) -> Totals:
        return self._budgets.get_totals()

    async def wait_for_subagents(self, request: Wait) -> Waited:
        """Wait until `request.until` holds or the timeout expires, and return the views."""
        names = self._store.list_group_members(request.group) if request.group else request.names
        unsettled_names = set(names)

        def is_wait_over(changed_agents: Sequence[Subagent]) -> bool:
            for agent in changed_agents:
                if not agent.run.is_settled:
                    unsettled_names.add(agent.name)
                    continue
                unsettled_names.discard(agent.name)
                needs_input = agent.run.state in INPUT_REQUIRED_STATES
                if request.until == "any" or (request.until == "all" and needs_input):
                    return True
            return not unsettled_names

        return build_wait_view(await self.wait_until(names, is_wait_over, request.timeout_s))

    async def get_report(self, request: Grouped) -> Report:
        agents = self._store.load_group_members(request.group)
        report = build_report(request.group, agents, self._budgets.get_group_budget(request.group))
        await self._store.sync_to_disk()
        return report

    async def wait_until(
        self,
        names: Sequence[str],
        predicate: Callable[[Sequence[Subagent]], bool],
        timeout_s: float | None,
    ) -> list[Subagent]:
        """Return the records of `names` as of when `predicate` first held, or `timeout_s` expired.

        `predicate` gets all records first, and then each one that changes. Raises UnavailableError
        if the daemon shuts down first.
        """
        agents = {name: self._store.get_subagent(name) for name in names}
        is_satisfied, waiter = predicate(list(agents.values())), anyio.Event()

        def on_change(agent: Subagent, _: Event) -> None:
            nonlocal is_satisfied
            if not is_satisfied:
                agents[agent.name] = agent
                if is_satisfied := predicate([agent]):
                    waiter.set()

        if not is_satisfied and not self._is_closed:
            self._waiters.add(waiter)
            try:
                with (
                    self._store.register_listener(names, on_change),
                    anyio.move_on_after(timeout_s),
                ):
                    await waiter.wait()
            finally:
                self._waiters.discard(waiter)
        if not is_satisfied and self._is_closed:
            await checkpoint()  # a worker is being cancelled, and must not record this as a failure
            raise UnavailableError(SHUTDOWN_MESSAGE)
        await self._store.sync_to_disk()
        return list(agents.values())

    async def wait_for_view(self, name: str, wait_s: float) -> View:
        """Return the response to an accepted call. It does not fail, even during a shutdown."""

        def is_ready(agents: Sequence[Subagent]) -> bool:
            run = agents[0].run
            if wait_s:
                return run.is_settled
            is_admitting = run.state == "queued" and not run.activity
            return not is_admitting and not isinstance(run.phase, Preparing)

        try:
            (agent,) = await self.wait_until([name], is_ready, wait_s or _ADMISSION_TIMEOUT_S)
        except UnavailableError:
            agent = self._store.get_subagent(name)
            await self._store.sync_to_disk()
        return build_view(agent)

    async def wait_until_ended(self, agent: Subagent) -> Subagent:
        (ended_agent,) = await self.wait_until(
            [agent.name], lambda agents: not agents[0].run.is_live, None
        )
        return ended_agent

    async def wait_after_call(self, names: Sequence[str], wait_s: float) -> Waited:
        """Wait for all of `names`. The call was accepted, so not even a shutdown fails this."""
        request = Wait.model_construct(names=tuple(names), until="all", timeout_s=wait_s)
        try:
            return await self.wait_for_subagents(request)
        except UnavailableError:
            await self._store.sync_to_disk()
            return build_wait_view(list(map(self._store.get_subagent, names)))

    async def get_log_page(self, request: Log) -> Page:
        """Return the entries after `request.cursor`, or before it if it is negative or None."""
        session_id = self._store.get_subagent(request.name).session_id
        cursor = -_MAX_SEQ if request.cursor is None else request.cursor
        forward = cursor >= 0
        entries: list[Entry] = []
        text_length, has_more = 0, False
        reader = self._store.journal.read_log(session_id, abs(cursor), forward=forward)
        with closing(reader):
            for entry in reader:
                text_length += len(entry["text"])
                if has_more := len(entries) == request.limit or text_length > MAX_PAGE_LENGTH:
                    break
                entry.pop("name", None)
                entry.pop("view", None)
                entry.pop("headline", None)
                entries.append(entry)
        if not forward:
            entries.reverse()
        last_seq = entries[-1]["seq"] if entries else max(cursor, 0)
        page = Page(name=request.name, entries=entries, cursor=last_seq)
        if has_more and forward:
            page["more"] = True
        elif has_more:
            page["older"] = -entries[0]["seq"]
        await self._store.sync_to_disk()
        return page

    async def stream_events(
        self, after: int | None, *, for_receiver: bool = False
    ) -> AsyncIterator[Entry]:
        """Yield each log entry whose seq is greater than `after`; with None, only new entries.

        `for_receiver` selects state changes only. Each reader pages through the journal
        independently, so a slow one cannot block the daemon.
        """
        journal = self._store.journal
        last_seq = journal.get_last_seq()
        # A cursor beyond `last_seq` comes from a journal that has since been replaced.
        cursor = last_seq if after is None else after if after <= last_seq else 0
        while not self._is_closed:
            if not (batch := journal.list_events(cursor, for_receiver=for_receiver)):
                await self._store.change_notifier.wait()
            await self._store.sync_to_disk()
            for entry in batch:
                cursor = entry["seq"]
                yield entry
                await checkpoint()

    def _build_status(self, request: Status) -> View | Listing:
        store, detail = self._store, request.detail
        if request.name:
            return {**build_view(store.get_subagent(request.name), detail), "detail": detail}
        directory = request.dir and str(expand_path(request.dir))
        group, limit = request.group, request.limit
        agents, total_count, cost_usd = store.journal.list_subagents(
            directory, request.state, group, limit, request.cursor
        )
        views = [
            build_view(store.find_in_memory(agent.name) or agent, detail, include_result=False)
            for agent in agents
        ]
        listing = Listing(
            subagents=views, total=total_count, cost_usd=round(cost_usd, 6), detail=detail
        )
        if group and (budget := self._budgets.get_group_budget(group)).limit_usd is not None:
            listing["budget_usd"] = budget.limit_usd
            listing["budget_left_usd"] = round(max(0, budget.limit_usd - budget.cost_usd), 6)
        if request.cursor + len(views) < total_count:
            listing["cursor"] = request.cursor + len(views)
        return listing
