"""Stores what `setup` wrote, for reuse while its `setup_inputs` are unchanged. The code blocks.

`setup` runs the code of a commit. So a snapshot is shared only if it was made from the user's own
commit; otherwise it is private to one subagent. No command can write to a snapshot.
"""

import json
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hive_subagent.core.records import Subagent
from hive_subagent.fs import files
from hive_subagent.verification import file_states
from hive_subagent.verification.check import Check
from hive_subagent.verification.slot import ENVIRONMENT_CACHE_PATHS, Slot
from hive_subagent.verification.trees import Tree, compute_digest
from hive_subagent.workspace.storage_paths import StoragePaths

MAX_SNAPSHOTS = 16
_SNAPSHOT_GLOB = ".*.setup"
_INDEX_FILE = "index.json"


@dataclass(frozen=True)
class SetupSnapshot:
    key: str
    tree: Tree  # on which `setup` runs to create it
    check: Check
    slot: Slot

    @classmethod
    def plan(cls, check: Check, slot: Slot) -> Self | None:
        """Return the snapshot that `check` can use, or None if it has no declared inputs."""
        if not (inputs := check.list_setup_inputs(check.tree)):
            return None
        is_shared = inputs == check.list_setup_inputs(check.user_tree)
        key = compute_digest(inputs, check.environment_digest, is_shared or check.agent.session_id)
        return cls(key, check.user_tree if is_shared else check.tree, check, slot)

    def find_directory(self) -> Path | None:
        paths = (self._get_directory(is_portable=is_portable) for is_portable in (True, False))
        return next(filter(Path.exists, paths), None)

    def record_states(self) -> file_states.FileStates:
        """Return the states of the slot's files. Call it before `setup` runs."""
        return file_states.record_file_states(self.slot.root, self.slot.scratch_directory / "clock")

    def save_output(self, old_states: file_states.FileStates) -> None:
        """Move what has changed in the slot since `old_states` into the snapshot."""
        slot, draft = self.slot, self.slot.scratch_directory / "snapshot"
        files.delete_path(draft)
        (draft / "users").mkdir(parents=True)
        added_paths, altered_paths = file_states.find_changes(slot.root, old_states)
        names = [os.path.relpath(path, slot.root) for path in (*added_paths, *altered_paths)]
        if "." in names:
            return
        names = [name for name in names if ".git" not in name.split("/")]
        for name in names:
            if os.path.lexists(slot.root / name):
                (draft / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                (slot.root / name).rename(draft / "files" / name)
        if slot.cache_directory.exists():  # `cargo fetch` writes nothing else
            files.copy_paths([slot.cache_directory], draft)
        # With `local_ports`, `setup` may have created a database for this slot.
        is_portable = not self.check.agent.options.local_ports and not _contains_text(
            draft, slot.name
        )
        index = {"names": names, "replaced": _hash_overlapping_entries(self.tree, names)}
        (draft / _INDEX_FILE).write_text(json.dumps(index))
        (draft / "users" / self.check.agent.session_id).touch()
        directory = self._get_directory(is_portable=is_portable)
        with files.lock_path(directory.parent / _SNAPSHOT_GLOB):
            if not directory.exists():
                draft.rename(directory)
            snapshots = sorted(directory.parent.glob(_SNAPSHOT_GLOB), key=os.path.getmtime)
            for path in snapshots[:-MAX_SNAPSHOTS]:
                _delete_snapshot(path)
        files.delete_path(draft)

    def restore_output(self) -> bool:
        """Copy the snapshot into the slot's checkout.

        Return False, and change nothing, if it is missing or would overwrite a committed change.
        """
        slot, agent = self.slot, self.check.agent
        if not (directory := self.find_directory()):
            return False
        with files.lock_path(directory):
            if not (directory / _INDEX_FILE).exists():
                return False
            index = json.loads((directory / _INDEX_FILE).read_text())
            names = index["names"]
            if index["replaced"] != _hash_overlapping_entries(self.check.tree, names) or not all(
                files.has_symlink_free_parent(slot.root / name) for name in names
            ):
                return False
            (directory / "users" / agent.session_id).touch()
            os.utime(directory)
            version = directory.name, (directory / _INDEX_FILE).stat().st_mtime_ns
            for name in names:
                files.delete_path(slot.root / name)
                if os.path.lexists(source := directory / "files" / name):
                    slot.copies.provide_copy(source, slot.root / name, version)
            cache = directory / slot.cache_directory.name
            if slot.restore_downloads(agent, compute_digest(version)):
                for name in ENVIRONMENT_CACHE_PATHS:
                    source, target = cache / name, slot.cache_directory / name
                    if source.exists() and all(
                        map(files.has_symlink_free_parent, (source, target))
                    ):
                        files.copy_paths([source], target.parent)
            elif cache.exists():
                files.copy_paths([cache], slot.cache_directory.parent)
        return True

    def _get_directory(self, *, is_portable: bool) -> Path:
        """A snapshot that holds the path of its slot, as a venv does, is only for that slot."""
        return self.slot.root.with_name(
            f".{compute_digest(self.key, is_portable or self.slot.name)}.setup"
        )


def release_snapshots(storage_paths: StoragePaths, agent: Subagent) -> None:
    """Delete the snapshots that only `agent` and removed subagents have used."""
    parent = storage_paths.worktrees_directory
    with files.lock_path(parent / _SNAPSHOT_GLOB):
        for directory in parent.glob(_SNAPSHOT_GLOB):
            (directory / "users" / agent.session_id).unlink(missing_ok=True)
            if not any(directory.glob("users/*")) or not (directory / _INDEX_FILE).exists():
                _delete_snapshot(directory)


def _delete_snapshot(directory: Path) -> None:
    with files.lock_path(directory):
        (directory / _INDEX_FILE).unlink(missing_ok=True)  # first, in case of a kill
        files.delete_path(directory)


def _hash_overlapping_entries(tree: Tree, names: list[str]) -> str:
    """Return a hash of the entries of `tree` that are at, above or below one of `names`."""
    own_names, prefixes = set(names), tuple(f"{name}/" for name in names)
    own_names |= {str(parent) for name in names for parent in Path(name).parents}
    return compute_digest(
        [
            item
            for item in tree.entries.items()
            if item[0] in own_names or item[0].startswith(prefixes)
        ]
    )


def _contains_text(directory: Path, text: str) -> bool:
    """Return whether a file or a symlink under `directory` may contain `text`."""
    try:
        for entry in files.walk_directory(directory):
            if entry.is_symlink():
                if text in str(Path(entry).readlink()):
                    return True
            elif entry.is_file() and entry.stat().st_size:
                with (
                    Path(entry).open("rb") as file,
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
                ):
                    if content.find(text.encode()) >= 0:
                        return True
    except OSError:
        return True
    return False
