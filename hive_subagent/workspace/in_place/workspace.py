"""The workspace of a subagent that has no worktree. Each method blocks, so it runs as a job."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff, Restore
from hive_subagent.api.saved_states import SavedState
from hive_subagent.core import events
from hive_subagent.core.errors import NotFoundError, UnavailableError
from hive_subagent.core.records import RestoreResult, SandboxStatus, Subagent
from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import disk
from hive_subagent.git import history, temporary_repository
from hive_subagent.git.command import Git, GitError, require_git
from hive_subagent.workspace import diff
from hive_subagent.workspace.in_place import (
    comparison,
    ignored,
    losses,
    operations,
    recovery,
    restoration,
    store,
)

_MAX_UNDONE_RUNS = 20


def needs_checkpoint(read_only: bool, sandbox: SandboxStatus, max_mb: int) -> bool:
    return bool(max_mb) and not (read_only and sandbox == "on")


def require_git_unless_empty(directory: Path) -> None:
    """Raise if git is missing or too old, unless `directory` is empty and so needs no git."""
    if any(directory.iterdir()):
        require_git()


@dataclass(frozen=True)
class InPlaceWorkspace:
    agent: Subagent
    checkpoints_directory: Path  # of all checkpoints
    excluded_paths: tuple[Path, ...]
    max_checkpoint_mb: int

    def prepare_run(self, sandbox: SandboxStatus) -> events.WorkspacePrepared:
        """Create the run's checkpoint, and return the paths that the sandbox must protect."""
        agent = self.agent
        if not self._work_directory.is_dir():
            raise UnavailableError(f"its directory {self._work_directory} is gone")
        if not needs_checkpoint(agent.options.read_only, sandbox, self.max_checkpoint_mb):
            return events.WorkspacePrepared(sandbox)
        require_git_unless_empty(self._work_directory)
        policy = ignored.ProtectionPolicy(
            ignored.MAX_PROTECTED_PATHS if sandbox == "on" else 0,
            tuple(Path(path).expanduser().resolve() for path in agent.options.unprotected_paths),
        )
        with self._open_checkpoints(self.max_checkpoint_mb) as checkpoints:
            recovery.recover_interrupted_restores(checkpoints)
            # A resumed run has its checkpoint already.
            if not (checkpoint := checkpoints.load_checkpoint("run", agent.run.number)):
                checkpoint = checkpoints.create_checkpoint("run", agent.run.number, policy)
            disk.allocate_reserve(self.checkpoints_directory)
        paths = (checkpoints.work_directory / name for name in sorted(checkpoint.protected))
        protected_paths = tuple(
            str(path) for path in paths if not any(map(path.is_relative_to, policy.exempt_paths))
        )
        return events.WorkspacePrepared(sandbox, protected_paths=protected_paths)

    def record_setup(self) -> None:
        """Do nothing: an in-place workspace makes no commits."""

    def finish_run(self) -> events.RunFinished:
        """Save the state at the end of the run, and return the run's changes."""
        number = self.agent.run.number
        if not self._has_checkpoints:
            return events.RunFinished()
        with self._open_checkpoints(self.max_checkpoint_mb) as checkpoints:
            if not self._has_acted:
                checkpoints.mark_unchanged(number)
                return events.RunFinished()
            if not (before := checkpoints.load_checkpoint("run", number)):
                return events.RunFinished()
            if not checkpoints.work_directory.is_dir():
                return events.RunFinished(None, ("Its directory is gone. restore brings it back.",))
            after = comparison.exclude_open_files(
                checkpoints, before, checkpoints.capture_end_state(before)
            )
            checkpoints.save_checkpoint("end", number, after)
            notes = comparison.list_notes(checkpoints, before, after)
            run = operations.RunCheckpoints(checkpoints, number, before, after, after.created_at)
            # With None, the record keeps the changes of the run that a default restore undoes.
            changes = None if run.is_unchanged else comparison.count_changes(run)
        return events.RunFinished(changes, tuple(map(replace_invalid_utf8, notes)))

    def get_baseline_and_current_trees(self) -> tuple[Git, str, str] | None:
        """Return the store's git, the tree without any run's changes, and the current tree."""
        number = self.agent.run.number
        if not self._has_checkpoints:
            return None
        with self._open_checkpoints(sys.maxsize) as checkpoints:
            if not (latest := checkpoints.load_checkpoint("run", number)):
                return None
            git, tree = checkpoints.git, latest.tree
            for run in itertools.islice(self._iterate_runs(checkpoints), _MAX_UNDONE_RUNS):
                if run.after and run.number != number and run.before.tree != run.after.tree:
                    later_edits = history.diff_trees(git, run.after.tree, tree)
                    later_paths = {edit.path for edit in later_edits}
                    reversals = history.diff_trees(git, run.after.tree, run.before.tree)
                    edits = (edit for edit in reversals if edit.path not in later_paths)
                    tree = history.write_edited_tree(git, tree, edits)
            return git, tree, checkpoints.write_current_tree(latest)

    def get_diff(self, request: Diff) -> DiffPage:
        """Return a page of the changes that a default restore undoes, or of a live run's so far."""
        if not self.max_checkpoint_mb:
            raise UnavailableError(
                "with no worktree, a diff needs checkpoints. Set max_checkpoint_mb."
            )
        with self._open_checkpoints(sys.maxsize) as checkpoints:
            runs = self._iterate_runs(checkpoints)
            if self.agent.run.is_live and checkpoints.has_checkpoint("run", self.agent.run.number):
                runs = iter([replace(next(runs), after=None)])
            if not (run := operations.find_default_run(runs)):
                return diff.build_empty_diff_page(request.name)
            compared = comparison.compare_run(run)
        with temporary_repository.open_temporary_repository(
            [checkpoints.store_directory / "objects"]
        ) as git:
            trees = compared.old_tree, compared.new_tree
            page = diff.build_diff_page(git, *trees, request, self.agent.run.checks_changed)
        ignored_paths = set(map(replace_invalid_utf8, compared.ignored_paths))
        for file in page["files"]:  # an ignored file may hold secrets
            if not ignored_paths.isdisjoint((file["path"], file.get("old_path"))):
                file.pop("patch", None)
                file["omitted"] = "ignored"
        return page

    def restore_checkpoint(self, request: Restore) -> RestoreResult:
        """Restore the checkpoint or the saved state that `request` selects."""
        # With a size limit, a subagent could fill its directory to prevent the restore.
        with self._open_checkpoints(sys.maxsize) as checkpoints:
            if request.undo or request.state:
                target = self._find_state_target(checkpoints, request.state)
            else:
                target = self._find_run_target(checkpoints, request.run)
            if not target:
                return RestoreResult((), (), ())
            disk.release_reserve(self.checkpoints_directory)
            try:
                result = restoration.restore_checkpoint(checkpoints, target, request)
            finally:
                disk.allocate_reserve(self.checkpoints_directory)
            with suppress(OSError, GitError):  # the restore has succeeded even if this fails
                if run := operations.find_default_run(self._iterate_runs(checkpoints)):
                    result = replace(result, changes=comparison.count_changes(run))
            return result

    def list_states(self) -> list[SavedState]:
        """Return the states that its restores overwrote, newest first."""
        if not self._has_checkpoints:
            return []
        with self._open_checkpoints(sys.maxsize) as checkpoints:
            return operations.list_saved_states(checkpoints)

    def remove_workspace(self, force: bool = False) -> None:
        """Delete the subagent's checkpoints and saved states.

        Without `force`, raise ForceRequiredError and delete nothing if a saved state has the only
        copy of work that the subagent did not do itself.
        """
        store_key = self.checkpoints_directory, self._work_directory, self.agent.session_id
        if store.has_saved_states(*store_key):
            with self._open_checkpoints(sys.maxsize) as checkpoints:
                recovery.recover_interrupted_restores(checkpoints)
                if not force:
                    losses.require_no_losses(checkpoints, list(self._iterate_runs(checkpoints)))
        store.delete_checkpoints(*store_key)

    def _find_run_target(
        self, checkpoints: store.CheckpointStore, number: int | None
    ) -> restoration.RestoreTarget:
        runs = list(self._iterate_runs(checkpoints))
        if number:
            first_run = next((run for run in runs if run.number == number), None)
        else:
            first_run = operations.find_default_run(iter(runs))
        if not first_run:
            valid_numbers = format_truncated_list([str(run.number) for run in runs])
            hint = f" Pass run: {valid_numbers}." if runs else ""
            number = number or self.agent.run.number
            raise NotFoundError(
                f"{self.agent.name!r} has no checkpoint from before run {number}.{hint}"
            )
        undone_operations = [
            run.to_operation() for run in reversed(runs) if run.number >= first_run.number
        ]
        # Restoring these paths would bring back what another subagent's restore has undone.
        kept_paths = {
            path
            for owner, restore in operations.list_restores_since(checkpoints, first_run.ended_at)
            if owner != checkpoints.owner
            for path in restore.blobs or ()
        }
        return restoration.RestoreTarget(
            first_run.before, undone_operations, first_run.number, None, kept_paths
        )

    def _find_state_target(
        self, checkpoints: store.CheckpointStore, number: int | None
    ) -> restoration.RestoreTarget | None:
        """Select state `number`, or the one for `undo`. None if that is undone already."""
        name, numbers = self.agent.name, checkpoints.list_numbers("restore")
        if not numbers:
            raise NotFoundError(f"{name!r} has had no restore, so there is none to undo.")
        if not (number := number or operations.find_undo_state(checkpoints)):
            return None
        if not (state := checkpoints.load_checkpoint("restore", number)):
            valid_numbers = format_truncated_list(list(map(str, reversed(numbers))))
            raise NotFoundError(f"{name!r} has no state {number}. Pass state: {valid_numbers}.")
        undone_operations = [
            operation
            for _, operation in operations.list_restores_since(checkpoints, state.created_at)
        ]
        return restoration.RestoreTarget(state, undone_operations, state=number)

    def _iterate_runs(
        self, checkpoints: store.CheckpointStore
    ) -> Iterator[operations.RunCheckpoints]:
        run = self.agent.run
        ended_at = run.ended_at or time.time()
        return operations.iterate_runs(checkpoints, run.number, self._has_acted, ended_at)

    @property
    def _work_directory(self) -> Path:
        return Path(self.agent.location.working_directory)

    @property
    def _has_acted(self) -> bool:
        # A run that was stopped may have run a tool whose event the daemon never received.
        return self.agent.run.has_run_tools or self.agent.run.is_stopping

    @property
    def _has_checkpoints(self) -> bool:
        agent = self.agent
        return needs_checkpoint(
            agent.options.read_only, agent.location.sandbox, self.max_checkpoint_mb
        )

    def _open_checkpoints(self, max_mb: int) -> AbstractContextManager[store.CheckpointStore]:
        directory, owner = self._work_directory, self.agent.session_id
        return store.open_checkpoint_store(
            self.checkpoints_directory, directory, owner, self.excluded_paths, max_mb
        )
