"""Limits the number of live processes, including warm ones. Slots are granted in FIFO order."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio


class SlotPool:
    def __init__(self, get_capacity: Callable[[], int]) -> None:
        self._get_capacity = get_capacity
        self._queue = deque[Slot]()
        self._holders = set[Slot]()
        self._eviction_callbacks: dict[Slot, Callable[[], None]] = {}  # of warm slots, oldest first

    @property
    def acquired_count(self) -> int:
        return len(self._holders)

    @property
    def excess_waiter_count(self) -> int:
        """The number of waiters minus the number of slots that are free or evictable."""
        return self._missing_slot_count - len(self._eviction_callbacks)

    @property
    def has_free_capacity(self) -> bool:
        """Whether a slot can be acquired without evicting the most recent warm process."""
        return not self._queue and (
            self.acquired_count < self._get_capacity() or len(self._eviction_callbacks) > 1
        )

    @asynccontextmanager
    async def acquire_slot(
        self, on_queued: Callable[[], None], *, is_urgent: bool = False
    ) -> AsyncIterator[Slot]:
        """Wait for a slot, and hold it for the duration of the context.

        `on_queued` is called if the wait is for another run, and not just for an eviction. An
        urgent waiter goes first.
        """
        slot = Slot(self)
        self._queue.insert(0 if is_urgent else len(self._queue), slot)
        try:
            self.rebalance_slots()
            if slot not in self._holders:
                if self.excess_waiter_count > 0:
                    on_queued()
                await slot.granted.wait()
            yield slot
        finally:
            (self._holders if slot in self._holders else self._queue).remove(slot)
            self._eviction_callbacks.pop(slot, None)
            self.rebalance_slots()

    def rebalance_slots(self) -> None:
        """Grant free slots to waiters, then evict warm slots until the demand fits the capacity."""
        while self._queue and self.acquired_count < self._get_capacity():
            self._holders.add(slot := self._queue.popleft())
            slot.granted.set()
        self.evict_warm_slots(max(self._missing_slot_count, 0))

    def evict_warm_slots(self, count: int | None = None) -> None:
        """Evict the `count` oldest warm slots, or all of them if `count` is None."""
        for slot in list(self._eviction_callbacks)[:count]:
            slot.is_evicted = True
            self._eviction_callbacks.pop(slot)()

    @property
    def _missing_slot_count(self) -> int:
        """How far the demand exceeds the capacity, once the evicted slots are released."""
        kept_count = sum(not slot.is_evicted for slot in self._holders)
        return kept_count + len(self._queue) - self._get_capacity()


class Slot:
    def __init__(self, pool: SlotPool) -> None:
        self._pool = pool
        self.granted = anyio.Event()
        self.is_evicted = False

    @contextmanager
    def allow_eviction(self, on_evicted: Callable[[], None]) -> Iterator[None]:
        """Make the slot evictable for the duration of the context, unless it is evicted already.

        On eviction `is_evicted` is set and `on_evicted` is called. The holder must then release the
        slot.
        """
        pool = self._pool
        if self in pool._holders and not self.is_evicted:
            pool._eviction_callbacks[self] = on_evicted
        try:
            pool.rebalance_slots()
            yield
        finally:
            pool._eviction_callbacks.pop(self, None)
