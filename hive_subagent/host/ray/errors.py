"""The errors of a cluster, as opposed to bugs in the daemon."""

from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.events import ErrorOccurred
from hive_subagent.execution.errors import RunError


class RayCallError(Exception):
    """Ray, or the driver, could not carry out a call. The message gives the reason."""


class TokenRejectedError(RayCallError):
    pass


class HostUnreachableError(UnavailableError, RunError):
    """Refuses a call or ends a run. A run's summary omits `hint`, since it has its own."""

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(f"{problem}. {hint}")
        self.event = ErrorOccurred("host", problem)


class ClusterDownError(HostUnreachableError):
    def __init__(self, address: str, reason: object) -> None:
        super().__init__(
            f"the Ray cluster at {address} cannot be reached ({reason})",
            "Check that its head is up and that this machine is one of its nodes, then try again.",
        )


class NodeNotFoundError(HostUnreachableError):
    def __init__(self, name: str) -> None:
        super().__init__(f"its node {name} is not in the Ray cluster", "Start Ray there again.")


class NodeLostError(HostUnreachableError):
    def __init__(self, name: str, reason: object) -> None:
        super().__init__(f"the Ray node {name} was lost ({reason})", "Try again when it is back.")
        self.reason = reason
