"""Holds back a subagent with `after` until its dependencies are done."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import anyio

from hive_subagent.api.requests import Start
from hive_subagent.api.views import MAX_RESULT_LENGTH
from hive_subagent.core import dependencies, events, prompts
from hive_subagent.core.errors import (
    HiveError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Waiting
from hive_subagent.core.text import truncate_middle
from hive_subagent.host.interface import BasePlan, Host
from hive_subagent.supervisor.delivery import ForgeDelivery
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.store import Store

RETRY_DELAY_S = 10


@dataclass
class _Wait:
    """The latest records of one subagent's dependencies. Those that were removed are missing."""

    records: dict[str, Subagent]
    notifier: ChangeNotifier = field(default_factory=ChangeNotifier)

    def on_change(self, dependency: Subagent, _: events.Event) -> None:
        previous = self.records.get(dependency.name)
        self.records[dependency.name] = dependency
        if not previous or previous.run.is_settled or dependency.run.is_settled:
            self.notifier.notify_all()


class DependencyScheduler:
    def __init__(self, store: Store, host: Host, forge: ForgeDelivery) -> None:
        self._store = store
        self._host = host
        self._forge = forge
        self._waits: dict[str, _Wait] = {}

    def check_dependencies(self, request: Start) -> None:
        """Raise HiveError unless the subagent of `request` can start after each of its `after`."""
        for name in request.after:
            if not (dependency := self._store.find_subagent(name)):
                raise NotFoundError(
                    f"after: no subagent is named {name!r}. Start it before {request.name!r}."
                )
            will_merge = dependency.merge_target or dependency.run.state == "merged"
            if dependency.has_branch and not (will_merge or request.worktree):
                raise InvalidInputError(
                    f"after: the work of {name!r} is on its branch. Add worktree: true."
                )
            if request.name in self._list_transitive_dependencies(dependency, request.name):
                raise InvalidInputError(
                    f"after: {name!r} itself waits for {request.name!r}. Omit it."
                )

    def list_dependents(self, name: str) -> list[str]:
        """Return the names of the subagents that wait, and have `name` in their `after`."""
        return [
            agent.name
            for agent in self._store.live_subagents.values()
            if agent.needs_dependencies and name in agent.options.after
        ]

    def on_subagent_removed(self, name: str) -> None:
        for wait in self._waits.values():
            if wait.records.pop(name, None):
                wait.notifier.notify_all()

    async def release_when_ready(self, agent: Subagent) -> None:
        """Record what `agent` waits for, until it can be queued with its dependencies' work."""
        store, names = self._store, agent.options.after
        records = filter(None, map(store.find_subagent, names))
        wait = self._waits[agent.name] = _Wait({record.name: record for record in records})
        try:
            with store.register_listener(names, wait.on_change):
                while isinstance((agent := store.get_subagent(agent.name)).run.phase, Waiting):
                    await self._advance_wait(agent, wait)
        finally:
            del self._waits[agent.name]

    async def _advance_wait(self, agent: Subagent, wait: _Wait) -> None:
        event = dependencies.assess_dependencies(agent, wait.records)
        if event.pending_names:
            if dependencies.handle_dependencies_changed(agent, event) != agent:
                self._store.record_event(agent.name, event)
            await wait.notifier.wait()
            return
        records = dict(wait.records)
        try:
            plan = await self._plan_base(agent, records)
        except UnavailableError as error:  # a forge or a node, which may come back
            reason = f"waiting to get its dependencies' work: {error.message.rstrip('.')}"
            self._store.record_event(
                agent.name, events.DependenciesChanged((), event.merged_names, reason)
            )
            await anyio.sleep(RETRY_DELAY_S)
        except HiveError as error:
            self._store.record_event(agent.name, events.ErrorOccurred("launch", error.message))
        else:
            if records == wait.records:  # otherwise one was continued or removed meanwhile
                self._store.record_event(agent.name, _build_release_event(plan, records))

    async def _plan_base(self, agent: Subagent, records: Mapping[str, Subagent]) -> BasePlan:
        if not (worktree := agent.location.worktree):
            return BasePlan(agent.location)
        # The branch has moved since `start`, and a dependency that was merged and removed is on it.
        base_ref = worktree.base_ref or worktree.base
        if agent.options.pull_request and agent.merge_target:
            upstream_ref = await self._forge.fetch_upstream(agent.merge_target)
            base_ref = base_ref if agent.options.base else upstream_ref
        work_refs = (
            dependencies.get_work_ref(record)
            for record in records.values()
            if (other := record.location.worktree) and other.checkout == worktree.checkout
        )
        return await self._host.plan_base(agent, [base_ref, *filter(None, work_refs)])

    def _list_transitive_dependencies(self, agent: Subagent, new_name: str) -> set[str]:
        """Return the names that `agent` waits for, directly or not, if any waits for `new_name`.

        A cycle can arise only when the name of a removed dependency is used again.
        """
        if not self._store.has_listener(new_name):
            return set()
        names, stack = set[str](), [agent]
        while stack:
            if (current := stack.pop()).needs_dependencies:
                new_names = set(current.options.after) - names
                names |= new_names
                stack += filter(None, map(self._store.find_subagent, new_names))
        return names


def _build_release_event(plan: BasePlan, records: Mapping[str, Subagent]) -> events.DependenciesMet:
    reports = {
        name: truncate_middle(record.run.result, MAX_RESULT_LENGTH)
        for name, record in records.items()
    }
    onto, *other_refs = plan.conflicting_refs or [None]
    preamble = prompts.build_dependency_preamble(reports, list(filter(None, other_refs)))
    return events.DependenciesMet(plan.location, preamble, onto)
