"""One directory's checkpoints. Its subagents share a store, so each adds only what is new."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.fs import files, text_files
from hive_subagent.git import history
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.repository import may_be_in_repository
from hive_subagent.workspace.in_place import disk_space, ignored, repositories
from hive_subagent.workspace.in_place.checkpoint import (
    Checkpoint,
    CheckpointKind,
    decode_checkpoint,
    encode_checkpoint,
)
from hive_subagent.workspace.in_place.file_scan import CheckpointTooLargeError, FileListing
from hive_subagent.workspace.in_place.history_copy import list_missing_objects
from hive_subagent.workspace.in_place.repositories import SavedRepository
from hive_subagent.workspace.in_place.tree_writer import EMPTY_TREE, TreeWriter

# Nothing is ever pruned from a store. New subagents move on to a new one after this long, and a
# store is deleted with its last subagent.
STORE_ROTATION_S = 30 * 86_400

_NO_CONVERSION_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"
_GIT_CONFIG = {"core.looseCompression": "1", "core.protectNTFS": "false"}
_IGNORED_PREFIX = "ignored-"


@dataclass(frozen=True)
class CheckpointStore:
    """The checkpoints of one subagent, the `owner`. Get it from `open_checkpoint_store`."""

    work_directory: Path
    store_directory: Path
    owner: str  # the session id
    excluded_paths: tuple[Path, ...]
    max_mb: int
    discarded: frozenset[str] = frozenset()  # files to record by blob id only, to save disk space

    @property
    def git(self) -> Git:
        return Git(self.work_directory, config=_GIT_CONFIG).with_env(
            GIT_DIR=self.store_directory,
            GIT_WORK_TREE=self.work_directory,
            GIT_INDEX_FILE=self.store_directory / "index",
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_SYSTEM=os.devnull,
        )

    def list_numbers(self, kind: CheckpointKind) -> list[int]:
        """Return the numbers of the owner's checkpoints of `kind`, in ascending order."""
        paths = (self.store_directory / "owners" / self.owner).glob(f"{kind}-*.json")
        return sorted(int(path.stem.rpartition("-")[2]) for path in paths)

    def has_checkpoint(self, kind: CheckpointKind, number: int) -> bool:
        return self._get_checkpoint_path(kind, number).exists()

    def load_checkpoint(self, kind: CheckpointKind, number: int) -> Checkpoint | None:
        path = self._get_checkpoint_path(kind, number)
        if not (text := text_files.read_regular_file(path)):
            return None
        return decode_checkpoint({"created_at": path.stat().st_mtime} | json.loads(text))

    def load_legacy_end(self, run: int) -> tuple[str, float] | None:
        """Return the tree and the time that an earlier release recorded at the end of `run`."""
        path = self._get_checkpoint_path("run", run).with_suffix(".end")
        tree = text_files.read_regular_file(path)
        return (tree, path.stat().st_mtime) if tree else None

    def save_checkpoint(self, kind: CheckpointKind, number: int, checkpoint: Checkpoint) -> None:
        text = json.dumps(encode_checkpoint(checkpoint))
        text_files.write_atomically(self._get_checkpoint_path(kind, number), text)

    def list_owners(self) -> list[CheckpointStore]:
        """Return the checkpoints of each subagent of the directory, in any store generation."""
        paths = self.store_directory.parent.glob("*/owners/*")
        return [replace(self, store_directory=path.parents[1], owner=path.name) for path in paths]

    def create_checkpoint(
        self, kind: CheckpointKind, number: int, policy: ignored.ProtectionPolicy
    ) -> Checkpoint:
        self._get_checkpoint_path(kind, number).parent.mkdir(parents=True, exist_ok=True)
        checkpoint = self.capture_state(policy=policy)
        self.save_checkpoint(kind, number, checkpoint)
        return checkpoint

    def capture_state(
        self,
        required: Iterable[str] = (),
        required_ignored: Iterable[str] = (),
        *,
        policy: ignored.ProtectionPolicy | None = None,
        copies_history: bool = True,
    ) -> Checkpoint:
        """Store the directory's content. The required files are stored even if git ignores them."""
        listing = self.scan_files(required)
        self._check_size(listing)  # before any history is copied
        ignored_files = ignored.classify_ignored(listing, policy, required_ignored)
        self._check_ignored_size(ignored_files.saved)
        roots = dict.fromkeys((*listing.repository_roots, *ignored_files.saved.repository_roots))
        results = (
            repositories.save_repository(root, self.store_directory, copies_history=copies_history)
            for root in roots
        )
        saved_repositories = list(filter(None, results))
        if copies_history:
            self._add_alternates(saved_repositories)
        return self._write_checkpoint(listing, ignored_files, saved_repositories)

    def capture_end_state(self, before: Checkpoint) -> Checkpoint:
        """Store the files for a comparison with `before`. Of repositories, it reads only refs."""
        listing = self.scan_files(self.list_tree_paths(before.tree))
        ignored_files = ignored.classify_ignored(
            listing, None, self.list_ignored_paths(before), set(before.excluded or ())
        )
        roots = (Path(saved.root) for saved in before.repositories)
        results = (
            repositories.read_repository(root) for root in roots if os.path.lexists(root / ".git")
        )
        saved_repositories = list(filter(None, results))
        return self._write_checkpoint(listing, ignored_files, saved_repositories)

    def mark_unchanged(self, run: int) -> None:
        """Record that `run` ended in the state in which it began."""
        if (before := self.load_checkpoint("run", run)) and not self.has_checkpoint("end", run):
            self.save_checkpoint("end", run, before)

    def begin_restore(self, number: int, state: Checkpoint) -> None:
        """Save the `state` that restore `number` overwrites. It is pending until `end_restore`."""
        self._get_pending_marker(number).touch()
        self.save_checkpoint("restore", number, state)

    def end_restore(self, number: int) -> None:
        self._get_pending_marker(number).unlink()

    def is_restore_pending(self, number: int) -> bool:
        return self._get_pending_marker(number).exists()

    def has_restore_since_latest_run(self) -> bool:
        """Whether a restore has completed since the subagent's latest run began."""
        number = max(self.list_numbers("restore"), default=0)
        state = self.load_checkpoint("restore", number)
        run = self.load_checkpoint("run", max(self.list_numbers("run")))
        if not state or not run or self.is_restore_pending(number):
            return False
        return state.created_at > run.created_at

    def combine_trees(self, old: Checkpoint, new: Checkpoint) -> tuple[str, str, set[str]]:
        """Return the trees of both with the ignored files that differ, and the paths of those."""
        if old.ignored_tree == new.ignored_tree:
            return old.tree, new.tree, set()

        def add_ignored(checkpoint: Checkpoint, other: Checkpoint) -> tuple[str, set[str]]:
            edits = history.diff_trees(self.git, other.ignored_tree, checkpoint.ignored_tree)
            additions = [edit for edit in edits if edit.blob.strip("0")]
            tree = (
                history.write_edited_tree(self.git, checkpoint.tree, additions)
                if additions
                else checkpoint.tree
            )
            return tree, {edit.path for edit in edits}

        (old_tree, paths), (new_tree, _) = add_ignored(old, new), add_ignored(new, old)
        return old_tree, new_tree, paths

    def measure_unstored_files(
        self,
        required: Iterable[str],
        required_ignored: Iterable[str],
        policy: ignored.ProtectionPolicy | None,
    ) -> dict[str, int]:
        """Return the size of each file that `capture_state` would have to add to the store."""
        listing = self.scan_files(required)
        ignored_files = ignored.classify_ignored(listing, policy, required_ignored)
        stat_results = listing.files | ignored_files.saved.files
        blobs = {
            name: files.compute_blob_id(self.work_directory / name, "sha1") for name in stat_results
        }
        missing_blobs = self.find_missing_blobs(filter(None, blobs.values()))
        return {
            name: stat_result.st_size
            for name, stat_result in stat_results.items()
            if blobs[name] in missing_blobs
        }

    def find_missing_blobs(self, blob_ids: Iterable[str]) -> set[str]:
        return set(list_missing_objects(self.git, blob_ids))

    def write_current_tree(self, before: Checkpoint) -> str:
        """Return the directory's tree, with the files of `before` even if git now ignores them."""
        return self.write_tree(self.scan_files(self.list_tree_paths(before.tree)))

    def list_deleted_ignored_files(self, before: Checkpoint) -> list[str]:
        """Return the ignored files of `before` that no longer exist."""
        names = self.list_ignored_paths(before)
        return sorted(name for name in names if not os.path.lexists(self.work_directory / name))

    def list_ignored_paths(self, checkpoint: Checkpoint) -> list[str]:
        tree = checkpoint.ignored_tree
        return [] if tree == EMPTY_TREE else self._get_writer(_IGNORED_PREFIX).list_paths(tree)

    def scan_files(self, extra_paths: Iterable[str] = ()) -> FileListing:
        return FileListing(self.work_directory, self.excluded_paths).scan_directory(extra_paths)

    def list_tree_paths(self, tree: str) -> list[str]:
        return self._get_writer().list_paths(tree)

    def write_tree(self, listing: FileListing) -> str:
        self._check_size(listing)
        return self._get_writer().write_tree(listing)

    def _add_alternates(self, saved_repositories: list[SavedRepository]) -> None:
        """Let the store read each history copy. Most files are there, and need no second copy."""
        path = self.store_directory / "objects/info/alternates"
        old_lines = text_files.read_regular_file(path).splitlines()
        directories = (
            str(saved.get_objects_directory(self.store_directory))
            for saved in saved_repositories
            if len(saved.head_commit) == len(EMPTY_TREE)  # the store uses SHA-1
        )
        if new_lines := [line for line in dict.fromkeys(directories) if line not in old_lines]:
            text = "".join(f"{line}\n" for line in (*old_lines, *new_lines))
            text_files.write_atomically(path, text)

    def _write_checkpoint(
        self,
        listing: FileListing,
        ignored_files: ignored.IgnoredFiles,
        saved_repositories: list[SavedRepository],
    ) -> Checkpoint:
        modes = {
            name: mode
            for name, stat_result in (listing.files | ignored_files.saved.files).items()
            if stat.S_ISREG(stat_result.st_mode)
            and (mode := stat.S_IMODE(stat_result.st_mode)) not in (0o644, 0o755)
        }
        is_subdirectory = (
            self.work_directory not in listing.repository_roots
            and may_be_in_repository(self.work_directory)
        )
        return Checkpoint(
            self.write_tree(listing),
            modes,
            saved_repositories,
            self._get_writer(_IGNORED_PREFIX).write_tree(ignored_files.saved),
            ignored_files.excluded,
            ignored_files.protected,
            (Git(self.work_directory).resolve_commit("HEAD") or "") if is_subdirectory else "",
            time.time(),
        )

    def _check_ignored_size(self, listing: FileListing) -> None:
        byte_count = sum(stat_result.st_size for stat_result in listing.files.values())
        if byte_count > max(self.max_mb << 20, ignored.MAX_IGNORED_BYTES):
            raise CheckpointTooLargeError(
                self.work_directory,
                f"over {self.max_mb:,} MB of ignored files that no sandbox can write-protect and"
                " that unprotected_paths does not name",
            )

    def _check_size(self, listing: FileListing) -> None:
        if sum(stat_result.st_size for stat_result in listing.files.values()) > self.max_mb << 20:
            raise CheckpointTooLargeError(
                self.work_directory, f"over {self.max_mb:,} MB of files that git does not ignore"
            )

    def _get_writer(self, prefix: str = "") -> TreeWriter:
        return TreeWriter(self.git, self.store_directory, prefix, self.discarded)

    def _get_pending_marker(self, number: int) -> Path:
        return self._get_checkpoint_path("restore", number).with_suffix(".pending")

    def _get_checkpoint_path(self, kind: CheckpointKind, number: int) -> Path:
        return self.store_directory / "owners" / self.owner / f"{kind}-{number}.json"


