"""Free disk space, and the reserve file that lets the daemon work on a full disk."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hive_subagent.core.errors import UnavailableError

RESERVE_BYTES = 8 << 20
DEFAULT_MIN_FREE_MB = 1024
_RESERVE_NAME = "disk-reserve"
_FULL_BELOW_BYTES = 1 << 20


class DiskUsage(NamedTuple):
    directory: Path
    free_bytes: int
    total_bytes: int


class Shortage(NamedTuple):
    """A file system that has less than `required_mb` free."""

    mount_point: Path
    required_mb: int


def get_usage(path: Path) -> DiskUsage | None:
    """Return the usage at the nearest existing ancestor of `path`.

    Return None for a file system that is read-only or reports no size.
    """
    for directory in (path, *path.parents):
        with suppress(OSError):
            stats = os.statvfs(directory)
            if not stats.f_blocks or stats.f_flag & os.ST_RDONLY:
                return None
            block_size = stats.f_frsize
            return DiskUsage(directory, stats.f_bavail * block_size, stats.f_blocks * block_size)
    return None


def is_full(path: Path) -> bool:
    """Return whether the file system of `path` has so little space that small writes may fail."""
    usage = get_usage(path)
    return usage is not None and usage.free_bytes < _FULL_BELOW_BYTES


def find_shortage(paths: Iterable[Path], min_free_mb: int | None) -> Shortage | None:
    """Return the first file system of `paths` with less than `min_free_mb` free.

    If `min_free_mb` is None, use DEFAULT_MIN_FREE_MB or a tenth of the total, whichever is less.
    """
    for usage in filter(None, map(get_usage, paths)):
        default_mb = min(DEFAULT_MIN_FREE_MB, (usage.total_bytes >> 20) // 10)
        required_mb = default_mb if min_free_mb is None else min_free_mb
        if usage.free_bytes < required_mb << 20:
            ancestors = (usage.directory, *usage.directory.parents)
            return Shortage(next(filter(os.path.ismount, ancestors)), required_mb)
    return None


def allocate_reserve(directory: Path) -> None:
    """Create the reserve file in `directory`, unless it exists or the space is needed."""
    path = directory / _RESERVE_NAME
    if path.exists() or not (usage := get_usage(directory)) or usage.free_bytes < 2 * RESERVE_BYTES:
        return
    try:
        with path.open("xb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
            else:
                file.write(os.urandom(RESERVE_BYTES))  # zeros could be compressed to nothing
    except OSError:
        path.unlink(missing_ok=True)


def release_reserve(directory: Path) -> None:
    """Delete the reserve file in `directory` if less than RESERVE_BYTES are free there."""
    if (usage := get_usage(directory)) and usage.free_bytes < RESERVE_BYTES:
        (directory / _RESERVE_NAME).unlink(missing_ok=True)


def require_free_space(path: Path) -> None:
    """Raise UnavailableError if the file system of `path` is full."""
    if is_full(path):
        raise _create_full_disk_error(path) from None


@contextmanager
def report_full_disk(path: Path) -> Iterator[None]:
    """Convert ENOSPC and EDQUOT, also in an exception group, to an UnavailableError for `path`."""

    def is_out_of_space(error: BaseException) -> bool:
        return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)

    try:
        yield
    except Exception as error:
        if ExceptionGroup("", [error]).subgroup(is_out_of_space):
            raise _create_full_disk_error(path) from error
        raise


def _create_full_disk_error(path: Path) -> UnavailableError:
    return UnavailableError(f"the disk is full at {path}. Free some space there, then try again.")
