"""Callbacks through which a higher layer adds program-specific steps to a child's termination."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

STOP_LOCK_TIMEOUT_S = 20  # the maximum total delay of one child's termination
STOP_LOCK_POLL_INTERVAL_S = 0.02


@dataclass(frozen=True)
class CleanupHooks:
    """A stop lock is a file that a child holds while terminating it would lose data."""

    # Return the stop lock of a child with this environment and working directory, if it has one.
    get_stop_lock: Callable[[Mapping[str, str], Path], Path | None]
    # Return whether a live process with this tag holds the stop lock.
    is_stop_lock_held: Callable[[Path, int], bool]
    # Remove the placeholder files from a directory that no child uses any more.
    remove_placeholders: Callable[[Path], None]
    # The module that, when run with `python -m`, passes these hooks to `reaper.run_reaper`.
    reaper_module: str


# For a process manager that has no reaper, and whose children need no extra steps.
NO_HOOKS = CleanupHooks(
    get_stop_lock=lambda env, cwd: None,
    is_stop_lock_held=lambda lock_path, tag: False,
    remove_placeholders=lambda directory: None,
    reaper_module="",
)
