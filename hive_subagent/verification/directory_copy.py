"""Copies the user's directory, so that files can be reverted without changing the original."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hive_subagent.core.errors import UnavailableError
from hive_subagent.fs import files
from hive_subagent.git import history
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import dependencies

MAX_IGNORED_BYTES = 1 << 30


def create_verification_copy(source: Path, target: Path, excluded_paths: Sequence[Path]) -> None:
    """Copy `source` to `target`, except `excluded_paths`.

    Ignored paths above MAX_IGNORED_BYTES are omitted too, as data or build output, unless they are
    installed dependencies.
    """
    files.delete_path(target)
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = (Git(source).try_run("ls-files", *flags) or "").split("\0")[:-1]
    ignored_paths = (source / name for name in names if name != "./")
    oversized_paths = [
        path
        for path in ignored_paths
        if not dependencies.is_dependency_directory(path) and _exceeds_size_limit(path)
    ]
    _copy_directory(source, target, [*excluded_paths, *oversized_paths])

    def is_dependency_directory(entry: os.DirEntry[str]) -> bool:
        return dependencies.is_dependency_directory(Path(entry))

    for entry in files.walk_directory(target, lambda entry: not is_dependency_directory(entry)):
        if entry.is_symlink() or (entry.is_dir() and is_dependency_directory(entry)):
            relative_path = str(Path(entry).relative_to(target))
            dependencies.relocate_copied_path(source, target, relative_path, None)


def apply_edits_to_copy(git: Git, directory: Path, edits: Sequence[history.TreeEdit]) -> None:
    """Apply `edits` to the files in `directory`, reading blobs from `git`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        index_path = f"{temporary_directory}/index"
        git = replace(git, cwd=directory).with_env(
            GIT_WORK_TREE=directory, GIT_INDEX_FILE=index_path
        )
        history.stage_edits(git, edits)
        for path in (directory / edit.path for edit in edits):
            if files.has_symlink_free_parent(path):
                files.delete_path(path)
        git("checkout-index", "--all", "--force")


def _copy_directory(source: Path, target: Path, excluded_paths: Sequence[Path]) -> None:
    children = [path for path in source.iterdir() if path not in excluded_paths]
    partial_directories = [
        path
        for path in children
        if any(path in excluded_path.parents for excluded_path in excluded_paths)
    ]
    with suppress(UnavailableError):  # `verify` could not read an unreadable file either
        files.copy_paths([path for path in children if path not in partial_directories], target)
    for path in partial_directories:
        _copy_directory(path, target / path.name, excluded_paths)


def _exceeds_size_limit(path: Path) -> bool:
    size = 0
    for entry in (path, *(() if path.is_symlink() else files.walk_directory(path))):
        with suppress(OSError):
            size += entry.stat(follow_symlinks=False).st_size
    return size > MAX_IGNORED_BYTES
