"""The Ray driver: a child of the daemon that makes its calls to Ray, and decides nothing.

A driver blocks, takes over signals, and exits when it loses its cluster, so it cannot be the
daemon. It owns every actor and placement group, and Ray frees them all when it ends.
"""

import asyncio
import logging
import os
import socket
import sys
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup

from hive_subagent.core.errors import HiveError, get_first_exception
from hive_subagent.core.text import format_single_line
from hive_subagent.execution.errors import RunError
from hive_subagent.host.ray import pipe
from hive_subagent.host.ray.errors import RayCallError, TokenRejectedError
from hive_subagent.host.ray.messages import DaemonInfo, RayNode, Resources
from hive_subagent.host.ray.node.actor import Actor

NAME_LABEL = "hive-subagent/name"
_ACTOR_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    "max_concurrency": 100_000,  # each live process holds a call open
    "concurrency_groups": {"stream": 1},  # an event loop that a full outbox does not block
    "enable_task_events": False,
    "runtime_env": {
        "env_vars": {
            # Or a dying actor kills its reaper, which must end the grandchildren.
            "RAY_kill_child_processes_on_worker_exit": "false",
            "RAY_worker_niceness": "0",  # subagents would inherit Ray's 15
        }
    },
}
# Ray has no public name for back-pressure. tests/cluster/test_calls.py fails if this one changes.
_STREAM_OPTIONS = {"concurrency_group": "stream", "_generator_backpressure_num_objects": 1}


class RayDriver:
    """The daemon chooses the `key` of each actor, call and placement group."""

    def __init__(self) -> None:
        self._actor_class: Any = ray.remote(**_ACTOR_OPTIONS)(Actor)
        self._actors: dict[str, Any] = {}
        self._streams: dict[str, AsyncIterator[list[bytes]]] = {}
        self._calls: dict[str, Any] = {}
        self._placement_groups: dict[str, tuple[PlacementGroup, asyncio.Future[object]]] = {}
        # For what blocks on the head. One thread keeps a release ahead of the next reservation.
        self._thread_pool = ThreadPoolExecutor(1)

    async def join_cluster(self, address: str) -> None:
        try:
            await asyncio.to_thread(
                ray.init, address, logging_level=logging.ERROR, log_to_driver=False
            )
        except AuthenticationError as error:
            raise TokenRejectedError(
                format_single_line(str(error).partition("\n")[0], 300)
            ) from None
        except Exception as error:
            raise RayCallError(_format_error_reason(error)) from None

    async def list_nodes(self) -> list[RayNode]:
        ray_nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
        if ray.get_runtime_context().get_node_id() not in (node["NodeID"] for node in ray_nodes):
            os._exit(1)  # a driver is of no use without the node that it joined by
        nodes_by_name = defaultdict(list)
        for node in ray_nodes:
            nodes_by_name[node["Labels"].get(NAME_LABEL) or node["NodeManagerHostname"]].append(
                node
            )
        return [
            RayNode(
                name, frozenset(node["NodeID"] for node in entries), _get_max_resources(entries)
            )
            for name, entries in sorted(nodes_by_name.items())
        ]

    async def start_actor(self, key: str, node: RayNode, daemon_info: DaemonInfo) -> None:
        def create_actor() -> None:
            actor_class = self._actor_class.options(label_selector=_build_node_selector([node]))
            actor = self._actors[key] = actor_class.remote(node.name, daemon_info)
            self._streams[key] = _iter_batches(actor)

        await asyncio.wrap_future(self._thread_pool.submit(create_actor))

    async def kill_actor(self, key: str) -> None:
        def terminate_actor() -> None:
            ray.kill(self._actors.pop(key))
            del self._streams[key]

        self._thread_pool.submit(terminate_actor)

    async def serve_actor(self, key: str) -> None:
        await self._actors[key].serve_host.remote()

    async def call_actor(self, actor_key: str, key: str, *args: object) -> object:
        self._calls[key] = self._actors[actor_key].call_host.remote(*args)
        try:
            return await self._calls[key]
        finally:
            del self._calls[key]

    async def cancel_call(self, key: str) -> None:
        """`call_actor` then ends, once the actor's method has cleaned up."""
        if key in self._calls:
            ray.cancel(self._calls[key], recursive=False)

    async def read_batch(self, actor_key: str) -> list[bytes]:
        return await anext(self._streams[actor_key])

    async def create_placement_group(
        self, key: str, nodes: list[RayNode], resources: Resources
    ) -> None:
        """A placement group holds resources without a process."""
        loop = asyncio.get_running_loop()
        bundle = {"CPU": resources.cpus, "memory": resources.memory_mb << 20}

        def create_group() -> None:
            group = ray.util.placement_group(
                [bundle], bundle_label_selector=[_build_node_selector(nodes)]
            )
            self._placement_groups[key] = (
                group,
                asyncio.wrap_future(group.ready().future(), loop=loop),
            )

        await asyncio.wrap_future(self._thread_pool.submit(create_group))

    async def wait_for_placement_group(self, key: str, timeout_s: float) -> str | None:
        """Return the id of the node that granted the group, or None if none has the resources."""
        group, ready = self._placement_groups[key]
        while True:
            was_ready, _ = await asyncio.wait([ready], timeout=timeout_s)
            group_info = await asyncio.to_thread(ray.util.placement_group_table, group)
            if group_info["state"] == "CREATED":
                return str(group_info["bundles_to_node_id"][0])
            if was_ready:
                raise RayCallError("Ray revoked the resources that it had granted")
            if group_info["stats"]["scheduling_state"] in ("NO_RESOURCES", "INFEASIBLE"):
                return None

    async def remove_placement_group(self, key: str) -> None:
        loop = asyncio.get_running_loop()

        def remove_group() -> None:
            group, ready = self._placement_groups.pop(key)
            loop.call_soon_threadsafe(ready.cancel)
            ray.util.remove_placement_group(group)

        self._thread_pool.submit(remove_group)


