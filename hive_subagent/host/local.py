"""The Host for this machine."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    suppress,
)
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

import anyio

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff, Merge, Restore, Start
from hive_subagent.api.saved_states import SavedState
from hive_subagent.claude import prestart, program, transcripts
from hive_subagent.config import Settings
from hive_subagent.core import events
from hive_subagent.core.errors import HiveError
from hive_subagent.core.outcomes import Merged
from hive_subagent.core.records import RestoreResult, SandboxStatus, Subagent, WorkLocation
from hive_subagent.core.run import Finishing, MergeTarget
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.execution import user_extensions
from hive_subagent.execution.claude_process import LocalClaudeProcess
from hive_subagent.execution.errors import RunError, reraise_as_launch_error, reraise_as_unavailable
from hive_subagent.execution.executor_pool import ExecutorPool
from hive_subagent.execution.launcher import ClaudeLauncher
from hive_subagent.fs import files
from hive_subagent.git.repository import Repository
from hive_subagent.home import Home
from hive_subagent.host import commit_hooks, start_plan
from hive_subagent.host.interface import BasePlan, StartPlan
from hive_subagent.host.merge_operations import MergeOperations
from hive_subagent.host.trash import TrashCollector
from hive_subagent.host.verification import VerificationService
from hive_subagent.merge import bases, landing, message_hook, targets
from hive_subagent.processes.children import ProcessManager
from hive_subagent.sandbox import availability, temp_directory
from hive_subagent.sandbox.claude_selection import ClaudeSelector
from hive_subagent.sandbox.policy_builder import PolicyBuilder
from hive_subagent.workspace.base import Workspace
from hive_subagent.workspace.clone.losses import Loss
from hive_subagent.workspace.clone.workspace import CloneWorkspace
from hive_subagent.workspace.factory import WorkspaceFactory
from hive_subagent.workspace.in_place.workspace import InPlaceWorkspace
from hive_subagent.workspace.storage_paths import StoragePaths

_CLAUDE_POLL_INTERVAL_S = 30


class LocalHost(MergeOperations):
    """Implements both Host and Reservation, since only the supervisor limits local capacity.

    On a Ray node, `signal_base_url` is a relay and `home` may not exist, so `daemon_port` and
    `local_home` are passed too.
    """

    def __init__(
        self,
        processes: ProcessManager,
        home: Home,
        daemon_id: str,
        get_settings: Callable[[], Settings],
        signal_base_url: str,
        extra_denied_paths: Sequence[Path] = (),
        daemon_port: int = 0,
        local_home: Home | None = None,
    ) -> None:
        super().__init__(processes, self.run_message_hook)
        self._get_settings = get_settings
        self._daemon_id = daemon_id
        denied_paths = tuple(sorted({home.path, Home.get_default().path, *extra_denied_paths}))
        self_test_cache_path = (local_home or home).self_test_cache_path
        self._claude_selector = ClaudeSelector(self_test_cache_path, get_settings)
        self._policy_builder = PolicyBuilder(
            get_settings,
            daemon_id,
            home.path,
            denied_paths,
            signal_base_url,
            daemon_port,
            self._claude_selector,
        )
        self._launcher = ClaudeLauncher(processes, self._policy_builder)
        self._verification = VerificationService(processes, self._policy_builder)
        self._trash = TrashCollector(processes)
        # By subagent name. An entry lasts as long as the subagent's reservation.
        self._executor_pools: dict[str, ExecutorPool] = {}

    async def run_maintenance(self) -> None:
        """Keep the executors of checks warm, and delete unused directories, until cancelled."""
        worktrees_directory = self._storage_paths.worktrees_directory
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._trash.run_maintenance, worktrees_directory)
            task_group.start_soon(self._verification.run_maintenance)

    async def watch_claude(self) -> None:
        """Self-test each new `claude` in the background, so that no `start` has to wait for it."""

        def select_claude() -> None:
            program.clear_version_cache()  # a wrapper script is unchanged when its target changes
            with suppress(HiveError, OSError):  # the next `start` reports the error
                self._claude_selector.select_program(self._resolve_sandbox_mode())

        while True:
            if self._get_settings().self_test and not self._get_settings().ray_address:
                await self.processes.run_job(select_claude)
            await anyio.sleep(_CLAUDE_POLL_INTERVAL_S)

    async def plan_start(self, request: Start, source_location: WorkLocation | None) -> StartPlan:
        return await self.processes.run_job(
            partial(start_plan.plan_start, request, self._policy_builder, self._workspace_factory)
        )

    async def require_reachable(self, location: WorkLocation) -> None:
        """Do nothing: this machine is always reachable."""

    @asynccontextmanager
    async def reserve_capacity(
        self, agent: Subagent, on_waiting: Callable[[str], None]
    ) -> AsyncIterator[Self]:
        """Also prestart `claude` for `agent`, so that it starts while the workspace is prepared."""
        async with AsyncExitStack() as stack:
            is_enabled = self._get_settings().spare and prestart.is_latency_critical(agent)
            if is_enabled and prestart.is_new_conversation(agent):
                await stack.enter_async_context(
                    self._launcher.prestart_process(agent, agent.session_id)
                )
            task_group = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(task_group.cancel_scope.cancel)
            self._executor_pools[agent.name] = ExecutorPool(
                self.processes, self._policy_builder, task_group
            )
            stack.callback(self._executor_pools.pop, agent.name)
            yield self

    @asynccontextmanager
    async def prestart_process(self, template_agent: Subagent) -> AsyncIterator[str | None]:
        session_id = str(uuid.uuid4())
        async with self._launcher.prestart_process(
            template_agent, session_id, is_standby=True
        ) as is_prestarted:
            yield session_id if is_prestarted else None

    async def prepare_workspace(self, agent: Subagent) -> events.WorkspacePrepared:
        def prepare_run() -> events.WorkspacePrepared:
            sandbox_mode = self._resolve_sandbox_mode()
            claude = self._claude_selector.select_program(sandbox_mode)
            event = self._get_workspace(agent).prepare_run(sandbox_mode)
            return replace(event, notes=(*claude.notes, *event.notes))

        with reraise_as_launch_error():
            event = await self.processes.run_job(prepare_run)
        if agent.run.spec.verify:
            self._prepare_verification(agent, event)
        notes = user_extensions.iter_configuration_notes(agent, self._get_settings())
        return replace(event, notes=(*event.notes, *notes))

    def _prepare_verification(self, agent: Subagent, event: events.WorkspacePrepared) -> None:
        location = replace(
            agent.location, protected_paths=event.protected_paths, sandbox=event.sandbox
        )
        agent = replace(agent, location=location)
        self._verification.warm_up(self._get_workspace(agent), self._get_executor_pool(agent))

    async def get_delivered_message_ids(self, agent: Subagent) -> frozenset[str]:
        path = transcripts.find_transcript(agent.session_id, agent.location.working_directory)
        if path:
            inbox_ids = [message.id for message in agent.run.inbox]
            recorded_ids = await anyio.to_thread.run_sync(
                transcripts.find_recorded_message_ids, path, inbox_ids
            )
            if recorded_ids is not None:
                return recorded_ids
        if agent.needs_transcript:
            message = "Claude Code no longer has its transcript"
            raise RunError(events.ErrorOccurred("expired", message))
        if path:  # a transcript with only a title cannot be resumed, and blocks its session id
            path.unlink()
        return frozenset()

    def launch_claude(
        self, agent: Subagent, on_report: Callable[[events.ProcessEvent], None]
    ) -> AbstractAsyncContextManager[LocalClaudeProcess]:
        return self._launcher.launch_claude(agent, on_report)

    async def run_command(
        self, agent: Subagent, purpose: Literal["setup", "verify"]
    ) -> events.CommandEnded:
        workspace, executor_pool = self._get_workspace(agent), self._get_executor_pool(agent)
        if purpose == "verify":
            return await self._verification.verify_run(workspace, executor_pool)
        result = await executor_pool.run_command(agent, agent.options.setup or "")
        with reraise_as_launch_error():
            await self.processes.run_job(workspace.record_setup)
        return events.CommandEnded(purpose, *result)

    async def update_workspace(self, agent: Subagent) -> events.WorkspaceUpdated:
        workspace, executor_pool = self._get_clone_workspace(agent), self._get_executor_pool(agent)
        with reraise_as_launch_error():
            return await commit_hooks.merge_onto(self.processes, executor_pool, workspace)

    async def commit_changes(self, agent: Subagent) -> events.CommitAttempted:
        workspace, executor_pool = self._get_clone_workspace(agent), self._get_executor_pool(agent)
        event = await commit_hooks.commit_changes(self.processes, executor_pool, workspace)
        if not (event.changes and event.changes.file_count):
            return event
        with reraise_as_launch_error():
            paths = await self._verification.list_check_files(
                agent, event.changes.base, event.commit
            )
        return replace(event, check_files=paths)

    async def run_message_hook(
        self, agent: Subagent, commit: str, messages: Sequence[str]
    ) -> message_hook.HookResult:
        """Pass `messages` to the commit-msg hook, in a verification directory at `commit`."""
        with reraise_as_launch_error():
            async with self._verification.open_checkout(agent, commit) as checkout:
                hook = message_hook.MessageHook(self.processes, checkout.run_command)
                return await hook.run_in_worktree(checkout.context, messages)

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> events.CommandEnded:
        return await self._verification.verify_commit(
            agent, commit, base, is_background=is_background
        )

    async def resolve_ref(self, agent: Subagent, ref: str) -> str:
        return await self.processes.run_job(
            partial(targets.resolve_onto_commit, _get_source_repository(agent), ref)
        )

    async def plan_merge(self, agent: Subagent, request: Merge) -> MergeTarget:
        with reraise_as_unavailable():
            return await self.processes.run_job(
                partial(targets.plan_merge, _get_source_repository(agent), agent, request)
            )

    async def plan_base(self, agent: Subagent, refs: Sequence[str]) -> BasePlan:
        with reraise_as_unavailable():
            location, conflicting_refs = await self.processes.run_job(
                partial(bases.plan_base, _get_source_repository(agent), agent, refs)
            )
        await self.pin_base(location)
        return BasePlan(location, conflicting_refs)

    async def pin_base(self, location: WorkLocation) -> None:
        assert location.worktree
        with reraise_as_unavailable():
            await self.processes.run_job(partial(bases.pin_base, location.worktree))

    async def finish_run(self, agent: Subagent) -> events.RunFinished:
        return await self.finish_workspace(agent, await self.recover_completed_merge(agent))

    async def finish_workspace(
        self, agent: Subagent, completed_merge: events.MergeCompleted | None
    ) -> events.RunFinished:
        """Like `finish_run`. `completed_merge` is a landing that the record of `agent` lacks."""
        phase = agent.run.phase
        assert isinstance(phase, Finishing)
        if merge := phase.outcome if isinstance(phase.outcome, Merged) else completed_merge:
            notes = await self._free_directory(agent, merge.tip)
            return events.RunFinished(notes=notes, completed_merge=completed_merge)
        with reraise_as_unavailable():
            return await self.processes.run_job(self._get_workspace(agent).finish_run)

    async def recreate_workspace(self, agent: Subagent) -> None:
        def prepare_run() -> None:
            workspace = self._get_clone_workspace(agent)
            if not workspace.clone.is_ready:
                workspace.prepare_run(self._resolve_sandbox_mode())

        with reraise_as_unavailable():
            await self.processes.run_job(prepare_run)

    async def get_diff(self, agent: Subagent, request: Diff) -> DiffPage:
        with reraise_as_unavailable():
            workspace = self._get_workspace(agent)
            return await self.processes.run_job(partial(workspace.get_diff, request))

    async def restore_checkpoint(self, agent: Subagent, request: Restore) -> RestoreResult:
        workspace = self._get_workspace(agent)
        assert isinstance(workspace, InPlaceWorkspace)
        with reraise_as_unavailable():
            return await self.processes.run_job(partial(workspace.restore_checkpoint, request))

    async def list_states(self, agent: Subagent) -> list[SavedState]:
        with reraise_as_unavailable():
            return await self.processes.run_job(self._get_workspace(agent).list_states)

    async def delete_subagent_data(
        self,
        agent: Subagent,
        force: bool,
        merged_commits: Sequence[str] = (),
        remote_losses: Sequence[Loss] = (),
    ) -> None:
        """`merged_commits` and `remote_losses` describe the branch's replica on another machine."""

        def delete_data() -> None:
            if merged_commits or remote_losses:
                workspace = self._get_clone_workspace(agent)
                workspace.remove_workspace(force, merged_commits, remote_losses)
            else:
                self._get_workspace(agent).remove_workspace(force)
            landing.discard_candidate(agent)
            files.delete_path(self._storage_paths.get_subagent_directory(agent))
            transcripts.delete_tool_results(agent.session_id)
            transcripts.set_session_title(agent.session_id, f"{agent.name} (removed from hive)")

        with reraise_as_unavailable():
            await self.processes.run_job(delete_data)
            await self._verification.delete_subagent_data(self._get_workspace(agent))

    async def find_subagent(self, name: str) -> tuple[str, WorkLocation] | None:
        title = transcripts.format_session_title(self._daemon_id, name)
        if not (session := await anyio.to_thread.run_sync(transcripts.find_session, title)):
            return None
        session_id, directory = session
        return session_id, WorkLocation(directory, directory, self._resolve_sandbox_mode())

    @property
    def _storage_paths(self) -> StoragePaths:
        return self._policy_builder.storage_paths

    @property
    def _workspace_factory(self) -> WorkspaceFactory:
        """The factory for the current settings."""
        max_checkpoint_mb = self._get_settings().max_checkpoint_mb
        excluded_paths = (*self._policy_builder.always_denied_paths, temp_directory.TEMP_ROOT)
        return WorkspaceFactory(self._storage_paths, max_checkpoint_mb, excluded_paths)

    async def _free_directory(self, agent: Subagent, merged_tip: str) -> tuple[str, ...]:
        """Delete the clone and the caches of the merged `agent`, and return notes on what stays."""
        workspace = self._get_clone_workspace(agent)

        def delete_files() -> tuple[str, ...]:
            if not (notes := workspace.free_directory(merged_tip)):
                files.delete_path(self._storage_paths.get_subagent_directory(agent))
            return notes

        try:
            await self._verification.delete_caches(agent)
            notes = await self.processes.run_job(delete_files)
        except (HiveError, OSError) as error:
            notes = (replace_invalid_utf8(f"Its directory could not be deleted: {error}"),)
        await self._trash.request_deletion(workspace.clone.path.parent)
        return notes

    def _resolve_sandbox_mode(self) -> SandboxStatus:
        return availability.resolve_sandbox_mode(self._get_settings().sandbox)

    def _get_workspace(self, agent: Subagent) -> Workspace:
        return self._workspace_factory.build_workspace(agent)

    def _get_clone_workspace(self, agent: Subagent) -> CloneWorkspace:
        """Return the workspace of `agent`, for an operation that needs a branch."""
        workspace = self._get_workspace(agent)
        assert isinstance(workspace, CloneWorkspace)
        return workspace

    def _get_executor_pool(self, agent: Subagent) -> ExecutorPool:
        """Return the pool of the reservation of `agent`, or a temporary one if it has none."""
        reserved_pool = self._executor_pools.get(agent.name)
        return reserved_pool or ExecutorPool(self.processes, self._policy_builder)


def _get_source_repository(agent: Subagent) -> Repository:
    assert agent.location.worktree
    return Repository.from_record(agent.location.worktree)
