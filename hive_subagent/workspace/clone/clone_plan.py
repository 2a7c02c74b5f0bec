"""Validation of a request for a worktree. It creates nothing."""

from pathlib import Path

from hive_subagent.core.errors import ConflictError, InvalidInputError
from hive_subagent.core.records import Worktree
from hive_subagent.core.text import format_truncated_list
from hive_subagent.fs import text_files
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.config.allowlist import list_untrusted_filters
from hive_subagent.git.repository import (
    HEADS_PREFIX,
    Repository,
    discover_repository,
    may_be_in_repository,
)
from hive_subagent.workspace.clone.branch import Branch
from hive_subagent.workspace.clone.dependencies import INCLUDE_FILE, is_dependency_directory


def plan_worktree(directory: Path, name: str, base: str | None, path: Path) -> Worktree:
    """Return the worktree at `path` for subagent `name`, cloned from `directory` at `base`.

    Raises InvalidInputError if the repository or `base` is unusable, and ConflictError if the
    branch name or `path` is taken.
    """
    try:
        source = discover_repository(directory)
    except GitError as error:
        is_repository = may_be_in_repository(directory) or (directory / "objects").is_dir()
        hint = "Fix that" if is_repository else "Run git init and commit"
        raise InvalidInputError(
            f"a worktree needs a git repository, and {directory} is not in one that git can use"
            f" ({error.message}). {hint}, or drop worktree."
        ) from None
    git, branch = source.git, Branch(source, f"hive/{name}", "")
    source_refs, base_ref = source.snapshot_refs(), get_full_ref_name(git, base or "HEAD")
    branch_tip = base_ref.startswith(HEADS_PREFIX) and source_refs.tips.get(base_ref)
    commit = branch_tip or git.resolve_commit(base or "HEAD")
    if not commit and base:
        raise InvalidInputError(
            f"base {base!r} is not a commit in {source.root}. Name a branch, tag or commit."
        )
    if not commit:
        raise InvalidInputError(
            f"HEAD in {source.root} has no commits yet. Commit, name a base, or drop worktree."
        )
    branch.check_name_available(source_refs)
    include_path = source.root / INCLUDE_FILE
    if "\0" in text_files.read_regular_file(include_path):  # git would silently match nothing
        raise InvalidInputError(f"{include_path} is not UTF-8 text. Save it as UTF-8.")
    if path.exists():
        raise ConflictError(
            f"{path} remains from an earlier subagent. Move it, or choose another name."
        )
    return Worktree(
        str(path), str(source.common_dir), str(source.root), branch.name, commit, base_ref
    )


def get_full_ref_name(git: Git, revision: str) -> str:
    """Return the full name of the ref that `revision` names, or "" if it names none."""
    name = git.try_run(
        "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", revision
    )
    return name if name and name.startswith("refs/") else ""


def get_base_pin_ref(branch: str) -> str:
    """Return the ref that keeps a planned base from `git gc` until `branch` exists."""
    return f"refs/hive-bases/{branch.removeprefix('hive/')}"


def get_uncommitted_file_notes(worktree: Worktree) -> tuple[str, ...]:
    """Return a note that lists the source checkout's uncommitted files, if there are any."""
    git = Repository.from_record(worktree).git
    git = git.without_filters(list_untrusted_filters(git.list_config()))
    # --untracked-files is explicit, since status.showUntrackedFiles may hide them.
    flags = ("--porcelain", "--no-renames", "--ignore-submodules=dirty", "--untracked-files=normal")
    output = git.try_run("status", "-z", *flags) or ""  # fails in a bare repository
    names = (entry[3:] for entry in output.split("\0")[:-1])
    # Dependency directories are copied into the worktree.
    dirty_paths = [name for name in names if not is_dependency_directory(git.cwd / name)]
    if not dirty_paths:
        return ()
    return (f"Uncommitted files are not in the worktree: {format_truncated_list(dirty_paths)}.",)
