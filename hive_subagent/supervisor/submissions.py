"""The operations that begin a run: `start`, `continue` and `merge`."""

import os
import time
import uuid
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import anyio

from hive_subagent.api import requests, views
from hive_subagent.api.responses import DryRun, View, Waited
from hive_subagent.claude import prestart
from hive_subagent.core import events, merge_transitions, prompts, transitions
from hive_subagent.core.errors import (
    ConflictError,
    HiveError,
    InvalidInputError,
)
from hive_subagent.core.records import IdempotencyRecord, Subagent
from hive_subagent.core.run import OntoRef
from hive_subagent.host.interface import StartPlan
from hive_subagent.supervisor import directory_conflicts, removal, stacked_branches, start_request
from hive_subagent.supervisor.guards import CallGuard
from hive_subagent.supervisor.idempotency import build_idempotency_record, has_used_key
from hive_subagent.supervisor.lost_records import get_or_recover_subagent
from hive_subagent.supervisor.queries import Queries
from hive_subagent.supervisor.standby import StandbyManager
from hive_subagent.supervisor.worker import WorkerServices
from hive_subagent.supervisor.workers import WorkerRegistry


class Submissions:
    def __init__(
        self,
        services: WorkerServices,
        workers: WorkerRegistry,
        guard: CallGuard,
        queries: Queries,
        standby: StandbyManager,
    ) -> None:
        self._store, self._host, self._budgets = services.store, services.host, services.budgets
        self._get_settings = services.get_settings
        self._scheduler, self._usage_limits = services.scheduler, services.usage_limits
        self._forge = services.pull_requests
        self._workers = workers
        self._guard = guard
        self._queries = queries
        self._standby = standby

    def apply_project_defaults(self, request: requests.Start) -> requests.Start:
        """Return `request` with its project's defaults applied."""
        return start_request.apply_project_defaults(request, self._get_settings())

    async def start_subagent(
        self, request: requests.Start, idempotency_key: str = ""
    ) -> View | DryRun:
        """Create a subagent and queue its first run. With `request.dry_run`, only validate.

        A repeated call with the same `idempotency_key` has no effect, and returns the view.
        """
        idempotency = build_idempotency_record(idempotency_key, request)
        defaults = start_request.get_project_defaults(request, self._get_settings())
        notes = start_request.list_project_notes(request, self._get_settings())
        request = self.apply_project_defaults(request)
        self._guard.check_ports(request)
        if request.fork:
            await self._flush_transcript(request.fork)
        async with self._guard.lock_subagent(request.name):
            existing = self._store.find_subagent(request.name) if idempotency else None
            if not (existing and idempotency in existing.idempotency_records):
                request, plan = await self._plan_start(request)
                location = replace(plan.location, notes=(*plan.location.notes, *notes))
                plan = replace(plan, location=location)
                if request.dry_run:
                    return self._simulate_start(request, plan, sorted(defaults))
                await self._create_subagent(request, plan, idempotency)
        view = await self._queries.wait_for_view(request.name, request.wait_s)
        if request.group and (limit_usd := self._budgets.get_group_budget(request.group).limit_usd):
            view["group_budget_usd"] = limit_usd
        return view

    async def continue_subagent(
        self, request: requests.Continue, idempotency_key: str = ""
    ) -> View:
        """Send a prompt to an existing subagent, starting a new run if none is live."""
        assert request.name
        await self.submit_continuation(request, build_idempotency_record(idempotency_key, request))
        return await self._queries.wait_for_view(request.name, request.wait_s)

    async def submit_continuation(
        self, request: requests.Continue, idempotency: IdempotencyRecord | None
    ) -> None:
        """Like `continue_subagent`, without waiting. A repeated `idempotency` has no effect."""
        assert request.name
        self._guard.check_ports(request)
        async with self._guard.lock_subagent(request.name):
            agent = await get_or_recover_subagent(self._store, self._host, request.name)
            if idempotency not in agent.idempotency_records:
                await self._send_follow_up(agent, request, idempotency)

    async def merge_subagents(self, request: requests.Merge) -> Waited:
        """Queue a merge for all of `request.names` or for none, and wait for the outcomes.

        A subagent that already has the same merge queued is only waited for.
        """
        names = list(dict.fromkeys(request.names))
        async with AsyncExitStack() as stack:
            for name in sorted(names):  # a fixed lock order prevents deadlock between calls
                await stack.enter_async_context(self._guard.lock_subagent(name))
            live_agents = self._store.live_subagents.values()
            queued_names = (agent.name for agent in live_agents if agent.run.merge)
            queue_request = request.model_copy(update={"names": (*queued_names, *names)})
            planned = await self._plan_merges(names, queue_request)
            if any(planned.values()):
                self._guard.check_capacity()
            now = time.time()
            for index, (name, event) in enumerate(planned.items()):
                if event:
                    event = replace(event, requested_at=now, index=index)
                    agent = self._store.accept_event(self._store.get_subagent(name), event)
                    self._workers.ensure_worker(agent)
        return await self._queries.wait_after_call(names, request.wait_s)

    async def _plan_start(self, request: requests.Start) -> tuple[requests.Start, StartPlan]:
        """Validate `request`. Return it with the options that a fork inherits, and its plan."""
        start_request.check_name_available(request, self._store)
        self._scheduler.check_dependencies(request)
        self._guard.check_capacity()
        resolved, source_location = start_request.resolve_fork_source(request, self._store)
        plan = await self._host.plan_start(resolved, source_location)
        return resolved.model_copy(update={"fork": request.fork}), plan

    async def _create_subagent(
        self, request: requests.Start, plan: StartPlan, idempotency: IdempotencyRecord | None
    ) -> None:
        starts_now = not request.after
        session_id = plan.forked_session_id or str(uuid.uuid4())
        agent = transitions.create_subagent(
            request.name, session_id, plan.location, request.options, time.time()
        )
        agent = replace(agent, merge_target=plan.merge_target)
        uses_standby = starts_now and prestart.is_latency_critical(agent)
        try:
            if request.pull_request and plan.merge_target:
                upstream_ref = await self._forge.fetch_upstream(plan.merge_target)
                if starts_now and not request.base:
                    base_plan = await self._host.plan_base(agent, [upstream_ref])
                    agent = replace(agent, location=base_plan.location)
            self._guard.check_capacity()
            if uses_standby and not plan.forked_session_id:
                agent = replace(agent, session_id=self._standby.take_session_id() or session_id)
            self._submit_prompt(agent, request, idempotency)
        except HiveError:
            with suppress(HiveError):  # only to release its assignment to a node
                await self._host.delete_subagent_data(agent, force=False)
            raise
        if uses_standby:
            self._standby.on_subagent_started(agent)

    def _simulate_start(
        self, request: requests.Start, plan: StartPlan, defaults: list[str]
    ) -> DryRun:
        agent = transitions.create_subagent(request.name, "", plan.location, request.options, 0)
        notes = directory_conflicts.build_concurrent_writer_notes(self._store, agent)
        notes += stacked_branches.get_live_base_notes(self._store, agent)
        event = events.PromptSubmitted(request.prompt, request, notes)
        agent = transitions.apply_event(agent, event, 0, self._get_settings().limits)
        return views.build_dry_run_view(agent, plan.claude_path, plan.trusted, defaults)

    async def _flush_transcript(self, name: str) -> None:
        """Stop the warm process of `name`, which writes its buffered messages on exit."""
        async with self._guard.lock_subagent(name):
            if (agent := self._store.find_subagent(name)) and not agent.run.is_live:
                await self._workers.shut_down_worker(agent)

    async def _send_follow_up(
        self, agent: Subagent, request: requests.Continue, idempotency: IdempotencyRecord | None
    ) -> None:
        name = agent.name
        if has_used_key(agent, idempotency):
            raise ConflictError("that Idempotency-Key came with another request. Send a new key.")
        if request.group_budget_usd and not agent.options.group:
            raise InvalidInputError(
                f"{name!r} is in no group. Pass max_cost_usd, not group_budget_usd."
            )
        if not agent.run.is_live:
            removal.check_no_pending_removal(self._store, name)
        if agent.run.is_merge_pending:
            raise ConflictError(f"{name!r} is being merged. Wait for that, or interrupt it first.")
        if agent.options.auto_merge and request.verify is not None and not request.verify.strip():
            raise InvalidInputError(f"{name!r} has auto_merge, which needs verify. Omit verify.")
        if request.onto:
            onto: OntoRef | None = await self._resolve_onto(agent, request.onto)
        else:
            onto = await stacked_branches.find_moved_base(self._host, agent)
        if agent.run.is_stopping:
            agent = await self._queries.wait_until_ended(agent)
        if not agent.run.is_live:
            await self._host.require_reachable(agent.location)
            # Reload the record: its last process may have reported events during the await.
            agent = self._store.find_subagent(name) or agent
            self._guard.check_capacity()
            self._guard.check_detached(name)
        self._submit_prompt(agent, request, idempotency, onto)
        self._usage_limits.end_pause(agent)  # the user may have raised the limit
        for approval in self._store.get_subagent(name).run.pending_approvals:
            denial = events.ApprovalDecided(approval.request_id, False, prompts.APPROVAL_SUPERSEDED)
            self._store.record_event(name, denial)

    async def _resolve_onto(self, agent: Subagent, ref: str) -> OntoRef:
        if not agent.location.worktree:
            raise InvalidInputError(
                f"onto needs a worktree, and {agent.name!r} has none. Drop onto."
            )
        if agent.needs_dependencies:
            raise InvalidInputError(
                f"{agent.name!r} has not begun, and has no worktree yet. Drop onto."
            )
        if agent.run.is_live and not agent.run.is_stopping:
            raise ConflictError(
                "onto would change its files while it works. Wait, or interrupt first."
            )
        return OntoRef(ref, await self._host.resolve_ref(agent, ref))

    def _submit_prompt(
        self,
        agent: Subagent,
        request: requests.Start | requests.Continue,
        idempotency: IdempotencyRecord | None = None,
        onto: OntoRef | None = None,
    ) -> None:
        self._guard.check_open()
        if request.group_budget_usd and agent.options.group:
            self._store.journal.set_group_budget(agent.options.group, request.group_budget_usd)
        notes: tuple[str, ...] = ()
        if not agent.run.is_live:
            notes += directory_conflicts.build_concurrent_writer_notes(self._store, agent)
        notes += stacked_branches.get_live_base_notes(self._store, agent, onto)
        event = events.PromptSubmitted(
            request.prompt, request, notes, idempotency, onto, access=request
        )
        self._workers.ensure_worker(self._store.accept_event(agent, event))

    async def _plan_merges(
        self, names: list[str], request: requests.Merge
    ) -> dict[str, events.MergeRequested | None]:
        """Plan on all cores. If several of `names` are refused, raise the error of the first."""
        limiter, errors = anyio.CapacityLimiter(os.process_cpu_count() or 1), {}

        async def plan_merge(name: str) -> events.MergeRequested | None:
            try:
                async with limiter:
                    return await self._plan_merge(name, request)
            except HiveError as error:
                errors[name] = error
                return None

        planned_events = await anyio.amap(plan_merge, names)
        if errors:
            raise errors[min(errors, key=names.index)]
        return dict(zip(names, planned_events, strict=True))

    async def _plan_merge(self, name: str, request: requests.Merge) -> events.MergeRequested | None:
        """Return the event that queues the merge of `name`, or None if it is queued already."""
        agent = self._store.get_subagent(name)
        request = request.apply_start_options(agent.options, agent.merge_target)
        if agent.run.is_live and (merge_spec := agent.run.merge):
            if merge_transitions.is_same_merge(merge_spec, request):
                return None
            raise ConflictError(f"{name!r} is being merged in another way. Wait, or interrupt it.")
        merge_transitions.check_mergeable(agent, request)
        removal.check_no_pending_removal(self._store, name)
        self._guard.check_detached(name)
        target = await self._host.plan_merge(agent, request)
        if request.pull_request:
            await self._forge.fetch_upstream(target)
        return events.MergeRequested(
            target,
            squash=request.squash,
            force=request.force,
            allow=request.allow,
            message=request.message or "",
            batch_size=request.batch_size or 1,
            pull_request=request.pull_request,
        )
