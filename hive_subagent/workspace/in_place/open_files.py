"""Finds the files that a running program has open, such as a database or a log."""

import re
from collections.abc import Collection
from pathlib import Path

import psutil

from hive_subagent.processes.open_files import iter_open_paths

_SQLITE_SIDECAR_SUFFIX = re.compile(r"-(wal|journal)$")


def filter_open_files(directory: Path, names: Collection[str]) -> set[str]:
    """Return those `names` that a process has open for writing, with their SQLite sidecar files."""
    if not names:
        return set()
    open_paths = {
        path
        for process in psutil.process_iter()
        for path in iter_open_paths(process, only_writable=True)
    }
    return {
        name
        for name in names
        if not open_paths.isdisjoint(
            (str(directory / name), str(directory / _SQLITE_SIDECAR_SUFFIX.sub("", name)))
        )
    }
