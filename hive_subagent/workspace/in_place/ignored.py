"""Classifies each path that git ignores as regenerable, saved in the checkpoint, or unsaved.

Saved ones go in a tree of their own, so that no diff shows their content.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from hive_subagent.fs import files
from hive_subagent.git.command import Git
from hive_subagent.workspace.in_place.file_scan import FileListing
from hive_subagent.workspace.regenerable import is_generated_file_name, is_regenerable

MAX_IGNORED_FILES = 10_000
MAX_IGNORED_BYTES = 256 << 20
MAX_PROTECTED_PATHS = 64  # each one is a mount in every sandboxed command
# The sandbox reads a path with these as a glob, and the journal stores only valid UTF-8.
_UNPROTECTABLE_PATTERN = re.compile(r"[*?\[\]\ud800-\udfff]")
_KEEP_FILE_PATTERN = re.compile(r"\.(gitkeep|keep|gitignore)|README(\.\w+)?")


@dataclass(frozen=True)
class ProtectionPolicy:
    """How to handle an ignored path over `MAX_IGNORED_FILES` or `MAX_IGNORED_BYTES`."""

    max_paths: int  # write-protect this many, and save the others regardless of the limits
    exempt_paths: tuple[Path, ...] = ()  # neither protected nor saved


@dataclass
class IgnoredFiles:
    """All paths are relative to the checkpoint's directory."""

    saved: FileListing
    excluded: list[str] = field(default_factory=list)  # regenerable or unsaved
    protected: list[str] = field(default_factory=list)  # the unsaved ones to write-protect


@dataclass
class _IgnoredRoot:
    """One file or directory that `git ls-files --ignored --directory` reports."""

    name: str
    listing: FileListing
    regenerable: list[str] = field(default_factory=list)
    file_count: int = 0
    byte_count: int = 0
    is_readable: bool = True


def classify_ignored(
    unignored: FileListing,
    policy: ProtectionPolicy | None,
    required: Iterable[str] = (),
    skipped: Collection[str] = (),
) -> IgnoredFiles:
    """Select the ignored files beside `unignored` to save, the smallest root first.

    `required` files are saved regardless of the limits, and `skipped` paths are not scanned. With
    no `policy`, roots over the limits are only excluded.
    """
    result = IgnoredFiles(FileListing(unignored.directory, unignored.excluded_paths))
    roots = [
        _scan_root(unignored, name, skipped, MAX_IGNORED_FILES)
        for name in _merge_siblings(list(_list_roots(unignored)), unignored)
        if not is_under_any(name, skipped)
    ]
    file_count = byte_count = 0
    oversized = []
    for root in sorted(roots, key=_get_weight):
        file_count, byte_count = file_count + root.file_count, byte_count + root.byte_count
        if file_count <= MAX_IGNORED_FILES and byte_count <= MAX_IGNORED_BYTES and root.is_readable:
            _add_root(result, root)
        else:
            file_count, byte_count = file_count - root.file_count, byte_count - root.byte_count
            oversized.append(root)
    for root in reversed(oversized):
        path = unignored.directory / root.name
        if not policy or any(map(path.is_relative_to, policy.exempt_paths)):
            result.excluded.append(root.name)
        elif len(result.protected) < policy.max_paths and not _UNPROTECTABLE_PATTERN.search(
            str(path)
        ):
            result.excluded.append(root.name)
            result.protected.append(root.name)
        else:
            _add_root(result, _scan_root(unignored, root.name, skipped, None))
    saved = result.saved
    for name in set(required) - saved.files.keys() - unignored.files.keys():
        if files.has_symlink_free_parent(saved.directory / name):
            saved.add_path(name)
    saved.files = {
        name: stat_result
        for name, stat_result in saved.files.items()
        if name not in unignored.files
    }
    return result


def is_under_any(name: str, roots: Collection[str]) -> bool:
    """Whether the relative path `name` is one of `roots`, or is below one."""
    return name in roots or any(str(parent) in roots for parent in PurePath(name).parents)


def _merge_siblings(names: list[str], unignored: FileListing) -> list[str]:
    """Replace many roots by their directory, if it has no unignored file but one like `.gitkeep`.

    A rule such as `uploads/*` makes a root of each file, which would be too many to write-protect.
    """
    counts = Counter(name.rpartition("/")[0] for name in names)
    directories = {
        directory
        for directory, root_count in counts.items()
        if directory
        and root_count > MAX_PROTECTED_PATHS
        and all(
            _KEEP_FILE_PATTERN.fullmatch(name.removeprefix(f"{directory}/"))
            for name in unignored.files
            if name.startswith(f"{directory}/")
        )
    }
    if not directories:
        return names
    return [*sorted(directories), *(name for name in names if not is_under_any(name, directories))]


def _get_weight(root: _IgnoredRoot) -> float:
    return max(root.file_count / MAX_IGNORED_FILES, root.byte_count / MAX_IGNORED_BYTES)


def _add_root(result: IgnoredFiles, root: _IgnoredRoot) -> None:
    result.saved.files |= root.listing.files
    result.saved.repository_roots += root.listing.repository_roots
    result.excluded += root.regenerable


def _list_roots(unignored: FileListing) -> Iterator[str]:
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for repository_root in unignored.git_scanned_directories:
        output = Git(repository_root).try_run("ls-files", *flags) or ""
        directory = "\0"
        # Git also lists the content of a directory that no rule matches but that has only ignored
        # files. Such a directory is not ignored itself, so its entries are the roots.
        names = sorted(filter(None, output.split("\0")), reverse=True)
        for name in names:
            if not (name.endswith("/") and directory.startswith(name)):
                yield str((repository_root / name).relative_to(unignored.directory))
            directory = name


def _scan_root(
    unignored: FileListing, name: str, skipped: Collection[str], max_files: int | None
) -> _IgnoredRoot:
    """List the root `name`. The scan stops once it has counted over `max_files` files."""
    directory = unignored.directory
    root = _IgnoredRoot(name, FileListing(directory, unignored.excluded_paths))
    prefix_length = len(os.path.join(directory, ""))  # noqa: PTH118

    def should_descend(entry: os.PathLike[str]) -> bool:
        path, relative_path = Path(entry), os.fspath(entry)[prefix_length:]
        if relative_path in skipped or any(map(path.is_relative_to, unignored.excluded_paths)):
            return False
        if ".git" not in path.parts[len(directory.parts) :] and is_regenerable(path):
            root.regenerable.append(relative_path)
            return False
        return True

    path = directory / name
    if path.is_symlink() or not os.path.isdir(path):  # noqa: PTH112 - never raises
        _add_file(root, name)
    elif should_descend(path):
        for entry in files.walk_directory(path, should_descend):
            if entry.name == ".git":
                root.listing.repository_roots.append(Path(entry).parent)
            if not entry.is_dir(follow_symlinks=False):
                _add_file(root, entry.path[prefix_length:])
            if max_files is not None and root.file_count > max_files:
                break
    return root


def _add_file(root: _IgnoredRoot, name: str) -> None:
    listing, parts = root.listing, name.split("/")
    if is_generated_file_name(parts[-1]):
        return
    listing.add_path(name)
    if stat_result := listing.files.get(name):
        root.file_count += 1
        root.byte_count += stat_result.st_size
        if ".git" in parts:  # counts towards the limits, but is saved as a repository
            del listing.files[name]
        elif stat.S_ISREG(stat_result.st_mode):
            root.is_readable &= os.access(f"{listing.directory}/{name}", os.R_OK)
