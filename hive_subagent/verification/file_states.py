"""Detects every write to a directory tree. A command can set an mtime, but never a ctime."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hive_subagent.fs import files

# The mode, the inode, the ctime of a file, and the extended attributes of a directory, such as its
# ACLs. A directory's ctime is of no use, since it also changes with the entries.
type FileState = tuple[int, int, int, tuple[tuple[str, bytes], ...]]
type FileStates = dict[str, FileState]  # by absolute path


def iter_file_states(root: Path) -> Iterator[tuple[str, FileState]]:
    """Yield the state of `root` and of all below it, each directory before its entries."""
    with suppress(OSError):
        yield str(root), _get_state(root, root.lstat())
    if not root.is_symlink():
        for entry in files.walk_directory(root):
            with suppress(OSError):
                yield entry.path, _get_state(entry.path, entry.stat(follow_symlinks=False))


def read_file_states(paths: Iterable[str]) -> FileStates:
    """Return the state of each of `paths` that exists."""
    states = {}
    for path in paths:
        with suppress(OSError):
            states[path] = _get_state(path, os.lstat(path))
    return states


def record_file_states(root: Path, clock_file: Path) -> FileStates:
    """Return the states under `root`, after `wait_for_later_ctime`."""
    states = dict(iter_file_states(root))
    wait_for_later_ctime(states, clock_file)
    return states


def wait_for_later_ctime(states: FileStates, clock_file: Path) -> None:
    """Wait until any write is sure to get a later ctime than those in `states`.

    `clock_file` is a path on the same file system, whose timestamps may be as coarse as 2 s.
    """
    newest_ctime = max((ctime for _, _, ctime, _ in states.values()), default=0)
    deadline = time.monotonic() + 3
    clock_file.touch()
    while clock_file.stat().st_ctime_ns <= newest_ctime and time.monotonic() < deadline:
        time.sleep(0.002)
        clock_file.touch()


def find_changes(root: Path, old_states: FileStates) -> tuple[list[str], list[str]]:
    """Return the outermost paths that were added, and those that were modified or deleted."""
    states = dict(iter_file_states(root))
    altered_paths = {path for path, state in old_states.items() if states.get(path) != state}

    def is_outermost(path: str) -> bool:
        parent = path.rpartition("/")[0]
        return path == str(root) or (parent in old_states and parent not in altered_paths)

    added_paths = states.keys() - old_states.keys()
    return sorted(filter(is_outermost, added_paths)), sorted(filter(is_outermost, altered_paths))


def _get_state(path: Path | str, stat_result: os.stat_result) -> FileState:
    if stat.S_ISDIR(stat_result.st_mode):
        return stat_result.st_mode, stat_result.st_ino, 0, _read_attributes(path)
    return stat_result.st_mode, stat_result.st_ino, stat_result.st_ctime_ns, ()


def _read_attributes(path: Path | str) -> tuple[tuple[str, bytes], ...]:
    if sys.platform == "linux":
        with suppress(OSError):  # the file system has none
            return tuple((name, os.getxattr(path, name)) for name in sorted(os.listxattr(path)))
    return ()
