"""Moves a branch of the user, together with the index and files of its checkout."""

import json
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from hive_subagent.core.errors import ConflictError, UnavailableError
from hive_subagent.core.text import format_truncated_list
from hive_subagent.fs import files, text_files
from hive_subagent.git import history
from hive_subagent.git.repository import Repository
from hive_subagent.merge import atomic_checkout, filters
from hive_subagent.merge.checkout_recovery import (
    STATE_DIRECTORY_NAME,
    CheckoutJob,
    CheckoutRefusedError,
)
from hive_subagent.workspace.clone import staged_tree
from hive_subagent.workspace.clone.index import GITLINK_MODE

_MAX_LISTED_PATHS = 20


class CheckoutBlockedError(ConflictError):
    """The user's uncommitted files, or a git operation of theirs, prevent a move for now."""


def check_branch_movable(
    repository: Repository, ref: str, old_commit: str, new_commit: str
) -> Repository | None:
    """Return the checkout that has `ref` checked out, or None.

    Raises ConflictError if it cannot be updated from `old_commit` to `new_commit`, either of which
    may be a tree.
    """
    return _check_checkouts(
        repository, _list_settled_checkouts(repository), ref, old_commit, new_commit
    )


def move_branch(
    repository: Repository, ref: str, old_commit: str, new_commit: str, reason: str
) -> bool:
    """Move `ref` from `old_commit` to `new_commit`, with `reason` as the reflog message.

    Return False if the ref, or the HEAD of a checkout, has changed meanwhile. Raises ConflictError
    or UnavailableError, after rolling back.
    """
    common_dir, checkouts = repository.common_dir, _list_settled_checkouts(repository)
    checkout = _check_checkouts(repository, checkouts, ref, old_commit, new_commit)
    git_dir = str(checkout.get_git_dir()) if checkout else ""
    try:
        with atomic_checkout.open_transaction(common_dir, git_dir) as run_process:
            job = CheckoutJob(run_process, ref, old_commit, new_commit, reason, str(common_dir))
            job.checkout_roots = list(map(str, checkouts))
            if checkout:
                job.top, job.git_dir = str(checkout.root), git_dir
            else:
                job.other_git_dirs = list(map(str, _list_git_dirs(repository)))
            return atomic_checkout.perform_job(job)
    except UnavailableError as error:
        # If the state directory remains, recovery has failed and the lock is the job's own.
        is_recovered = not (common_dir / STATE_DIRECTORY_NAME).exists()
        if is_recovered and is_index_locked(repository, checkout):
            raise CheckoutBlockedError(error.message) from None
        raise


def is_index_locked(repository: Repository, checkout: Repository | None) -> bool:
    """Return whether an index lock blocks the move of a branch that is in `checkout`, or none."""
    git_dirs = [checkout.get_git_dir()] if checkout else _list_git_dirs(repository)
    return any((git_dir / "index.lock").exists() for git_dir in git_dirs)


def recover_interrupted_move(repository: Repository) -> None:
    """Finish or roll back a `move_branch` in `repository` whose processes were killed."""
    if (state_directory := repository.common_dir / STATE_DIRECTORY_NAME).exists():
        # Recovery needs the config of the checkout that was being written, such as core.autocrlf.
        saved_job = json.loads(text_files.read_regular_file(state_directory / "job") or "{}")
        with atomic_checkout.open_transaction(repository.common_dir, saved_job.get("git_dir", "")):
            pass


def _list_checkouts(repository: Repository) -> dict[Path, str]:
    """Return the root of each existing checkout, with the ref that it has checked out, if any."""
    checkouts = {}
    for entry in repository.git("worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
        fields = (field.partition(" ") for field in entry.split("\0"))
        attributes = {key: value for key, _, value in fields}
        root = Path(attributes["worktree"])
        # Git names a checkout by its git directory if that lies elsewhere, as a submodule's does.
        if root == repository.common_dir and "bare" not in attributes:
            root = repository.root
        if (root / ".git").exists():
            checkouts[root.resolve()] = attributes.get("branch", "")
    return checkouts


def _list_settled_checkouts(repository: Repository) -> dict[Path, str]:
    """Like `_list_checkouts`, once each running `git switch` has exited."""
    checkouts = _list_checkouts(repository)
    try:
        has_waited = atomic_checkout.wait_for_switches(list(map(str, checkouts)))
    except CheckoutRefusedError as error:
        raise CheckoutBlockedError(f"{error}.") from None
    return _list_checkouts(repository) if has_waited else checkouts


def _list_git_dirs(repository: Repository) -> list[Path]:
    git_dirs = (repository.common_dir, *sorted(repository.common_dir.glob("worktrees/*")))
    return [path for path in git_dirs if (path / "HEAD").exists()]


def _check_checkouts(
    repository: Repository, checkouts: dict[Path, str], ref: str, old_commit: str, new_commit: str
) -> Repository | None:
    branch = ref.removeprefix("refs/heads/")
    for git_dir in _list_git_dirs(repository):
        for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
            if text_files.read_regular_file(git_dir / name).strip() in (ref, branch):
                raise CheckoutBlockedError(
                    f"{branch} is being rebased or bisected. Finish that, or abort it."
                )
    if not (roots := [root for root, head_ref in checkouts.items() if head_ref == ref]):
        return None
    if len(roots) > 1:
        root_list = format_truncated_list(list(map(str, roots)))
        raise ConflictError(f"{root_list} all have {ref} checked out. Switch all but one away.")
    checkout = Repository(roots[0], repository.common_dir)
    if operation := staged_tree.get_operation_in_progress(checkout.get_git_dir()):
        raise CheckoutBlockedError(
            f"a {operation} is open in {checkout.root}. Finish it, or abort it."
        )
    edits = history.diff_trees(checkout.git, old_commit, new_commit)
    filters.require_no_smudge_filter(checkout.git, edits)
    if paths := sorted(set(_find_conflicting_paths(checkout, edits))):
        path_list = format_truncated_list(paths, _MAX_LISTED_PATHS)
        raise CheckoutBlockedError(
            f"the merge would overwrite your own {path_list} in {checkout.root}."
            " Commit, stash or move that first."
        )
    return checkout


def _find_conflicting_paths(checkout: Repository, edits: set[history.TreeEdit]) -> Iterator[str]:
    """Yield the paths in `checkout` with uncommitted content that `edits` would overwrite.

    Git would refuse most of these itself, but it overwrites ignored files.
    """
    root, git = checkout.root, checkout.git
    edited_paths = {edit.path for edit in edits}
    flags = ("--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    yield from edited_paths & {entry[3:] for entry in git.run_nul_separated("status", *flags)}
    tracked_paths = set(git.run_nul_separated("ls-files"))
    for path, mode, _ in edits:
        if path in tracked_paths or not int(mode):
            continue
        for name in (*map(str, PurePath(path).parents[-2::-1]), path):
            if (root / name).is_symlink() or not (root / name).is_dir():
                is_replaced = name in tracked_paths and name in edited_paths
                if os.path.lexists(root / name) and not is_replaced:
                    yield name
                break
        else:  # `path` is a directory
            contained_paths = {
                str(Path(entry).relative_to(root))
                for entry in files.walk_directory(root / path)
                if not entry.is_dir(follow_symlinks=False)
            }
            if mode != GITLINK_MODE:
                yield from contained_paths - (tracked_paths & edited_paths)
