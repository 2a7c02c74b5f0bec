"""The hard links to a repository's objects, which its clones share as their alternate.

Otherwise each task would link and unlink every loose object of the repository. A clone's
`object_store` is a symlink to a store beside its private directory, and a store is deleted with
the last such symlink. A store never loses an object, so once the user has pruned or repacked one,
later clones get a new store. A submodule, or a clone of an earlier release, has a store of its own.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from hive_subagent.fs import files
from hive_subagent.git import objects
from hive_subagent.workspace.clone.model import OBJECT_STORE_NAME, Clone

_STORE_GLOB = ".{digest}.*.store"  # no subagent's name has a dot


def update_store(clone: Clone) -> None:
    """Link the source's objects into the store of `clone`, and select that first if necessary."""
    if clone.is_submodule:
        clone.object_store.mkdir(parents=True, exist_ok=True)
    if is_new := not clone.object_store.exists():
        _select_store(clone, may_share=True)
    has_pruned_objects = _link_objects(clone)
    if is_new and has_pruned_objects:
        _select_store(clone, may_share=False)
        _link_objects(clone)
        delete_unused_stores(clone.path.parent)


def delete_unused_stores(worktrees_directory: Path) -> None:
    """Delete each store in `worktrees_directory` that no clone refers to."""
    with suppress(FileNotFoundError), files.lock_directory(worktrees_directory):
        unused_names = {
            path.name for path in worktrees_directory.glob(_STORE_GLOB.format(digest="*"))
        }
        for path in worktrees_directory.glob(".*"):
            if not unused_names:
                return
            with suppress(OSError):
                unused_names.discard((path / OBJECT_STORE_NAME).readlink().name)
        for name in unused_names:
            files.delete_path(worktrees_directory / name)


def _select_store(clone: Clone, *, may_share: bool) -> None:
    """Point `clone.object_store` at the source's newest store if `may_share`, or at a new one."""
    directory, pattern = clone.path.parent, _format_store_glob(clone)
    with files.lock_directory(directory):
        store = max(directory.glob(pattern), default=None) if may_share else None
        if not store:
            (store := directory / pattern.replace("*", str(time.time_ns()))).mkdir(mode=0o700)
        clone.object_store.unlink(missing_ok=True)
        clone.object_store.symlink_to(Path("..", store.name))


def _format_store_glob(clone: Clone) -> str:
    """Return the pattern for the names of all stores of the source of `clone`."""
    digest = hashlib.sha256(os.fsencode(clone.source.common_dir)).hexdigest()[:16]
    return _STORE_GLOB.format(digest=digest)


def _link_objects(clone: Clone) -> bool:
    """Return whether the store has an object file that the source no longer has."""
    with files.lock_directory(clone.object_store):
        return objects.link_objects(
            clone.source.common_dir / "objects",
            clone.object_store,
            # Only this source's stores: a command can forge an object in other directories there.
            lambda: list(clone.private_directory.parent.glob(_format_store_glob(clone))),
        )
