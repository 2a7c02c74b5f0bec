"""A bounded buffer for the events and signals that a node streams to the daemon."""

import pickle
import threading

MAX_OUTBOX_BYTES = 1 << 20
_HEARTBEAT_INTERVAL_S = 10


class Outbox:
    """A process reports through a plain callback, which Ray's back-pressure cannot suspend.

    So `put` blocks while this is full, and then no `claude` on the node is read.
    """

    def __init__(self) -> None:
        self._items: list[bytes] = []
        self._byte_count = 0
        self._changed = threading.Condition()

    @property
    def item_count(self) -> int:
        return len(self._items)

    def put(self, item: object) -> None:
        data = pickle.dumps(item)
        with self._changed:
            self._changed.wait_for(lambda: self._byte_count < MAX_OUTBOX_BYTES)
            self._items.append(data)
            self._byte_count += len(data)
            self._changed.notify_all()

    def pop_batch(self) -> list[bytes]:
        """Return all items, or an empty heartbeat: Ray detects a disconnect only on use."""
        with self._changed:
            self._changed.wait_for(lambda: self.item_count, _HEARTBEAT_INTERVAL_S)
            items, self._items, self._byte_count = self._items, [], 0
            self._changed.notify_all()
        return items
