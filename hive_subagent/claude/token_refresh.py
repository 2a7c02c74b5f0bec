"""Detects a process that is refreshing the user's Claude Code login.

The server rotates the refresh token on receipt. If `claude` ends before it has stored the response,
the user is logged out everywhere. It holds a lock from before the request until after that write.
"""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.processes import tags
from hive_subagent.processes.hooks import STOP_LOCK_TIMEOUT_S

_LOCK_NAME = ".oauth_refresh.lock"


def get_login_directory(env: Mapping[str, str], cwd: Path) -> Path:
    """Return where a `claude` that runs with `env` in `cwd` stores its login."""
    directory = env.get("CLAUDE_SECURESTORAGE_CONFIG_DIR", env.get("CLAUDE_CONFIG_DIR"))
    return cwd / (directory or Path(env.get("HOME") or Path.home(), ".claude"))


def get_lock_path(env: Mapping[str, str], cwd: Path) -> Path:
    """Return the refresh lock of a `claude` that runs with `env` in `cwd`."""
    return get_login_directory(env, cwd) / _LOCK_NAME


def is_in_progress(lock_path: Path, tag: int) -> bool:
    """Return whether a live process with `tag` holds `lock_path`. Costs one `stat` if unlocked."""
    try:
        lock_age_s = time.time() - lock_path.stat().st_mtime
    except OSError:
        return False
    try:
        owner_pid = int(json.loads(text_files.read_regular_file(Path(f"{lock_path}.owner")))["pid"])
    except ValueError, LookupError, TypeError:
        return lock_age_s < STOP_LOCK_TIMEOUT_S  # the owner file is written after the lock is taken
    return tags.is_tagged(owner_pid, tag)
