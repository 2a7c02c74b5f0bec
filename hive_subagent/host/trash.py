"""Deletes freed worktrees in the background. A large one takes seconds, which no caller needs."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio

from hive_subagent.processes.children import ProcessManager
from hive_subagent.workspace.clone.removal import delete_freed_directories

DELETION_WAIT_S = 0.5


@dataclass
class TrashCollector:
    processes: ProcessManager
    # These belong to the next pass, since the current one may have listed its directories already.
    _directories: set[Path] = field(default_factory=set)
    _requested: anyio.Event = field(default_factory=anyio.Event)
    _completed: anyio.Event = field(default_factory=anyio.Event)

    async def run_maintenance(self, worktrees_directory: Path) -> None:
        """Delete what was left in `worktrees_directory`, then serve requests until cancelled."""
        self._directories.add(worktrees_directory)
        while True:
            directories, completed = self._directories, self._completed
            self._directories = set()
            self._requested, self._completed = anyio.Event(), anyio.Event()
            for directory in directories:
                await self.processes.run_job(partial(delete_freed_directories, directory))
            completed.set()
            await self._requested.wait()

    async def request_deletion(self, worktrees_directory: Path) -> None:
        """Have the freed worktrees in `worktrees_directory` deleted. Wait up to DELETION_WAIT_S."""
        self._directories.add(worktrees_directory)
        self._requested.set()
        with anyio.move_on_after(DELETION_WAIT_S):
            await self._completed.wait()
