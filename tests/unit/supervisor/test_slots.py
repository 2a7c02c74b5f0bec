"""The slot pool grants every waiter a slot, however evictions and releases interleave."""

import random
from contextlib import AsyncExitStack, ExitStack

import anyio
import pytest

from hive_subagent.supervisor.slots import SlotPool

pytestmark = pytest.mark.timeout(20)  # a fault here is an endless loop


async def hold_slot(pool, holders):
    """Hold a slot until the scope that is stored for it in `holders` is cancelled."""
    with anyio.CancelScope() as scope:
        async with pool.acquire_slot(lambda: None) as slot:
            holders[slot] = scope
            await anyio.sleep_forever()


def test_slot_that_was_evicted_is_not_evicted_again():
    """A `continue` can arrive after the eviction of its warm slot, and before the release."""
    pool, holders, evictions = SlotPool(lambda: 1), {}, []

    async def test():
        async with anyio.create_task_group() as tasks, AsyncExitStack() as stack:
            slot = await stack.enter_async_context(pool.acquire_slot(lambda: None))
            with slot.allow_eviction(lambda: evictions.append("first")):
                tasks.start_soon(hold_slot, pool, holders)
                await anyio.wait_all_tasks_blocked()
            with slot.allow_eviction(lambda: evictions.append("second")):
                pass
            tasks.start_soon(hold_slot, pool, holders)
            await anyio.wait_all_tasks_blocked()
            assert (evictions, pool.excess_waiter_count) == (["first"], 1)
            await stack.aclose()
            await anyio.wait_all_tasks_blocked()
            assert len(holders) == 1
            tasks.cancel_scope.cancel()

    anyio.run(test)


@pytest.mark.parametrize("seed", range(8))
def test_no_waiter_lacks_a_slot_while_one_is_evictable(seed):
    generator, capacity = random.Random(seed), 3
    pool, holders, evictable = SlotPool(lambda: capacity), {}, {}

    async def test():
        demand = 0
        async with anyio.create_task_group() as tasks:
            for _ in range(150):
                action = generator.choice(["acquire", "release", "toggle", "toggle", "evict"])
                slots = [*holders, *evictable] if action == "toggle" else list(holders)
                slot = generator.choice(slots) if slots else None
                if action == "acquire" or not slot:
                    demand += 1
                    tasks.start_soon(hold_slot, pool, holders)
                elif action == "release":
                    demand -= 1
                    holders.pop(slot).cancel()
                elif action == "evict":
                    pool.evict_warm_slots(1)
                elif slot in evictable:
                    evictable.pop(slot).close()
                else:
                    evictable[slot] = ExitStack()
                    evictable[slot].enter_context(slot.allow_eviction(lambda: None))
                await anyio.wait_all_tasks_blocked()
                assert pool.acquired_count == len(holders) == min(demand, capacity)
                remaining = [slot for slot in holders if not slot.is_evicted]
                if len(remaining) + demand - len(holders) > capacity:
                    assert evictable.keys().isdisjoint(remaining)
            tasks.cancel_scope.cancel()

    anyio.run(test)
