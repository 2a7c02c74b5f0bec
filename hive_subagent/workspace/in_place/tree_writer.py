"""Stores a listing's files as a git tree, and reads only those that changed since the last one."""

import json
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from hive_subagent.fs import files, text_files
from hive_subagent.git import history
from hive_subagent.git.command import Git, GitError
from hive_subagent.workspace.in_place.disk_space import is_disk_full_error
from hive_subagent.workspace.in_place.file_scan import FileListing

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

_RECENT_NS = 2_000_000_000  # a file could change again without its coarse timestamp changing
_MAX_ADD_ATTEMPTS = 3


@dataclass(frozen=True)
class TreeWriter:
    store_git: Git
    store_directory: Path
    prefix: str  # of the names of its index and its stat cache
    discarded: frozenset[str]  # files to record by blob id only

    def list_paths(self, tree: str) -> list[str]:
        last_tree, stat_cache = self._read_stat_cache()
        if tree == last_tree:
            return list(stat_cache)
        return self._git.run_nul_separated("ls-tree", "-r", "--name-only", tree)

    def write_tree(self, listing: FileListing) -> str:
        """Return the tree of `listing`. Only files whose `stat` has changed are read."""
        tree, stat_cache = self._read_stat_cache()
        changed_names = {
            name
            for name, stat_result in listing.files.items()
            if stat_cache.get(name) != _format_fingerprint(stat_result)
        }
        deleted_names = stat_cache.keys() - listing.files.keys()
        if not changed_names and not deleted_names:
            return tree
        # A kill leaves the index and the cache inconsistent. With no cache, both are rebuilt.
        self._stat_cache_path.unlink(missing_ok=True)
        self._index_path.with_suffix(".lock").unlink(missing_ok=True)
        if not stat_cache:
            self._index_path.unlink(missing_ok=True)
        self._git.run_on_paths("update-index", "--force-remove", paths=deleted_names)
        busy_names = self._add_to_index(listing, changed_names - self.discarded)
        blobs = {name: self._store_copy(listing.directory / name) for name in busy_names}
        blobs |= {
            name: files.compute_blob_id(listing.directory / name, "sha1")
            for name in changed_names & self.discarded
        }
        edits = (
            history.TreeEdit(name, _get_git_mode(listing.files[name]), blob)
            for name, blob in blobs.items()
            if blob
        )
        history.stage_edits(self._git, edits)
        tree = self._git("write-tree", "--missing-ok")
        cutoff_ns = listing.start_time_ns - _RECENT_NS
        stat_cache = {
            name: _format_fingerprint(stat_result)
            if stat_result.st_ctime_ns < cutoff_ns and name not in blobs
            else ""
            for name, stat_result in listing.files.items()
        }
        text_files.write_atomically(self._stat_cache_path, json.dumps([tree, stat_cache]))
        return tree

    def _add_to_index(self, listing: FileListing, names: set[str]) -> set[str]:
        """Return the `names` that git could not add because a program is writing them."""
        busy_names = set[str]()
        for remaining_attempts in reversed(range(_MAX_ADD_ATTEMPTS)):
            readable_names = sorted(
                name for name in names - busy_names if _is_readable(f"{listing.directory}/{name}")
            )
            try:
                self._git.run_on_paths(
                    "update-index", "--add", "--remove", "--replace", paths=readable_names
                )
                break
            except GitError as error:
                if not remaining_attempts or is_disk_full_error(error):
                    raise
            current = FileListing(listing.directory, listing.excluded_paths)
            for name in readable_names:
                current.add_path(name)
            busy_names.update(
                name
                for name, stat_result in current.files.items()
                if stat.S_ISREG(stat_result.st_mode)
                and _format_fingerprint(stat_result) != _format_fingerprint(listing.files[name])
            )
        return busy_names

    def _store_copy(self, path: Path) -> str:
        """Store a copy of `path`, which cannot change while git reads it. Return its blob id."""
        copy_path = self.store_directory / "objects/tmp_copy"
        copy_path.unlink(missing_ok=True)
        try:
            shutil.copyfile(path, copy_path, follow_symlinks=False)
            if copy_path.is_symlink():
                return ""
            return self._git("hash-object", "-w", "--no-filters", str(copy_path))
        except FileNotFoundError:
            return ""
        finally:
            copy_path.unlink(missing_ok=True)

    def _read_stat_cache(self) -> tuple[str, dict[str, str]]:
        """Return the last tree that was written, and each file's fingerprint at that time."""
        text = text_files.read_regular_file(self._stat_cache_path)
        tree, stat_cache = json.loads(text) if text else (EMPTY_TREE, {})
        return tree, stat_cache

    @property
    def _stat_cache_path(self) -> Path:
        return self.store_directory / f"{self.prefix}table.json"

    @property
    def _index_path(self) -> Path:
        return self.store_directory / f"{self.prefix}index"

    @property
    def _git(self) -> Git:
        return self.store_git.with_env(GIT_INDEX_FILE=self._index_path)


def _get_git_mode(stat_result: os.stat_result) -> str:
    if stat.S_ISLNK(stat_result.st_mode):
        return "120000"
    return "100755" if stat_result.st_mode & stat.S_IXUSR else "100644"


def _format_fingerprint(stat_result: os.stat_result) -> str:
    values = stat_result.st_ino, stat_result.st_size
    return " ".join(map(str, (*values, stat_result.st_mtime_ns, stat_result.st_ctime_ns)))


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK) or os.path.islink(path)  # noqa: PTH114
