"""A slot: a path at which one check after another gets a fresh checkout. The methods block.

The path is stable since virtual environments, build caches and a sandbox's policy all hold it.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from hive_subagent.core.records import Subagent
from hive_subagent.ecosystems.relocation import Relocation
from hive_subagent.fs import files
from hive_subagent.verification.check import Check, get_relative_directory, get_worktree
from hive_subagent.verification.pristine_copies import PristineCopies
from hive_subagent.verification.tracked_files import TrackedFiles, compute_checkout_version
from hive_subagent.verification.trees import compute_digest, read_tree
from hive_subagent.workspace.clone import creation, dependencies, index, object_stores
from hive_subagent.workspace.clone.model import OBJECT_STORE_NAME, Clone, get_private_directory
from hive_subagent.workspace.storage_paths import StoragePaths

SLOT_NAME_GLOB = "*.*.check"  # no subagent's name has a dot
_TEMPORARY_CACHE_PATH = "tmp"
# The parts of a cache directory that hold no downloads. Tools install packages in both.
ENVIRONMENT_CACHE_PATHS = ("pypoetry/virtualenvs", _TEMPORARY_CACHE_PATH)


@dataclass
class Slot:
    name: str
    storage_paths: StoragePaths
    lock_fd: int
    # Where to move directories that outlast the current check, by their path during it.
    _stash_paths: dict[Path, Path] = field(default_factory=dict)
    _has_setup: bool = False

    @classmethod
    def try_lock(cls, name: str, storage_paths: StoragePaths) -> Self | None:
        """Return the slot `name`, emptied of what a killed process left, or None if it is taken."""
        directory = storage_paths.caches_directory / name
        directory.mkdir(parents=True, exist_ok=True)
        slot = None
        with suppress(BlockingIOError, FileNotFoundError):
            lock_fd = os.open(directory, os.O_RDONLY)
            try:
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder deletes the directory before it releases the lock.
                if os.path.samestat(os.fstat(lock_fd), directory.stat()):
                    cls(name, storage_paths, lock_fd)._delete_contents()
                    slot = cls(name, storage_paths, lock_fd)
            finally:
                if not slot:
                    os.close(lock_fd)
        return slot

    @property
    def root(self) -> Path:
        return self.storage_paths.worktrees_directory / self.name

    @property
    def cache_directory(self) -> Path:
        return self.storage_paths.caches_directory / self.name / "cache"

    @property
    def scratch_directory(self) -> Path:
        """A directory on the file system of `root` that no command can access."""
        return self.root.with_name(f".{self.name}.scratch")

    @property
    def _private_directory(self) -> Path:
        return get_private_directory(self.root)

    @cached_property
    def copies(self) -> PristineCopies:
        return PristineCopies(self.scratch_directory)

    @cached_property
    def _tracked_files(self) -> TrackedFiles:
        return TrackedFiles(self.root, self.scratch_directory / "checkout")

    def build_context(self, check: Check) -> Subagent:
        """Return the record from which the sandbox policy of `check` in this slot is built."""
        agent = check.agent
        location = replace(
            agent.location,
            working_directory=str(self.root / get_relative_directory(agent)),
            worktree=replace(get_worktree(agent), path=str(self.root)),
        )
        return replace(
            agent, session_id=self.name, location=location, options=check.command_options
        )

    def check_out_commit(self, check: Check, commit: str) -> None:
        """Create a complete clone of `commit`, with the user's installed and included files."""
        context = self.build_context(check)
        clone = Clone.from_worktree(get_worktree(context), self.name)
        self.scratch_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tree = read_tree(check.source.git, commit)
        version = compute_checkout_version(check.source, tree)
        options = creation.CloneOptions(
            sandboxed=False,
            copy_installed=False,
            cache_directory=self.cache_directory,
            create_branch=False,
            is_complete=True,
            restore_files=partial(self._tracked_files.restore_files, version),
        )
        creation.create_clone(clone, commit, options)
        self._tracked_files.track_files(version, tree)
        creation.create_work_directory(Path(context.location.working_directory))
        if check.agent.options.setup:
            return
        for name, fingerprint in check.installed_versions.items():
            self._copy_installed_path(clone, name, fingerprint)
        index.write_excludes(clone)
        for submodule in list(clone.walk_clones())[1:]:
            dependencies.copy_dependencies(
                submodule, copy_installed=True, cache_directory=self.cache_directory
            )
            index.write_excludes(submodule)

    def restore_downloads(self, agent: Subagent, version: str = "") -> bool:
        """Use the download caches of the last check of `agent`, and return whether there are any.

        No other subagent gets them, since a check can write anything there. `version` identifies
        the output of `setup` that they contain, if that is reused.
        """
        directory = self.storage_paths.get_subagent_directory(agent)
        directory.mkdir(parents=True, exist_ok=True)
        stash_path = directory / f"check-downloads-{version}"
        self._stash_paths[self.cache_directory] = stash_path
        self._has_setup = bool(agent.options.setup)
        for outdated_path in set(directory.glob("check-downloads-*")) - {stash_path}:
            if _try_rename(outdated_path, self.cache_directory):
                files.delete_path(self.cache_directory)
        return _try_rename(stash_path, self.cache_directory)

    def restore_cache_dirs(self, check: Check) -> Iterator[str]:
        """Move the `cache_dirs` of `check` into the checkout. Yield a note for each refusal."""
        directory = self.root / get_relative_directory(check.agent)
        for name in check.cache_dirs:
            path = Path(os.path.normpath(directory / name))
            if not self._can_hold_cache(path, check.tree.entries):
                yield f"{name} in cache_dirs was not kept, as it overlaps files that git tracks."
                continue
            stash_name = f".{check.agent.session_id}.{self.name}.{compute_digest(str(path))}"
            stash_path = self._stash_paths[path] = self.root.with_name(stash_name)
            if stash_path.exists():
                files.delete_path(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                stash_path.rename(path)

    def reset(self) -> None:
        """Stash what outlasts a check, and delete everything else that its commands can write."""
        self.copies.reclaim_copies()
        while self._stash_paths:
            path, stash_path = self._stash_paths.popitem()
            is_directory = path.is_dir(follow_symlinks=False)
            if not (is_directory and files.has_symlink_free_parent(path)):
                continue
            if path != self.cache_directory or self._keep_only_downloads():
                _try_rename(path, stash_path)  # fails if its subagent was removed meanwhile
        self._tracked_files.reclaim_files()
        self._delete_checkout()

    def delete(self) -> None:
        """Delete all files of the slot, and release its lock."""
        try:
            self._delete_contents()
            files.delete_path(self.cache_directory.parent)
        finally:
            os.close(self.lock_fd)

    def _copy_installed_path(self, clone: Clone, name: str, version: int) -> None:
        source_root, target = clone.source.root, self.root / name
        if not dependencies.can_copy_path(clone, name):
            return

        def relocate_copy(reused_paths: Iterable[str] | None) -> None:
            if reused_paths is None:
                dependencies.relocate_copied_path(
                    source_root, self.root, name, self.cache_directory
                )
            else:  # such a file may depend on the checkout, which is new
                relocation = Relocation(source_root, self.root, self.cache_directory)
                for path in reused_paths:
                    dependencies.apply_ecosystem_relocation(path, relocation)

        self.copies.provide_copy(source_root / name, target, (source_root, version), relocate_copy)
        clone.metadata.copied_paths.append(name)

    def _can_hold_cache(self, path: Path, tracked_paths: Iterable[str]) -> bool:
        if self.root not in path.parents or not files.has_symlink_free_parent(path):
            return False
        relative_path = path.relative_to(self.root)
        prefix = f"{relative_path}/".casefold()
        return ".git" not in prefix.split("/") and not any(
            tracked.startswith(prefix) or prefix.startswith(tracked)
            for tracked in (f"{name}/".casefold() for name in tracked_paths)
        )

    def _keep_only_downloads(self) -> bool:
        """Delete the rest of the cache directory. Return False if a new one is needed instead."""
        self.cache_directory.chmod(0o700)
        for path in (self.cache_directory / name for name in ENVIRONMENT_CACHE_PATHS):
            # With no `setup`, only a new cache directory gets a copy of the user's environment.
            is_copied = not self._has_setup and path.name != _TEMPORARY_CACHE_PATH and path.exists()
            if is_copied or not files.has_symlink_free_parent(path):
                return False
            files.delete_path(path)
        (self.cache_directory / _TEMPORARY_CACHE_PATH).mkdir(mode=0o700)
        return True

    def _delete_checkout(self) -> None:
        """Keep the links to the repository's objects, which no command can change."""
        private_paths = set(self._private_directory.glob("*"))
        private_paths.discard(self._private_directory / OBJECT_STORE_NAME)
        for path in (self.root, *private_paths, self.cache_directory):
            files.delete_path(path)

    def _delete_contents(self) -> None:
        self._delete_checkout()
        files.delete_path(self._private_directory)
        files.delete_path(self.scratch_directory)
        object_stores.delete_unused_stores(self.root.parent)


def delete_abandoned_slots(storage_paths: StoragePaths) -> None:
    """Delete the slots that a killed process left."""
    for directory in storage_paths.caches_directory.glob(SLOT_NAME_GLOB):
        if slot := Slot.try_lock(directory.name, storage_paths):
            slot.delete()


def delete_stashed_caches(storage_paths: StoragePaths, agent: Subagent) -> None:
    for path in storage_paths.worktrees_directory.glob(f".{agent.session_id}.{SLOT_NAME_GLOB}.*"):
        files.delete_path(path)
    for path in storage_paths.get_subagent_directory(agent).glob("check-downloads-*"):
        files.delete_path(path)


def _try_rename(source: Path, target: Path) -> bool:
    """Return False if `source` is missing or `target` is taken, as by an overlapping check."""
    try:
        source.rename(target)
    except OSError:
        return False
    return True
