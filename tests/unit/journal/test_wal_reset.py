"""A checkpoint never overlaps a write on a SQLite that has the WAL-reset bug."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from hive_subagent.journal import Journal


def test_checkpoint_waits_for_a_write_on_an_affected_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    with closing(Journal(tmp_path / "journal")) as journal, ThreadPoolExecutor() as pool:
        with journal._open_transaction():
            checkpoint = pool.submit(journal.compact_wal)
            assert not wait([checkpoint], timeout=0.3).done
        checkpoint.result(30)


def test_checkpoint_is_concurrent_on_a_fixed_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 3))
    with closing(Journal(tmp_path / "journal")) as journal, ThreadPoolExecutor() as pool:
        with journal._open_transaction():
            checkpoint = pool.submit(journal.compact_wal)
            assert wait([checkpoint], timeout=30).done
        checkpoint.result()
