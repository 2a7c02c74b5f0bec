"""Removes a subagent in steps that the next daemon can complete after a crash."""

from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from weakref import WeakValueDictionary

import anyio

from hive_subagent.core.errors import ConflictError, ForceRequiredError, HiveError, UnavailableError
from hive_subagent.core.records import Subagent
from hive_subagent.fs import disk
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.store import Store

_repository_locks = WeakValueDictionary[str, anyio.Lock]()


async def remove_subagent(
    store: Store, host: Host, agent: Subagent, force: bool, at_stake_id: str | None = None
) -> None:
    """Delete the files of `agent` on `host`, then its record in `store`.

    Raises ForceRequiredError if work would be lost and `force` is false. With `at_stake_id`,
    `force` discards only the work that the error with that id listed.
    """
    disk.release_reserve(store.journal.directory)
    async with _lock_repository(agent):
        try:
            await _discard_files(store, host, agent, force and at_stake_id is None)
        except ForceRequiredError as error:
            if not force or error.extra_fields.get("at_stake_id") != at_stake_id:
                raise
            await _discard_files(store, host, agent, force=True)
    try:
        store.delete_subagent(agent)
    except UnavailableError:
        raise UnavailableError(
            f"the files of {agent.name!r} are deleted, but the journal cannot be written, so"
            " its name is still taken. Free some disk space, then call remove again."
        ) from None


def check_no_pending_removal(store: Store, name: str) -> None:
    """Raise ConflictError if a removal of `name` has started but not completed."""
    if name in store.journal.get_pending_removals():
        raise ConflictError(f"{name!r} is partly removed. Call remove again, then start it.")


def _lock_repository(agent: Subagent) -> AbstractAsyncContextManager[None]:
    """Serialize removals per repository, so that none invalidates another's data-loss check."""
    if not (worktree := agent.location.worktree):
        return nullcontext()
    return _repository_locks.setdefault(worktree.common_dir, anyio.Lock())


async def _discard_files(store: Store, host: Host, agent: Subagent, force: bool) -> None:
    """Delete the files after marking the removal as pending, so that it survives a crash."""
    journal = store.journal
    try:
        journal.set_pending_removal(agent.name, force)
    except UnavailableError:
        # The deletion frees the space that the journal needs, so proceed without the marker.
        if not (force or disk.is_full(journal.directory)):
            raise
    try:
        await host.delete_subagent_data(agent, force)
    except HiveError:
        with suppress(UnavailableError):  # the next daemon then retries, and clears the marker
            journal.set_pending_removal(agent.name, None)
        raise
