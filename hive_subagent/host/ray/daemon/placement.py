"""Assigns each subagent to a node, and reserves its resources there through Ray."""

import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio

from hive_subagent.config import Settings
from hive_subagent.core.errors import NotFoundError, UnavailableError
from hive_subagent.core.text import format_single_line
from hive_subagent.host.ray.connection import DriverConnection
from hive_subagent.host.ray.daemon.cluster import RESPONSE_TIMEOUT_S, ClusterClient
from hive_subagent.host.ray.daemon.link import NodeClient
from hive_subagent.host.ray.errors import NodeLostError, RayCallError
from hive_subagent.host.ray.messages import RayNode, Resources
from hive_subagent.host.ray.node.host import NodeHost

STRAGGLER_TIMEOUT_S = 3  # for the other nodes, after the first usable answer
RESERVATION_TIMEOUT_S = 0.5  # Ray notices freed resources with a short delay
_CAPACITY_PROBE_TIMEOUT_S = 0.05


class NodeAllocator:
    def __init__(self, cluster: ClusterClient, get_settings: Callable[[], Settings]) -> None:
        self._cluster = cluster
        self._get_settings = get_settings
        self._selection_lock = anyio.Lock()
        # Each subagent's node, and whether it is busy. Ray knows neither which are about to
        # request resources, nor which would release them.
        self._assignments: dict[str, tuple[str, bool]] = {}
        self._reserved_hosts: dict[str, str] = {}  # by subagent name, while it holds resources
        self._shared_names: set[str] = set()  # those of them whose resources a check uses

    def set_busy(self, name: str, host: str, busy: bool) -> None:
        self._assignments[name] = host, busy

    def remove_assignment(self, name: str) -> None:
        self._assignments.pop(name, None)

    async def list_worker_nodes(self) -> list[RayNode]:
        """Return the nodes that accept work. An operator excludes a node by giving it no CPUs."""
        return [
            node
            for node in await self._cluster.list_nodes()
            if node.capacity.cpus or not self._get_requested_resources().cpus
        ]

    async def assign_node(self, name: str, directory: str) -> str:
        """Assign `name` to a node that has `directory`, until `remove_assignment`."""
        if not (nodes := await self.list_worker_nodes()):
            raise UnavailableError("no node of the Ray cluster has CPUs. Add one, then try again.")
        fitting_nodes = [
            node for node in nodes if node.capacity.can_satisfy(self._get_requested_resources())
        ]
        smaller_nodes = [node for node in nodes if node not in fitting_nodes]
        directory_text = format_single_line(directory, 300)
        for candidate_nodes in (fitting_nodes, smaller_nodes):
            if results := await self.query_nodes(
                candidate_nodes,
                lambda node_client: node_client.call_host(NodeHost.has_path, directory),
                f"has {directory_text}",
            ):
                async with self._selection_lock:
                    host = (await self._select_node(list(results))).name
                    self.set_busy(name, host, True)
                return host
        names = format_single_line(", ".join(node.name for node in nodes), 200)
        raise NotFoundError(
            f"dir {directory_text} does not exist on any Ray node with CPUs ({names})."
            " Create it on one, or name another."
        )

    async def query_nodes[T](
        self,
        nodes: Sequence[RayNode],
        query: Callable[[NodeClient], Awaitable[T | None]],
        condition: str,
    ) -> dict[RayNode, T]:
        """Return the non-empty results of `query`. Raise if there is none and a node failed."""
        results: dict[RayNode, T] = {}
        failures: list[str] = []

        async def query_node(node: RayNode) -> None:
            try:
                if result := await query(await self._cluster.get_node_client(node.name)):
                    results[node] = result
                    scope = tasks.cancel_scope
                    scope.deadline = min(scope.deadline, anyio.current_time() + STRAGGLER_TIMEOUT_S)
            except UnavailableError as error:
                reason = error.reason if isinstance(error, NodeLostError) else error.message
                failures.append(f"{node.name}: {reason}")

        async with anyio.create_task_group() as tasks:
            for node in nodes:
                tasks.start_soon(query_node, node)
        if failures and not results:
            reasons = format_single_line("; ".join(failures), 600)
            raise UnavailableError(
                f"no node that answers {condition} ({reasons}). Check that"
                " every node is up and has this version of hive-subagent[ray], then try again."
            )
        return {node: results[node] for node in nodes if node in results}

    @asynccontextmanager
    async def reserve_capacity(
        self, node_client: NodeClient, name: str, on_wait: Callable[[str], None]
    ) -> AsyncIterator[None]:
        """Hold the resources of subagent `name` on the node, once Ray grants them."""
        reported_reason, host = "", node_client.node.name

        def report_wait(node: RayNode, resources: Resources) -> bool:
            nonlocal reported_reason
            reason, fits = (
                _format_wait_reason(node, resources),
                node.capacity.can_satisfy(resources),
            )
            # Each call evicts one warm process, which may be on another node.
            if reason != reported_reason or (fits and (host, False) in self._assignments.values()):
                on_wait(reported_reason := reason)
            return False

        async with self._request_resources(node_client, report_wait):
            self._reserved_hosts[name] = host
            try:
                yield
            finally:
                self._reserved_hosts.pop(name, None)

    @asynccontextmanager
    async def reserve_check_capacity(
        self, node_client: NodeClient, name: str
    ) -> AsyncIterator[None]:
        """Hold resources on the node for a check of subagent `name`.

        If none are free, the check shares the reservation of `name` or of an idle process. Those
        may be held until the check has ended, so waiting for them could deadlock.
        """
        host, shared_name = node_client.node.name, ""

        def share_reservation(node: RayNode, resources: Resources) -> bool:
            nonlocal shared_name
            for other_name, other_host in self._reserved_hosts.items():
                is_usable = other_name == name or self._assignments.get(other_name) == (host, False)
                if other_host == host and is_usable and other_name not in self._shared_names:
                    self._shared_names.add(shared_name := other_name)
                    return True
            return False

        try:
            async with self._request_resources(node_client, share_reservation):
                yield
        finally:
            self._shared_names.discard(shared_name)

    @asynccontextmanager
    async def _request_resources(
        self, node_client: NodeClient, on_timeout: Callable[[RayNode, Resources], bool]
    ) -> AsyncIterator[None]:
        """Wait for a grant. If `on_timeout` returns True meanwhile, proceed without one."""
        is_waived = False
        try:
            while not is_waived and (resources := self._get_requested_resources()):
                node = await self._cluster.get_node(node_client.node.name)
                async with _open_placement_group(
                    node_client.connection, [node], resources
                ) as wait_for_grant:
                    # A reload may change the requested resources.
                    while not is_waived and resources == self._get_requested_resources():
                        if await wait_for_grant(RESERVATION_TIMEOUT_S):
                            yield
                            return
                        is_waived = on_timeout(node, resources)
        except RayCallError as error:
            raise NodeLostError(node_client.node.name, error) from None
        yield

    async def _select_node(self, nodes: list[RayNode]) -> RayNode:
        """Return the least busy of `nodes`, unless only another has free resources."""
        load = Counter(host for host, busy in self._assignments.values() if busy)
        least_busy_node = min(
            nodes, key=lambda node: (load[node.name] + 1) / (node.capacity.cpus or 1)
        )
        if len(nodes) > 1 and (resources := self._get_requested_resources()):
            connection = await self._cluster.get_connection()
            with anyio.move_on_after(RESPONSE_TIMEOUT_S), suppress(RayCallError):
                for candidate_nodes in ([least_busy_node], nodes):
                    async with _open_placement_group(
                        connection, candidate_nodes, resources
                    ) as wait_for_grant:
                        if node_id := await wait_for_grant(_CAPACITY_PROBE_TIMEOUT_S):
                            return next(
                                node for node in candidate_nodes if node_id in node.node_ids
                            )
        return least_busy_node

    def _get_requested_resources(self) -> Resources:
        return Resources(self._get_settings().ray_cpus, self._get_settings().ray_memory_mb)


@asynccontextmanager
async def _open_placement_group(
    connection: DriverConnection, nodes: list[RayNode], resources: Resources
) -> AsyncIterator[Callable[[float], Awaitable[str | None]]]:
    """Create a placement group, and yield `RayDriver.wait_for_placement_group` for it."""
    key = secrets.token_hex(8)
    try:
        await connection.call_driver("create_placement_group", key, nodes, resources)
        yield partial(connection.call_driver, "wait_for_placement_group", key)
    finally:
        connection.send_request("remove_placement_group", key)


def _format_wait_reason(node: RayNode, resources: Resources) -> str:
    if node.capacity.can_satisfy(resources):
        return f"waiting for {resources} to be free on {node.name}"
    return (
        f"it needs {resources} (ray_cpus, ray_memory_mb), and {node.name} has only {node.capacity}"
    )
