"""The daemon's client of one node's actor: it sends calls, and reads one stream of events."""

import asyncio
import itertools
import pickle
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import anyio
import httpx2
import structlog
from anyio.abc import ObjectReceiveStream, ObjectSendStream, TaskGroup

from hive_subagent.config import Settings
from hive_subagent.core.errors import get_first_exception
from hive_subagent.core.events import ProcessEvent
from hive_subagent.host.ray.connection import DriverConnection, await_response
from hive_subagent.host.ray.daemon import signals
from hive_subagent.host.ray.errors import NodeLostError, RayCallError
from hive_subagent.host.ray.messages import DaemonInfo, ProcessReport, RayNode, SignalRequest
from hive_subagent.host.ray.node.host import NodeHost

# An actor waits for its predecessor, which runs for another minute if its node was disconnected.
ACTOR_START_TIMEOUT_S = 90
CANCEL_TIMEOUT_S = 30  # a node that takes longer to stop a call is dropped, with all its calls

log = structlog.get_logger()


class NodeClient:
    def __init__(
        self,
        connection: DriverConnection,
        node: RayNode,
        get_settings: Callable[[], Settings],
        http_client: httpx2.AsyncClient,
    ) -> None:
        self.connection = connection
        self.node = node
        self.ready = anyio.Event()
        self.error: Exception | None = None  # the cause of the disconnect
        self._get_settings = get_settings
        self._http_client = http_client
        self._actor_key = secrets.token_hex(8)
        self._cancel_scopes: set[anyio.CancelScope] = set()
        self._process_counter = itertools.count()
        self._report_streams: dict[int, ObjectSendStream[ProcessEvent | None]] = {}
        self._claude_call_queue = asyncio.Queue[tuple[int, str, Sequence[object]]]()

    async def run(self, daemon_info: DaemonInfo) -> None:
        """Start the actor, and serve it until it is lost."""
        try:
            with self.fail_on_disconnect():
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._enforce_start_timeout)
                    await self.connection.call_driver(
                        "start_actor", self._actor_key, self.node, daemon_info
                    )
                    tasks.start_soon(self.connection.call_driver, "serve_actor", self._actor_key)
                    await self.call_host(NodeHost.has_path, "/")
                    self.ready.set()
                    tasks.start_soon(self._send_claude_calls)
                    await self._read_stream(tasks)
        except* Exception as errors:
            error = get_first_exception(errors)
            is_bug = self.ready.is_set() and not isinstance(error, RayCallError)
            self._mark_disconnected(error if is_bug else NodeLostError(self.node.name, error))
        finally:
            self.connection.send_request("kill_actor", self._actor_key)

    @contextmanager
    def fail_on_disconnect(self) -> Iterator[None]:
        """Cancel the block and raise `error` if the node disconnects."""
        if not self.error:
            with anyio.CancelScope() as scope:
                self._cancel_scopes.add(scope)
                try:
                    yield
                    return
                finally:
                    self._cancel_scopes.remove(scope)
        assert self.error
        raise self.error.with_traceback(None)

    async def call_host[T, *Args](
        self, method: Callable[[NodeHost, *Args], Awaitable[T]], *args: *Args
    ) -> T:
        """Call `method` on the node. Cancellation reaches it, and waits until it has stopped."""
        # A node needs neither `notify_command` nor `forges`, which may contain a secret.
        node_settings = self._get_settings().model_copy(
            update={"notify_command": None, "forges": {}}
        )
        key, method_name = secrets.token_hex(8), method.__name__
        with self.fail_on_disconnect():
            response = self.connection.send_request(
                "call_actor", self._actor_key, key, node_settings, method_name, *args
            )
            try:
                return cast(T, await await_response(response))
            except RayCallError as error:  # the method may still be running, so the actor must go
                raise self._mark_disconnected(NodeLostError(self.node.name, error)) from None
            finally:
                if not response.done() and not self.error:
                    await self._cancel_call(key, response)

    def enqueue_claude_call(self, process_key: int, method: str, *args: object) -> None:
        self._claude_call_queue.put_nowait((process_key, method, args))

    @contextmanager
    def register_process(self) -> Iterator[tuple[int, ObjectReceiveStream[ProcessEvent | None]]]:
        """Yield a process key for `NodeHost.run_claude`, and the stream of its events."""
        process_key = next(self._process_counter)
        sender, reports = anyio.create_memory_object_stream[ProcessEvent | None]()
        with reports, sender as self._report_streams[process_key]:
            try:
                yield process_key, reports
            finally:
                del self._report_streams[process_key]

    async def _enforce_start_timeout(self) -> None:
        with anyio.move_on_after(ACTOR_START_TIMEOUT_S):
            await self.ready.wait()
            return
        self._mark_disconnected(
            NodeLostError(
                self.node.name, f"its actor did not start within {ACTOR_START_TIMEOUT_S} s"
            )
        )

    async def _cancel_call(self, key: str, response: asyncio.Future[Any]) -> None:
        self.connection.send_request("cancel_call", key)
        with anyio.move_on_after(CANCEL_TIMEOUT_S, shield=True), self.fail_on_disconnect():
            await asyncio.wait([response])
        if not response.done():
            self._mark_disconnected(
                NodeLostError(self.node.name, f"it did not stop a job within {CANCEL_TIMEOUT_S} s")
            )

    async def _send_claude_calls(self) -> None:
        """Send calls one at a time, since an async actor may run its calls in any order."""
        while True:
            await self.call_host(NodeHost.call_claude, *await self._claude_call_queue.get())

    async def _read_stream(self, tasks: TaskGroup) -> None:
        while True:
            for data in await self.connection.call_driver("read_batch", self._actor_key):
                item: ProcessReport | SignalRequest = pickle.loads(data)
                if isinstance(item, SignalRequest):
                    tasks.start_soon(self._handle_signal_request, item)
                elif reports := self._report_streams.get(item.process_key):
                    with suppress(anyio.BrokenResourceError):  # its run has stopped listening
                        await reports.send(item.report)

    async def _handle_signal_request(self, signal: SignalRequest) -> None:
        response = await signals.forward_signal(self._http_client, signal)
        await self.call_host(NodeHost.respond_to_signal, signal.request_id, response)

    def _mark_disconnected(self, error: Exception) -> Exception:
        """Record the disconnect, and return the first error that caused one."""
        if not self.error:
            log.warning("node.lost", host=self.node.name, why=str(error))
            self.error = error
        for scope in self._cancel_scopes:
            scope.cancel()
        return self.error
