"""Avoids SQLite's WAL-reset bug, which can corrupt a database.

The bug needs one connection to write while another checkpoints. It is fixed in SQLite 3.51.3.
"""

import sqlite3
import threading
from contextlib import AbstractContextManager, nullcontext

_FIXED_VERSION = (3, 51, 3)


def create_lock() -> AbstractContextManager[object]:
    """Return the lock that every write and checkpoint must hold. A no-op on a fixed SQLite."""
    return threading.RLock() if sqlite3.sqlite_version_info < _FIXED_VERSION else nullcontext()
