"""Delivery as a pushed branch and a pull request."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Self

from hive_subagent.config import Settings
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import MergeTarget
from hive_subagent.host.interface import Host
from hive_subagent.processes.children import ProcessManager
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.store import Store

if TYPE_CHECKING:
    from hive_subagent.forges.connections import ConnectionPool


class PullRequestDelivery:
    """Implements ForgeDelivery. It imports the rest on first use, to keep start-up fast."""

    def __init__(
        self,
        store: Store,
        host: Host,
        check_limiter: CheckLimiter,
        processes: ProcessManager,
        get_settings: Callable[[], Settings],
    ) -> None:
        self._store, self._host, self._check_limiter = store, host, check_limiter
        self._processes, self._get_settings = processes, get_settings

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if "_connections" in vars(self):
            await self._connections.aclose()

    async def fetch_upstream(self, target: MergeTarget) -> str:
        connection = await self._connections.get_connection(target)
        await connection.fetch_base(may_reuse=True)
        return connection.upstream.tracking_ref

    async def deliver_branch(self, agent: Subagent) -> None:
        from hive_subagent.supervisor.pull_request_follower import PullRequestFollower

        await PullRequestFollower(
            agent.name,
            self._store,
            self._host,
            self._check_limiter,
            self._processes,
            self._connections,
        ).run()

    @cached_property
    def _connections(self) -> ConnectionPool:
        from hive_subagent.forges.connections import ConnectionPool

        return ConnectionPool(self._processes, self._get_settings)
