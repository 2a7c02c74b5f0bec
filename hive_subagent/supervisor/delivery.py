"""The interface between a worker and whatever brings a subagent's branch into its target."""

from typing import Protocol

from hive_subagent.core.records import Subagent
from hive_subagent.core.run import MergeTarget


class Delivery(Protocol):
    """The merge queue, or a pull request. It reports its progress by recording events."""

    async def deliver_branch(self, agent: Subagent) -> None:
        """Work on the delivery of `agent`, whose `run.merge` is set.

        The worker cancels this once the record calls for another action. It is called again after
        each fix by the model and after a restart, so it must be idempotent. On exit, even by
        cancellation, nothing that it started is still running.
        """


class ForgeDelivery(Delivery, Protocol):
    async def fetch_upstream(self, target: MergeTarget) -> str:
        """Fetch the upstream of `target`, and return its remote-tracking ref.

        Raises HiveError if it has no usable forge, and UnavailableError during an outage.
        """
