"""Cleans up after a daemon that was killed.

The reaper is a small process that waits for EOF on its stdin, which it gets when the daemon dies.
It then terminates every process in the daemon's registry.
"""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from hive_subagent.processes import tags
from hive_subagent.processes.hooks import (
    STOP_LOCK_POLL_INTERVAL_S,
    STOP_LOCK_TIMEOUT_S,
    CleanupHooks,
)
from hive_subagent.processes.registry import RegistryEntry


def run_reaper(registry_directory: Path, hooks: CleanupHooks) -> None:
    """Block until stdin is closed, then reap `registry_directory`."""
    sys.stdin.buffer.read()
    reap_registry(registry_directory, hooks)


def reap_registry(registry_directory: Path, hooks: CleanupHooks) -> None:
    """Terminate the processes in `registry_directory`, and delete their files and the registry.

    Two processes may call this concurrently for the same registry.
    """
    with suppress(FileNotFoundError):
        registry_files = list(registry_directory.glob("*.json"))
        with ThreadPoolExecutor(max(1, len(registry_files))) as pool:
            list(pool.map(partial(_terminate_processes, hooks), registry_files))
        for entry in map(RegistryEntry.from_file, registry_files):
            with suppress(OSError, ValueError):
                if entry.temp_directory:
                    shutil.rmtree(entry.temp_directory, ignore_errors=True)
                for directory in entry.placeholder_directories:
                    hooks.remove_placeholders(directory)
        shutil.rmtree(registry_directory, ignore_errors=True)


def _terminate_processes(hooks: CleanupHooks, registry_file: Path) -> None:
    tag = int(registry_file.stem)
    if stop_lock := RegistryEntry.from_file(registry_file).stop_lock:
        deadline = time.monotonic() + STOP_LOCK_TIMEOUT_S
        with suppress(OSError):
            while hooks.is_stop_lock_held(stop_lock, tag) and time.monotonic() < deadline:
                time.sleep(STOP_LOCK_POLL_INTERVAL_S)
    tags.terminate_tagged_processes(tag)
