"""Identifies the processes that the daemon started, including detached descendants.

Each child gets a random tag, which its descendants inherit: as an environment variable, and on
Linux also as the soft RLIMIT_LOCKS. The kernel has ignored that limit since 2.4, and unlike a
variable it survives `env -i` and programs that overwrite their process title.
"""

import os
import resource
import secrets
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

GRACE_PERIOD_S = 1.0
_RLIMIT_LOCKS = 10


def generate_tag() -> int:
    return secrets.randbits(61) | 1 << 61


def format_tag_variable(tag: int) -> str:
    # The tag is part of the name, so a nested daemon adds its tag instead of overwriting this one.
    return f"HIVE_MARK_{tag:x}"


def apply_tag(pid: int, tag: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):  # the variable still tags it
            resource.prlimit(pid, _RLIMIT_LOCKS, (tag, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))


def find_tagged_processes(tag: int) -> list[psutil.Process]:
    processes = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != os.getpid() and _has_tag(pid, tag):
                # A `psutil.Process` detects pid reuse only after its creation, so check again.
                process = psutil.Process(pid)
                if _has_tag(pid, tag) and _is_alive(process):
                    processes.append(process)
    return processes


def is_tagged(pid: int, tag: int) -> bool:
    """Return whether `pid` is a live process that has `tag`."""
    with suppress(psutil.Error, OSError, ValueError, OverflowError):
        return _is_alive(psutil.Process(pid)) and _has_tag(pid, tag)
    return False


def terminate_tagged_processes(tag: int, excluded_root: psutil.Process | None = None) -> None:
    """Send SIGTERM, and after `GRACE_PERIOD_S` SIGKILL, to all processes that have `tag`.

    `excluded_root` and its descendants are not signalled.
    """

    def list_targets() -> list[psutil.Process]:
        targets = [
            process
            for process in find_tagged_processes(tag)
            if not (excluded_root and _is_in_tree(process, excluded_root))
        ]
        return list({*targets, *_list_descendants(targets)})

    kill_at = time.monotonic() + GRACE_PERIOD_S
    while (remaining := list_targets()) and time.monotonic() < kill_at + 3 * GRACE_PERIOD_S:
        in_grace_period = time.monotonic() < kill_at
        for process in remaining:
            with suppress(psutil.Error):
                process.terminate() if in_grace_period else process.kill()
        deadline = kill_at if in_grace_period else time.monotonic() + 0.1
        while any(map(_is_alive, remaining)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _has_tag(pid: int, tag: int) -> bool:
    if sys.platform != "linux":
        try:
            return format_tag_variable(tag) in psutil.Process(pid).environ()
        except SystemError:  # psutil on macOS, for a process that is exiting or protected
            return False
    if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == tag:
        return True
    # This runs for every process at each stop, and psutil's parsing would dominate the time.
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as environ:  # noqa: PTH123
        return f"\0{format_tag_variable(tag)}=".encode() in b"\0" + environ.readall()


def _is_in_tree(process: psutil.Process, root: psutil.Process) -> bool:
    """Walk upwards, since listing the descendants of `root` reads every process's status."""
    ancestor: psutil.Process | None = process
    with suppress(psutil.Error):
        while ancestor and ancestor != root:
            ancestor = ancestor.parent()
    return ancestor == root


def _list_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    descendants: list[psutil.Process] = []
    for process in processes:
        with suppress(psutil.Error):
            descendants += filter(_is_alive, process.children(recursive=True))
    return descendants


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
