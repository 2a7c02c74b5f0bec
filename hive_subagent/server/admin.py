"""The operations on the daemon itself, rather than on a subagent."""

import os
from typing import Literal, NotRequired, Protocol, TypedDict

from hive_subagent import __version__
from hive_subagent.api import requests
from hive_subagent.config import Config
from hive_subagent.core.states import State
from hive_subagent.core.validation import Request
from hive_subagent.supervisor.operations import Supervisor


class DaemonControls(Protocol):
    """The daemon's methods that the admin operations call."""

    config: Config

    def reload_config(self) -> None:
        """Reload config.toml. If it is invalid, keep the settings and raise InvalidInputError."""

    def request_shutdown(self, request: requests.Shutdown) -> None:
        """Begin the shutdown that `request` describes, and return without waiting for it."""


class ConfigHealth(TypedDict):
    valid: bool
    error: NotRequired[str]


class Health(TypedDict):
    status: Literal["ok", "draining"]
    version: str
    config: ConfigHealth


class Version(TypedDict):
    version: str


class Slots(TypedDict):
    """`held` counts the slots that runs hold; `asking`, those whose run awaits an approval."""

    held: int
    asking: int


class Overview(Health):
    pid: int
    max_running: int
    slots: Slots
    counts: dict[State, int]


class AdminOperations:
    def __init__(self, supervisor: Supervisor, controls: DaemonControls) -> None:
        self._supervisor = supervisor
        self._controls = controls

    async def get_health(self, _: Request) -> Health:
        error = self._controls.config.error
        return Health(
            status="draining" if self._supervisor.is_draining else "ok",
            version=__version__,
            config=ConfigHealth(valid=False, error=error) if error else ConfigHealth(valid=True),
        )

    async def get_version(self, _: Request) -> Version:
        return Version(version=__version__)

    async def get_overview(self, request: Request) -> Overview:
        active_runs = [
            agent.run
            for agent in self._supervisor.store.live_subagents.values()
            if agent.run.is_working
        ]
        return {
            **await self.get_health(request),
            "pid": os.getpid(),
            "max_running": self._controls.config.settings.max_running,
            "slots": Slots(
                held=len(active_runs),
                asking=sum(bool(run.pending_approvals) for run in active_runs),
            ),
            "counts": self._supervisor.store.journal.count_by_state(),
        }

    async def reload_config(self, request: Request) -> Health:
        self._controls.reload_config()
        return await self.get_health(request)

    async def request_shutdown(self, request: requests.Shutdown) -> Health:
        self._controls.request_shutdown(request)
        return await self.get_health(request)
