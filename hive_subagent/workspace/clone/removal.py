"""Deletes a clone and its source branch, unless they hold the only copy of any work."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import structlog
from anyio.from_thread import check_cancelled

from hive_subagent.core.outcomes import Merged
from hive_subagent.fs import disk, files
from hive_subagent.git.command import GitError
from hive_subagent.git.repository import RefSnapshot, Repository
from hive_subagent.workspace.clone import creation, losses, object_stores
from hive_subagent.workspace.clone.branch import Branch
from hive_subagent.workspace.clone.losses import Loss
from hive_subagent.workspace.clone.model import Clone

_FREED_DIRECTORY_GLOB = ".*.freed"  # no subagent's name has a dot

log = structlog.get_logger()


def remove_clone(
    clone: Clone,
    *,
    force: bool,
    read_only: bool,
    merged_commits: Sequence[str] = (),
    was_merged: bool = False,
    remote_losses: Sequence[Loss] = (),
) -> None:
    """Delete `clone`, its private directory and its source branch.

    Without `force`, delete nothing and raise ForceRequiredError if any work would be lost.
    `merged_commits` are known to be kept, as a squash or on another machine. `remote_losses` are
    what the same removal would lose on another machine.
    """
    # Two branches may each be the other's only copy, so removals in one source are serialized.
    with files.lock_path(clone.source.common_dir):
        repositories = list(clone.walk_clones())
        # A merged commit has gitlinks to commits that only the submodules' branches keep reachable.
        branch_repositories = repositories[:1] if was_merged else repositories
        if not force:
            all_losses: list[Loss] = []
            for repository in branch_repositories:
                all_losses += _list_branch_losses(repository, merged_commits)
            all_losses += remote_losses
            for repository in repositories:
                if repository.is_daemon_owned and not repository.is_incomplete and not read_only:
                    all_losses += losses.list_worktree_losses(repository, merged_commits)
            if all_losses:
                raise losses.create_force_required_error(all_losses)
        branches = list(filter(None, map(_find_owned_branch, branch_repositories)))
        creation.detach_directory(clone)
        if disk.is_full(clone.source.common_dir):  # git needs space to rewrite packed-refs
            files.delete_path(clone.private_directory / "removed")
        for branch, source_refs in branches:
            branch.delete_unless_checked_out(source_refs)
    files.delete_path(clone.private_directory)
    object_stores.delete_unused_stores(clone.path.parent)


def free_clone(clone: Clone, merged_commits: Sequence[str]) -> list[Loss]:
    """Move the directory of `clone` away, and keep its branch and metadata for `create_clone`.

    If that would lose work, change nothing and return the losses. `delete_freed_directories`
    deletes the files.
    """
    if not clone.is_ready:
        return []
    repositories = (repository for repository in clone.walk_clones() if repository.is_ready)
    all_losses = [
        loss
        for repository in repositories
        for loss in losses.list_worktree_losses(repository, merged_commits)
    ]
    if not all_losses:
        clone.incomplete_marker.touch()
        freed_name = _FREED_DIRECTORY_GLOB.replace("*", secrets.token_hex(8))
        clone.path.rename(clone.path.with_name(freed_name))
        creation.delete_incomplete_clone(clone)
    return all_losses


def delete_freed_directories(worktrees_directory: Path) -> None:
    """Delete the files of each clone in `worktrees_directory` that `free_clone` has moved."""
    for path in worktrees_directory.glob(_FREED_DIRECTORY_GLOB):
        check_cancelled()
        try:
            files.delete_path(path)
        except OSError as error:  # the next call retries
            log.warning("worktree.deletion_failed", path=str(path), error=str(error))


def get_merged_tips(repository: Repository, branch: str, last_merge: Merged | None) -> list[str]:
    """Return the tip that `last_merge` merged, unless the user has dropped the merge commit."""
    if not last_merge or not repository.exists:
        return []
    git = repository.git
    other_tips = repository.snapshot_refs().get_other_tips(f"refs/heads/{branch}")
    try:
        commit = last_merge.commit
        is_kept = git.resolve_commit(commit) and not git.list_commits([commit], other_tips)
    except GitError:  # as on a full disk; the check of the branch then reports the cause
        return []
    return [last_merge.tip] if is_kept else []


def _find_owned_branch(clone: Clone) -> tuple[Branch, RefSnapshot] | None:
    if not clone.source.exists:
        return None
    branch, source_refs = clone.source_branch, clone.source.snapshot_refs()
    is_owned = branch.is_daemon_owned(source_refs, clone.metadata.delivered_commit)
    return (branch, source_refs) if is_owned else None


def _list_branch_losses(clone: Clone, merged_commits: Sequence[str]) -> list[Loss]:
    if not (branch_and_refs := _find_owned_branch(clone)):
        return []
    metadata, kept_commits, location = clone.metadata, [*merged_commits], ""
    if clone.is_submodule:  # its base is a gitlink, which needs no ref
        kept_commits.append(metadata.base_commit)
        location = f" in {clone.source.root}"
    branch, source_refs = branch_and_refs
    try:
        return losses.list_branch_losses(
            branch, source_refs, kept_commits, metadata.inherited_tips, location
        )
    except GitError as error:
        subject, tip = f"{branch.name}{location}", source_refs.tips[branch.ref]
        return [losses.create_unchecked_loss(clone, subject, error, tip)]
