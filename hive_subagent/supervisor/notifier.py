"""A reusable event: `notify_all()` wakes all current waiters."""

import anyio


class ChangeNotifier:
    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify_all(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        """Block until the next `notify_all()`.

        The caller must check its condition first, with no await between the check and this call.
        """
        self._event = self._event or anyio.Event()
        await self._event.wait()
