"""The supervisor: its start-up and shutdown, and the operations on an existing run.

MCP tools, HTTP routes and CLI commands are adapters over these, its submissions and its queries.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.api import requests, views
from hive_subagent.api.diffs import DiffPage, resolve_diff_path
from hive_subagent.api.responses import Removal, Restoration, View, Waited
from hive_subagent.api.saved_states import SavedStates
from hive_subagent.api.views import build_view
from hive_subagent.config import Settings
from hive_subagent.core import events
from hive_subagent.core.errors import (
    ConflictError,
    ForceRequiredError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from hive_subagent.core.outcomes import Interrupted
from hive_subagent.core.text import format_truncated_list
from hive_subagent.host.interface import Host
from hive_subagent.supervisor import directory_conflicts, removal
from hive_subagent.supervisor.base_check import BaseCheckRegistry
from hive_subagent.supervisor.budgets import BudgetTracker
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.delivery import ForgeDelivery
from hive_subagent.supervisor.guards import CallGuard
from hive_subagent.supervisor.lost_records import get_or_recover_subagent
from hive_subagent.supervisor.merge_queue import MergeQueueRegistry
from hive_subagent.supervisor.queries import Queries
from hive_subagent.supervisor.reviews import ReviewRunner
from hive_subagent.supervisor.scheduler import DependencyScheduler
from hive_subagent.supervisor.signals import SignalToolHandler
from hive_subagent.supervisor.slots import SlotPool
from hive_subagent.supervisor.standby import StandbyManager
from hive_subagent.supervisor.store import Store
from hive_subagent.supervisor.submissions import Submissions
from hive_subagent.supervisor.usage_limits import UsageLimitTracker
from hive_subagent.supervisor.worker import WorkerServices
from hive_subagent.supervisor.workers import WorkerRegistry

_RECOVERY_TIMEOUT_S = 10
_RESUME_ONCE_KEY = "resume_once"
_HEARTBEAT_KEY = "alive_at_ms"

log = structlog.get_logger()


class Supervisor:
    def __init__(
        self,
        store: Store,
        host: Host,
        get_settings: Callable[[], Settings],
        tasks: TaskGroup,
        is_attached: Callable[[str], bool],
        forge: ForgeDelivery,
        check_limiter: CheckLimiter,
        port: int = 0,
    ) -> None:
        self.store = store
        self.budgets = BudgetTracker(store, get_settings)
        self.queries = Queries(store, self.budgets)
        self.slots = SlotPool(lambda: 0 if self.is_draining else get_settings().max_running)
        self._guard = CallGuard(store, get_settings, is_attached, port)
        self._host = host
        self._get_settings = get_settings
        self._tasks = tasks
        self._scheduler = DependencyScheduler(store, host, forge)
        self.merge_queues = MergeQueueRegistry(
            store, host, check_limiter, tasks, lambda: self.is_draining
        )
        reviews = ReviewRunner(
            store,
            host,
            self.queries,
            start_worker=lambda agent: self._workers.ensure_worker(agent),
            remove_subagent=lambda name: self.remove_subagent(
                requests.Remove(name=name, force=True)
            ),
        )
        services = WorkerServices(
            store,
            host,
            self.slots,
            self.budgets,
            get_settings,
            self._scheduler,
            UsageLimitTracker(store),
            check_limiter,
            BaseCheckRegistry(host, check_limiter, tasks),
            reviews,
            self.merge_queues,
            forge,
        )
        self.signals = SignalToolHandler(store, services.names_by_token)
        self.standby = StandbyManager(store, host, self.slots, get_settings)
        self._workers: WorkerRegistry = WorkerRegistry(services, tasks)
        self.submissions = Submissions(
            services, self._workers, self._guard, self.queries, self.standby
        )

    @property
    def is_draining(self) -> bool:
        return self._guard.is_draining

    async def recover_state(self) -> None:
        """Resume or end the runs and removals that the previous daemon left incomplete."""
        journal = self.store.journal
        resume_once = journal.get_meta(_RESUME_ONCE_KEY)
        resume = bool(resume_once) or self._get_settings().on_restart == "resume"
        last_heartbeat = (journal.get_meta(_HEARTBEAT_KEY) or 0) / 1000
        restarted = events.DaemonRestarted(resume, last_heartbeat)
        agents = [
            self.store.record_event(name, restarted) for name in list(self.store.live_subagents)
        ]
        if resume_once:
            journal.set_meta(_RESUME_ONCE_KEY, None)
        self.merge_queues.start_queues()
        # Runs that the restart interrupted go first, because they were already admitted once.
        for agent in sorted(agents, key=lambda agent: not agent.run.usage.restart_count):
            self._workers.ensure_worker(agent)
        removals = journal.get_pending_removals()
        for name, force in removals.items():
            self._tasks.start_soon(self._finish_removal, name, force)
        # Complete these before serving calls, with a timeout so that none can block startup.
        stopping_names = [agent.name for agent in agents if agent.run.is_stopping]
        with anyio.move_on_after(_RECOVERY_TIMEOUT_S):
            while any(name in self.store.live_subagents for name in stopping_names) or (
                removals.keys() & journal.get_pending_removals().keys()
            ):
                await self.store.change_notifier.wait()

    def record_heartbeat(self) -> None:
        """Store the current time, from which the next daemon infers when live runs stopped."""
        if self.store.live_subagents:
            self.store.journal.set_meta(_HEARTBEAT_KEY, int(time.time() * 1000))

    async def interrupt_subagents(self, request: requests.Interrupt) -> View | Waited:
        """Stop the run of `request.name`, or all runs of `request.group`, and wait for the end."""
        names = (
            [request.name] if request.name else self.store.list_group_members(request.group or "")
        )
        agents = [self.store.get_subagent(name) for name in names]
        # Stop queued runs first. Otherwise each would start when a running one frees its slot.
        for agent in sorted(agents, key=lambda agent: agent.run.is_working):
            if agent.run.is_live:
                # Unlike `accept_event`, `record_event` works on a full disk, as this must.
                self.store.record_event(agent.name, events.StopRequested(Interrupted()))
                if request.force:
                    self._workers.kill_process(agent.name)
        final_views = [
            build_view(await self.queries.wait_until_ended(agent) if agent.run.is_live else agent)
            for agent in agents
        ]
        await self.store.sync_to_disk()
        return final_views[0] if request.name else Waited(settled=final_views, pending=[])

    async def decide_approval(self, request: requests.Approve) -> View:
        """Allow or deny `request.request`. Raises ConflictError unless it is pending."""
        agent = self.store.get_subagent(request.name)
        pending_ids = [approval.request_id for approval in agent.run.pending_approvals]
        if request.request not in pending_ids:
            detail = (
                f"It now asks {pending_ids[0]!r}" if pending_ids else f"It is {agent.run.state}"
            )
            raise ConflictError(
                f"request {request.request!r} is not pending. {detail}; call status."
            )
        reason = request.reason.strip()
        self.store.accept_event(
            agent, events.ApprovalDecided(request.request, request.allow, reason, request.remember)
        )
        return await self.queries.wait_for_view(agent.name, request.wait_s)

    async def remove_subagent(self, request: requests.Remove) -> Removal:
        """Delete an ended subagent's files and record. Raises ConflictError if it is in use."""
        assert request.name
        async with self._guard.lock_subagent(request.name):
            agent = await get_or_recover_subagent(self.store, self._host, request.name)
            self._guard.check_detached(agent.name)
            await self._workers.shut_down_worker(agent)
            dependents = self._scheduler.list_dependents(agent.name)
            if dependents and not request.force:
                raise ForceRequiredError(
                    f"{format_truncated_list(dependents)} will start after {agent.name!r}, and"
                    " need its work and report. Wait, interrupt those, or pass force.",
                    at_stake_id="dependents",  # to confirm this is not to discard any work
                )
            await removal.remove_subagent(
                self.store, self._host, agent, request.force, request.at_stake_id
            )
            self._scheduler.on_subagent_removed(agent.name)
        await self.store.sync_to_disk()
        response = Removal(name=agent.name, removed=True)
        if dependents:
            response["dependents"] = dependents
        return response

    async def get_diff(self, request: requests.Diff) -> DiffPage:
        agent = self.store.get_subagent(request.name)
        path = resolve_diff_path(agent.location, request.path)
        return await self._host.get_diff(agent, request.model_copy(update={"path": path}))

    async def restore_checkpoint(self, request: requests.Restore) -> Restoration:
        """Restore an ended in-place subagent's directory to a saved state.

        Raises ConflictError while another subagent writes in that directory.
        """
        async with self._guard.lock_subagent(request.name):
            agent = self.store.get_subagent(request.name)
            if worktree := agent.location.worktree:
                raise InvalidInputError(
                    f"{agent.name!r} has a worktree, so your directory is unchanged."
                    f" Its work is on {worktree.branch}."
                )
            await self._workers.shut_down_worker(agent)
            if writers := directory_conflicts.list_concurrent_writers(self.store, agent):
                raise ConflictError(
                    f"{format_truncated_list(writers)} still work in that directory."
                    " Wait, or interrupt."
                )
            result = await self._host.restore_checkpoint(agent, request)
            response = views.build_restore_view(agent, result, is_dry_run=request.dry_run)
            if not request.dry_run:
                self.store.record_event(
                    agent.name, events.DirectoryRestored(response["summary"], result.changes)
                )
        return response

    async def list_states(self, request: requests.Named) -> SavedStates:
        agent = self.store.get_subagent(request.name)
        return SavedStates(name=agent.name, states=await self._host.list_states(agent))

    async def release_process(self, request: requests.Named) -> View:
        """Stop an ended subagent's warm process, so that `attach` can open its session."""
        async with self._guard.lock_subagent(request.name):
            agent = self.store.get_subagent(request.name)
            await self._workers.shut_down_worker(agent)
            if agent.location.worktree and agent.last_merge:
                await self._host.recreate_workspace(agent)
        return build_view(agent, "full")

    def start_draining(self, resume: bool) -> None:
        """Stop admitting runs. The queue is kept for the next daemon.

        With `resume`, that daemon also resumes the runs that the shutdown interrupts.
        """
        if resume:
            self.store.journal.set_meta(_RESUME_ONCE_KEY, 1)
        self._guard.is_draining = True
        self.slots.rebalance_slots()

    async def wait_until_drained(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            while any(agent.run.is_working for agent in self.store.live_subagents.values()):
                await self.store.change_notifier.wait()

    def close(self) -> None:
        """Reject all further calls. Called when the workers are being cancelled."""
        self._guard.is_draining = self._guard.is_closed = True
        with suppress(UnavailableError):
            self.record_heartbeat()
        self.queries.close()

    def apply_settings(self) -> None:
        """Apply reloaded settings. Warm processes are stopped, because they have the old ones."""
        self.slots.evict_warm_slots()
        self.slots.rebalance_slots()

    async def _finish_removal(self, name: str, force: bool) -> None:
        try:
            if self.store.find_subagent(name):
                await self.remove_subagent(requests.Remove(name=name, force=force))
            else:
                self.store.journal.set_pending_removal(name, None)
        except ConflictError, NotFoundError:  # it has unmerged work, or is already removed
            log.info("removal.dropped", name=name)
        except Exception:
            log.exception("removal.failed", name=name)
        self.store.increment_revision()
