"""The directories in which one daemon stores its subagents' files on a machine."""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from hive_subagent.core.records import Subagent
from hive_subagent.home import expand_path

STORAGE_DIRECTORY_NAME = "hive-subagent-work"


@dataclass(frozen=True)
class StoragePaths:
    work_dir: str | None  # the `work_dir` setting
    daemon_id: str

    @cached_property
    def worktrees_directory(self) -> Path:
        """The default has no hidden directory and no space, both of which break many tools."""
        root = expand_path(self.work_dir or f"~/{STORAGE_DIRECTORY_NAME}")
        return root / "worktrees" / self.daemon_id

    @property
    def checkpoints_directory(self) -> Path:
        return self._data_directory / "checkpoints" / self.daemon_id

    @property
    def caches_directory(self) -> Path:
        return self._data_directory / "caches" / self.daemon_id

    @property
    def private_directories(self) -> tuple[Path, ...]:
        """The directories that subagents cannot read, apart from each one's own subdirectory."""
        return self.checkpoints_directory.parent, self.caches_directory

    @property
    def all_directories(self) -> tuple[Path, ...]:
        return (
            self.worktrees_directory.parent,
            self.checkpoints_directory.parent,
            self._data_directory / "caches",
        )

    def get_subagent_directory(self, agent: Subagent) -> Path:
        """Return the directory of the caches and other private files of `agent`."""
        return self.caches_directory / agent.session_id

    def get_cache_directory(self, agent: Subagent) -> Path:
        """Return the only part of `get_subagent_directory(agent)` that `agent` can write."""
        return self.get_subagent_directory(agent) / "cache"

    @cached_property
    def _data_directory(self) -> Path:
        # On macOS the standard data directory has a space in its path, which breaks many build
        # tools.
        default_directory = (
            f"~/Library/{STORAGE_DIRECTORY_NAME}"
            if sys.platform == "darwin"
            else platformdirs.user_data_dir(STORAGE_DIRECTORY_NAME)
        )
        return expand_path(self.work_dir or default_directory)
