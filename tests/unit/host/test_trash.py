"""Freed worktrees are deleted in the background, and no caller waits long for that."""

import errno
import threading

import anyio
import pytest

from hive_subagent.fs import files
from hive_subagent.host import trash
from hive_subagent.processes.children import ProcessManager

pytestmark = pytest.mark.anyio


@pytest.fixture
async def collector(tmp_path):
    """A running collector, which has found one freed directory and one subagent's in `tmp_path`."""
    create_directory(tmp_path / ".old.freed")
    create_directory(tmp_path / ".freed")
    collector = trash.TrashCollector(ProcessManager(tmp_path))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(collector.run_maintenance, tmp_path)
        await wait_until_deleted(tmp_path / ".old.freed")
        yield collector
        tasks.cancel_scope.cancel()


def create_directory(path):
    (path / "nested").mkdir(parents=True)
    return path


async def wait_until_deleted(path):
    with anyio.fail_after(30):
        while path.exists():  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_request_waits_for_deletion_in_any_directory(collector, tmp_path, monkeypatch):
    monkeypatch.setattr(trash, "DELETION_WAIT_S", 30)
    path = create_directory(tmp_path / "earlier-work-dir/.new.freed")
    await collector.request_deletion(path.parent)
    assert not path.exists()
    assert (tmp_path / ".freed/nested").exists()


async def test_request_during_slow_deletion_returns_and_is_served(collector, tmp_path, monkeypatch):
    may_delete, delete_path = threading.Event(), files.delete_path
    monkeypatch.setattr(trash, "DELETION_WAIT_S", 0.01)
    monkeypatch.setattr(
        files, "delete_path", lambda path: may_delete.wait(30) and delete_path(path)
    )
    paths = []
    for name in (".first.freed", ".second.freed"):
        paths.append(create_directory(tmp_path / name))
        await collector.request_deletion(tmp_path)
    assert all(path.exists() for path in paths)
    may_delete.set()
    for path in paths:
        await wait_until_deleted(path)


async def test_failed_deletion_blocks_no_other_and_is_retried(collector, tmp_path, monkeypatch):
    monkeypatch.setattr(trash, "DELETION_WAIT_S", 30)
    failed_paths, delete_path = [], files.delete_path

    def fail_first_deletion(path):
        if not failed_paths:
            failed_paths.append(path)
            raise OSError(errno.EBUSY, "it is a mount point")
        delete_path(path)

    monkeypatch.setattr(files, "delete_path", fail_first_deletion)
    paths = [create_directory(tmp_path / name) for name in (".first.freed", ".second.freed")]
    await collector.request_deletion(tmp_path)
    assert [path for path in paths if path.exists()] == failed_paths
    await collector.request_deletion(tmp_path)
    assert not any(path.exists() for path in paths)
