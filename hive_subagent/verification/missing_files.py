"""Lists the ignored files that a subagent has and its check lacks, as a hint after a failure."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from hive_subagent.claude import placeholders
from hive_subagent.core.errors import HiveError
from hive_subagent.core.records import Subagent
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.fs import files
from hive_subagent.verification.check import get_worktree
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir

_CACHE_NAME_PATTERN = re.compile(r"__pycache__|\.\w+_cache|\.cache|\.coverage|\.DS_Store|\.claude")
_MAX_MISSING_FILES = 20
_MAX_DEPTH = 4


def list_missing_files(agent: Subagent, check_root: Path, output: str) -> tuple[str, ...]:
    """Return the ignored files of `agent` that `check_root` lacks, those in `output` first.

    No command of `agent` may be running.
    """
    clone = Clone.from_worktree(get_worktree(agent), agent.session_id)
    try:
        if not clone.is_ready:
            return ()
        sanitize_git_dir(clone)
        flags = ("--others", "--ignored", "--exclude-standard", "--directory")
        paths = [
            path
            for name in clone.git.run_nul_separated("ls-files", *flags)
            for path in _find_missing_paths(clone.path, check_root, PurePath(name), _MAX_DEPTH)
        ]
    except HiveError, OSError:  # the list is only a hint
        return ()
    paths.sort(key=lambda path: path.stem not in output)
    return tuple(dict.fromkeys(replace_invalid_utf8(str(path)) for path in paths))[
        :_MAX_MISSING_FILES
    ]


def _find_missing_paths(
    subagent_root: Path, check_root: Path, relative_path: PurePath, depth: int
) -> Iterator[PurePath]:
    source_path = subagent_root / relative_path
    is_cache = any(map(_CACHE_NAME_PATTERN.fullmatch, relative_path.parts))
    if is_cache or placeholders.is_placeholder(source_path):
        return
    if not os.path.lexists(check_root / relative_path):
        yield relative_path
    elif depth and source_path.is_dir() and not source_path.is_symlink():
        for entry in files.walk_directory(source_path, should_descend=lambda _: False):
            child_path = relative_path / entry.name
            yield from _find_missing_paths(subagent_root, check_root, child_path, depth - 1)