@contextmanager
def open_checkpoint_store(
    root: Path, work_directory: Path, owner: str, excluded_paths: tuple[Path, ...], max_mb: int
) -> Iterator[CheckpointStore]:
    """Lock the stores of `work_directory` under `root`, and yield that of `owner` or a new one."""
    stores_directory = _get_stores_directory(root, work_directory)
    with files.lock_path(stores_directory):
        generation = str(int(time.time() // STORE_ROTATION_S))
        directory = _find_store(stores_directory, owner) or stores_directory / generation
        if not (directory / "HEAD").exists():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("objects", "refs"):
                (directory / name).mkdir(parents=True, exist_ok=True)
            text_files.write_atomically(directory / "info/attributes", _NO_CONVERSION_ATTRIBUTES)
            text_files.write_atomically(directory / "HEAD", "ref: refs/heads/unused\n")
        try:
            yield CheckpointStore(work_directory, directory, owner, excluded_paths, max_mb)
        except GitError:
            disk_space.delete_partial_objects(directory)
            raise


def has_saved_states(root: Path, work_directory: Path, owner: str) -> bool:
    """Return whether `owner` has had a restore. It creates no store, so it needs no disk space."""
    return any(_get_stores_directory(root, work_directory).glob(f"*/owners/{owner}/restore-*.json"))


def delete_checkpoints(root: Path, work_directory: Path, owner: str) -> None:
    """Delete the checkpoints of `owner`, and each store of `work_directory` with no owner left."""
    stores_directory = _get_stores_directory(root, work_directory)
    with files.lock_path(stores_directory):
        if directory := _find_store(stores_directory, owner):
            files.delete_path(directory / "owners" / owner)
        for directory in list(stores_directory.glob("*")):
            if not any(directory.glob("owners/*")):
                # These go first, so that a partly deleted store is never reused.
                for name in ("table.json", f"{_IGNORED_PREFIX}table.json", "HEAD"):
                    files.delete_path(directory / name)
                files.delete_path(directory)
        if not any(stores_directory.glob("*")):
            files.delete_path(stores_directory)
        with suppress(FileNotFoundError):
            paths = list(root.iterdir())
            if not any(path.is_dir() for path in paths):
                for path in paths:  # only the reserve file remains
                    path.unlink()


def _get_stores_directory(root: Path, work_directory: Path) -> Path:
    return root / hashlib.sha256(os.fsencode(work_directory)).hexdigest()[:16]


def _find_store(stores_directory: Path, owner: str) -> Path | None:
    directories = stores_directory.glob("*")
    return next((path for path in directories if (path / "owners" / owner).exists()), None)
