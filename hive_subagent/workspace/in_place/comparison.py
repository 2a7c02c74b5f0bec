"""Compares a directory's state before a run with its state afterwards."""

from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.core.records import Changes
from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import text_files
from hive_subagent.git import history
from hive_subagent.git.command import GitError
from hive_subagent.workspace.in_place.checkpoint import Checkpoint
from hive_subagent.workspace.in_place.open_files import filter_open_files
from hive_subagent.workspace.in_place.operations import RunCheckpoints, list_restores_since
from hive_subagent.workspace.in_place.repositories import SavedRepository, list_moved_refs
from hive_subagent.workspace.in_place.store import CheckpointStore


@dataclass(frozen=True)
class Comparison:
    before: Checkpoint
    after: Checkpoint
    old_tree: str  # these two include the ignored files that differ
    new_tree: str
    ignored_paths: set[str]


def exclude_open_files(
    checkpoints: CheckpointStore, before: Checkpoint, after: Checkpoint
) -> Checkpoint:
    """Return `after` without the changes to ignored files that a running program has open.

    A development server's log or database changes during every run, and is not the run's work.
    """
    if before.ignored_tree == after.ignored_tree:
        return after
    reversals = history.diff_trees(checkpoints.git, after.ignored_tree, before.ignored_tree)
    names = filter_open_files(checkpoints.work_directory, [edit.path for edit in reversals])
    if not names:
        return after
    edits = (edit for edit in reversals if edit.path in names)
    tree = history.write_edited_tree(checkpoints.git, after.ignored_tree, edits)
    return replace(after, ignored_tree=tree)


def compare_run(run: RunCheckpoints) -> Comparison:
    """Return the changes of `run`. After a restore, those of them that are still on disk."""
    checkpoints, before = run.checkpoints, run.before
    if run.after and not list_restores_since(checkpoints, run.ended_at):
        return Comparison(before, run.after, *checkpoints.combine_trees(before, run.after))
    current = checkpoints.capture_end_state(before)
    old_tree, new_tree, ignored_paths = checkpoints.combine_trees(before, current)
    if (blobs := run.to_operation().blobs) is not None:
        edits = history.diff_trees(checkpoints.git, old_tree, new_tree)
        remaining = [edit for edit in edits if edit.path in blobs]
        if len(remaining) < len(edits):
            new_tree = history.write_edited_tree(checkpoints.git, old_tree, remaining)
    return Comparison(before, current, old_tree, new_tree, ignored_paths)


def count_changes(run: RunCheckpoints) -> Changes:
    comparison = compare_run(run)
    base, commit_count, refs = "", 0, list[str]()
    for saved in run.before.repositories:
        current = comparison.after.find_repository(saved.root)
        moved_refs = list_moved_refs(saved, current)
        if run.after and run.has_final_refs:
            moved_by_run = list_moved_refs(saved, run.after.find_repository(saved.root))
            moved_refs = [name for name in moved_refs if name in moved_by_run]
        refs += (replace_invalid_utf8(name.removeprefix("refs/heads/")) for name in moved_refs)
        if Path(saved.root) == run.checkpoints.work_directory:
            base = saved.head_commit
            commit_count = _count_new_commits(saved, current) if moved_refs or not base else 0
    git = run.checkpoints.git
    changes = history.summarize_changes(
        git, comparison.old_tree, comparison.new_tree, base, commit_count
    )
    return replace(changes, refs=tuple(refs[: history.MAX_LISTED_PATHS]))


def list_notes(checkpoints: CheckpointStore, before: Checkpoint, after: Checkpoint) -> list[str]:
    """Return notes on the losses that a count of changed files does not make obvious."""
    notes = []
    if before.ignored_tree != after.ignored_tree and (
        deleted_paths := checkpoints.list_deleted_ignored_files(before)
    ):
        paths = format_truncated_list(deleted_paths)
        notes.append(f"Ignored files were deleted: {paths}. restore brings them back.")
    for saved in before.repositories:
        if rewound_refs := _list_rewound_refs(saved, after.find_repository(saved.root)):
            refs = format_truncated_list(rewound_refs)
            notes.append(
                f"Commits were dropped from {refs} in {saved.root}. restore brings them back."
            )
        config_path = Path(saved.common_dir, "config")
        copy_path = checkpoints.store_directory / "files" / saved.config_file_id
        if text_files.read_regular_file(config_path) != text_files.read_regular_file(copy_path):
            notes.append(f"{config_path} changed during the run. If that was not you, read it.")
    return notes


def _count_new_commits(saved: SavedRepository, current: SavedRepository | None) -> int:
    if not current or current.head_commit in ("", saved.head_commit):
        return 0
    try:
        return len(saved.git.list_commits([current.head_commit], saved.refs.values()))
    except GitError:
        return 0


def _list_rewound_refs(saved: SavedRepository, current: SavedRepository | None) -> list[str]:
    if not current:
        return ["every branch"]
    git = saved.git
    return [
        name.removeprefix("refs/heads/")
        for name in list_moved_refs(saved, current)
        if name in saved.refs
        and (
            name not in current.refs
            or (name != "refs/stash" and not git.is_ancestor(saved.refs[name], current.refs[name]))
        )
    ]
