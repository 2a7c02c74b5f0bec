"""The work that deleting a subagent's saved states would destroy.

The subagent's runs are not counted: the user asked for them to be undone. Anything else that a
restore overwrote is counted, unless the directory or one of its repositories has it now.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hive_subagent.core.errors import HiveError
from hive_subagent.core.text import format_count, format_truncated_list
from hive_subagent.fs import files
from hive_subagent.git import history
from hive_subagent.git.command import Git
from hive_subagent.git.history import TreeEdit
from hive_subagent.git.repository import may_be_in_repository
from hive_subagent.workspace.clone.losses import Loss, create_force_required_error
from hive_subagent.workspace.in_place.checkpoint import Checkpoint
from hive_subagent.workspace.in_place.history_copy import add_alternate
from hive_subagent.workspace.in_place.operations import RunCheckpoints
from hive_subagent.workspace.in_place.repositories import SavedRepository, read_repository
from hive_subagent.workspace.in_place.store import CheckpointStore
from hive_subagent.workspace.in_place.tree_writer import EMPTY_TREE

_HINT = "recover it with `restore --state`"


def require_no_losses(checkpoints: CheckpointStore, runs: Sequence[RunCheckpoints]) -> None:
    """Raise ForceRequiredError if a saved state has the only copy of work not done by `runs`."""
    numbers = checkpoints.list_numbers("restore")
    try:
        states = {
            number: state
            for number in numbers
            if (state := checkpoints.load_checkpoint("restore", number))
        }
        finder = _LossFinder(checkpoints, runs, states)
        losses = [*finder.iterate_file_losses(), *finder.iterate_commit_losses()]
    except (HiveError, OSError) as error:
        reason = error.message if isinstance(error, HiveError) else error.strerror
        losses = [Loss(f"its saved states cannot be checked ({reason})", _HINT, str(numbers))]
    if losses:
        raise create_force_required_error(losses)


@dataclass
class _LossFinder:
    """It writes no object, so that it works on a full disk."""

    checkpoints: CheckpointStore
    runs: Sequence[RunCheckpoints]  # newest first
    states: dict[int, Checkpoint]  # by number, oldest first

    def iterate_file_losses(self) -> Iterator[Loss]:
        overwritten: dict[tuple[str, str], int] = {}  # (path, blob id) -> the latest state with it
        for number, state in self.states.items():
            for edit in (*self._list_overwritten_files(state), *self._list_staged_files(state)):
                overwritten[edit.path, edit.blob] = number
            if state.restore and not self.checkpoints.is_restore_pending(number):
                # These were written back. Only a later restore puts them at stake again.
                for path_and_blob in state.restore.blobs.items():
                    overwritten.pop(path_and_blob, None)
        blobs = {blob for _, blob in overwritten}
        for run in self.runs:
            if blobs and run.after:
                # A file that the run only moved is not its work.
                old_blobs = {edit.blob for edit in self._diff_files(run.after, run.before)}
                blobs -= {edit.blob for edit in self._diff_files(run.before, run.after)} - old_blobs
        blobs = self._filter_only_copies(blobs, {path for path, _ in overwritten})
        lost_files = sorted(file for file in overwritten if file[1] in blobs)
        for number in self.states:
            if state_files := [file for file in lost_files if overwritten[file] == number]:
                paths = format_truncated_list(list(dict(state_files)))
                description = f"saved state {number} has the only copy of a version of {paths}"
                yield Loss(description, _HINT, str(state_files))

    def iterate_commit_losses(self) -> Iterator[Loss]:
        reported_commits = set[str]()
        for number, state in reversed(self.states.items()):
            for saved in state.repositories:
                if commits := self._list_dropped_commits(state, saved) - reported_commits:
                    reported_commits |= commits
                    count = format_count(len(commits), "commit")
                    description = f"saved state {number} has {count} that {saved.root} lacks"
                    yield Loss(description, _HINT, str(sorted(commits)))

    def _list_overwritten_files(self, state: Checkpoint) -> list[TreeEdit]:
        """Return the versions in `state` of the files that its restore changed."""
        if state.restore:
            empty = replace(state, tree=EMPTY_TREE, ignored_tree=EMPTY_TREE)
            edits = self._diff_files(empty, state)
            return [edit for edit in edits if edit.path in state.restore.blobs]
        # An earlier release did not record them, so take all that changed since the run began.
        earlier = (run.before for run in self.runs if run.before.created_at <= state.created_at)
        return self._diff_files(next(earlier, self.runs[-1].before), state)

    def _list_staged_files(self, state: Checkpoint) -> Iterator[TreeEdit]:
        """Yield the staged changes in each index of `state` that its restore replaced."""
        store_directory = self.checkpoints.store_directory
        for saved in state.repositories:
            index_copy, planned = saved.get_index_copy(store_directory), _find_planned(state, saved)
            if planned and planned.get_index_copy(store_directory) == index_copy:
                continue
            git = self._get_repository_git(saved).with_env(GIT_INDEX_FILE=index_copy)
            base = saved.head_commit or EMPTY_TREE
            fields = git.run_nul_separated("diff-index", "--cached", "--diff-filter=AMT", base)
            prefix = Path(saved.root).relative_to(self.checkpoints.work_directory)
            for header, path in zip(fields[::2], fields[1::2], strict=True):
                _, mode, _, blob, _ = header.split(" ")
                yield TreeEdit(str(prefix / path), mode, blob)

    def _filter_only_copies(self, blobs: set[str], paths: Iterable[str]) -> set[str]:
        """Return those `blobs` that no file, index or ref has now. The cheapest check is first."""
        if not blobs:
            return blobs
        query = "".join(f"{blob}\n" for blob in blobs)
        output = self._store_git("cat-file", "--batch-check", input=query)
        rows = [line.split(" ") for line in output.split("\n")]
        # A missing blob was discarded by its restore, and an empty one holds no work.
        sizes = {row[0]: int(row[2]) for row in rows if row[1] == "blob" and row[2] != "0"}
        blobs, blob_sizes = set(sizes), set(sizes.values())
        directory = self.checkpoints.work_directory
        if not blobs or not directory.is_dir():
            return blobs
        listing = self.checkpoints.scan_files(paths)
        blobs -= {
            files.compute_blob_id(directory / name, "sha1")
            for name, stat_result in listing.files.items()
            if stat_result.st_size in blob_sizes
        }
        roots = [*listing.repository_roots, *filter(may_be_in_repository, [directory])]
        roots += (
            Path(saved.root) for state in self.states.values() for saved in state.repositories
        )
        repositories = list(filter(None, map(read_repository, dict.fromkeys(roots))))
        flags = ("--objects", "--indexed-objects", "--no-object-names", "--missing=allow-any")
        for walk_flags in (["--no-walk"], []):
            for repository in repositories if blobs else ():
                with suppress(HiveError):  # a repository that cannot be read holds no copy
                    objects = repository.git.list_commits(repository.tips, [], *flags, *walk_flags)
                    blobs.difference_update(objects)
        return blobs

    def _list_dropped_commits(self, state: Checkpoint, saved: SavedRepository) -> set[str]:
        """Return the commits of `saved` that its restore dropped and that no run created."""
        planned = _find_planned(state, saved)
        current = self._current_repositories[saved.root]
        current_tips = current.tips if current else set()
        if not (tips := saved.tips - (planned.tips if planned else set()) - current_tips):
            return set()
        git = self._get_repository_git(saved)
        commits = set(git.list_commits(tips, current_tips | (planned.tips if planned else set())))
        for run in self.runs:
            after = run.after.find_repository(saved.root) if run.after else None
            before = run.before.find_repository(saved.root)
            old_tips = before.tips if before else set()
            if commits and after and run.has_final_refs:
                commits.difference_update(git.list_commits(after.tips, old_tips))
            elif commits:  # its final refs were not recorded, so attribute commits by their date
                until = f"--min-age={int(run.ended_at)}"
                commits.difference_update(git.list_commits(tips, old_tips, until))
        return commits

    def _diff_files(self, old: Checkpoint, new: Checkpoint) -> list[TreeEdit]:
        """Return the files, ignored ones too, that `new` adds or modifies."""
        return [
            edit
            for trees in ((old.tree, new.tree), (old.ignored_tree, new.ignored_tree))
            if trees[0] != trees[1]
            for edit in history.diff_trees(self._store_git, *trees)
            if edit.blob.strip("0")
        ]

    def _get_repository_git(self, saved: SavedRepository) -> Git:
        """Return a git that can read the history of `saved`, even if its repository is deleted."""
        current = self._current_repositories[saved.root]
        history_copy = saved.get_objects_directory(self.checkpoints.store_directory)
        return add_alternate(current.git if current else self._store_git, history_copy)

    @cached_property
    def _current_repositories(self) -> dict[str, SavedRepository | None]:
        roots = {saved.root for state in self.states.values() for saved in state.repositories}
        return {root: read_repository(Path(root)) for root in roots}

    @property
    def _store_git(self) -> Git:
        """The store's git, which must also work after the user has deleted the directory."""
        return replace(self.checkpoints, work_directory=self.checkpoints.store_directory).git


def _find_planned(state: Checkpoint, saved: SavedRepository) -> SavedRepository | None:
    """Return what the restore that saved `state` planned to replace `saved` with."""
    repositories = state.restore.repositories if state.restore else ()
    return next((planned for planned in repositories if planned.root == saved.root), None)
