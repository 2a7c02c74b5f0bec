"""Periodic tasks that flush the journal, and bound its size and the daemon's memory use."""

import ctypes
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
import structlog
from anyio.lowlevel import checkpoint

from hive_subagent.api.requests import Remove
from hive_subagent.config import Settings
from hive_subagent.core.errors import ConflictError, HiveError, NotFoundError
from hive_subagent.fs import disk
from hive_subagent.supervisor.operations import Supervisor
from hive_subagent.supervisor.store import Store

MAINTENANCE_INTERVAL_S = 2
INTERVALS_PER_CLEANUP = 300

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has or needs it

log = structlog.get_logger()


async def run_maintenance(supervisor: Supervisor, get_settings: Callable[[], Settings]) -> None:
    """Run the periodic tasks until cancelled.

    Errors are logged and not raised, because an exception here would stop the daemon.
    """
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_run_periodically, partial(_maintain_journal, supervisor, get_settings), 1)
        tasks.start_soon(_run_periodically, partial(_compact_journal, supervisor.store), 1)
        tasks.start_soon(
            _run_periodically,
            partial(_remove_expired_subagents, supervisor, get_settings),
            INTERVALS_PER_CLEANUP,
        )
        tasks.start_soon(_run_periodically, _release_memory, 1)


async def _run_periodically(task: Callable[[], Awaitable[None]], interval_count: int) -> None:
    await anyio.sleep(MAINTENANCE_INTERVAL_S)
    last_error = ""
    while True:
        try:
            await task()
            last_error = ""
        except Exception as error:
            if repr(error) != last_error:  # log a repeated error, such as a full disk, once
                log.exception("maintenance.failed")
            last_error = repr(error)
        await anyio.sleep(MAINTENANCE_INTERVAL_S * interval_count)


async def _maintain_journal(supervisor: Supervisor, get_settings: Callable[[], Settings]) -> None:
    store, settings = supervisor.store, get_settings()
    store.flush_unsaved()
    disk.allocate_reserve(store.journal.directory)
    supervisor.record_heartbeat()
    max_bytes = settings.max_journal_mb << 20
    while store.journal.trim_log(_get_retention_cutoff(settings), max_bytes):
        store.increment_revision()
        await checkpoint()


async def _compact_journal(store: Store) -> None:
    """Checkpoint the write-ahead log in a thread, before SQLite does so on the event loop.

    Under very heavy output, the automatic checkpoint can still run first.
    """
    while True:
        if store.journal.needs_compaction:
            await anyio.to_thread.run_sync(store.journal.compact_wal)
        else:
            await store.change_notifier.wait()


async def _remove_expired_subagents(
    supervisor: Supervisor, get_settings: Callable[[], Settings]
) -> None:
    settings = get_settings()
    journal, cutoff = supervisor.store.journal, _get_retention_cutoff(settings)
    for name in journal.list_expired_subagents(cutoff, settings.max_history):
        try:
            with suppress(ConflictError, NotFoundError):  # live again, or already removed
                await supervisor.remove_subagent(Remove(name=name))
        except HiveError as error:
            log.error("history.kept", name=name, error=error.message)


async def _release_memory() -> None:
    """Return freed memory to the OS. glibc otherwise retains it, and the daemon keeps growing."""
    if _malloc_trim:
        _malloc_trim(0)


def _get_retention_cutoff(settings: Settings) -> float:
    return time.time() - settings.keep_days * 86_400
