"""Routes each Host call to the local host or to the Ray host."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

import anyio

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff, Merge, Restore, Start
from hive_subagent.api.saved_states import SavedState
from hive_subagent.config import Settings
from hive_subagent.core.events import CommandEnded, MergeBlocked, MergeCompleted, RunFinished
from hive_subagent.core.records import RestoreResult, Subagent, WorkLocation
from hive_subagent.core.run import Candidate, MergeTarget
from hive_subagent.home import Home
from hive_subagent.host.interface import BasePlan, CandidatePlan, Host, Reservation, StartPlan
from hive_subagent.host.local import LocalHost
from hive_subagent.host.ray.daemon.host import open_ray_host
from hive_subagent.host.ray.node import environment
from hive_subagent.processes.children import ProcessManager


@dataclass(frozen=True)
class HostRouter:
    """The settings select a new subagent's host. Later calls go to the host that has its files."""

    local_host: Host
    ray_host: Host
    get_settings: Callable[[], Settings]

    async def plan_start(self, request: Start, source_location: WorkLocation | None) -> StartPlan:
        if source_location:
            host = self._select_host(source_location)
        else:
            host = self.ray_host if self.get_settings().ray_address else self.local_host
        return await host.plan_start(request, source_location)

    async def require_reachable(self, location: WorkLocation) -> None:
        await self._select_host(location).require_reachable(location)

    def reserve_capacity(
        self, agent: Subagent, on_waiting: Callable[[str], None]
    ) -> AbstractAsyncContextManager[Reservation]:
        return self._select_host(agent.location).reserve_capacity(agent, on_waiting)

    def prestart_process(self, template_agent: Subagent) -> AbstractAsyncContextManager[str | None]:
        return self._select_host(template_agent.location).prestart_process(template_agent)

    async def resolve_ref(self, agent: Subagent, ref: str) -> str:
        return await self._select_host(agent.location).resolve_ref(agent, ref)

    async def plan_merge(self, agent: Subagent, request: Merge) -> MergeTarget:
        return await self._select_host(agent.location).plan_merge(agent, request)

    async def plan_base(self, agent: Subagent, refs: Sequence[str]) -> BasePlan:
        return await self._select_host(agent.location).plan_base(agent, refs)

    async def get_target_tip(self, agent: Subagent) -> str:
        return await self._select_host(agent.location).get_target_tip(agent)

    async def build_candidate(self, agents: Sequence[Subagent], parent: str) -> CandidatePlan:
        return await self._select_host(agents[0].location).build_candidate(agents, parent)

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> CommandEnded:
        host = self._select_host(agent.location)
        return await host.verify_commit(agent, commit, base, is_background=is_background)

    async def land_candidate(
        self, agents: Sequence[Subagent], candidate: Candidate
    ) -> dict[str, MergeCompleted] | MergeBlocked | None:
        return await self._select_host(agents[0].location).land_candidate(agents, candidate)

    async def is_candidate_outdated(self, agents: Sequence[Subagent], candidate: Candidate) -> bool:
        return await self._select_host(agents[0].location).is_candidate_outdated(agents, candidate)

    async def discard_candidate(self, agent: Subagent) -> None:
        await self._select_host(agent.location).discard_candidate(agent)

    async def is_checkout_blocked(self, agent: Subagent) -> bool:
        return await self._select_host(agent.location).is_checkout_blocked(agent)

    async def recreate_workspace(self, agent: Subagent) -> None:
        await self._select_host(agent.location).recreate_workspace(agent)

    async def finish_run(self, agent: Subagent) -> RunFinished:
        return await self._select_host(agent.location).finish_run(agent)

    async def get_diff(self, agent: Subagent, request: Diff) -> DiffPage:
        return await self._select_host(agent.location).get_diff(agent, request)

    async def restore_checkpoint(self, agent: Subagent, request: Restore) -> RestoreResult:
        return await self._select_host(agent.location).restore_checkpoint(agent, request)

    async def list_states(self, agent: Subagent) -> list[SavedState]:
        return await self._select_host(agent.location).list_states(agent)

    async def delete_subagent_data(self, agent: Subagent, force: bool) -> None:
        await self._select_host(agent.location).delete_subagent_data(agent, force)

    async def find_subagent(self, name: str) -> tuple[str, WorkLocation] | None:
        """Query Ray first, since a node may share this machine's transcripts."""
        if not self.get_settings().ray_address:
            return await self.local_host.find_subagent(name)
        return await self.ray_host.find_subagent(name) or await self.local_host.find_subagent(name)

    def _select_host(self, location: WorkLocation) -> Host:
        return self.ray_host if location.host else self.local_host


@asynccontextmanager
async def open_host(
    processes: ProcessManager, home: Home, get_settings: Callable[[], Settings], daemon_url: str
) -> AsyncIterator[Host]:
    """Yield the daemon's Host, and run its background tasks within the context."""
    token_paths = environment.list_ray_token_paths()
    local_host = LocalHost(processes, home, home.daemon_id, get_settings, daemon_url, token_paths)
    async with (
        open_ray_host(processes, home, get_settings, daemon_url) as ray_host,
        anyio.create_task_group() as task_group,
    ):
        task_group.start_soon(local_host.watch_claude)
        task_group.start_soon(local_host.run_maintenance)
        yield HostRouter(local_host, ray_host, get_settings)
        task_group.cancel_scope.cancel()
