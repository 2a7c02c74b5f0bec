"""The daemon's connections to forges, which all subagents share."""

import math
from collections.abc import Callable
from functools import partial

import anyio

from hive_subagent.config import Settings
from hive_subagent.core.run import MergeTarget
from hive_subagent.forges.api_client import ApiClient
from hive_subagent.forges.gitea import GiteaForge
from hive_subagent.forges.github import GitHubForge
from hive_subagent.forges.interface import Forge
from hive_subagent.forges.remotes import ForgeAccount
from hive_subagent.forges.upstream import Transport, Upstream, find_upstream
from hive_subagent.processes.children import ProcessManager

# A burst of starts reuses a fetch for a multiple of its duration, up to MAX_REUSE_S.
REUSE_FACTOR = 3
MAX_REUSE_S = 5


class Connection:
    """The API and the git transport for one upstream."""

    def __init__(self, upstream: Upstream, client: ApiClient, processes: ProcessManager) -> None:
        forge_class = GitHubForge if upstream.account.type == "github" else GiteaForge
        self.upstream = upstream
        self.forge: Forge = forge_class(client, upstream.forge_repository)
        self.redact_token = client.redact_token
        self._client, self._processes = client, processes
        self._fetch_lock = anyio.Lock()
        self._base_tip = ""
        self._fetch_started_at = self._reusable_until = -math.inf

    async def fetch_base(self, *, may_reuse: bool = False) -> str:
        """Fetch the upstream, and return its tip. Concurrent callers share one fetch.

        Without `may_reuse`, that fetch begins after the call does.
        """
        requested_at = anyio.current_time()
        async with self._fetch_lock:
            if requested_at > (self._reusable_until if may_reuse else self._fetch_started_at):
                started_at = anyio.current_time()
                await self.forge.check_push_access()  # this also renews an expired token for git
                self._base_tip = await self.run_transfer(Transport.fetch_base)
                now = anyio.current_time()
                self._fetch_started_at = started_at
                self._reusable_until = now + min(MAX_REUSE_S, REUSE_FACTOR * (now - started_at))
            return self._base_tip

    async def run_transfer[T](self, transfer: Callable[[Transport], T]) -> T:
        transport = Transport(self.upstream, await self._client.get_token())
        return await self._processes.run_job(partial(transfer, transport))


class ConnectionPool:
    def __init__(self, processes: ProcessManager, get_settings: Callable[[], Settings]) -> None:
        self._processes, self._get_settings = processes, get_settings
        self._clients: dict[ForgeAccount, ApiClient] = {}
        self._connections: dict[Upstream, Connection] = {}

    async def get_connection(self, target: MergeTarget) -> Connection:
        """Return the connection for the upstream of `target`. Raises ForgeError if it has none."""
        forges = self._get_settings().forges
        upstream = await self._processes.run_job(partial(find_upstream, target, forges))
        if upstream not in self._connections:
            client = self.get_client(upstream.account)
            self._connections[upstream] = Connection(upstream, client, self._processes)
        return self._connections[upstream]

    def get_client(self, account: ForgeAccount) -> ApiClient:
        if account not in self._clients:
            self._clients[account] = ApiClient(account, self._processes)
        return self._clients[account]

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for client in self._clients.values():
                await client.aclose()
