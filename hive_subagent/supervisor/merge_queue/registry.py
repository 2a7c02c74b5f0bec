"""The Delivery for local merges. It routes each change of a record to its merge queue."""

from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from hive_subagent.api.merge_queues import MergeQueues, build_queue_view
from hive_subagent.core import events, merge_order
from hive_subagent.core.merge_order import QueueKey
from hive_subagent.core.records import Subagent
from hive_subagent.core.validation import Request
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.merge_queue.queue import MergeQueue
from hive_subagent.supervisor.notifier import ChangeNotifier
from hive_subagent.supervisor.store import Store

CHECKOUT_POLL_S = 2


class MergeQueueRegistry:
    def __init__(
        self,
        store: Store,
        host: Host,
        limiter: CheckLimiter,
        tasks: TaskGroup,
        is_draining: Callable[[], bool],
    ) -> None:
        self._store = store
        self._host = host
        self._create_queue = partial(MergeQueue, store, host, limiter, tasks, is_draining)
        self._queues: dict[QueueKey, MergeQueue] = {}
        self._keys_by_name: dict[str, QueueKey] = {}
        self._poll_lock = anyio.Lock()  # many blocked merges must not saturate the machine

    def start_queues(self) -> None:
        """Follow the records from now on. Call it once those of the last daemon are recovered."""
        self._store.add_observer(self._on_change)

    async def get_queues(self, _: Request) -> MergeQueues:
        entry_lists = (list(queue.entries.values()) for queue in self._queues.values())
        return MergeQueues(queues=[build_queue_view(agents) for agents in entry_lists if agents])

    async def deliver_branch(self, agent: Subagent) -> None:
        """Wait while the queue works. If the user's files block `agent`, poll until they do not."""
        notifier, queue = ChangeNotifier(), self._queues[self._keys_by_name[agent.name]]
        try:
            with self._store.register_listener([agent.name], lambda *_: notifier.notify_all()):
                while True:
                    if (agent := self._store.get_subagent(agent.name)).run.is_stalled:
                        await self._poll_checkout(agent)
                    else:
                        await notifier.wait()
        finally:
            with anyio.CancelScope(shield=True):
                await queue.wait_until_unused(agent.name)
                if agent.name in self._keys_by_name:  # otherwise the end of its run does that
                    await self._host.discard_candidate(agent)

    async def _poll_checkout(self, agent: Subagent) -> None:
        await anyio.sleep(CHECKOUT_POLL_S)
        async with self._poll_lock:
            if not await self._host.is_checkout_blocked(agent):
                self._store.record_event(agent.name, events.MergeRequeued("your checkout is free"))

    def _on_change(self, agent: Subagent) -> None:
        if key := merge_order.get_queue_key(agent):
            self._keys_by_name[agent.name] = key
            if key not in self._queues:
                self._queues[key] = self._create_queue()
            self._queues[key].update_entry(agent)
        elif key := self._keys_by_name.pop(agent.name, None):
            self._queues[key].remove_entry(agent.name)
