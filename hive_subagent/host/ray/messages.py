"""The values that travel between the daemon, the driver and a node."""

from dataclasses import dataclass
from pathlib import Path

from hive_subagent.core.events import ProcessEvent


@dataclass(frozen=True)
class Resources:
    cpus: float
    memory_mb: int

    def can_satisfy(self, other: Resources) -> bool:
        return self.cpus >= other.cpus and self.memory_mb >= other.memory_mb

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory_mb)

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU{'s' * (self.cpus != 1)} and {self.memory_mb} MB"


@dataclass(frozen=True)
class RayNode:
    """One machine, by a name that outlasts its restarts."""

    name: str
    # Ray's ids, which do not. After a restart Ray lists the old one too, for some seconds.
    node_ids: frozenset[str]
    capacity: Resources


@dataclass(frozen=True)
class DaemonInfo:
    """All that a node is told of the daemon, besides its settings."""

    id: str
    version: str
    home: Path
    port: int
    private_paths: tuple[Path, ...]  # hidden on a node too, since that may be the same machine


@dataclass(frozen=True)
class ProcessReport:
    process_key: int
    report: ProcessEvent | None  # None comes last, once the process is gone


@dataclass(frozen=True)
class SignalRequest:
    request_id: int
    path: str
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class SignalResponse:
    body: bytes
    status_code: int
    headers: dict[str, str]
