"""Keeps the user's `git config` and `git push -u` working while a subagent works in place.

For as long as a command runs, the sandbox holds a placeholder at .git/config.lock. The config
stays read-only to the command without it. So each command first signals through a FIFO that its
sandbox has started, and the daemon deletes the placeholder.

A sandbox that is being set up fails if a placeholder that it has seen disappears. So the daemon
waits until no command of any subagent in that repository is between its tool call and that signal.
"""

import os
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from hive_subagent.claude import placeholders

# A command that has not signalled by then was denied, or awaits approval.
_SANDBOX_START_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.01

_active_releasers: list[ConfigLockReleaser] = []


@dataclass(eq=False)
class ConfigLockReleaser:
    """Releases .git/config.lock for the commands of one process."""

    lock_path: Path
    fifo_path: Path
    # The monotonic time at which each tool call was allowed, by call id.
    _pending_calls: dict[str, float] = field(default_factory=dict)
    _is_first_command: bool = True

    @property
    def shell_preamble(self) -> str:
        """Shell code for the start of each command. It briefly waits for the release."""
        lock, fifo = shlex.quote(str(self.lock_path)), shlex.quote(str(self.fifo_path))
        wait_loop = f"for _ in 1 2 3 4 5 6 7 8 9; do [ -e {lock} ] || break; sleep 0.005; done"
        return f"echo 1<>{fifo}; {wait_loop}"

    def register_command(self, call_id: str) -> None:
        """Postpone the release until the sandbox of the tool call `call_id` has started."""
        if self._is_first_command:
            # `claude` first takes a snapshot of the shell, in a separate sandbox.
            self._is_first_command, self._pending_calls["snapshot"] = False, time.monotonic()
        self._pending_calls[call_id] = time.monotonic()

    async def run_release_loop(self) -> None:
        """Delete the placeholder after each signal, as soon as that is safe, until cancelled."""
        fifo_fd, is_release_pending = os.open(self.fifo_path, os.O_RDWR | os.O_NONBLOCK), False
        _active_releasers.append(self)
        try:
            while True:
                if not is_release_pending:
                    await anyio.wait_readable(fifo_fd)
                with suppress(BlockingIOError):
                    signal_count, is_release_pending = len(os.read(fifo_fd, 1 << 16)), True
                    self._pending_calls = dict(self._list_starting_calls()[signal_count:])
                if not any(
                    releaser._list_starting_calls()
                    for releaser in _active_releasers
                    if releaser.lock_path == self.lock_path
                ):
                    is_release_pending = False
                    if placeholders.is_placeholder(self.lock_path):
                        self.lock_path.unlink(missing_ok=True)
                await anyio.sleep(_POLL_INTERVAL_S)
        finally:
            _active_releasers.remove(self)
            os.close(fifo_fd)

    def _list_starting_calls(self) -> list[tuple[str, float]]:
        return [
            (call_id, allowed_at)
            for call_id, allowed_at in self._pending_calls.items()
            if allowed_at > time.monotonic() - _SANDBOX_START_TIMEOUT_S
        ]
