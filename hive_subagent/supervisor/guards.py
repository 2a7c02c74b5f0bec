"""The preconditions and the locks that all mutating operations share."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from hive_subagent.config import Settings
from hive_subagent.core.errors import (
    ConflictError,
    InvalidInputError,
    UnavailableError,
)
from hive_subagent.core.options import Access
from hive_subagent.supervisor.queries import SHUTDOWN_MESSAGE
from hive_subagent.supervisor.store import Store


class CallGuard:
    def __init__(
        self,
        store: Store,
        get_settings: Callable[[], Settings],
        is_attached: Callable[[str], bool],
        port: int,
    ) -> None:
        self.is_draining = False  # no new run is accepted
        self.is_closed = False  # no prompt for a live run is either
        self._store = store
        self._get_settings = get_settings
        self._is_attached = is_attached
        self._port = port
        self._subagent_locks: dict[str, anyio.Event] = {}

    def check_open(self) -> None:
        if self.is_closed:
            raise UnavailableError(SHUTDOWN_MESSAGE)

    @asynccontextmanager
    async def lock_subagent(self, name: str) -> AsyncIterator[None]:
        """Serialize changes to `name`, and shield them from cancellation by a client disconnect."""
        while lock_released := self._subagent_locks.get(name):
            await lock_released.wait()
        self._subagent_locks[name] = anyio.Event()
        try:
            with anyio.CancelScope(shield=True):
                yield
        finally:
            self._subagent_locks.pop(name).set()

    def check_capacity(self) -> None:
        if self.is_draining:
            raise UnavailableError(SHUTDOWN_MESSAGE)
        settings = self._get_settings()
        capacity = settings.max_running + settings.max_queued
        agents = self._store.live_subagents.values()
        if (
            len(agents) >= capacity
            and sum(agent.run.state != "backing_off" for agent in agents) >= capacity
        ):
            raise UnavailableError(
                f"the queue is full ({settings.max_queued}). Wait for some to finish."
            )

    def check_ports(self, request: Access) -> None:
        if self._port in request.local_ports:
            raise InvalidInputError(
                f"local_ports: {self._port} is the daemon's own port. Leave it out."
            )

    def check_detached(self, name: str) -> None:
        if self._is_attached(name):
            raise ConflictError(
                f"{name!r} is open in `hive-subagent attach`. Try again when that ends."
            )
