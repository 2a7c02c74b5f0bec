"""Detects subagents that write in the same directory, and so may overwrite each other's work."""

from pathlib import PurePath

from hive_subagent.core.records import Subagent
from hive_subagent.core.text import format_truncated_list
from hive_subagent.supervisor.store import Store


def list_concurrent_writers(store: Store, agent: Subagent) -> list[str]:
    """Return the names of live in-place writers whose directory overlaps that of `agent`."""
    if agent.location.worktree or agent.needs_dependencies:
        return []
    directory = PurePath(agent.location.working_directory)
    return [
        other.name
        for other in store.live_subagents.values()
        if other.location.host == agent.location.host
        and not (other.options.read_only or other.location.worktree or other.needs_dependencies)
        and (
            directory.is_relative_to(other.location.working_directory)
            or directory in PurePath(other.location.working_directory).parents
        )
    ]


def build_concurrent_writer_notes(store: Store, agent: Subagent) -> tuple[str, ...]:
    """Return a note that names the concurrent writers of `agent`, if there are any."""
    if not (writers := list_concurrent_writers(store, agent)):
        return ()
    names = format_truncated_list(writers, 3)
    return (
        f"Also writing in this directory when this run began: {names}."
        " Pass worktree to isolate them.",
    )
