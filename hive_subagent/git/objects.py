"""Transfers git objects and Git LFS objects between repositories."""

import functools
import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from anyio.from_thread import check_cancelled

from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git

# Smaller packs are unpacked, since many small packs would trigger the user's `git gc --auto`.
_UNPACK_LIMIT_BYTES = 1 << 20
# Git considers a pack complete once its .idx exists.
_PACK_SUFFIXES = (".pack", ".promisor", ".idx")

# Paths are strings here: a repository may have thousands of loose objects, and `Path` is slow.
type TransferFunction = Callable[[str, str], None]


def link_objects(source: Path, store: Path, list_other_stores: Callable[[], list[Path]]) -> bool:
    """Hard-link the objects of `source` into `store`, so the user's `git gc` cannot prune them.

    Across file systems, link each from one of the other stores that has it, or else copy it.
    Return whether `store` has an object file that `source` lacks.
    """
    get_other_stores = functools.cache(list_other_stores)

    def link_or_copy(source_file: str, target_file: str) -> None:
        with suppress(OSError):
            return os.link(source_file, target_file)
        for other_store in get_other_stores():
            with suppress(OSError):
                return os.link(other_store / Path(target_file).relative_to(store), target_file)
        return copy_file(source_file, target_file)

    has_other_files = mirror_objects(source, store, link_or_copy)
    lfs_directory = source.parent / "lfs/objects"
    for entry in files.walk_directory(lfs_directory):
        target_file = store.parent / "lfs/objects" / Path(entry).relative_to(lfs_directory)
        if entry.is_file(follow_symlinks=False) and not target_file.exists():
            target_file.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                try:
                    os.link(entry, target_file)
                except OSError:
                    copy_file(entry, target_file)
    return has_other_files


def mirror_objects(
    source: Path, target: Path, transfer: TransferFunction, skipped_packs: Collection[str] = ()
) -> bool:
    """Call `transfer` for each object file of `source` and its alternates that `target` lacks.

    Packs named in `skipped_packs` are omitted. A concurrent `git gc` writes a new pack before it
    deletes anything, so no object is missed if packs are transferred after loose objects, until no
    new pack appears. Return whether `target` has an object file that `source` lacks.
    """

    def is_required_pack(name: str) -> bool:
        return _is_pack_file(name) and name.partition(".")[0] not in skipped_packs

    def transfer_missing_files(
        directory: Path, subdirectory: str, is_required: Callable[[str], bool]
    ) -> bool:
        check_cancelled()
        source_path, target_path = f"{directory}/{subdirectory}", f"{target}/{subdirectory}"
        source_names = set(filter(is_required, _list_entry_names(source_path)))
        names = source_names - initial_names.get(subdirectory, set()) - seen_names[subdirectory]
        seen_names[subdirectory] |= source_names
        if names and subdirectory not in initial_names:
            Path(target_path).mkdir(parents=True, exist_ok=True)
        for name in sorted(names, key=lambda name: name.endswith(".idx")):
            with suppress(FileNotFoundError):
                transfer(f"{source_path}/{name}", f"{target_path}/{name}")
        return bool(names)

    # By subdirectory: the object files of `target` at the start, and those seen in `source`.
    initial_names = {
        name: set(filter(_is_object_file, _list_entry_names(f"{target}/{name}")))
        for name in _list_entry_names(target)
        if len(name) == 2 or name == "pack"
    }
    seen_names = defaultdict[str, set[str]](set)
    for directory in _list_object_directories(source):
        for name in _list_entry_names(directory):
            if len(name) == 2:
                transfer_missing_files(directory, name, _is_loose_object)
        while transfer_missing_files(directory, "pack", is_required_pack):
            pass
    return any(names - seen_names[subdirectory] for subdirectory, names in initial_names.items())


def copy_file(source: str | os.PathLike[str], target: str | Path) -> None:
    """Copy the file `source` to `target` atomically, with copy-on-write if it is large."""
    source_file, target_file = Path(source), Path(target)
    temporary_path = target_file.with_name(f"tmp_{target_file.name}")
    temporary_path.unlink(missing_ok=True)
    if source_file.stat().st_size > _UNPACK_LIMIT_BYTES:
        temporary_directory = target_file.parent / "tmp_copy"
        files.delete_path(temporary_directory)
        files.copy_paths([source_file], temporary_directory)
        (temporary_directory / source_file.name).rename(temporary_path)
        temporary_directory.rmdir()
    else:
        shutil.copy(source_file, temporary_path)
    temporary_path.rename(target_file)


def write_pack(git: Git, tip: str, excluded_commits: Iterable[str], file: IO[bytes]) -> None:
    """Write to `file` a pack of the objects reachable from `tip` but not `excluded_commits`."""
    revisions = "".join([f"{tip}\n", *(f"^{commit}\n" for commit in set(excluded_commits))])
    flags = ("--revs", "--stdout", "-q", "--delta-base-offset")
    git("pack-objects", *flags, input=revisions, output=file)


def import_pack(git: Git, tip: str, file: IO[bytes], complete_commit: str = "") -> None:
    """Import the pack in `file`. Raises GitError if an object that `tip` needs is still missing.

    Git recomputes each object id, so a forged object cannot replace another. The history of
    `complete_commit`, or else of every ref, is known to be present, and is not checked.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    arguments = (
        ("unpack-objects", "-q") if size < _UNPACK_LIMIT_BYTES else ("index-pack", "--stdin")
    )
    git(*arguments, input=file)
    flags = ("--objects", "--quiet", "--missing=allow-promisor")
    git("rev-list", *flags, tip, "--not", complete_commit or "--all")


def copy_lfs_objects(source: Path, target: Path) -> None:
    """Copy from `source` each LFS object that `target` lacks, if its SHA-256 matches its name."""
    for entry in files.walk_directory(source):
        name = entry.name
        target_file = target / name[:2] / name[2:4] / name
        if len(name) == 64 and entry.is_file(follow_symlinks=False) and not target_file.exists():
            with Path(entry).open("rb") as file:
                is_valid = hashlib.file_digest(file, "sha256").hexdigest() == name
            if is_valid:
                target_file.parent.mkdir(parents=True, exist_ok=True)
                copy_file(entry, target_file)


def _list_object_directories(source: Path) -> list[Path]:
    """Return `source` and its transitive alternates."""
    directories = [source]
    for directory in directories:
        lines = text_files.read_regular_file(directory / "info/alternates").splitlines()
        alternates = ((directory / line).resolve() for line in lines if line and line[0] != "#")
        directories += [path for path in alternates if path not in directories]
    return directories


def _list_entry_names(directory: Path | str) -> set[str]:
    """Omit symlinks: in a directory that a subagent can write, one could point to a secret."""
    try:
        return {entry.name for entry in os.scandir(directory) if not entry.is_symlink()}
    except OSError:
        return set()


def _is_object_file(name: str) -> bool:
    return _is_loose_object(name) or _is_pack_file(name)


def _is_loose_object(name: str) -> bool:
    return name.isalnum()


def _is_pack_file(name: str) -> bool:
    return name.endswith(_PACK_SUFFIXES) and not name.startswith((".", "tmp_"))
