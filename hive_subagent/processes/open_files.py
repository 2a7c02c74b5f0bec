"""Lists the files that a process has open. The command line uses it too, so keep imports few."""

import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def iter_open_paths(process: psutil.Process, *, only_writable: bool = False) -> Iterator[str]:
    """Yield the paths that `process` has open. Only Linux can tell which are `only_writable`."""
    if sys.platform != "linux":
        with suppress(psutil.Error):
            yield from (file.path for file in process.open_files())
        return
    # psutil raises if any open file is inaccessible, such as a log that root has opened.
    for link in Path(f"/proc/{process.pid}/fd").glob("*"):
        with suppress(OSError):
            if not only_writable or link.lstat().st_mode & stat.S_IWUSR:
                yield str(link.readlink())
