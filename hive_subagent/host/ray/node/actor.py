"""The Ray actor: one for each daemon on each node, shared by its subagents there."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import ray

from hive_subagent import __version__
from hive_subagent.config import Settings
from hive_subagent.host.ray.messages import DaemonInfo
from hive_subagent.host.ray.node import environment
from hive_subagent.host.ray.outbox import Outbox

if TYPE_CHECKING:
    from hive_subagent.host.ray.node.host import NodeHost

# Ray keeps a record of each item until its generator ends, so the driver is made to start another.
_BATCHES_PER_STREAM = 100


class Actor:
    _host: NodeHost

    def __init__(self, name: str, daemon_info: DaemonInfo) -> None:
        if daemon_info.version != __version__:
            raise RuntimeError(f"it has hive-subagent {__version__}, not {daemon_info.version}")
        self._node_name = name
        self._daemon_info = daemon_info
        self._outbox = Outbox()
        self._host_ready = asyncio.Event()
        self._settings_received = asyncio.Event()

    async def serve_host(self) -> None:
        """Keep the host open for as long as the actor lives."""
        # Here, since the driver imports this file too, and has no use for the rest.
        from hive_subagent.host.ray.node.host import open_node_host

        ray_temp_directory = Path(ray.get_runtime_context().get_temp_dir())
        denied_paths = (
            *self._daemon_info.private_paths,
            *environment.list_ray_token_paths(),
            ray_temp_directory,
        )
        environment.reset_worker_environment(Path(ray.__file__).parent)
        async with open_node_host(
            self._node_name, self._daemon_info, denied_paths, self._outbox
        ) as self._host:
            self._host_ready.set()
            await self._settings_received.wait()
            await self._host.run_maintenance()

    async def call_host(self, settings: Settings, method: str, *args: object) -> object:
        """Call a method of the NodeHost."""
        await self._host_ready.wait()
        self._host.settings = settings
        self._settings_received.set()
        # `ray.cancel` cancels this task in asyncio's way, which would break through shields and
        # abandon threads. A task group turns that into anyio's way, and waits for the clean-up.
        async with anyio.create_task_group() as tasks:
            call = tasks.start_soon(getattr(self._host, method), *args)
        return call.return_value

    async def stream_batches(self) -> AsyncIterator[list[bytes]]:
        """Yield batches of the outbox. Items that arrive during one read form the next."""
        for _ in range(_BATCHES_PER_STREAM):
            yield await asyncio.to_thread(self._outbox.pop_batch)
