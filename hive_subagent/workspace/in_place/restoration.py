"""Saves a directory's current state, and then restores a checkpoint over it."""

import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from hive_subagent.api.requests import Restore
from hive_subagent.core.errors import (
    ForceRequiredError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from hive_subagent.core.records import RestoreResult
from hive_subagent.core.text import format_single_line, format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import files
from hive_subagent.git import history
from hive_subagent.git.command import GitError
from hive_subagent.git.history import TreeEdit
from hive_subagent.workspace.in_place import disk_space, ignored, recovery, repositories
from hive_subagent.workspace.in_place.checkpoint import Checkpoint, RestoreRecord
from hive_subagent.workspace.in_place.file_writer import write_files
from hive_subagent.workspace.in_place.later_commits import RefPlan, plan_refs
from hive_subagent.workspace.in_place.open_files import filter_open_files
from hive_subagent.workspace.in_place.operations import Operation
from hive_subagent.workspace.in_place.store import CheckpointStore

_DELETED_MODE = "000000"


@dataclass(frozen=True)
class RestoreTarget:
    checkpoint: Checkpoint
    operations: Sequence[Operation]  # those to undo, oldest first
    run: int | None = None  # the checkpoint precedes this run,
    state: int | None = None  # or this restore
    kept_paths: Collection[str] = ()  # left alone unless one of `operations` changed them

    @property
    def blobs(self) -> dict[str, str]:
        """The blob id that `operations` left at each path that they are known to have changed."""
        return {
            path: blob
            for operation in self.operations
            for path, blob in (operation.blobs or {}).items()
        }

    @property
    def has_unknown_changes(self) -> bool:
        """Whether an operation's end was not saved, so that any difference may be its change."""
        return not self.checkpoint.is_legacy and any(
            operation.blobs is None for operation in self.operations
        )


def restore_checkpoint(
    checkpoints: CheckpointStore, target: RestoreTarget, request: Restore
) -> RestoreResult:
    """Restore `target`. With `request.paths`, only those files and directories, and no ref.

    The current state is saved first. If that fails, or if ForceRequiredError is raised, nothing
    changes.
    """
    directory, checkpoint = checkpoints.work_directory, target.checkpoint
    roots = [_resolve_relative_path(directory, path) for path in request.paths]
    directory.mkdir(parents=True, exist_ok=True)
    recovery.recover_interrupted_restores(checkpoints)
    current, discarded = _capture_current(checkpoints, target, roots, request.discard)
    if roots:
        _require_paths(checkpoints, roots, (checkpoint, current))
    plan = RefPlan() if roots else plan_refs(checkpoints, checkpoint, current, target.operations)
    if plan.dropped_commits and not request.force:
        commits = "; ".join(
            f"{name}: {format_truncated_list(descriptions)}"
            for name, descriptions in plan.dropped_commits.items()
        )
        raise _create_conflict(f"restoring would drop later commits from {commits}")
    edits, open_paths = _select_edits(checkpoints, target, current, roots, plan, request.force)
    modes = _select_modes(checkpoints, checkpoint, current, roots, plan)
    if request.dry_run:
        return RestoreResult(
            _make_printable(edit.path for edit in edits if edit.mode != _DELETED_MODE),
            _make_printable(edit.path for edit in edits if edit.mode == _DELETED_MODE),
            _make_printable(
                name
                for saved in plan.repositories
                for name in repositories.list_differing_refs(
                    saved, current.find_repository(saved.root)
                )
            ),
            skipped=_make_printable(sorted(open_paths)),
        )

    number = max(checkpoints.list_numbers("restore"), default=0) + 1
    is_noop = not (edits or modes) and all(
        repositories.is_equivalent(
            saved, current.find_repository(saved.root), checkpoints.store_directory
        )
        for saved in plan.repositories
    )
    # A repeat saves no state, so `undo` still returns to what the first restore overwrote.
    is_repeat = is_noop and checkpoints.has_restore_since_latest_run()
    if not is_repeat:
        blobs = {edit.path: edit.blob for edit in edits}
        unchanged_repositories = [
            saved
            for saved in current.repositories
            if roots or not checkpoint.find_repository(saved.root)
        ]
        record = RestoreRecord(
            blobs,
            [*plan.repositories, *unchanged_repositories],
            checkpoint.created_at,
            target.run,
            target.state,
            request.undo,
        )
        checkpoints.begin_restore(number, replace(current, restore=record))
    paths = (edit.path for edit in edits if edit.mode != _DELETED_MODE)
    with recovery.journal_restore(checkpoints, paths, plan.repositories, current):
        written, deleted, refs = _apply_plan(checkpoints, checkpoint, edits, modes, plan)
    if not is_repeat:
        checkpoints.end_restore(number)
    return RestoreResult(
        _make_printable(written),
        _make_printable(deleted),
        _make_printable(refs),
        state=None if is_repeat else number,
        skipped=_make_printable(sorted(open_paths)),
        discarded=_make_printable(sorted(discarded & {*written, *deleted})),
    )


def _capture_current(
    checkpoints: CheckpointStore, target: RestoreTarget, roots: list[PurePath], may_discard: bool
) -> tuple[Checkpoint, set[str]]:
    """Save all that the restore may overwrite. Also return the files that did not fit the disk."""
    names = checkpoints.list_tree_paths(target.checkpoint.tree)
    ignored_names = checkpoints.list_ignored_paths(target.checkpoint)
    names += _find_conflicting_paths(checkpoints.work_directory, [*names, *ignored_names])
    ignored_names += [*target.blobs, *map(str, roots)]
    policy = None
    if target.has_unknown_changes:  # a new ignored file of any size may have filled the disk
        excluded = (checkpoints.work_directory / name for name in target.checkpoint.excluded or ())
        policy = ignored.ProtectionPolicy(0, tuple(excluded))
    disk_space.delete_partial_objects(checkpoints.store_directory)
    sizes: dict[str, int] | None = None
    discarded = set[str]()
    while True:
        try:
            with disk_space.roll_back_on_error(checkpoints.store_directory):
                current = replace(checkpoints, discarded=frozenset(discarded)).capture_state(
                    names, ignored_names, policy=policy, copies_history=sizes is None
                )
                return current, discarded
        except (OSError, GitError) as error:
            if not disk_space.is_disk_full_error(error):
                raise
        if sizes is None:  # retry without new history, which the repository's reflog still holds
            sizes = checkpoints.measure_unstored_files(names, ignored_names, policy)
            continue
        largest_names = sorted(sizes.keys() - discarded, key=sizes.__getitem__, reverse=True)
        if not may_discard or not largest_names:
            listed_names = format_truncated_list(largest_names)
            hint = f", or pass discard to drop the largest of {listed_names} without saving them"
            raise UnavailableError(
                f"the disk of {checkpoints.store_directory} is too full to save the current state,"
                f" so nothing was restored. Free some space{hint if largest_names else ''}."
            )
        free_bytes = shutil.disk_usage(checkpoints.store_directory).free
        excess_bytes = sum(map(sizes.__getitem__, largest_names)) - free_bytes
        # At least double the set, which bounds the number of attempts.
        minimum_count = 2 * len(discarded) or 1
        for name in largest_names:
            if excess_bytes <= 0 and len(discarded) >= minimum_count:
                break
            discarded.add(name)
            excess_bytes -= sizes[name]


def _select_edits(
    checkpoints: CheckpointStore,
    target: RestoreTarget,
    current: Checkpoint,
    roots: list[PurePath],
    plan: RefPlan,
    force: bool,
) -> tuple[list[TreeEdit], set[str]]:
    """Return the edits to make, and the ignored files that stay because a program has them open."""
    git, checkpoint, blobs = checkpoints.git, target.checkpoint, target.blobs
    old_tree, new_tree, ignored_names = checkpoints.combine_trees(current, checkpoint)
    current_files = {edit.path: edit for edit in history.diff_trees(git, new_tree, old_tree)}
    excluded = set(checkpoint.excluded or ())
    named_paths = set(map(str, roots))
    edits, conflicts = [], []
    for edit in sorted(history.diff_trees(git, old_tree, new_tree)):
        path, is_deletion = edit.path, edit.mode == _DELETED_MODE
        if not _is_selected(path, roots):
            continue
        if is_deletion and ignored.is_under_any(path, excluded):
            continue  # the checkpoint does not say whether it existed
        if path in blobs:
            if path in plan.committed_paths and current_files[path].blob != blobs[path]:
                conflicts.append(path)
        elif path in plan.committed_paths or path in target.kept_paths:
            continue
        elif path in ignored_names and path not in named_paths and not target.has_unknown_changes:
            is_missing = current_files[path].mode == _DELETED_MODE
            if not is_missing and (is_deletion or not roots):
                continue
        edits.append(edit)
    if conflicts and not force:
        raise _create_conflict(
            f"restoring would revert changes to {format_truncated_list(conflicts)} that were made"
            f" in or after the later commits {format_truncated_list(plan.kept_commits)}"
        )
    # A program would keep writing to the replaced inode, and that data would be lost.
    candidates = ({edit.path for edit in edits} & ignored_names) - named_paths
    open_paths = filter_open_files(checkpoints.work_directory, candidates)
    discarded_blobs = checkpoints.find_missing_blobs(
        edit.blob for edit in edits if edit.mode != _DELETED_MODE
    )
    edits = [
        edit for edit in edits if edit.path not in open_paths and edit.blob not in discarded_blobs
    ]
    return edits, open_paths


def _select_modes(
    checkpoints: CheckpointStore,
    checkpoint: Checkpoint,
    current: Checkpoint,
    roots: list[PurePath],
    plan: RefPlan,
) -> dict[str, int]:
    """Return the permissions to set on existing files, where git's modes cannot express them."""
    return {
        name: mode
        for name, mode in checkpoint.modes.items()
        if current.modes.get(name) != mode
        and _is_selected(name, roots)
        and name not in plan.committed_paths
        and _is_regular_file(checkpoints.work_directory / name)
    }


def _apply_plan(
    checkpoints: CheckpointStore,
    checkpoint: Checkpoint,
    edits: list[TreeEdit],
    modes: dict[str, int],
    plan: RefPlan,
) -> tuple[list[str], list[str], list[str]]:
    """Return the written files, the deleted files and the moved refs."""
    directory = checkpoints.work_directory
    writes = [edit for edit in edits if edit.mode != _DELETED_MODE]
    deleted = [edit.path for edit in edits if edit.mode == _DELETED_MODE]
    if not checkpoint.is_legacy:  # first, since that frees disk space
        _delete_files(directory, deleted)
    write_files(checkpoints.git, directory, writes, checkpoint.modes)
    for name, mode in modes.items():
        if _is_regular_file(directory / name):
            (directory / name).chmod(mode)
    refs = [
        name
        for saved in plan.repositories
        for name in repositories.restore_repository(saved, checkpoints.store_directory)
    ]
    if checkpoint.is_legacy:
        # It has no list of excluded paths, so only the restored .gitignore tells which are new.
        deleted = sorted(checkpoints.scan_files().files.keys() & deleted)
        _delete_files(directory, deleted)
    for name in deleted:
        with suppress(OSError):
            for parent in PurePath(name).parents[:-1]:
                (directory / parent).rmdir()
    return [edit.path for edit in writes], deleted, refs


def _delete_files(directory: Path, names: Iterable[str]) -> None:
    for name in names:
        (directory / name).unlink(missing_ok=True)


def _require_paths(
    checkpoints: CheckpointStore, roots: list[PurePath], states: Iterable[Checkpoint]
) -> None:
    names = {
        name
        for state in states
        for name in (
            *checkpoints.list_tree_paths(state.tree),
            *checkpoints.list_ignored_paths(state),
        )
    }
    for root in roots:
        if not any(_is_selected(name, [root]) for name in names):
            raise NotFoundError(
                f"{root} is neither in the checkpoint nor in {checkpoints.work_directory}."
                " Check its name."
            )


def _create_conflict(cause: str) -> ForceRequiredError:
    # `at_stake` defaults to the first sentence, and a commit's subject may contain ". ".
    error = ForceRequiredError(
        f"{cause}. Pass paths to restore only files, or force; undo reverts either."
    )
    error.extra_fields["at_stake"] = cause
    return error


def _is_selected(name: str, roots: Sequence[PurePath]) -> bool:
    return not roots or any(map(PurePath(name).is_relative_to, roots))


def _is_regular_file(path: Path) -> bool:
    return path.is_file(follow_symlinks=False) and files.has_symlink_free_parent(path)


def _make_printable(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(replace_invalid_utf8, names))


def _resolve_relative_path(directory: Path, path: str) -> PurePath:
    absolute_path = PurePath(os.path.normpath(directory / path))
    if not absolute_path.is_relative_to(directory):
        raise InvalidInputError(
            f"{format_single_line(path)} is outside its directory {directory}."
            " Pass a path inside it."
        )
    return absolute_path.relative_to(directory)


def _find_conflicting_paths(directory: Path, names: Sequence[str]) -> list[str]:
    """Return the paths, ignored ones too, that may block one of `names` or its parents."""
    paths = list({str(parent) for name in names for parent in PurePath(name).parents[:-1]})
    for path in (directory / name for name in names):
        if path.is_dir() and not path.is_symlink():
            paths += (
                str(Path(entry).relative_to(directory)) for entry in files.walk_directory(path)
            )
    return paths
