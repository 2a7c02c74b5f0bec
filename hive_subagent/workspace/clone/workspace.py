"""The Workspace of a subagent that has a worktree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff
from hive_subagent.api.saved_states import SavedState
from hive_subagent.core import commit_messages, events
from hive_subagent.core.errors import HiveError, UnavailableError
from hive_subagent.core.outcomes import CommitFailure, Done, TurnCap, get_outcome_cause
from hive_subagent.core.records import SandboxStatus, Subagent, Worktree
from hive_subagent.core.run import Committing, Finishing
from hive_subagent.core.text import format_single_line, replace_invalid_utf8
from hive_subagent.git.repository import Repository
from hive_subagent.workspace import diff
from hive_subagent.workspace.clone import (
    clone_plan,
    creation,
    delivery,
    diff_trees,
    edit_log,
    ignored_files,
    index,
    migration,
    onto_update,
    removal,
)
from hive_subagent.workspace.clone.commit_validation import CommitError
from hive_subagent.workspace.clone.losses import Loss
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.refresh import refresh_clone


@dataclass
class CloneWorkspace:
    """Implements `Workspace`, and adds the operations that need a branch."""

    agent: Subagent
    worktree: Worktree
    cache_directory: Path

    @cached_property
    def clone(self) -> Clone:
        """The clone on disk. The first access migrates a linked worktree of format 1."""
        clone = Clone.from_worktree(self.worktree, self.agent.session_id)
        migration.migrate_linked_worktree(clone, self.worktree)
        return clone

    def prepare_run(self, sandbox: SandboxStatus) -> events.WorkspacePrepared:
        clone, notes, sandboxed = self.clone, [], sandbox == "on"
        if is_new := not clone.is_ready:
            if self.agent.has_model_output and not self.agent.last_merge:
                notes.append(f"Its directory was missing, and was recreated from {clone.branch}.")
            # `setup` installs the dependencies itself, and may fail if they exist already.
            copy_installed = not self.agent.options.setup
            # A reviewer's branch would count as a copy of its author's work.
            options = creation.CloneOptions(
                sandboxed, copy_installed, self.cache_directory, create_branch=not self.agent.author
            )
            notes += creation.create_clone(clone, self.worktree.base, options)
            ignored_files.record_copied_files(clone)
            self._unpin_base()
        else:
            refresh_clone(clone, sandboxed=sandboxed)
        creation.create_work_directory(Path(self.agent.location.working_directory))
        return events.WorkspacePrepared(sandbox, _sanitize_notes(notes), is_new)

    def record_setup(self) -> None:
        index.record_setup_output(self.clone)
        ignored_files.record_setup_output(self.clone)

    def update_workspace(self, message: str) -> events.WorkspaceUpdated:
        """Merge the run's `onto` into the clone. An empty `message` leaves the merge open."""
        assert self.agent.run.onto
        event = onto_update.merge_into_clone(self.clone, self.agent.run.onto, message)
        creation.create_work_directory(Path(self.agent.location.working_directory))
        return event

    def get_hook_command(self) -> str | CommitFailure | None:
        """Stage the work, and return the command that commits it in the sandbox.

        Return None if no hook or filter has to run, and a CommitFailure if no commit is possible.
        """
        try:
            return self._create_commit_attempt(is_final=True).prepare_sandbox_command()
        except (CommitError, HiveError, OSError) as error:
            return _convert_commit_error(error)

    def deliver_commit(
        self, *, is_final: bool, after_hooks: bool = False
    ) -> events.CommitAttempted:
        """Commit the work and update the source branch. A failure is reported in the result.

        `is_final` is as in `CommitAttempt`. `after_hooks` means that the command from
        `get_hook_command` has run.
        """
        notes: list[str] = []
        try:
            attempt = self._create_commit_attempt(is_final=is_final)
            notes = attempt.notes
            if after_hooks:
                attempt.record_filtered_files()
            tip, source_refs = attempt.commit_and_deliver()
            base_ref, merged_tips = self.worktree.base_ref, self._find_merged_tips()
            changes = delivery.count_changes(self.clone, tip, source_refs, base_ref, merged_tips)
        except (CommitError, HiveError, OSError) as error:
            failure = _convert_commit_error(error)
            return events.CommitAttempted(None, _sanitize_notes(notes), failure)
        return events.CommitAttempted(changes, _sanitize_notes(notes), commit=tip)

    def finish_run(self) -> events.RunFinished:
        clone, phase = self.clone, self.agent.run.phase
        assert isinstance(phase, Finishing)
        changes, notes = None, list[str]()
        if clone.is_incomplete:
            creation.delete_incomplete_clone(clone)
        elif not self.agent.is_setup_done:
            if clone.is_ready:
                self.record_setup()
        elif phase.should_save and clone.metadata.is_created and not self.agent.options.read_only:
            event = self.deliver_commit(is_final=False)
            if failure := event.commit_error:
                notes.append(f"Its latest work is not on {clone.branch}: {failure.message}.")
            changes = event.changes
            notes += event.notes
        return events.RunFinished(changes, (*notes, *edit_log.get_ignored_edit_notes(clone)))

    def free_directory(self, merged_tip: str) -> tuple[str, ...]:
        """Free the clone, whose `merged_tip` has landed, or return a note on why it stays."""
        if not (losses := removal.free_clone(self.clone, [merged_tip])):
            return ()
        descriptions = "; ".join(loss.description for loss in losses)
        return _sanitize_notes([f"Its directory is kept, since {descriptions}."])

    def get_diff(self, request: Diff) -> DiffPage:
        agent, worktree = self.agent, self.worktree
        clone = Clone.from_worktree(worktree, agent.session_id)  # `self.clone` may write
        if not clone.source.exists:
            raise UnavailableError(
                f"its repository is no longer at {worktree.common_dir}. Move it back."
            )
        outcome = agent.run.outcome
        is_uncommitted = (
            agent.run.is_live
            or get_outcome_cause(outcome) == "commit"
            or outcome == TurnCap("hook")
        )
        if is_uncommitted and clone.is_ready and not agent.options.read_only:
            merged_tips = self._find_merged_tips()
            trees = diff_trees.open_working_tree_diff(clone, worktree.base_ref, merged_tips)
        else:
            recorded_base = agent.base_commit
            trees = diff_trees.open_branch_diff(clone, worktree.base_ref, recorded_base)
        with trees as (git, old_tree, new_tree):
            return diff.build_diff_page(git, old_tree, new_tree, request, agent.run.checks_changed)

    def list_states(self) -> list[SavedState]:
        """A clone has no checkpoints, so it is never restored."""
        return []

    def remove_workspace(
        self,
        force: bool = False,
        merged_commits: Sequence[str] = (),
        remote_losses: Sequence[Loss] = (),
    ) -> None:
        """`merged_commits` and `remote_losses` describe the branch's replica on another machine."""
        clone = self.clone
        merged_tips = [] if force else self._find_merged_tips()
        removal.remove_clone(
            clone,
            force=force,
            read_only=self.agent.options.read_only,
            merged_commits=[*merged_commits, *merged_tips],
            was_merged=self.agent.last_merge is not None,
            remote_losses=remote_losses,
        )
        self._unpin_base()

    def _unpin_base(self) -> None:
        if self.agent.options.after or self.agent.options.pull_request:
            pin_ref = clone_plan.get_base_pin_ref(self.worktree.branch)
            self.clone.source.git.try_run("update-ref", "-d", pin_ref)

    def _find_merged_tips(self) -> list[str]:
        """Return the tip that was last merged, which after a squash is not in the target."""
        return removal.get_merged_tips(
            Repository.from_record(self.worktree), self.worktree.branch, self.agent.last_merge
        )

    def _create_commit_attempt(self, *, is_final: bool) -> delivery.CommitAttempt:
        agent, phase = self.agent, self.agent.run.phase
        if not self.clone.is_ready:
            raise CommitError("repository", f"{self.clone.git_dir} is no longer the daemon's")
        success = phase.success if isinstance(phase, Committing) else Done()
        message = commit_messages.build_run_message(agent, success if is_final else None)
        return delivery.CommitAttempt(self.clone, message, is_final)


def _sanitize_notes(notes: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(replace_invalid_utf8, notes))


def _convert_commit_error(error: CommitError | HiveError | OSError) -> CommitFailure:
    if isinstance(error, CommitError):
        failure = error.commit_failure
        return CommitFailure(failure.kind, replace_invalid_utf8(failure.message))
    message = replace_invalid_utf8(error.message if isinstance(error, HiveError) else str(error))
    return CommitFailure("repository", format_single_line(message, 400).rstrip("."))
