"""Gives each running check a slot. An idle slot keeps its executor and its copies for a while."""

import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.core.records import Subagent
from hive_subagent.execution.executor import CommandResult
from hive_subagent.processes.children import ProcessManager
from hive_subagent.verification.check import Check, get_worktree
from hive_subagent.verification.slot import Slot, delete_abandoned_slots
from hive_subagent.verification.trees import compute_digest
from hive_subagent.workspace.storage_paths import StoragePaths

EXECUTOR_IDLE_TIMEOUT_S = 20
SLOT_IDLE_TIMEOUT_S = 600

log = structlog.get_logger()


class SlotExecutor(Protocol):
    """Runs the commands of one slot, one at a time."""

    async def run_command(
        self, agent: Subagent, command: str, *, is_background: bool = False
    ) -> CommandResult:
        """Run `command` in the working directory of `agent`, under its sandbox policy."""

    def delete_temporary_files(self) -> None:
        """Delete what commands wrote outside the slot. It blocks."""

    async def close(self) -> None:
        """End any process that it keeps. A later command starts a new one."""


@dataclass
class SlotLease:
    slot: Slot
    executor: SlotExecutor
    user_ids: set[str] = field(default_factory=set)  # the sessions that used it, and still exist
    idle_scope: anyio.CancelScope | None = None  # of its timer, while it is idle


@dataclass
class SlotPool:
    processes: ProcessManager
    get_storage_paths: Callable[[], StoragePaths]
    create_executor: Callable[[TaskGroup | None], SlotExecutor]
    _task_group: TaskGroup | None = None
    _leases: dict[str, SlotLease] = field(default_factory=dict)  # by slot name

    async def run_maintenance(self) -> None:
        """Keep idle slots until cancelled. Without this, a slot is deleted after each check."""
        try:
            async with anyio.create_task_group() as self._task_group:
                await self._run_cleanup(partial(delete_abandoned_slots, self.get_storage_paths()))
                await anyio.sleep_forever()
        finally:
            self._task_group = None
            for lease in list(self._leases.values()):
                await self._delete_if_idle(lease)

    @asynccontextmanager
    async def lease_slot(self, check: Check) -> AsyncIterator[SlotLease]:
        """Yield an empty slot for `check`, and empty it again afterwards."""
        with anyio.CancelScope(shield=True):
            lease = await self._acquire_lease(check)
        lease.user_ids.add(check.agent.session_id)
        try:
            yield lease
        finally:
            is_reset = await self._run_cleanup(partial(reset_lease, lease))
            if is_reset and self._task_group:
                lease.idle_scope = anyio.CancelScope()
                self._task_group.start_soon(self._expire_lease, lease, lease.idle_scope)
            else:
                await self._delete_lease(lease)

    async def remove_user(self, agent: Subagent) -> None:
        """Delete the idle slots that only `agent` and removed subagents have used."""
        for lease in list(self._leases.values()):
            lease.user_ids.discard(agent.session_id)
            if not lease.user_ids:
                await self._delete_if_idle(lease)

    async def _acquire_lease(self, check: Check) -> SlotLease:
        storage_paths, agent = self.get_storage_paths(), check.agent
        # A build cache may hold its path, so a subagent that keeps one has slots of its own.
        owner = agent.session_id if check.cache_dirs else get_worktree(agent).checkout
        prefix = compute_digest(owner, storage_paths)[:8]
        for name in (f"{prefix}.{index}.check" for index in itertools.count()):
            if lease := self._leases.get(name):
                if lease.idle_scope:
                    lease.idle_scope.cancel()
                    lease.idle_scope = None
                    return lease
            elif slot := await self.processes.run_job(partial(Slot.try_lock, name, storage_paths)):
                self._leases[name] = SlotLease(slot, self.create_executor(self._task_group))
                return self._leases[name]
        raise AssertionError

    async def _expire_lease(self, lease: SlotLease, idle_scope: anyio.CancelScope) -> None:
        with idle_scope:
            await anyio.sleep(EXECUTOR_IDLE_TIMEOUT_S)
            if lease.idle_scope is idle_scope:
                await lease.executor.close()
            await anyio.sleep(SLOT_IDLE_TIMEOUT_S - EXECUTOR_IDLE_TIMEOUT_S)
            if lease.idle_scope is idle_scope:
                await self._delete_if_idle(lease)

    async def _delete_if_idle(self, lease: SlotLease) -> None:
        if lease.idle_scope:
            lease.idle_scope.cancel()
            lease.idle_scope = None
            await self._delete_lease(lease)

    async def _delete_lease(self, lease: SlotLease) -> None:
        with anyio.CancelScope(shield=True):
            await lease.executor.close()
        del self._leases[lease.slot.name]
        await self._run_cleanup(lease.slot.delete)

    async def _run_cleanup(self, job: Callable[[], None]) -> bool:
        """Run `job` even if cancelled, and return whether it succeeded."""
        with anyio.CancelScope(shield=True):
            try:
                await self.processes.run_job(job)
            except OSError as error:  # whoever locks the slot next deletes its files, or fails
                log.warning("check.cleanup_failed", error=str(error))
                return False
        return True


def reset_lease(lease: SlotLease) -> None:
    """Delete all that the commands of `lease` wrote. It blocks."""
    lease.executor.delete_temporary_files()
    lease.slot.reset()
