"""The Host whose subagents each live on one node of a Ray cluster."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import httpx2

from hive_subagent import __version__
from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff, Merge, Restore, Start
from hive_subagent.api.saved_states import SavedState
from hive_subagent.config import Settings
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.events import CommandEnded, MergeBlocked, MergeCompleted, RunFinished
from hive_subagent.core.outcomes import Merged, Outcome
from hive_subagent.core.records import RestoreResult, Subagent, WorkLocation
from hive_subagent.core.run import Candidate, Finishing, MergeTarget
from hive_subagent.git.repository import Repository
from hive_subagent.home import Home
from hive_subagent.host.interface import BasePlan, CandidatePlan, StartPlan
from hive_subagent.host.merge_operations import MergeOperations
from hive_subagent.host.ray.daemon import branches
from hive_subagent.host.ray.daemon.cluster import ClusterClient
from hive_subagent.host.ray.daemon.link import NodeClient
from hive_subagent.host.ray.daemon.placement import NodeAllocator
from hive_subagent.host.ray.daemon.reservation import RayReservation
from hive_subagent.host.ray.errors import HostUnreachableError, NodeNotFoundError
from hive_subagent.host.ray.messages import DaemonInfo
from hive_subagent.host.ray.node import environment
from hive_subagent.host.ray.node.host import NodeHost
from hive_subagent.merge import bases, targets
from hive_subagent.merge.message_hook import HookResult
from hive_subagent.processes.children import ProcessManager


class RayHost:
    def __init__(
        self,
        processes: ProcessManager,
        cluster: ClusterClient,
        get_settings: Callable[[], Settings],
    ) -> None:
        self._processes = processes
        self._cluster = cluster
        self._node_allocator = NodeAllocator(cluster, get_settings)
        self._local_merges = MergeOperations(processes, self._run_message_hook)

    async def plan_start(self, request: Start, source_location: WorkLocation | None) -> StartPlan:
        host = (
            source_location.host
            if source_location
            else await self._node_allocator.assign_node(request.name, request.dir)
        )
        will_start = False
        try:
            node_client = await self._cluster.get_node_client(host)
            # Whether the target is on the node or here depends on the planned worktree.
            no_delivery = {"auto_merge": False, "pull_request": False, "into": None}
            node_request = request.model_copy(update=no_delivery)
            plan = await node_client.call_host(NodeHost.plan_start, node_request, source_location)
            if plan.location.worktree:
                plan = await self._plan_delivery(node_client, request, plan)
            will_start = not request.dry_run
            return replace(plan, location=replace(plan.location, host=host))
        finally:
            if not will_start:
                self._node_allocator.remove_assignment(request.name)

    async def require_reachable(self, location: WorkLocation) -> None:
        await self._cluster.get_node_client(location.host)

    @asynccontextmanager
    async def reserve_capacity(
        self, agent: Subagent, on_waiting: Callable[[str], None]
    ) -> AsyncIterator[RayReservation]:
        assert agent.location.host
        set_busy = partial(self._node_allocator.set_busy, agent.name, agent.location.host)
        set_busy(True)
        try:
            node_client = await self._cluster.get_node_client(agent.location.host)
            with node_client.fail_on_disconnect():
                async with self._node_allocator.reserve_capacity(
                    node_client, agent.name, on_waiting
                ):
                    yield RayReservation(self._processes, node_client, set_busy)
        finally:
            self._node_allocator.remove_assignment(agent.name)

    def prestart_process(self, template_agent: Subagent) -> AbstractAsyncContextManager[None]:
        """Prestart nothing, since the next subagent may go to any node."""
        return nullcontext()

    async def resolve_ref(self, agent: Subagent, ref: str) -> str:
        """The commit is sent to the node when it is merged into the worktree."""
        node_client = await self._cluster.get_node_client(agent.location.host)
        if not (clone := await branches.find_local_repository(self._processes, node_client, agent)):
            return await node_client.call_host(NodeHost.resolve_ref, agent, ref)
        return await self._processes.run_job(partial(targets.resolve_onto_commit, clone, ref))

    async def plan_merge(self, agent: Subagent, request: Merge) -> MergeTarget:
        node_client = await self._cluster.get_node_client(agent.location.host)
        if not (clone := await branches.find_local_repository(self._processes, node_client, agent)):
            return replace(
                await node_client.call_host(NodeHost.plan_merge, agent, request), on_node=True
            )
        return await self._processes.run_job(partial(targets.plan_merge, clone, agent, request))

    async def plan_base(self, agent: Subagent, refs: Sequence[str]) -> BasePlan:
        node_client = await self._cluster.get_node_client(agent.location.host)
        if not (clone := await branches.find_local_repository(self._processes, node_client, agent)):
            return await node_client.call_host(NodeHost.plan_base, agent, refs)
        location, conflicting_refs = await self._processes.run_job(
            partial(bases.plan_base, clone, agent, refs)
        )
        await self._send_base(node_client, clone, location)
        await node_client.call_host(NodeHost.pin_base, location)
        return BasePlan(location, conflicting_refs)

    async def get_target_tip(self, agent: Subagent) -> str:
        if node_client := await self._find_target_node(agent):
            return await node_client.call_host(NodeHost.get_target_tip, agent)
        return await self._local_merges.get_target_tip(agent)

    async def build_candidate(self, agents: Sequence[Subagent], parent: str) -> CandidatePlan:
        if node_client := await self._find_target_node(agents[0]):
            return await node_client.call_host(NodeHost.build_candidate, agents, parent)
        return await self._local_merges.build_candidate(agents, parent)

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> CommandEnded:
        async with self._prepare_check(agent, commit) as node_client:
            return await node_client.call_host(
                NodeHost.run_check, agent, commit, base, is_background
            )

    async def land_candidate(
        self, agents: Sequence[Subagent], candidate: Candidate
    ) -> dict[str, MergeCompleted] | MergeBlocked | None:
        if node_client := await self._find_target_node(agents[0]):
            return await node_client.call_host(NodeHost.land_candidate, agents, candidate)
        return await self._local_merges.land_candidate(agents, candidate)

    async def is_candidate_outdated(self, agents: Sequence[Subagent], candidate: Candidate) -> bool:
        if node_client := await self._find_target_node(agents[0]):
            return await node_client.call_host(NodeHost.is_candidate_outdated, agents, candidate)
        return await self._local_merges.is_candidate_outdated(agents, candidate)

    async def discard_candidate(self, agent: Subagent) -> None:
        with suppress(HostUnreachableError):  # `finish_run` or a removal discards it later
            if node_client := await self._find_target_node(agent):
                await node_client.call_host(NodeHost.discard_candidate, agent)
            else:
                await self._local_merges.discard_candidate(agent)

    async def is_checkout_blocked(self, agent: Subagent) -> bool:
        if node_client := await self._find_target_node(agent):
            return await node_client.call_host(NodeHost.is_checkout_blocked, agent)
        return await self._local_merges.is_checkout_blocked(agent)

    async def recreate_workspace(self, agent: Subagent) -> None:
        node_client = await self._cluster.get_node_client(agent.location.host)
        await node_client.call_host(NodeHost.recreate_workspace, agent)

    async def finish_run(self, agent: Subagent) -> RunFinished:
        if node_client := await self._find_target_node(agent):
            return await node_client.call_host(NodeHost.finish_run, agent)
        completed_merge = await self._local_merges.recover_completed_merge(agent)
        try:
            node_client = await self._cluster.get_node_client(agent.location.host)
            finished = await node_client.call_host(
                NodeHost.finish_workspace, agent, completed_merge
            )
        except HostUnreachableError as error:
            if not (completed_merge or isinstance(_get_final_outcome(agent), Merged)):
                raise
            note = f"Its directory could not be deleted: {error.message}"
            return RunFinished(notes=(note,), completed_merge=completed_merge)
        if not agent.location.worktree or not finished.changes:
            return finished
        notes, _ = await branches.replicate_branch(self._processes, node_client, agent)
        return replace(finished, notes=(*notes, *finished.notes))

    async def get_diff(self, agent: Subagent, request: Diff) -> DiffPage:
        node_client = await self._cluster.get_node_client(agent.location.host)
        return await node_client.call_host(NodeHost.get_diff, agent, request)

    async def restore_checkpoint(self, agent: Subagent, request: Restore) -> RestoreResult:
        node_client = await self._cluster.get_node_client(agent.location.host)
        return await node_client.call_host(NodeHost.restore_checkpoint, agent, request)

    async def list_states(self, agent: Subagent) -> list[SavedState]:
        node_client = await self._cluster.get_node_client(agent.location.host)
        return await node_client.call_host(NodeHost.list_states, agent)

    async def delete_subagent_data(self, agent: Subagent, force: bool) -> None:
        worktree, owner, replica = agent.location.worktree, agent.session_id, None
        try:
            node_client = await self._cluster.get_node_client(agent.location.host)
            replica = worktree and await branches.find_branch_replica(
                self._processes, node_client, worktree, owner
            )
            merged, losses = [], []
            if replica and not force:
                merged = await self._processes.run_job(
                    partial(replica.list_merged_commits, agent.last_merge)
                )
                losses = await self._processes.run_job(replica.list_losses)
            await node_client.call_host(NodeHost.delete_subagent_data, agent, force, merged, losses)
        except NodeNotFoundError as error:
            if not force:  # with force, the name is freed even if its node never returns
                raise UnavailableError(
                    f"{error.message} Or pass force to free the name and leave its files there."
                ) from None
        self._node_allocator.remove_assignment(agent.name)
        await self._local_merges.discard_candidate(agent)
        if worktree:
            directory = replica.branch.repository.root if replica else Path(worktree.checkout)
            await self._processes.run_job(
                partial(branches.delete_branch_replica, directory, worktree.branch, owner)
            )

    async def find_subagent(self, name: str) -> tuple[str, WorkLocation] | None:
        nodes = await self._node_allocator.list_worker_nodes()
        results = await self._node_allocator.query_nodes(
            nodes,
            lambda node_client: node_client.call_host(NodeHost.find_subagent, name),
            f"knows {name!r}",
        )
        for node, (session_id, location) in results.items():
            return session_id, replace(location, host=node.name)
        return None

    async def _plan_delivery(
        self, node_client: NodeClient, request: Start, plan: StartPlan
    ) -> StartPlan:
        """Add the target, which is in the clone on the daemon's machine if there is one."""
        location = plan.location
        assert location.worktree
        if replica := await branches.find_branch_replica(
            self._processes, node_client, location.worktree, ""
        ):
            await self._processes.run_job(replica.require_branch_available)
        if not (request.auto_merge or request.pull_request or request.into):
            return plan
        if replica:
            clone = replica.branch.repository
            target, location = await self._processes.run_job(
                partial(targets.plan_delivery, clone, request, location)
            )
            if location.worktree != plan.location.worktree and not request.dry_run:
                await self._send_base(node_client, clone, location)
        else:
            target, location = await node_client.call_host(
                NodeHost.plan_delivery, request, location
            )
            target = target and replace(target, on_node=True)
        return replace(plan, location=location, merge_target=target)

    async def _send_base(
        self, node_client: NodeClient, clone: Repository, location: WorkLocation
    ) -> None:
        worktree = location.worktree
        assert worktree
        await branches.send_commit(self._processes, node_client, worktree, clone, worktree.base)

    async def _find_target_node(self, agent: Subagent) -> NodeClient | None:
        """Return the node of `agent` if the target of its merge is there."""
        is_on_node = agent.run.merge and agent.run.merge.target.on_node
        return await self._cluster.get_node_client(agent.location.host) if is_on_node else None

    async def _run_message_hook(
        self, agent: Subagent, commit: str, messages: Sequence[str]
    ) -> HookResult:
        async with self._prepare_check(agent, commit) as node_client:
            return await node_client.call_host(NodeHost.run_message_hook, agent, commit, messages)

    @asynccontextmanager
    async def _prepare_check(self, agent: Subagent, commit: str) -> AsyncIterator[NodeClient]:
        """Yield the node of `agent` once it has `commit`, and capacity to run a command."""
        node_client = await self._cluster.get_node_client(agent.location.host)
        await branches.provide_commit(self._processes, node_client, agent, commit)
        with node_client.fail_on_disconnect():
            async with self._node_allocator.reserve_check_capacity(node_client, agent.name):
                yield node_client


def _get_final_outcome(agent: Subagent) -> Outcome:
    assert isinstance(agent.run.phase, Finishing)
    return agent.run.phase.outcome


@asynccontextmanager
async def open_ray_host(
    processes: ProcessManager, home: Home, get_settings: Callable[[], Settings], url: str
) -> AsyncIterator[RayHost]:
    """It starts no process and opens no connection until there is a `ray_address`."""
    daemon = DaemonInfo(
        home.daemon_id,
        __version__,
        home.path,
        urlsplit(url).port or 0,
        environment.list_ray_token_paths(),
    )
    # `verify` would load certificates that plain HTTP on loopback has no use for.
    client = httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=60)
    async with client, anyio.create_task_group() as tasks:
        cluster = ClusterClient(tasks, daemon, get_settings, client)
        tasks.start_soon(cluster.connect_eagerly)
        try:
            yield RayHost(processes, cluster, get_settings)
        finally:
            tasks.cancel_scope.cancel()
