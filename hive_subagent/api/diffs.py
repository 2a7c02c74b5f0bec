"""The response of `diff`: a subagent's changes. Empty fields are omitted."""

import os
from pathlib import PurePath
from typing import Literal, NotRequired, TypedDict

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.text import format_single_line

MAX_PATCH_LENGTH = 400_000  # a longer patch is omitted, unless the request has `full`

FileStatus = Literal["added", "modified", "deleted", "renamed"]


class FileDiff(TypedDict):
    path: str
    status: FileStatus
    insertions: int
    deletions: int
    old_path: NotRequired[str]
    old_mode: NotRequired[str]  # git file modes; both are omitted if both are a regular file's
    mode: NotRequired[str]
    check: NotRequired[bool]  # the file is listed in `checks_changed`
    patch: NotRequired[str]  # the hunks of a unified diff, from the first @@ on
    omitted: NotRequired[Literal["binary", "large", "ignored"]]  # why there is no patch


class DiffPage(TypedDict):
    """The three counts are of all pages. `cursor` asks for the next page, if there is one."""

    name: str
    files: list[FileDiff]
    total: int
    insertions: int
    deletions: int
    cursor: NotRequired[int]


def resolve_diff_path(location: WorkLocation, path: str) -> str:
    """Return `path` relative to the root of the diff.

    An absolute `path` may be in the subagent's directory or in the user's checkout. Raises
    InvalidInputError if it is outside both.
    """
    worktree, normalized_path = location.worktree, PurePath(os.path.normpath(path))
    for root in (worktree.path, worktree.checkout) if worktree else (location.working_directory,):
        if normalized_path.is_relative_to(root):
            return str(normalized_path.relative_to(root))
    if normalized_path.is_absolute() or ".." in normalized_path.parts:
        raise InvalidInputError(
            f"{format_single_line(path)} is outside its directory. Name a path as `changes` does."
        )
    return str(normalized_path)