async def _iter_batches(actor: Any) -> AsyncIterator[list[bytes]]:
    while True:
        async for batch in actor.stream_batches.options(**_STREAM_OPTIONS).remote():
            yield await batch


def _build_node_selector(nodes: Iterable[RayNode]) -> dict[str, str]:
    return {
        "ray.io/node-id": f"in({','.join(node_id for node in nodes for node_id in node.node_ids)})"
    }


def _get_max_resources(ray_nodes: list[dict[str, Any]]) -> Resources:
    cpus, memory_bytes = (
        max(node["Resources"].get(key, 0) for node in ray_nodes) for key in ("CPU", "memory")
    )
    return Resources(cpus, int(memory_bytes) >> 20)


def _format_error_reason(error: BaseException) -> str:
    lines = str(error).strip().splitlines()  # ids and a traceback, then the reason
    return format_single_line(lines[-1], 250) if lines else type(error).__name__


def _convert_error(error: Exception) -> BaseException:
    """Return an equivalent of `error` that the daemon can unpickle without importing Ray."""
    cause: BaseException = error
    if isinstance(error, RayTaskError):  # the actor's method raised it
        cause = error.cause
    elif isinstance(error, RayError | OSError):
        cause = RayCallError(_format_error_reason(error))
    if isinstance(cause, BaseExceptionGroup):
        cause = get_first_exception(cause)
    if isinstance(cause, HiveError | RunError | RayCallError | OSError):
        return cause
    bug = RuntimeError(repr(cause))
    bug.add_note("".join(traceback.format_exception(error)))
    return bug


async def _serve_requests(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    driver = RayDriver()

    async def handle_request(request_id: int, method: str, args: tuple[object, ...]) -> None:
        try:
            pipe.write_message(writer, request_id, await getattr(driver, method)(*args))
        except Exception as error:
            pipe.write_message(writer, request_id, _convert_error(error))

    async with asyncio.TaskGroup() as tasks:
        async for call in pipe.read_messages(reader):
            tasks.create_task(handle_request(*call))
        os._exit(0)  # the daemon is gone, and an orderly exit would wait for the cluster


if __name__ == "__main__":
    asyncio.run(_serve_requests(socket.socket(fileno=sys.stdin.fileno())))
