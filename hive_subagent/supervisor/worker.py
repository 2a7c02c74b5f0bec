"""The task of one live subagent: it executes `get_next_action(record)`, and records the result.

A step is cancelled as soon as the next action changes, so no step has to check for that itself.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import assert_never

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.api.summaries import format_timestamp
from hive_subagent.config import Settings
from hive_subagent.core import events, prompts
from hive_subagent.core.errors import HiveError, get_first_exception
from hive_subagent.core.outcomes import TimedOut
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import BackingOff, Conversing, Finishing
from hive_subagent.core.transitions import Action, get_next_action
from hive_subagent.execution.errors import RunError, convert_to_event
from hive_subagent.fs import disk
from hive_subagent.host.interface import Host, Reservation
from hive_subagent.processes.scopes import BackgroundContext
from hive_subagent.supervisor.base_check import BaseCheck, BaseCheckRegistry
from hive_subagent.supervisor.budgets import BudgetTracker
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.conversation import Conversation
from hive_subagent.supervisor.delivery import Delivery, ForgeDelivery
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.reviews import ReviewRunner
from hive_subagent.supervisor.scheduler import DependencyScheduler
from hive_subagent.supervisor.slots import Slot, SlotPool
from hive_subagent.supervisor.store import Store
from hive_subagent.supervisor.usage_limits import UsageLimitTracker

FINISH_TIMEOUT_S = 120  # the longest that saving a run's work may delay its outcome
DISK_POLL_S = 1
_MAX_SLEEP_S = 60  # the monotonic clock stops while the machine is suspended
# A warm process connects with its next token after this delay, so the outcome is sent first.
_RECONNECT_DELAY_S = 0.1

log = structlog.get_logger()


@dataclass(frozen=True)
class WorkerServices:
    """The dependencies that all workers share."""

    store: Store
    host: Host
    slots: SlotPool
    budgets: BudgetTracker
    get_settings: Callable[[], Settings]
    scheduler: DependencyScheduler
    usage_limits: UsageLimitTracker
    check_limiter: CheckLimiter
    base_checks: BaseCheckRegistry
    reviews: ReviewRunner
    merge_queues: Delivery
    pull_requests: ForgeDelivery
    names_by_token: dict[str, str] = field(default_factory=dict)
    # One lock per mount point. Only its holder polls the disk, so runs resume in FIFO order.
    disk_queues: dict[Path, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))


class Worker:
    _tasks: TaskGroup

    def __init__(self, services: WorkerServices, agent: Subagent) -> None:
        self._services = services
        self._agent = agent
        self._change_notifier = ChangeNotifier()
        self._current_step: tuple[Action, anyio.CancelScope] | None = None
        self._reservation_scope: BackgroundContext[tuple[Slot, Reservation]] | None = None
        self._process_scope: BackgroundContext[Conversation] | None = None
        self._base_check: tuple[BaseCheck, anyio.CancelScope] | None = None  # of the current run
        self._is_shutdown_requested = False
        self.exited = anyio.Event()

    def kill_process(self) -> None:
        if conversation := self._conversation:
            conversation.kill_process()

    def request_shutdown(self) -> None:
        """Make the worker exit once its run has ended, without keeping a warm process."""
        self._is_shutdown_requested = True
        self._change_notifier.notify_all()

    async def run(self) -> None:
        """Execute steps until the run has ended and its reservation is released.

        There is no await between the last read of the record and the return, so a new run cannot be
        missed.
        """
        store = self._services.store
        with store.register_listener([self._agent.name], self._on_change):
            self._agent = store.get_subagent(self._agent.name)
            while self._agent.run.is_live:
                async with anyio.create_task_group() as self._tasks:
                    self._tasks.start_soon(self._enforce_timeouts)
                    while self._agent.run.is_live or self._reservation_scope:
                        await self._run_step()
                    self._tasks.cancel_scope.cancel()

    async def _run_step(self) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._current_step = action, scope = get_next_action(self._agent), anyio.CancelScope()
        try:
            with scope:
                await self._execute_action(action)
        except* Exception as errors:
            self._on_error(errors)
        finally:
            self._current_step = None

    async def _execute_action(self, action: Action) -> None:
        services = self._services
        # Every way out of a review leads to one of these actions, or to a delivery.
        if action in (Action.ADMIT, Action.FINISH, Action.STOP_AND_FINISH):
            await services.reviews.discard_reviewer(self._agent)
        agent = self._agent
        match action:
            case Action.AWAIT_DEPENDENCIES:
                await services.scheduler.release_when_ready(agent)
            case Action.ADMIT:
                await self._admit_run()
            case Action.PREPARE:
                await self._prepare_workspace()
            case Action.SET_UP:
                self._record_event(await self._reservation.run_command(agent, "setup"))
            case Action.UPDATE:
                self._record_event(await self._reservation.update_workspace(agent))
            case Action.CONVERSE:
                await self._run_conversation()
            case Action.VERIFY:
                await self._run_verification()
            case Action.COMMIT:
                self._record_event(await self._reservation.commit_changes(agent))
            case Action.REVIEW:
                await self._release_reservation()
                self._record_event(await services.reviews.review_commit(agent))
            case Action.MERGE:
                await self._deliver_branch(services.merge_queues)
            case Action.FOLLOW_PULL_REQUEST:
                await self._deliver_branch(services.pull_requests)
            case Action.AWAIT_APPROVAL:
                await anyio.sleep_forever()
            case Action.BACK_OFF:
                await self._back_off()
            case Action.FINISH:
                await self._finish_run()
            case Action.STOP_AND_FINISH:
                await self._release_reservation()
                await self._finish_run()
            case Action.IDLE:
                await self._keep_warm()
                await self._release_reservation()
            case _:
                assert_never(action)

    async def _admit_run(self) -> None:
        if shortage := self._find_disk_shortage():
            await self._wait_for_disk_space(shortage)
        elif reset_at := self._get_usage_reset_time():
            await self._wait_for_usage_reset(reset_at)
        # Either may occur during the wait for a slot. This step then runs again.
        elif self._keep_warm_slot() or (
            await self._acquire_reservation()
            and not (self._find_disk_shortage() or self._get_usage_reset_time())
        ):
            self._record_event(events.RunAdmitted())

    def _get_usage_reset_time(self) -> float | None:
        return self._services.usage_limits.get_reset_time(self._agent)

    async def _wait_for_usage_reset(self, reset_at: float) -> None:
        reason = f"paused until its account's usage limit resets at {format_timestamp(reset_at)}"
        self._record_event(events.QueueReasonChanged(reason))
        await self._release_reservation()
        while self._get_usage_reset_time():
            await self._services.usage_limits.change_notifier.wait()

    def _find_disk_shortage(self) -> disk.Shortage | None:
        location, settings = self._agent.location, self._services.get_settings()
        paths = [self._services.store.journal.directory]
        if not location.host:
            repository = location.worktree and location.worktree.common_dir
            paths += (Path(path) for path in (location.working_directory, repository) if path)
        return disk.find_shortage(paths, settings.min_free_disk_mb)

    async def _wait_for_disk_space(self, shortage: disk.Shortage) -> None:
        reason = (
            f"waiting for disk space: {shortage.mount_point} has less than"
            f" {shortage.required_mb} MB free (min_free_disk_mb)"
        )
        self._record_event(events.QueueReasonChanged(reason))
        await self._release_reservation()
        async with self._services.disk_queues[shortage.mount_point]:
            while self._find_disk_shortage() == shortage:  # noqa: ASYNC110 - there is no event
                await anyio.sleep(DISK_POLL_S)

    def _keep_warm_slot(self) -> bool:
        """Return whether the run can go on with the slot and the process of the last one."""
        if slot := self._slot:
            # Allow eviction briefly, so that runs that were queued earlier can take the slot.
            with slot.allow_eviction(self._change_notifier.notify_all):
                pass
        return self._is_warm()

    async def _acquire_reservation(self) -> bool:
        await self._release_reservation()
        self._reservation_scope = BackgroundContext(
            self._tasks, self._hold_reservation(), self._on_error
        )
        return await self._reservation_scope.wait_until_entered() is not None

    async def _prepare_workspace(self) -> None:
        prepared = await self._reservation.prepare_workspace(self._agent)
        if prepared.is_new:  # a warm process's working directory no longer exists
            await self._stop_process()
        self._record_event(prepared)

    async def _run_conversation(self) -> None:
        if not self._agent.run.inbox:
            self._record_event(events.TurnEnded())
            return
        if exceeded_limit := self._services.budgets.find_exceeded_limit(self._agent):
            self._record_event(events.StopRequested(exceeded_limit))
            return
        if not (conversation := self._conversation) or not conversation.is_usable:
            await self._stop_process()
            conversation = await self._launch_conversation()
        if conversation:
            self._start_base_check()
            await conversation.run_turn()
            await (conversation.clean_up() if conversation.is_usable else self._stop_process())

    async def _launch_conversation(self) -> Conversation | None:
        services, reservation = self._services, self._reservation
        delivered_ids = await reservation.get_delivered_message_ids(self._agent)
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._record_event(events.ProcessLaunching(delivered_ids))
        conversation = Conversation(
            services.store,
            services.budgets,
            services.names_by_token,
            lambda: self._agent,
            self._change_notifier,
        )
        self._process_scope = BackgroundContext(
            self._tasks, conversation.launch_process(reservation), self._on_error
        )
        return await self._process_scope.wait_until_entered()

    def _start_base_check(self) -> None:
        async def run_base_check(check: BaseCheck, scope: anyio.CancelScope) -> None:
            with scope:
                failure = await check.find_failure_in_background(self._agent)
                if failure and not self._agent.run.is_base_failing and not scope.cancel_called:
                    self._record_event(events.BaseCheckFailed(failure))
                    run, conversation = self._agent.run, self._conversation
                    if conversation and isinstance(run.phase, Conversing):
                        context = prompts.build_base_failure_context(run.spec.verify, failure)
                        conversation.add_context(context)

        if not self._base_check and (
            check := self._services.base_checks.get_base_check(self._agent)
        ):
            self._base_check = check, anyio.CancelScope()
            self._tasks.start_soon(run_base_check, *self._base_check)

    async def _run_verification(self) -> None:
        """Run `verify`. Before a failure goes to the model, find out whether its base fails too."""
        services, agent = self._services, self._agent
        async with services.check_limiter.acquire_permit(agent):
            result = await self._reservation.run_command(agent, "verify")
        needs_base = result.exit_code and not (result.missing_program or agent.run.is_base_failing)
        check = services.base_checks.get_base_check(agent) if needs_base else None
        if check and (failure := await check.find_failure(agent)):
            self._record_event(events.BaseCheckFailed(failure))
        self._record_event(result)

    async def _deliver_branch(self, delivery: Delivery) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._release_reservation)
            tasks.start_soon(self._services.reviews.discard_reviewer, self._agent)
            await delivery.deliver_branch(self._agent)

    async def _back_off(self) -> None:
        phase = self._agent.run.phase
        assert isinstance(phase, BackingOff)
        await self._release_reservation()
        while (remaining_s := phase.retry_at - time.time()) > 0:  # noqa: ASYNC110
            await anyio.sleep(min(remaining_s, _MAX_SLEEP_S))
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._record_event(events.BackoffElapsed())

    async def _finish_run(self) -> None:
        """Save the run's work and end the run. On any error it still ends, and keeps its files."""
        reason = f"saving timed out after {FINISH_TIMEOUT_S} s"
        with anyio.move_on_after(FINISH_TIMEOUT_S):
            try:
                self._record_event(await self._services.host.finish_run(self._agent))
                return
            except HiveError as error:
                reason = error.message
            except Exception as error:
                log.exception("finish.broke", name=self._agent.name)
                reason = f"the daemon raised {error!r}"
        if self._agent.location.worktree:
            note = f"Its latest work is not on its branch: {reason}"
        else:
            note = f"Its changes are not counted: {reason}"
        self._record_event(events.RunFinished(None, (note,)))

    async def _keep_warm(self) -> None:
        async def wait_until_unusable() -> None:
            while self._is_warm():
                await self._change_notifier.wait()

        if not (slot := self._slot) or not (conversation := self._conversation):
            return
        with (
            anyio.move_on_after(self._services.get_settings().linger_s),
            slot.allow_eviction(self._change_notifier.notify_all),
        ):
            with anyio.move_on_after(_RECONNECT_DELAY_S):
                await wait_until_unusable()
            if self._is_warm():
                # Connect while idle; otherwise the next run is 50% slower.
                conversation.issue_token()
            await wait_until_unusable()

    def _is_warm(self) -> bool:
        """Whether the next run can reuse the current process."""
        slot, conversation = self._slot, self._conversation
        if not slot or not conversation or slot.is_evicted or self._is_shutdown_requested:
            return False
        return conversation.is_usable

    @asynccontextmanager
    async def _hold_reservation(self) -> AsyncIterator[tuple[Slot, Reservation]]:
        slots = self._services.slots

        def on_waiting_for_slot() -> None:
            self._record_event(events.QueueReasonChanged("waiting for a free slot"))

        def on_waiting_for_host(reason: str) -> None:
            self._record_event(events.QueueReasonChanged(reason))
            slots.evict_warm_slots(1)

        # Work that is nearly done goes first, since its dependents and conflicts wait for it.
        is_urgent = (
            bool(self._agent.author)
            or self._agent.run.usage.turn > 1
            or bool(self._agent.run.merge)
        )
        async with (
            slots.acquire_slot(on_waiting_for_slot, is_urgent=is_urgent) as slot,
            self._services.host.reserve_capacity(self._agent, on_waiting_for_host) as reservation,
        ):
            try:
                yield slot, reservation
            finally:
                with anyio.CancelScope(shield=True):  # no process may outlive its slot
                    await self._stop_process()

    async def _release_reservation(self) -> None:
        if self._reservation_scope:
            await self._reservation_scope.close()
            self._reservation_scope = None

    async def _stop_process(self) -> None:
        if scope := self._process_scope:
            await scope.close()
            if self._process_scope is scope:
                self._process_scope = None

    @property
    def _slot(self) -> Slot | None:
        scope = self._reservation_scope
        return scope.value[0] if scope and scope.value else None

    @property
    def _reservation(self) -> Reservation:
        if not (self._reservation_scope and self._reservation_scope.value):
            raise RunError(events.ErrorOccurred("host", "its reservation on its host was lost"))
        return self._reservation_scope.value[1]

    @property
    def _conversation(self) -> Conversation | None:
        return self._process_scope.value if self._process_scope else None

    async def _enforce_timeouts(self) -> None:
        """Stop the run after `timeout_s`, and deny approvals after `approval_timeout_s`."""
        while True:
            deadline, event = self._get_next_deadline()
            if event and deadline <= time.time():
                self._record_event(event)
                continue
            with anyio.move_on_after(deadline - time.time() if event else None):
                await self._change_notifier.wait()

    def _get_next_deadline(self) -> tuple[float, events.Event | None]:
        run = self._agent.run
        if run.pending_approvals:
            approval = run.pending_approvals[0]
            deadline = approval.requested_at + self._services.get_settings().approval_timeout_s
            denial = events.ApprovalDecided(approval.request_id, False, prompts.APPROVAL_TIMED_OUT)
            return deadline, denial
        if (
            run.spec.timeout_s
            and run.counts_toward_timeout
            and not isinstance(run.phase, Finishing)
        ):
            deadline = self._agent.updated_at + run.spec.timeout_s - run.usage.elapsed_s
            return deadline, events.StopRequested(TimedOut())
        return 0, None

    def _on_change(self, agent: Subagent, event: events.Event) -> None:
        self._agent = agent
        if self._base_check and (agent.run.merge or isinstance(agent.run.phase, Finishing)):
            self._base_check[1].cancel()
            self._base_check = None
        if self._current_step and self._current_step[0] != get_next_action(agent):
            self._current_step[1].cancel()
        if conversation := self._conversation:
            conversation.on_change(event)
            has_ended = isinstance(event, events.RunFinished) and not agent.run.is_live
            if has_ended or get_next_action(agent) in (Action.STOP_AND_FINISH, Action.BACK_OFF):
                conversation.revoke_token()
        self._change_notifier.notify_all()

    def _on_error(self, errors: ExceptionGroup[Exception]) -> None:
        self._record_event(convert_to_event(get_first_exception(errors), self._agent.name))

    def _record_event(self, event: events.Event) -> None:
        self._services.store.record_event(self._agent.name, event)
