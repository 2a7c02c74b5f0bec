"""Limits how many `verify` commands run at once in each repository."""

import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import anyio

from hive_subagent.core.records import Subagent


def get_check_limit(agent: Subagent) -> int:
    """Return the most checks that may run at once, while one of `agent` does."""
    # Checks that reach a local server would share its state.
    default_limit = 1 if agent.options.local_ports else os.process_cpu_count() or 1
    return agent.options.max_parallel_checks or default_limit


@dataclass(eq=False)
class _Permit:
    limit: int
    preemption_scope: anyio.CancelScope | None  # set for a background check
    granted: anyio.Event = field(default_factory=anyio.Event)


@dataclass
class _PermitPool:
    holders: list[_Permit] = field(default_factory=list)
    foreground_queue: deque[_Permit] = field(default_factory=deque)
    background_queue: deque[_Permit] = field(default_factory=deque)

    def grant_permits(self) -> None:
        while queue := self.foreground_queue or self.background_queue:
            if len(self.holders) >= min(permit.limit for permit in (queue[0], *self.holders)):
                break
            self.holders.append(permit := queue.popleft())
            permit.granted.set()
        if self.foreground_queue:
            for permit in self.holders:
                if permit.preemption_scope:
                    permit.preemption_scope.cancel()


class CheckLimiter:
    """Grants permits in FIFO order. A background check never delays another."""

    def __init__(self) -> None:
        self._pools = WeakValueDictionary[tuple[str, str | None], _PermitPool]()

    @asynccontextmanager
    async def acquire_permit(
        self, agent: Subagent, preemption_scope: anyio.CancelScope | None = None
    ) -> AsyncIterator[None]:
        """Wait until a check of `agent` may run, and count it for the duration of the context.

        With `preemption_scope` it is a background check, and that scope is cancelled as soon as
        another check has to wait.
        """
        pool = self._pools.setdefault(_get_pool_key(agent), _PermitPool())
        permit = _Permit(get_check_limit(agent), preemption_scope)
        queue = pool.background_queue if preemption_scope else pool.foreground_queue
        queue.append(permit)
        try:
            pool.grant_permits()
            await permit.granted.wait()
            yield
        finally:
            (pool.holders if permit.granted.is_set() else queue).remove(permit)
            pool.grant_permits()


def _get_pool_key(agent: Subagent) -> tuple[str, str | None]:
    """The default limit follows the CPU count, so each machine has its own."""
    location = agent.location
    repository = location.worktree.checkout if location.worktree else location.project_directory
    return repository, None if agent.options.max_parallel_checks else location.host
