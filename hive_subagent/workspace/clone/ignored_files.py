"""The files in a clone that no commit includes, and that may therefore be the only copy.

Such a file is work unless it is regenerable, is unchanged since `setup` or the daemon wrote it, or
is a copy of a tracked file or of the same path in the user's checkout.
"""

import functools
import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import edit_log, index
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.regenerable import is_regenerable

MAX_FILES_PER_DIRECTORY = 20
_MAX_HASHED_BYTES = 1 << 20


class _FileVersion(NamedTuple):
    size: int
    mtime_ns: int
    blob_id: str  # empty above _MAX_HASHED_BYTES


def record_copied_files(clone: Clone) -> None:
    """Record the files that were copied from the user's checkout into a new `clone`."""
    for repository in clone.walk_clones():
        _write_baseline(repository, repository.metadata.copied_paths)


def record_setup_output(clone: Clone) -> None:
    """Record the untracked files that exist after `setup`. `clone` must be sanitized."""
    for repository in clone.walk_clones():
        if repository.is_ready:
            _write_baseline(repository, _list_untracked_paths(repository.git))


def list_ignored_work(clone: Clone, git: Git, excluded_paths: set[str]) -> list[str]:
    """Return the work that is neither in the index of `git` nor under `excluded_paths`.

    An untracked directory with more than MAX_FILES_PER_DIRECTORY such files is listed as `name/`.
    """
    untracked_paths = [name for name in _list_untracked_paths(git) if name not in excluded_paths]
    if not untracked_paths:
        return []
    baseline = json.loads(text_files.read_regular_file(_get_baseline_path(clone)) or "{}")

    @functools.cache
    def get_tracked_blob_ids() -> set[str]:
        return {entry.blob for entry in index.read_index(git).values()}

    def is_copy_of_tracked_file(path: Path) -> bool:
        is_hashed = 0 < path.lstat().st_size <= _MAX_HASHED_BYTES
        object_format = clone.metadata.object_format
        return is_hashed and files.compute_blob_id(path, object_format) in get_tracked_blob_ids()

    def is_work(name: str) -> bool:
        if name in excluded_paths:
            return False
        if name in baseline and _is_unchanged(clone, name, _FileVersion(*baseline[name])):
            return False
        return not (
            _has_copy_in_checkout(clone, name) or is_copy_of_tracked_file(clone.path / name)
        )

    work_paths = set[str]()
    for root in untracked_paths:
        matches = filter(is_work, _walk_non_regenerable(clone, root))
        names = list(itertools.islice(matches, MAX_FILES_PER_DIRECTORY + 1))
        work_paths.update(names if len(names) <= MAX_FILES_PER_DIRECTORY else [f"{root}/"])
    # No build reproduces what a file tool wrote, even in a regenerable directory.
    directories = tuple(name for name in work_paths if name.endswith("/"))
    roots = set(untracked_paths)
    for path in edit_log.list_edited_paths(clone):
        is_untracked = not roots.isdisjoint(map(str, (path, *path.parents)))
        is_new = is_untracked and not str(path).startswith(directories)
        if is_new and _is_data_file(clone.path / path) and is_work(str(path)):
            work_paths.add(str(path))
    return sorted(work_paths)


def _list_untracked_paths(git: Git) -> list[str]:
    """With no exclude option, git names each untracked directory and does not descend into it."""
    return [
        name.rstrip("/") for name in git.run_nul_separated("ls-files", "--others", "--directory")
    ]


def _walk_non_regenerable(clone: Clone, root: str) -> Iterator[str]:
    """Yield the files at or under `root`, and each directory that cannot be listed."""
    root_path = clone.path / root
    if is_regenerable(root_path):
        return
    paths: Iterable[Path] = [root_path]
    if root_path.is_dir(follow_symlinks=False):
        entries = files.walk_directory(
            root_path, should_descend=lambda entry: not is_regenerable(Path(entry))
        )
        paths = itertools.chain(paths, map(Path, entries))
    for path in paths:
        is_directory = path.is_dir(follow_symlinks=False)
        is_unreadable = is_directory and not os.access(path, os.R_OK | os.X_OK)
        if (is_unreadable or _is_data_file(path)) and not is_regenerable(path):
            yield str(path.relative_to(clone.path))


def _is_data_file(path: Path) -> bool:
    """Return whether `path` is a regular file or a symlink, and not a sandbox placeholder."""
    try:
        mode = path.lstat().st_mode
    except OSError:
        return False
    is_file = stat.S_ISREG(mode) or stat.S_ISLNK(mode)
    return is_file and files.has_symlink_free_parent(path) and not placeholders.is_placeholder(path)


def _is_unchanged(clone: Clone, name: str, version: _FileVersion) -> bool:
    path = clone.path / name
    stat_result = path.lstat()
    if stat_result.st_size != version.size:
        return False
    if stat_result.st_mtime_ns == version.mtime_ns:
        return True
    object_format = clone.metadata.object_format
    return bool(version.blob_id) and files.compute_blob_id(path, object_format) == version.blob_id


def _has_copy_in_checkout(clone: Clone, name: str) -> bool:
    path, source_path = clone.path / name, clone.source.root / name
    try:
        if path.lstat().st_size != source_path.lstat().st_size:
            return False
        # A symlink from the checkout into the clone is not a copy.
        if os.path.samestat(path.parent.stat(), source_path.parent.stat()):
            return False
    except OSError:
        return False
    object_format = clone.metadata.object_format
    blob_id = files.compute_blob_id(path, object_format)
    return bool(blob_id) and blob_id == files.compute_blob_id(source_path, object_format)


def _write_baseline(clone: Clone, roots: Iterable[str]) -> None:
    baseline = {}
    for root in roots:
        for name in _walk_non_regenerable(clone, root):
            path = clone.path / name
            stat_result = path.lstat()
            is_small = stat_result.st_size <= _MAX_HASHED_BYTES
            blob_id = files.compute_blob_id(path, clone.metadata.object_format) if is_small else ""
            baseline[name] = _FileVersion(stat_result.st_size, stat_result.st_mtime_ns, blob_id)
    if baseline:
        text_files.write_atomically(_get_baseline_path(clone), json.dumps(baseline))


def _get_baseline_path(clone: Clone) -> Path:
    """The baseline can be large, so it is not in METADATA_FILE, which every operation loads."""
    return clone.private_directory / "ignored-baseline.json"
