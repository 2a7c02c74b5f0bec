"""Finds the git directories of a checkout whose `.git` is a file."""

from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.git.command import GitError
from hive_subagent.git.repository import discover_repository


def find_external_git_dirs(directory: Path) -> tuple[str, ...]:
    """Return the git directories outside `directory` that a commit in it writes.

    An earlier subagent could have written the `.git` file, so the git directories of another
    checkout are never returned.
    """
    git_file = directory / ".git"
    if not git_file.is_file():
        return ()
    try:
        repository = discover_repository(directory)
        common_dir, git_dir = repository.common_dir, repository.get_git_dir()
    except GitError:
        return ()
    if git_dir == common_dir:
        belongs_to_checkout = repository.root == directory and common_dir.name != ".git"
    else:
        backlink = (git_dir / text_files.read_regular_file(git_dir / "gitdir").strip()).resolve()
        belongs_to_checkout = git_dir.parent.parent == common_dir and backlink == git_file
    return tuple(map(str, dict.fromkeys((common_dir, git_dir)))) if belongs_to_checkout else ()
