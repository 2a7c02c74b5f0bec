"""Transfers commits to and from a node's repository. Each function runs as a job."""

import os
import tempfile

from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.records import Worktree
from hive_subagent.git import objects
from hive_subagent.git.command import Git
from hive_subagent.git.repository import Repository

MAX_PACK_MB = 512
MAX_ANCESTOR_COUNT = 1000


def list_branch_ancestors(worktree: Worktree) -> list[str]:
    """Return the latest commits of the branch, or else of its base, newest first."""
    tip = _get_git(worktree).resolve_commit(f"refs/heads/{worktree.branch}") or worktree.base
    return run_rev_list(_get_git(worktree), "--first-parent", f"-{MAX_ANCESTOR_COUNT}", tip)


def list_root_commits(worktree: Worktree) -> list[str]:
    return run_rev_list(_get_git(worktree), "--max-parents=0", worktree.base)


def pack_commits(repository: Repository, tip: str, excluded_commits: list[str]) -> bytes:
    with tempfile.TemporaryFile() as file:
        objects.write_pack(repository.git, tip, excluded_commits, file)
        if file.seek(0, os.SEEK_END) > MAX_PACK_MB << 20:
            raise UnavailableError(f"its commits take more than {MAX_PACK_MB} MB")
        file.seek(0)
        return file.read()


def unpack_commits(worktree: Worktree, tip: str, pack: bytes) -> None:
    """Import `tip` with no ref. A worktree hard-links it long before git would prune it."""
    with tempfile.TemporaryFile() as file:
        file.write(pack)
        objects.import_pack(_get_git(worktree), tip, file)


def filter_existing_commits(git: Git, commits: list[str]) -> list[str]:
    return run_rev_list(git, "--no-walk=unsorted", *commits) if commits else []


def run_rev_list(git: Git, *args: str) -> list[str]:
    """Return the listed commits that exist, or none if there is no repository."""
    return (git.try_run("rev-list", "--ignore-missing", *args) or "").split()


def _get_git(worktree: Worktree) -> Git:
    return Repository.from_record(worktree).git
