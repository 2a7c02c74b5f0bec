"""Commits a run's changes in the clone, and pushes them to `hive/<name>` in the source."""

import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field

from hive_subagent.core.errors import HiveError
from hive_subagent.core.records import Changes
from hive_subagent.core.text import format_truncated_list
from hive_subagent.git import history, objects
from hive_subagent.git.repository import RefSnapshot
from hive_subagent.workspace.clone import clone_config, index, refs, staged_tree
from hive_subagent.workspace.clone.branch import BranchMovedError
from hive_subagent.workspace.clone.commit_validation import (
    CommitError,
    check_worktree_committable,
    select_tip,
    validate_commits,
)
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir


@dataclass(frozen=True)
class _WorktreeState:
    """The refs and staged files of a clone, at the start of a commit attempt."""

    source_refs: RefSnapshot
    clone_refs: dict[str, str]
    staged: staged_tree.StagedTree
    submodule_tips: dict[str, str]
    parent: str  # the last existing commit
    tip: str  # a new, unreferenced commit of the uncommitted files, or else `parent`


@dataclass
class CommitAttempt:
    """One attempt to commit the changes in `clone` with `message`.

    `is_final` means that the run is about to succeed, so the commit must include every change.
    """

    clone: Clone
    message: str
    is_final: bool
    notes: list[str] = field(default_factory=list)

    def prepare_sandbox_command(self) -> str | None:
        """Stage the changes and return a shell command that commits them, in the sandbox.

        Return None if no hook or filter has to run. Raises CommitError.
        """
        clone = self.clone
        has_hooks = clone_config.has_commit_hooks(clone)
        if not (has_hooks or clone.metadata.untrusted_filters):
            return None
        state = self._inspect_worktree()
        filtered_paths = state.staged.filtered_paths
        if not filtered_paths and not (has_hooks and state.tip != state.parent):
            return None
        self._move_head(state.parent, state.clone_refs)
        staged_tree.install_staged_index(clone)
        add_command = ""
        if filtered_paths:
            add_command = f"git --literal-pathspecs add -- {shlex.join(filtered_paths)} && "
        commit_command = f"git commit --quiet --message {shlex.quote(self.message)}"
        cd_command = f"cd {shlex.quote(str(clone.path))}"
        if not staged_tree.get_daemon_merge_head(clone):
            commit_command = f"{{ git diff --cached --quiet || {commit_command}; }}"
        return f"{cd_command} && {add_command}{commit_command}"

    def record_filtered_files(self) -> None:
        """Record the blob ids of the filtered files that were committed in the sandbox.

        The daemon's git runs no untrusted filter, so it would report these files as modified.
        """
        clone = self.clone
        if clone.metadata.untrusted_filters:
            sanitize_git_dir(clone)
            filtered_paths = staged_tree.stage_working_tree(clone, {}).filtered_paths
            clone.metadata.unmodified_blob_ids |= index.compute_blob_ids(clone, filtered_paths)
            clone.save_metadata()

    def commit_and_deliver(self) -> tuple[str, RefSnapshot]:
        """Commit, update the source branch, and return its new tip and the source's refs.

        Raises CommitError.
        """
        clone, metadata, state = self.clone, self.clone.metadata, self._inspect_worktree()
        tip, parent, staged = state.tip, state.parent, state.staged
        if staged.filtered_paths and self.is_final:
            raise CommitError(
                "worktree",
                f"{format_truncated_list(staged.filtered_paths)} need a git filter; commit them",
            )
        if omitted_paths := [*staged.nested_repositories, *staged.filtered_paths]:
            paths = format_truncated_list(omitted_paths)
            self.notes.append(f"Left uncommitted (a nested repository, or filtered): {paths}.")
        metadata.ignored_edited_paths = staged.ignored_paths
        # A commit that skips the project's hooks goes only to the source branch. Its files stay
        # uncommitted in the clone, so that a later run commits them through the hooks.
        skips_hooks = tip != parent and not self.is_final and clone_config.has_commit_hooks(clone)
        head = parent if skips_hooks else tip
        if skips_hooks:
            self.notes.append("Its last commit was made without the project's hooks.")
        if parent != metadata.head_commit:
            self._preserve_dropped_commits(head, state.source_refs)
        if head != state.clone_refs.get(clone.ref):
            self._move_head(parent, state.clone_refs)
        if head != parent:
            staged_tree.install_staged_index(clone)
            clone.git("update-ref", "-m", self.message.partition("\n")[0], clone.ref, head)
        staged_tree.clear_merge_state(clone)
        if not skips_hooks:
            metadata.submodule_commits |= state.submodule_tips
        metadata.head_commit = head
        clone.save_metadata()
        self._report_unreferenced_work(tip, state.clone_refs, state.source_refs)
        self._push_to_source(tip, state.source_refs)
        return tip, state.source_refs

    def _inspect_worktree(self) -> _WorktreeState:
        """Stage and validate the changes. Submodules are delivered first, for their gitlinks."""
        clone, metadata, submodule_tips = self.clone, self.clone.metadata, {}
        for name, submodule in clone.get_ready_submodules().items():
            attempt = CommitAttempt(submodule, self.message, self.is_final, self.notes)
            try:
                tip, _ = attempt.commit_and_deliver()
            except CommitError as error:
                failure = error.commit_failure
                message = f"in the submodule {name}, {failure.message}"
                raise CommitError(failure.kind, message) from None
            # If it is unchanged, keep the index's gitlink, which a merge may have updated.
            if tip != metadata.submodule_commits[name]:
                submodule_tips[name] = tip
        sanitize_git_dir(clone)
        git, source_refs = clone.git, refs.fetch_source_objects(clone)
        clone_refs = clone.git.list_refs()
        staged = staged_tree.stage_working_tree(clone, submodule_tips)
        check_worktree_committable(clone, staged, is_final=self.is_final)
        parent = tip = select_tip(clone, clone_refs, source_refs, staged) or ""
        merge_head = staged_tree.get_daemon_merge_head(clone)
        if not parent:
            parent = tip = clone_refs.get(clone.ref, metadata.head_commit)
        elif merge_head and not git.is_ancestor(merge_head, parent):
            tip = staged_tree.commit_tree(git, staged.tree, [parent, merge_head], self.message)
        elif staged.tree != git("rev-parse", f"{parent}^{{tree}}"):
            tip = staged_tree.commit_tree(git, staged.tree, [parent], self.message)
        is_only_new_commit = tip != parent == metadata.delivered_commit and not merge_head
        validate_commits(clone, tip, None if is_only_new_commit else source_refs)
        return _WorktreeState(source_refs, clone_refs, staged, submodule_tips, parent, tip)

    def _move_head(self, commit: str, clone_refs: dict[str, str]) -> None:
        """Point the clone's branch at `commit`, and attach HEAD to that branch."""
        clone = self.clone
        if clone_refs.get(clone.ref) != commit:
            clone.git("update-ref", clone.ref, commit)
        if refs.read_head_ref(clone) != clone.ref:
            clone.git("symbolic-ref", "HEAD", clone.ref)

    def _preserve_dropped_commits(self, head: str, source_refs: RefSnapshot) -> None:
        """Create a backup ref if the rewrite to `head` dropped all changes to some file."""
        clone = self.clone
        git, old_head = clone.git, clone.metadata.head_commit
        if git.is_ancestor(old_head, head):
            return
        other_tips = source_refs.get_other_tips(clone.ref)

        def list_edited_paths(tip: str, excluded_tip: str) -> set[str]:
            commits = git.list_commits([tip], [excluded_tip, *other_tips])
            return {edit.path for edit in history.list_commit_edits(git, commits)}

        if dropped_paths := list_edited_paths(old_head, head) - list_edited_paths(head, old_head):
            backup_ref = refs.create_backup_ref(clone, old_head)
            self.notes.append(
                f"It dropped its changes to {format_truncated_list(sorted(dropped_paths))}"
                f" from {clone.branch}. They are kept in the worktree, as {backup_ref}."
            )

    def _report_unreferenced_work(
        self, tip: str, clone_refs: dict[str, str], source_refs: RefSnapshot
    ) -> None:
        """Add a note on work that `tip` lacks, or raise CommitError if that is the only work."""
        clone, git = self.clone, self.clone.git
        source_tips = clone.get_source_tips(source_refs)
        labels = [
            label
            for label, commit in refs.list_unreferenced_work(clone, clone_refs)
            if not label.startswith(refs.BACKUP_REF_PREFIX)
            and history.count_unmerged_commits(git, commit, [tip, *source_tips])
        ]
        if labels and self.is_final and not git.list_commits([tip], source_tips):
            raise CommitError(
                "worktree",
                f"nothing is on {clone.branch}, and there is work in"
                f" {format_truncated_list(labels)}; bring that onto the branch, or delete it",
            )
        if labels:
            self.notes.append(
                f"Only in the worktree, not on {clone.branch}: {format_truncated_list(labels)}."
            )

    def _push_to_source(self, tip: str, source_refs: RefSnapshot) -> None:
        clone, metadata, source = self.clone, self.clone.metadata, self.clone.source
        is_branch_missing = not clone.is_submodule and clone.ref not in source_refs.tips
        if tip == metadata.delivered_commit and not is_branch_missing:
            return
        if not source.exists:
            raise CommitError("repository", f"the repository is no longer at {source.common_dir}")
        source_tips = list(source_refs.tips.values())
        excluded_tips = [*source_tips, metadata.base_commit]
        if clone.is_submodule and not clone.git.list_commits([tip], excluded_tips):
            return
        # To resend a sibling's commits is cheaper than to read the tips of all siblings.
        shared_tips = [
            *source_refs.get_user_tips(),
            *filter(None, [source_refs.tips.get(clone.ref)]),
        ]
        try:
            for lfs_directory in (clone.git_dir / "lfs", clone.private_directory / "lfs"):
                objects.copy_lfs_objects(
                    lfs_directory / "objects", source.common_dir / "lfs/objects"
                )
            with tempfile.TemporaryFile(dir=clone.private_directory) as pack:
                objects.write_pack(clone.git, tip, shared_tips, pack)
                clone.source_branch.update_tip(tip, pack, source_refs, metadata.delivered_commit)
        except BranchMovedError as error:
            raise CommitError("worktree", f"{error.message}; merge that commit") from None
        except HiveError as error:
            raise CommitError("repository", error.message) from None
        metadata.delivered_commit = tip
        clone.save_metadata()
        if clone.is_submodule:
            self.notes.append(
                f"Its work in {clone.path.name} is on {clone.branch} in {source.root}."
            )


