"""File operations on directories whose content a subagent controls."""

import fcntl
import hashlib
import os
import shutil
import stat
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from anyio.from_thread import check_cancelled

from hive_subagent.core.errors import UnavailableError
from hive_subagent.processes import jobs

# Both commands use copy-on-write if the file system supports it, and copy the data otherwise.
# On macOS, PATH may resolve to GNU cp, which has no -c.
_COPY_COMMAND = ["/bin/cp", "-Rpc"] if sys.platform == "darwin" else ["cp", "-Rp", "--reflink=auto"]

_locks = defaultdict[Path, threading.Lock](threading.Lock)


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold a process-wide lock on `path`, a directory that several subagents share."""
    lock = _locks[path]
    while not lock.acquire(timeout=0.05):
        check_cancelled()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lock_directory(directory: Path) -> Iterator[int]:
    """Hold an exclusive flock on `directory`, against all processes, and yield its descriptor."""
    lock_fd = os.open(directory, os.O_RDONLY)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            check_cancelled()
            time.sleep(0.005)
        yield lock_fd
    finally:
        os.close(lock_fd)


def walk_directory(
    directory: Path | str, should_descend: Callable[[os.DirEntry[str]], bool] = lambda _: True
) -> Iterator[os.DirEntry[str]]:
    """Yield every entry under `directory`, entering the subdirectories that pass `should_descend`.

    Symlinks are not followed, and unreadable directories are skipped.
    """
    pending = [os.fspath(directory)]
    while pending:
        check_cancelled()
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        yield from entries
        pending += (
            entry.path
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and should_descend(entry)
        )


def copy_paths(sources: Sequence[Path], target_directory: Path) -> None:
    """Copy the files or trees `sources` into `target_directory`, preserving symlinks.

    Raises UnavailableError if any copy failed, after copying everything else.
    """
    target_directory.mkdir(parents=True, exist_ok=True)
    error_message = ""
    for start in range(0, len(sources), 500):
        batch = map(str, sources[start : start + 500])
        argv = [*_COPY_COMMAND, *batch, str(target_directory)]
        result = jobs.run_subprocess(argv, target_directory, os.environ)
        if result.returncode:
            stderr = result.stderr.decode(errors="replace")
            error_message = stderr.strip().partition("\n")[0] or "cp failed"
    if error_message:
        raise UnavailableError(
            f"files could not be copied ({error_message}). Fix that, then try again."
        )


def delete_path(path: Path) -> None:
    """Delete the file or tree at `path`, including read-only directories (Go's module cache)."""
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(0o700)
        for entry in walk_directory(path):
            if entry.is_dir(follow_symlinks=False):
                Path(entry).chmod(0o700)
        shutil.rmtree(path)


def compute_blob_id(path: Path, algorithm: str) -> str:
    """Return the git blob id of the file or symlink at `path`, without applying filters.

    `algorithm` is the repository's object format. Return "" for any other file type, or on error.
    """
    with suppress(OSError):
        stat_result = path.lstat()
        digest = hashlib.new(algorithm, b"blob %d\0" % stat_result.st_size)
        if stat.S_ISLNK(stat_result.st_mode):
            digest.update(os.readlink(os.fsencode(path)))  # noqa: PTH115 - Path would normalize it
            return digest.hexdigest()
        if stat.S_ISREG(stat_result.st_mode):
            with path.open("rb") as file:
                return hashlib.file_digest(file, lambda: digest).hexdigest()
    return ""


def has_symlink_free_parent(path: Path) -> bool:
    """Return whether no ancestor of `path` is a symlink."""
    return os.path.realpath(path.parent) == str(path.parent)
