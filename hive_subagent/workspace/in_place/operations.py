"""What each run and each restore did to the directory, as its checkpoints record it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from hive_subagent.api.saved_states import SavedState
from hive_subagent.api.summaries import format_timestamp
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.git import history
from hive_subagent.workspace.in_place.checkpoint import Checkpoint
from hive_subagent.workspace.in_place.repositories import SavedRepository, list_moved_refs
from hive_subagent.workspace.in_place.store import CheckpointStore


@dataclass(frozen=True)
class Operation:
    """A run or a restore. A field that is None was not recorded."""

    before: Checkpoint
    blobs: dict[str, str] | None  # the blob id that it left at each path that it changed
    repositories: list[SavedRepository] | None  # as it left them
    ended_at: float


@dataclass(frozen=True)
class RunCheckpoints:
    checkpoints: CheckpointStore
    number: int
    before: Checkpoint
    after: Checkpoint | None  # None while it is live, or if its end could not be saved
    ended_at: float
    has_final_refs: bool = True  # an earlier release recorded only the unignored files at the end

    @cached_property
    def is_unchanged(self) -> bool:
        before, after = self.before, self.after
        if not after or not self.has_final_refs:
            return False
        if (before.tree, before.ignored_tree) != (after.tree, after.ignored_tree):
            return False
        if before.modes != after.modes:
            return False
        return not any(
            list_moved_refs(saved, after.find_repository(saved.root))
            for saved in before.repositories
        )

    def to_operation(self) -> Operation:
        if not self.after:
            return Operation(self.before, None, None, self.ended_at)
        old_tree, new_tree, _ = self.checkpoints.combine_trees(self.before, self.after)
        edits = history.diff_trees(self.checkpoints.git, old_tree, new_tree)
        repositories = self.after.repositories if self.has_final_refs else None
        blobs = {edit.path: edit.blob for edit in edits}
        return Operation(self.before, blobs, repositories, self.ended_at)


def iterate_runs(
    checkpoints: CheckpointStore, latest_number: int, has_acted: bool, ended_at: float
) -> Iterator[RunCheckpoints]:
    """Yield the subagent's runs, newest first. `has_acted` and `ended_at` are the latest run's."""
    for number in reversed(checkpoints.list_numbers("run")):
        if not (before := checkpoints.load_checkpoint("run", number)):
            continue
        after = checkpoints.load_checkpoint("end", number)
        run = RunCheckpoints(checkpoints, number, before, after, ended_at)
        if after:
            run = replace(run, ended_at=after.created_at)
        elif legacy_end := checkpoints.load_legacy_end(number):
            after = replace(before, tree=legacy_end[0])
            run = replace(run, after=after, ended_at=legacy_end[1], has_final_refs=False)
        elif not has_acted if number == latest_number else before.is_legacy:
            run = replace(run, after=before)  # it ran no tool
        yield run
        ended_at = before.created_at


def find_default_run(runs: Iterator[RunCheckpoints]) -> RunCheckpoints | None:
    """Return the newest of `runs` that changed something, or else the newest of all."""
    latest = next(runs, None)
    if not latest or not latest.is_unchanged:
        return latest
    return next((run for run in runs if not run.is_unchanged), latest)


def list_restores_since(checkpoints: CheckpointStore, since: float) -> list[tuple[str, Operation]]:
    """Return the restores of all subagents of the directory, oldest first, each with its owner."""
    restores = []
    for store in checkpoints.list_owners():
        for number in reversed(store.list_numbers("restore")):
            if not (state := store.load_checkpoint("restore", number)) or state.created_at < since:
                break
            record = state.restore
            blobs, repositories = (record.blobs, record.repositories) if record else (None, None)
            restores.append((store.owner, Operation(state, blobs, repositories, state.created_at)))
    return sorted(restores, key=lambda item: item[1].ended_at)


def list_saved_states(checkpoints: CheckpointStore) -> list[SavedState]:
    """Return the states that the subagent's restores overwrote, newest first."""
    states = []
    for number in reversed(checkpoints.list_numbers("restore")):
        if not (checkpoint := checkpoints.load_checkpoint("restore", number)):
            continue
        state = SavedState(state=number, saved_at=format_timestamp(checkpoint.created_at))
        if record := checkpoint.restore:
            paths = sorted(record.blobs)
            state["files"] = len(paths)
            state["paths"] = list(map(replace_invalid_utf8, paths[: history.MAX_LISTED_PATHS]))
            state["refs"] = [
                replace_invalid_utf8(name.removeprefix("refs/heads/"))
                for saved in record.repositories
                for name in list_moved_refs(saved, checkpoint.find_repository(saved.root))
            ][: history.MAX_LISTED_PATHS]
            state["restored_to"] = f"run {record.run}" if record.run else f"state {record.state}"
        if checkpoints.is_restore_pending(number):
            state["interrupted"] = True
        states.append(state)
    return states


def find_undo_state(checkpoints: CheckpointStore) -> int | None:
    """Return the number of the state that `undo` returns to. The subagent must have one.

    None means that another subagent's undo has already returned to an earlier state.
    """
    number = checkpoints.list_numbers("restore")[-1]
    state = checkpoints.load_checkpoint("restore", number)
    assert state
    owner, latest = list_restores_since(checkpoints, state.created_at)[-1]
    if (record := latest.before.restore) and record.state and owner != checkpoints.owner:
        is_complete = not checkpoints.is_restore_pending(number)
        if is_complete and record.target_created_at < state.created_at:
            return None
    if state.restore and state.restore.is_undo and checkpoints.is_restore_pending(number):
        return state.restore.state  # complete the interrupted undo
    # The state that an interrupted restore left behind is a mix, so go back past it.
    while checkpoints.is_restore_pending(number - 1):
        number -= 1
    return number
