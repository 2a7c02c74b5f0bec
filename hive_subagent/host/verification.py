"""Runs the checks of this machine, in the way that suits each kind of workspace.

Workspaces are a lower layer than verification, so the pairing of the two is here.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from hive_subagent.core.events import CommandEnded
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Verifying
from hive_subagent.execution.errors import reraise_as_launch_error
from hive_subagent.execution.executor import CommandResult
from hive_subagent.execution.executor_pool import ExecutorPool
from hive_subagent.merge.message_hook import can_run_hooks
from hive_subagent.processes.children import ProcessManager
from hive_subagent.sandbox import availability
from hive_subagent.sandbox.policy_builder import PolicyBuilder
from hive_subagent.verification import in_place
from hive_subagent.verification.check import get_worktree
from hive_subagent.verification.slot_pool import SlotPool
from hive_subagent.verification.verifier import Checkout, Verifier
from hive_subagent.workspace.base import Workspace
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.workspace import CloneWorkspace
from hive_subagent.workspace.in_place.workspace import InPlaceWorkspace


class VerificationService:
    """The checks of one machine. Its calls may overlap, and can be cancelled."""

    def __init__(self, processes: ProcessManager, policy_builder: PolicyBuilder) -> None:
        self._processes, self._policy_builder = processes, policy_builder
        create_executor = partial(ExecutorPool, processes, policy_builder, is_disposable=True)
        self._slot_pool = SlotPool(processes, lambda: policy_builder.storage_paths, create_executor)
        self._verifier = Verifier(
            processes, self._slot_pool, lambda: repr(policy_builder.get_settings())
        )

    async def run_maintenance(self) -> None:
        """Keep idle executors and slots until cancelled. Checks also work without this."""
        await self._slot_pool.run_maintenance()

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> CommandEnded:
        """Implement `Host.verify_commit`. Raises RunError for an approval or a failed launch."""
        with reraise_as_launch_error():
            agent = await self._resolve_sandbox_mode(agent)
            return await self._verifier.verify_commit(
                agent, commit, base, is_background=is_background
            )

    async def verify_run(self, workspace: Workspace, executor_pool: ExecutorPool) -> CommandEnded:
        """Run the check of the phase `Verifying`. `executor_pool` is the subagent's own."""
        agent = _get_agent(workspace)
        phase = agent.run.phase
        assert isinstance(phase, Verifying)
        with reraise_as_launch_error():
            if isinstance(workspace, InPlaceWorkspace):
                return await self._verify_in_place(workspace, executor_pool)
            if phase.commit:
                return await self._verifier.verify_commit(agent, phase.commit, agent.changes.base)
            # A read-only subagent commits nothing.
            metadata = Clone.from_worktree(get_worktree(agent), agent.session_id).metadata
            commit = (metadata.merged_commits or [metadata.delivered_commit])[-1]
            return await self._verifier.verify_commit(agent, commit, None)

    def warm_up(self, workspace: Workspace, executor_pool: ExecutorPool) -> None:
        """Prestart an in-place subagent's executor. With a worktree, the base's check does that."""
        agent = _get_agent(workspace)
        if isinstance(workspace, InPlaceWorkspace) and agent.location.sandbox == "on":
            executor_pool.prestart_executor(agent)

    @asynccontextmanager
    async def open_checkout(self, agent: Subagent, commit: str) -> AsyncIterator[Checkout]:
        """Yield a fresh checkout of `commit` for a hook, after `setup` if hooks can run here."""
        agent = await self._resolve_sandbox_mode(agent)
        run_setup = can_run_hooks(agent)
        async with self._verifier.open_checkout(agent, commit, run_setup=run_setup) as checkout:
            yield checkout

    async def list_check_files(self, agent: Subagent, base: str, commit: str) -> tuple[str, ...]:
        """Return the tests and other files of the check that differ from `base` to `commit`."""
        return await self._verifier.list_check_files(agent, base, commit)

    async def delete_subagent_data(self, workspace: Workspace) -> None:
        """Delete all that the checks of the subagent have left. It can be repeated."""
        agent, storage_paths = _get_agent(workspace), self._policy_builder.storage_paths
        await self._verifier.delete_subagent_data(agent)
        await self._processes.run_job(partial(in_place.delete_named_copy, agent, storage_paths))

    async def delete_caches(self, agent: Subagent) -> None:
        """Delete what the checks of the merged `agent` keep for it. Idle slots serve others too."""
        await self._verifier.delete_caches(agent)

    async def _verify_in_place(
        self, workspace: InPlaceWorkspace, executor_pool: ExecutorPool
    ) -> CommandEnded:
        copy_pool = ExecutorPool(self._processes, self._policy_builder, is_disposable=True)

        async def run_command(context: Subagent, command: str) -> CommandResult:
            pool = executor_pool if context is workspace.agent else copy_pool
            return await pool.run_command(context, command)

        storage_paths = self._policy_builder.storage_paths
        return await in_place.verify_in_place(
            self._processes, workspace, storage_paths, run_command
        )

    async def _resolve_sandbox_mode(self, agent: Subagent) -> Subagent:
        """Return `agent` with the current mode, which only the start of a run would update."""
        setting = self._policy_builder.get_settings().sandbox
        sandbox = await self._processes.run_job(partial(availability.resolve_sandbox_mode, setting))
        return replace(agent, location=replace(agent.location, sandbox=sandbox))


def _get_agent(workspace: Workspace) -> Subagent:
    assert isinstance(workspace, CloneWorkspace | InPlaceWorkspace)
    return workspace.agent