def count_changes(
    clone: Clone, tip: str, source_refs: RefSnapshot, base_ref: str, merged_tips: Sequence[str] = ()
) -> Changes:
    """Return the changes up to `tip`, from its merge base with `base_ref` and `merged_tips`.

    Merging the base branch into the clone therefore adds nothing to the counts.
    """
    git, base = clone.git, clone.metadata.base_commit
    if tip == base:
        return Changes(base=base)
    base_tips = {*get_base_tips(clone, source_refs, base_ref), *merged_tips}
    revisions = git.list_commits([tip], base_tips, "--boundary")
    boundary = [revision[1:] for revision in revisions if revision.startswith("-")]
    commit_count = len(revisions) - len(boundary)
    if len(boundary) == 1:
        merge_base = boundary[0]
    else:
        merge_base = git.try_run("merge-base", tip, *base_tips) or base
    return history.summarize_changes(git, merge_base, tip, merge_base, commit_count)


def get_base_tips(clone: Clone, source_refs: RefSnapshot, base_ref: str) -> set[str]:
    """Return the commits that the work in `clone` builds on. Their history is not its work."""
    base_branch = base_ref.removeprefix("refs/heads/")

    def is_base_ref(name: str) -> bool:
        is_upstream = name.startswith("refs/remotes/") and name.split("/", 3)[-1] == base_branch
        return name == base_ref or is_upstream or name in source_refs.checked_out - {clone.ref}

    base_ref_tips = (commit for name, commit in source_refs.tips.items() if is_base_ref(name))
    return {clone.metadata.base_commit, *clone.metadata.merged_commits, *base_ref_tips} - {""}
