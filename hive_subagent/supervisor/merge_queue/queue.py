"""The merge queue of one target branch. The package's docstring explains the design."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.core import events, merge_order
from hive_subagent.core.errors import HiveError, get_first_exception
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Candidate
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.execution.errors import convert_to_event
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.check_limiter import CheckLimiter, get_check_limit
from hive_subagent.supervisor.merge_queue.checker import CandidateChecker
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.store import Store

MAX_OUTDATED_ATTEMPTS = 20
BATCH_DELAY_S = 5  # how long after the latest arrival an incomplete batch waits for another

log = structlog.get_logger()

type _Failure = events.MergeBlocked | events.ErrorOccurred | events.CommandApprovalRequested
# A failure of a whole item, or an event for each of its members.
type _Result = _Failure | Mapping[str, events.MergeCompleted | events.MergeBlocked]


@dataclass(eq=False)
class _Item:
    """One attempt to land a branch or a batch."""

    agents: list[Subagent]
    parent: str  # empty for the first item, until it has read the target's tip
    candidate: Candidate | None = None
    is_built: bool = False
    is_suspect: bool = False  # a check has failed, so those behind do not build on it
    is_decided: bool = False
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    @property
    def names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    @property
    def next_parent(self) -> str:
        """The commit that the next item is built on."""
        return self.candidate.commit if self.candidate and not self.is_suspect else self.parent


class MergeQueue:
    def __init__(
        self,
        store: Store,
        host: Host,
        limiter: CheckLimiter,
        tasks: TaskGroup,
        is_draining: Callable[[], bool],
    ) -> None:
        self.entries: dict[str, Subagent] = {}  # those that were handed back included
        self._store = store
        self._host = host
        self._checker = CandidateChecker(store.journal, host, limiter)
        self._tasks = tasks
        self._is_draining = is_draining
        self._items: list[_Item] = []
        self._running_items: set[_Item] = set()  # cancelled ones too, until they have exited
        self._outdated_counts = Counter[str]()
        self._change_notifier = ChangeNotifier()
        self._is_planning_scheduled = False
        self._batch_deadline = 0.0
        self._is_waiting_for_arrivals = False

    def update_entry(self, agent: Subagent) -> None:
        previous, self.entries[agent.name] = self.entries.get(agent.name), agent
        if not previous:
            self._batch_deadline = anyio.current_time() + BATCH_DELAY_S
        if not previous or _get_queue_status(previous) != _get_queue_status(agent):
            self._schedule_planning()

    def remove_entry(self, name: str) -> None:
        del self.entries[name], self._outdated_counts[name]
        self._schedule_planning()

    async def wait_until_unused(self, name: str) -> None:
        """Wait until no step that has begun for `name` is still running."""
        while any(name in item.names for item in self._running_items):
            await self._change_notifier.wait()

    def _schedule_planning(self) -> None:
        """Plan after the current event, so that all names of one call can form a batch."""

        async def plan_items() -> None:
            self._is_planning_scheduled = False
            if not self._tasks.cancel_scope.cancel_called:
                self._drop_invalid_items()
                self._start_next_item()
                self._change_notifier.notify_all()

        if not self._is_planning_scheduled and not self._tasks.cancel_scope.cancel_called:
            self._is_planning_scheduled = True
            self._tasks.start_soon(plan_items)

    def _drop_invalid_items(self) -> None:
        """Drop each item that has lost a member, or is built on a commit that will not land.

        A landing that is cancelled is completed or undone. The next build, or the end of the run,
        finds out which.
        """
        parent = self._items[0].parent if self._items else ""
        for item in tuple(self._items):
            if item.parent == parent and all(map(self._is_ready, item.names)):
                parent = item.next_parent
            else:
                self._drop_item(item)

    def _start_next_item(self) -> None:
        items = self._items
        if self._is_draining() or (items and not items[-1].is_built):
            return
        undecided_items = [item for item in items if not item.is_decided]
        # One more than can be checked, so that a candidate is ready when a check ends.
        if len(undecided_items) > sum(_get_check_capacities(undecided_items)):
            return
        started_names = {name for item in items for name in item.names}
        ready_agents = merge_order.sort_entries(
            agent
            for name, agent in self.entries.items()
            if name not in started_names and self._is_ready(name)
        )
        if not ready_agents:
            return
        agents, has_capacity = merge_order.take_batch(ready_agents)
        if has_capacity and undecided_items:  # let the batch grow while it would share the CPU
            return
        if has_capacity and self._expects_arrival(agents[0]):
            if not self._is_waiting_for_arrivals:
                self._is_waiting_for_arrivals = True
                self._tasks.start_soon(self._wait_for_arrivals, agents[0])
            return
        items.append(item := _Item(agents, items[-1].next_parent if items else ""))
        log.info("merge_queue.started", names=item.names, parent=item.parent)
        self._record_event(item.names, events.CandidateStarted())
        self._running_items.add(item)
        self._tasks.start_soon(self._run_item, item)

    def _expects_arrival(self, member: Subagent) -> bool:
        """Return whether a batch that starts with `member` should wait for a further branch."""
        return anyio.current_time() < self._batch_deadline and any(
            merge_order.may_join_batch(agent, member)
            for agent in self._store.live_subagents.values()
        )

    async def _wait_for_arrivals(self, member: Subagent) -> None:
        while self._expects_arrival(member):
            with anyio.CancelScope(deadline=self._batch_deadline):
                await self._store.change_notifier.wait()
        self._is_waiting_for_arrivals = False
        self._schedule_planning()

    async def _run_item(self, item: _Item) -> None:
        try:
            with item.scope:
                result = await self._evaluate_item(item)
                item.is_built = item.is_decided = True
                item.is_suspect = bool(result)
                self._schedule_planning()
                while self._items[:1] != [item]:
                    await self._change_notifier.wait()
                await anyio.lowlevel.checkpoint()  # planning may yet drop it
                await self._resolve_head(item, result)
        finally:
            self._running_items.remove(item)
            self._change_notifier.notify_all()
            self._schedule_planning()

    async def _evaluate_item(self, item: _Item) -> _Result | None:
        """Build and check `item`. Return None if it can land."""
        try:
            item.parent = item.parent or await self._host.get_target_tip(item.agents[0])
            plan = await self._host.build_candidate(item.agents, item.parent)
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not (candidate := plan.candidate):
                return plan.excluded
            # The reasons for these may lie in the rest of the batch, so they go behind it.
            self._record_event([*plan.excluded], events.MergeRequeued("it cannot join its batch"))
            item.agents = [agent for agent in item.agents if agent.name in candidate.tips]
            item.candidate, item.is_built = candidate, True
            self._record_event(item.names, events.CandidateBuilt(candidate))
            self._schedule_planning()
            return await self._check_item(item, candidate)
        except Exception as error:
            return _convert_error(error, item)

    async def _check_item(self, item: _Item, candidate: Candidate) -> events.MergeBlocked | None:
        def on_suspect() -> None:
            item.is_suspect = True
            self._schedule_planning()

        items_ahead = self._items[: self._items.index(item)]
        agents_ahead = [
            agent
            for other in items_ahead
            if other.next_parent != other.parent
            for agent in other.agents
        ]
        result = await self._checker.check_candidate(
            item.agents, candidate, agents_ahead, on_suspect
        )
        await anyio.lowlevel.checkpoint_if_cancelled()
        if isinstance(result, events.MergeBlocked):
            return result
        for name, event in result.items():
            self._record_event([name], event)
        return None

    async def _resolve_head(self, item: _Item, result: _Result | None) -> None:
        """Land `item` or report its `result`, unless the target has moved meanwhile."""
        try:
            if not result and item.candidate:
                result = await self._host.land_candidate(item.agents, item.candidate)
            elif await self._is_outdated(item):
                result = None
        except Exception as error:
            result = result or _convert_error(error, item)
        await anyio.lowlevel.checkpoint_if_cancelled()
        tip = item.next_parent if isinstance(result, Mapping) else item.parent
        self._items.remove(item)
        while self._items and (not result or self._items[0].parent != tip):
            self._drop_item(self._items[0])
        if not result:
            self._retry_outdated_item(item)
        elif isinstance(result, Mapping):
            for name, event in result.items():
                self._report_result(name, event)
        elif len(item.agents) > 1:
            self._bisect_batch(item, result)
        else:
            self._report_result(item.names[0], result)

    async def _is_outdated(self, item: _Item) -> bool:
        if item.candidate:
            return await self._host.is_candidate_outdated(item.agents, item.candidate)
        return await self._host.get_target_tip(item.agents[0]) != item.parent

    def _retry_outdated_item(self, item: _Item) -> None:
        self._outdated_counts.update(item.names)
        for agent in item.agents:
            target = get_merge_spec(agent).target.branch
            event: events.Event = events.MergeRequeued(f"{target} has moved")
            if self._outdated_counts[agent.name] >= MAX_OUTDATED_ATTEMPTS:
                message = f"{target} moved during each of {MAX_OUTDATED_ATTEMPTS} attempts"
                event = events.MergeBlocked(merge_error=message)
            self._record_event([agent.name], event)

    def _bisect_batch(self, item: _Item, failure: _Failure) -> None:
        middle = len(item.names) // 2
        result = failure.verification if isinstance(failure, events.MergeBlocked) else None
        failed_tree = item.candidate.tree if item.candidate and result and result.exit_code else ""
        for names in (item.names[:middle], item.names[middle:]):
            reason = f"its batch of {len(item.names)} failed and is split"
            self._record_event(names, events.MergeRequeued(reason, len(names), failed_tree))

    def _report_result(self, name: str, event: _Failure | events.MergeCompleted) -> None:
        if isinstance(event, events.MergeCompleted):  # even if it was interrupted meanwhile
            log.info("merge_queue.landed", name=name, commit=event.commit)
            self._store.record_event(name, event)
        elif not (agent := self.entries.get(name)):
            return
        elif isinstance(event, events.MergeBlocked) and (
            other_name := merge_order.find_prerequisite(agent, event, self.entries)
        ):
            reason = f"{other_name} has to land first"
            self._record_event([name], events.MergeRequeued(reason, deferred_to=other_name))
        else:
            self._record_event([name], event)

    def _drop_item(self, item: _Item) -> None:
        item.scope.cancel()
        self._items.remove(item)
        requeued = events.MergeRequeued("its candidate is out of date")
        self._record_event(list(filter(self._is_ready, item.names)), requeued)

    def _is_ready(self, name: str) -> bool:
        return name in self.entries and merge_order.is_ready(self.entries[name], self.entries)

    def _record_event(self, names: list[str], event: events.Event) -> None:
        for name in names:
            if name in self.entries:
                log.info("merge_queue.step", name=name, step=type(event).__name__)
                self._store.record_event(name, event)


def _get_queue_status(agent: Subagent) -> tuple[object, ...]:
    """Return the parts of the record that planning depends on."""
    return type(agent.run.phase), agent.run.is_merge_pending, agent.run.is_settled


def _get_check_capacities(items: list[_Item]) -> list[int]:
    """Return the check limit of each machine on which one of `items` is checked."""
    agents_by_host = {item.agents[0].location.host: item.agents[0] for item in items}
    return list(map(get_check_limit, agents_by_host.values()))


def _convert_error(error: Exception, item: _Item) -> _Failure:
    if isinstance(error, ExceptionGroup):
        error = get_first_exception(error)
    if isinstance(error, HiveError):
        return events.MergeBlocked(merge_error=replace_invalid_utf8(error.message))
    return convert_to_event(error, item.names[0])
