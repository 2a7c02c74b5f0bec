"""Lets an event loop enter an async context manager in one step and exit it in a later one."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import anyio
from anyio.abc import TaskGroup


class BackgroundContext[T]:
    """Holds `context_manager` open in a background task, so its clean-up still runs on exit."""

    def __init__(
        self,
        tasks: TaskGroup,
        context_manager: AbstractAsyncContextManager[T],
        on_error: Callable[[ExceptionGroup[Exception]], None],
    ) -> None:
        self.value: T | None = None  # None unless the context is open
        self._cancel_scope = anyio.CancelScope()
        self._entered = anyio.Event()
        self._exited = anyio.Event()
        tasks.start_soon(self._run_context, context_manager, on_error)

    async def wait_until_entered(self) -> T | None:
        """Return the context's value, or None if entering failed and `on_error` was called."""
        await self._entered.wait()
        return self.value

    async def close(self) -> None:
        self.value = None
        self._cancel_scope.cancel()
        await self._exited.wait()

    async def _run_context(
        self,
        context_manager: AbstractAsyncContextManager[T],
        on_error: Callable[[ExceptionGroup[Exception]], None],
    ) -> None:
        try:
            with self._cancel_scope:
                async with context_manager as value:
                    self.value = None if self._cancel_scope.cancel_called else value
                    self._entered.set()
                    await anyio.sleep_forever()
        except* Exception as errors:
            on_error(errors)
        finally:
            self.value = None
            self._entered.set()
            self._exited.set()
