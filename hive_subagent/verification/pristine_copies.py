"""Directories that a slot reuses while it can prove them unchanged.

A copy is copy-on-write where the file system allows. Elsewhere, comparing the states of its files
after a check takes a small part of the time that copying them again would.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hive_subagent.fs import files
from hive_subagent.verification import file_states
from hive_subagent.verification.trees import compute_digest


@dataclass
class _Copy:
    version: object
    states: file_states.FileStates


@dataclass
class PristineCopies:
    storage_directory: Path  # holds the copies between checks, where no command can reach them
    _stored: dict[Path, _Copy] = field(default_factory=dict)  # by their path during a check
    _in_use: dict[Path, _Copy] = field(default_factory=dict)

    def provide_copy(
        self,
        source: Path,
        target: Path,
        version: object,
        adapt_copy: Callable[[Iterable[str] | None], None] = lambda _: None,
    ) -> None:
        """Make `target` a copy of `source`, whose content is identified by `version`.

        `adapt_copy` is called with None for a new copy, and with the paths in a reused one.
        """
        target.parent.mkdir(parents=True, exist_ok=True)
        if not (states := self.restore_copy(target, version)):
            files.copy_paths([source], target.parent)
        adapt_copy(states)
        if target.is_dir(follow_symlinks=False):
            self.track_copy(target, version, dict(file_states.iter_file_states(target)))

    def restore_copy(self, target: Path, version: object) -> file_states.FileStates | None:
        """Move the stored copy of `version` to `target`, and return its states, if there is one."""
        stored_path, copy = self._get_stored_path(target), self._stored.pop(target, None)
        if copy and copy.version == version:
            stored_path.rename(target)
            return copy.states
        files.delete_path(stored_path)
        return None

    def track_copy(self, target: Path, version: object, states: file_states.FileStates) -> None:
        """Record the directory `target` as `version`. Paths that `states` lacks count as added."""
        file_states.wait_for_later_ctime(states, self.storage_directory / "clock")
        self._in_use[target] = _Copy(version, states)

    def reclaim_copies(self) -> None:
        """Store each copy in use that has at most gained files, without those files."""
        if not self._in_use:
            return
        for target in list(self._stored):  # the last check did not need it
            del self._stored[target]
            files.delete_path(self._get_stored_path(target))
        while self._in_use:
            target, copy = self._in_use.popitem()
            if not files.has_symlink_free_parent(target):
                continue
            added_paths, altered_paths = file_states.find_changes(target, copy.states)
            if not altered_paths:
                try:
                    for path in added_paths:
                        files.delete_path(Path(path))
                    target.rename(self._get_stored_path(target))
                except OSError:  # a read-only directory
                    continue
                self._stored[target] = copy

    def _get_stored_path(self, target: Path) -> Path:
        return self.storage_directory / compute_digest(str(target))
