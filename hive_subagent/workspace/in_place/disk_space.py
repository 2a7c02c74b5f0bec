"""Detects a write that failed on a full disk, and frees the space that it took in a store."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hive_subagent.fs import files
from hive_subagent.git.command import GitError

_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_FULL_DISK_MESSAGES = (*map(os.strerror, _FULL_DISK_ERRNOS), "Out of diskspace")


def is_disk_full_error(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in _FULL_DISK_ERRNOS
    return any(message in str(error) for message in _FULL_DISK_MESSAGES)


def delete_partial_objects(store: Path) -> None:
    """Delete the temporary files that git leaves in `store` when a write fails."""
    for pattern in ("objects/*/tmp_*", "objects/tmp_*", "history/*/*/tmp_*"):
        for path in store.glob(pattern):
            files.delete_path(path)


@contextmanager
def roll_back_on_error(store: Path) -> Iterator[None]:
    """If the block cannot write, delete the objects that it added to `store`."""
    existing_paths = {entry.path for entry in files.walk_directory(store / "objects")}
    try:
        yield
    except OSError, GitError:
        # The stat caches go first, since they refer to the objects.
        for path in store.glob("*table.json"):
            path.unlink()
        for entry in files.walk_directory(store / "objects"):
            if entry.path not in existing_paths and Path(entry).parent.name != "info":
                files.delete_path(Path(entry))
        delete_partial_objects(store)
        raise
