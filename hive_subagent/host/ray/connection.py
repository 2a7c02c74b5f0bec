"""The daemon's connection to Ray: one driver process, and the error that ended it."""

import asyncio
import importlib.util
import itertools
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import structlog

from hive_subagent.host.ray import pipe
from hive_subagent.host.ray.errors import (
    ClusterDownError,
    HostUnreachableError,
    RayCallError,
    TokenRejectedError,
)

PROBE_TIMEOUT_S = 3
JOIN_TIMEOUT_S = 30
DRIVER_MODULE = "hive_subagent.host.ray.driver"
_CONNECTION_CLOSED_MESSAGE = "the daemon's connection to Ray ended"
_DEFAULT_ENV = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call without a cluster would start one
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` it would upload its cwd, which is /
}

log = structlog.get_logger()


class DriverConnection:
    """Calls the methods of `RayDriver`, which start in the order of the calls."""

    _writer: asyncio.StreamWriter

    def __init__(self, address: str) -> None:
        self.address = address
        self.join_finished = anyio.Event()  # the join succeeded unless `error` is set
        self.error: HostUnreachableError | None = None
        self._cancel_scope = anyio.CancelScope()
        self._request_counter = itertools.count()
        self._pending_responses: dict[int, asyncio.Future[Any]] = {}

    async def run(self) -> None:
        try:
            with self._cancel_scope:
                await _probe_cluster(self.address)
                async with (
                    _open_driver() as (reader, self._writer),
                    anyio.create_task_group() as tasks,
                ):
                    tasks.start_soon(self._join_cluster)
                    async for request_id, value in pipe.read_messages(reader):
                        if response := self._pending_responses.pop(request_id, None):
                            response.set_result(value)
                    self._cancel_scope.cancel()
        except HostUnreachableError as error:
            self.close(error)
        except OSError as error:
            self.close(
                HostUnreachableError(f"Ray's driver cannot be started ({error})", "Try again.")
            )
        finally:
            self.close(ClusterDownError(self.address, _CONNECTION_CLOSED_MESSAGE))
        log.warning("ray.unavailable", error=self.error and self.error.message)

    def close(self, error: HostUnreachableError) -> None:
        self.error = self.error or error
        self._cancel_scope.cancel()
        self.join_finished.set()
        while self._pending_responses:
            self._pending_responses.popitem()[1].set_result(
                RayCallError(_CONNECTION_CLOSED_MESSAGE)
            )

    def send_request(self, method: str, *args: object) -> asyncio.Future[Any]:
        """Return a future of the result or the error of `method`. Awaiting it is optional."""
        request_id, response = (
            next(self._request_counter),
            asyncio.get_running_loop().create_future(),
        )
        if self.error:
            response.set_result(RayCallError(_CONNECTION_CLOSED_MESSAGE))
        else:
            pipe.write_message(self._writer, request_id, method, args)
            self._pending_responses[request_id] = response
        return response

    async def call_driver(self, method: str, *args: object) -> Any:
        return await await_response(self.send_request(method, *args))

    async def _join_cluster(self) -> None:
        try:
            with anyio.fail_after(JOIN_TIMEOUT_S):
                await self.call_driver("join_cluster", self.address)
            log.info("ray.joined", address=self.address)
            self.join_finished.set()
        except TokenRejectedError as error:
            problem = f"the Ray cluster at {self.address} does not accept the daemon's token"
            hint = "Copy the head's ~/.ray/auth_token to this machine, then try again."
            self.close(HostUnreachableError(f"{problem} ({error})", hint))
        except (TimeoutError, RayCallError) as error:
            self.close(
                ClusterDownError(
                    self.address, str(error) or f"not joined within {JOIN_TIMEOUT_S} s"
                )
            )


async def await_response(response: asyncio.Future[Any]) -> Any:
    """Return or raise the result of `response`. Cancellation leaves the future pending."""
    if isinstance(value := await asyncio.shield(response), Exception):
        raise value
    return value


async def _probe_cluster(address: str) -> None:
    """Raise HostUnreachableError at once for an `address` that Ray would retry for minutes."""
    if not importlib.util.find_spec("ray"):
        raise HostUnreachableError(
            "ray_address is set, but Ray is not installed",
            "Install hive-subagent[ray], or unset it.",
        )
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or parts.path:
        raise HostUnreachableError(
            f"ray_address is {address!r}",
            "Give the head as host:port, or auto. Ray Client (ray://) is not supported: join this"
            " machine with `ray start --address`.",
        )
    try:
        with anyio.fail_after(PROBE_TIMEOUT_S):
            await (await anyio.connect_tcp(host, port)).aclose()
    except OSError as error:
        reason = "no answer" if isinstance(error, TimeoutError) else error.__cause__ or error
        raise ClusterDownError(address, reason) from None


@asynccontextmanager
async def _open_driver() -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """Start the driver. It needs no reaper, since it exits when the daemon's socket closes."""
    daemon_socket, driver_socket = socket.socketpair()
    with daemon_socket, driver_socket:
        async with await anyio.open_process(
            [sys.executable, "-P", "-m", DRIVER_MODULE],
            stdin=driver_socket.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=None,
            cwd=os.sep,  # Ray puts it on every actor's import path
            env={**_DEFAULT_ENV, **os.environ},
            start_new_session=True,
        ) as process:
            driver_socket.close()
            reader, writer = await asyncio.open_connection(sock=daemon_socket, limit=1 << 20)
            try:
                yield reader, writer
            finally:
                writer.transport.abort()
                with suppress(ProcessLookupError):
                    process.kill()
