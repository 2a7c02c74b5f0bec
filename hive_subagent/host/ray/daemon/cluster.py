"""The daemon's client of the cluster. It joins on demand, and again after a disconnect."""

from collections.abc import Callable
from contextlib import suppress

import anyio
import httpx2
from anyio.abc import TaskGroup

from hive_subagent.config import Settings
from hive_subagent.host.ray.connection import DriverConnection
from hive_subagent.host.ray.daemon.link import NodeClient
from hive_subagent.host.ray.errors import (
    ClusterDownError,
    HostUnreachableError,
    NodeLostError,
    NodeNotFoundError,
    RayCallError,
)
from hive_subagent.host.ray.messages import DaemonInfo, RayNode

RESPONSE_TIMEOUT_S = 5


class ClusterClient:
    def __init__(
        self,
        tasks: TaskGroup,
        daemon_info: DaemonInfo,
        get_settings: Callable[[], Settings],
        http_client: httpx2.AsyncClient,
    ) -> None:
        self._task_group = tasks
        self._daemon_info = daemon_info
        self._get_settings = get_settings
        self._http_client = http_client
        self._connection: DriverConnection | None = None
        self._node_clients: dict[str, NodeClient] = {}

    async def connect_eagerly(self) -> None:
        """Join before the first call, so that the log shows any connection error."""
        with suppress(HostUnreachableError):
            await self.get_connection()

    async def get_connection(self) -> DriverConnection:
        """Return the open connection. Concurrent callers share one attempt to join."""
        if not (address := self._get_settings().ray_address):
            raise HostUnreachableError(
                "it lives on a Ray node, and ray_address is not set", "Set it again."
            )
        connection = self._connection
        if connection and connection.address != address:
            connection.close(ClusterDownError(connection.address, "ray_address was changed"))
        if not connection or connection.error:
            connection = self._connection = DriverConnection(address)
            self._node_clients = {}
            self._task_group.start_soon(connection.run)
        await connection.join_finished.wait()
        if connection.error:
            raise connection.error.with_traceback(None)
        return connection

    async def list_nodes(self) -> list[RayNode]:
        connection = await self.get_connection()
        try:
            with anyio.fail_after(RESPONSE_TIMEOUT_S):
                return list(await connection.call_driver("list_nodes"))
        except (TimeoutError, RayCallError) as error:
            cluster_error = ClusterDownError(
                connection.address, str(error) or f"no answer within {RESPONSE_TIMEOUT_S} s"
            )
        # A driver waits a minute for its head, and cannot follow it to a new cluster. But runs
        # need no head, so while a node still answers, the decision is left to Ray.
        if all(
            node_client.error or not node_client.ready.is_set()
            for node_client in self._node_clients.values()
        ):
            connection.close(cluster_error)
        raise cluster_error

    async def get_node(self, name: str) -> RayNode:
        for node in await self.list_nodes():
            if node.name == name:
                return node
        raise NodeNotFoundError(name)

    async def get_node_client(self, name: str | None) -> NodeClient:
        assert name
        while True:
            connection = await self.get_connection()
            if not (node_client := self._node_clients.get(name)) or node_client.error:
                node = await self.get_node(name)
                if self._node_clients.get(name) is not node_client or connection.error:
                    continue  # another caller was faster, or the cluster was joined anew
                node_client = self._node_clients[name] = NodeClient(
                    connection, node, self._get_settings, self._http_client
                )
                self._task_group.start_soon(node_client.run, self._daemon_info)
            try:
                with node_client.fail_on_disconnect():
                    await node_client.ready.wait()
                return node_client
            except NodeLostError:
                # Ray may have sent the actor to the id that the node had before a restart.
                if node_client.node.node_ids <= (await self.get_node(name)).node_ids:
                    raise
