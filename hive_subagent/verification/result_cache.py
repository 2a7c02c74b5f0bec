"""Remembers which checks have passed, and lets equal checks share one run."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import anyio

from hive_subagent.core.events import CommandEnded

MAX_CACHED_PASSES = 1000
MAX_PASS_AGE_S = 6 * 3600  # no key covers the machine's own programs, which get upgraded
BACKGROUND_WAIT_S = 2  # how long a check waits for an equal one that has a low CPU priority
CACHED_OUTPUT = "[not run again: identical files have already passed]"


@dataclass
class _RunningCheck:
    is_background: bool
    ended: anyio.Event = field(default_factory=anyio.Event)
    result: CommandEnded | None = None  # stays None if it is cancelled or raises


@dataclass
class ResultCache:
    """A failure is never stored, so that a retry can tell a flaky check."""

    # With the time at which each was stored, oldest first.
    _passes: dict[str, tuple[CommandEnded, float]] = field(default_factory=dict)
    _running: dict[str, _RunningCheck] = field(default_factory=dict)

    async def get_result(
        self, key: str, run_check: Callable[[], Awaitable[CommandEnded]], *, is_background: bool
    ) -> CommandEnded:
        """Return the pass that is stored for `key`, or else the result of `run_check`.

        If an equal check is running, wait for it first. A background caller shares its failure too.
        """
        self._evict_passes()
        while key not in self._passes and (other := self._running.get(key)):
            is_slower = other.is_background and not is_background
            with anyio.move_on_after(BACKGROUND_WAIT_S if is_slower else None):
                await other.ended.wait()
            if is_background and other.result:
                return other.result
            if not other.ended.is_set() and self._running.get(key) is other:
                break
        if key in self._passes:
            return self._passes[key][0]
        running = self._running[key] = _RunningCheck(is_background)
        try:
            result = running.result = await run_check()
            if result.exit_code == 0:
                self._passes[key] = replace(result, output_tail=CACHED_OUTPUT), time.time()
            return result
        finally:
            if self._running.get(key) is running:
                del self._running[key]
            running.ended.set()

    def _evict_passes(self) -> None:
        expired_at = time.time() - MAX_PASS_AGE_S
        while self._passes:
            key, (_, stored_at) = next(iter(self._passes.items()))
            if len(self._passes) < MAX_CACHED_PASSES and stored_at > expired_at:
                return
            del self._passes[key]
