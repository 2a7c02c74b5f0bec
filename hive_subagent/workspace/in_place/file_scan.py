"""Lists the files of a directory that git does not ignore."""

import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hive_subagent.claude import placeholders
from hive_subagent.core.errors import UnavailableError
from hive_subagent.fs import files
from hive_subagent.git.command import Git
from hive_subagent.git.repository import may_be_in_repository

MAX_FILES = 500_000


class CheckpointTooLargeError(UnavailableError):
    def __init__(self, directory: Path, excess: str) -> None:
        super().__init__(
            f"{directory} has {excess}, which exceeds the limit of a checkpoint. Pass a smaller"
            " dir, use worktree or read_only, or change the setting max_checkpoint_mb."
        )


@dataclass
class FileListing:
    directory: Path
    excluded_paths: tuple[Path, ...]  # the daemon's directories
    files: dict[str, os.stat_result] = field(default_factory=dict)  # by relative path
    repository_roots: list[Path] = field(default_factory=list)  # at or under `directory`
    # Git listed these, so `files` omits their ignored files.
    git_scanned_directories: list[Path] = field(default_factory=list)
    start_time_ns: int = field(default_factory=time.time_ns)

    def scan_directory(self, extra_paths: Iterable[str] = ()) -> FileListing:
        """Fill the listing and return it. `extra_paths` are added even if git ignores them."""
        directory = self.directory
        if (directory / ".git").exists():
            self._scan_repository(directory)
        elif not may_be_in_repository(directory) or not self._scan_with_git(directory):
            self._scan_without_git(directory)  # a repository above it may ignore all of it
        for name in set(extra_paths) - self.files.keys():
            self.add_path(name)
        # Git lists its index entries even where a symlink has replaced their directory.
        parents = {name.rpartition("/")[0] for name in self.files}
        if symlinked_parents := {
            parent
            for parent in parents
            if not files.has_symlink_free_parent(directory / parent / "file")
        }:
            self.files = {
                name: stat_result
                for name, stat_result in self.files.items()
                if name.rpartition("/")[0] not in symlinked_parents
            }
        return self

    def _scan_repository(self, root: Path) -> None:
        self.repository_roots.append(root)
        if self._scan_with_git(root) is None:
            self._scan_without_git(root)

    def _scan_with_git(self, directory: Path) -> int | None:
        """Return the number of paths that git listed in `directory`, or None if it failed."""
        flags = ("-z", "--cached", "--others", "--exclude-standard")
        output = Git(directory).try_run("ls-files", *flags)
        if output is None:
            return None
        if output or directory in self.repository_roots:
            self.git_scanned_directories.append(directory)
        prefix = "" if directory == self.directory else f"{directory.relative_to(self.directory)}/"
        excluded_prefixes = tuple(
            f"{path.relative_to(self.directory)}/"
            for path in self.excluded_paths
            if self.directory in path.parents
        )
        names = {prefix + name for name in output.split("\0")[:-1] if name != "./"}
        for name in names:
            if not name.startswith(excluded_prefixes) and self.add_path(name.rstrip("/")):
                path = self.directory / name
                if (path / ".git").exists():
                    self._scan_repository(path)
                elif name.endswith("/"):
                    self._scan_without_git(path)
        return len(names)

    def _scan_without_git(self, directory: Path) -> None:
        def should_descend(entry: os.DirEntry[str]) -> bool:
            path = Path(entry)
            if entry.name == ".git" or path in self.excluded_paths:
                return False
            if is_repository := os.path.exists(path / ".git"):  # noqa: PTH110 - it never raises
                self._scan_repository(path)
            return not is_repository

        prefix_length = len(os.path.join(self.directory, ""))  # noqa: PTH118
        for entry in files.walk_directory(directory, should_descend):
            if entry.name != ".git" and not entry.is_dir(follow_symlinks=False):
                self.add_path(entry.path[prefix_length:])

    def add_path(self, name: str) -> bool:
        """Add `name` if it is a file or a symlink. Return whether it is a directory."""
        path = f"{self.directory}/{name}"
        try:
            stat_result = os.lstat(path)
        except OSError:
            return False
        if stat.S_ISREG(stat_result.st_mode) or stat.S_ISLNK(stat_result.st_mode):
            may_be_placeholder = not stat_result.st_size and placeholders.has_placeholder_name(name)
            if not (may_be_placeholder and placeholders.is_placeholder(Path(path))):
                self.files[name] = stat_result
        if len(self.files) > MAX_FILES:
            raise CheckpointTooLargeError(self.directory, f"over {MAX_FILES:,} files")
        return stat.S_ISDIR(stat_result.st_mode)
