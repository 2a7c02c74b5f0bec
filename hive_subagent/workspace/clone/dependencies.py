"""Copies installed dependencies and other untracked files from the user's checkout into a clone.

They are copies, so the subagent cannot change the originals. Paths in them that point into the
checkout are redirected to the clone, or tests there would run the wrong code.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from hive_subagent.ecosystems.registry import ECOSYSTEMS, collect_values, compile_patterns
from hive_subagent.ecosystems.relocation import (
    Relocation,
    compile_file_selector,
    rewrite_absolute_paths,
)
from hive_subagent.fs import files
from hive_subagent.git.repository import Repository
from hive_subagent.workspace.clone.model import Clone

INCLUDE_FILE = ".worktreeinclude"

_DIRECTORY_GLOBS = collect_values(lambda ecosystem: ecosystem.dependency_directory_globs)
_DIRECTORY_MARKERS = collect_values(lambda ecosystem: ecosystem.dependency_directory_markers)
_PACKAGE_DIRECTORY_GLOBS = collect_values(lambda ecosystem: ecosystem.package_directory_globs)
_RUNTIME_CACHE_PATTERN = compile_patterns(
    lambda ecosystem: ecosystem.runtime_cache_patterns, r"\.(cache|tmp)"
)
_ABSOLUTE_PATH_FILE_SELECTOR = compile_file_selector(
    collect_values(lambda ecosystem: ecosystem.absolute_path_file_patterns)
)
_ECOSYSTEMS_BY_RELOCATED_FILE = {
    name: ecosystem for ecosystem in ECOSYSTEMS for name in ecosystem.relocated_file_names
}


def is_dependency_directory(path: Path) -> bool:
    """Return whether `path` is a directory of installed dependencies."""
    if any(map(path.match, _DIRECTORY_GLOBS)):
        return True
    return any(os.path.exists(path / marker) for marker in _DIRECTORY_MARKERS)  # noqa: PTH110


def copy_dependencies(clone: Clone, *, copy_installed: bool, cache_directory: Path) -> None:
    """Copy the untracked files that `clone` needs, and record them in its metadata.

    Installed dependencies are included if `copy_installed` is true. `cache_directory` is the
    private cache that commands in the clone use.
    """
    source, source_root = clone.source, clone.source.root
    untracked_paths = list_untracked_paths(source)
    candidates = list_installed_paths(source, untracked_paths) if copy_installed else []
    if any(PurePath(clone.metadata.hooks_path).is_relative_to(name) for name in untracked_paths):
        candidates.append(clone.metadata.hooks_path)
    candidates = [name for name in candidates if can_copy_path(clone, name)]
    prefixes = tuple(f"{name}/" for name in candidates)
    included_paths = (
        name
        for name in list_included_paths(source, untracked_paths)
        if not name.startswith(prefixes) and _is_vacant(clone.path / name)
    )
    copied_paths = list(dict.fromkeys((*candidates, *included_paths)))
    sources_by_destination = defaultdict[Path, list[Path]](list)
    for name in copied_paths:
        sources_by_destination[(clone.path / name).parent].append(source_root / name)
    for destination, sources in sources_by_destination.items():
        files.copy_paths(sources, destination)
    for name in copied_paths:
        relocate_copied_path(source_root, clone.path, name, cache_directory)
    metadata = clone.metadata
    metadata.copied_paths = list(dict.fromkeys((*metadata.copied_paths, *copied_paths)))


def retarget_symlink(original: Path, copy: Path, source_root: Path, copy_root: Path) -> None:
    """If `copy` is a symbolic link, give it the target of `original`.

    A target under `source_root` is replaced with the corresponding path under `copy_root`.
    """
    if not copy.is_symlink():
        return
    target = Path(os.path.normpath(original.parent / original.readlink()))
    if target.is_relative_to(source_root):
        target = copy_root / target.relative_to(source_root)
    if target != Path(os.path.normpath(copy.parent / copy.readlink())):
        copy.unlink()
        copy.symlink_to(target)


def relocate_copied_path(
    source_root: Path, copy_root: Path, relative_path: str, cache_directory: Path | None
) -> None:
    """Redirect references to `source_root` in the copy of `relative_path` to `copy_root`.

    If `cache_directory` is given, references to the user's package store are redirected to it.
    """
    copy = copy_root / relative_path
    retarget_symlink(source_root / relative_path, copy, source_root, copy_root)
    if copy.is_symlink() or not is_dependency_directory(copy):
        return
    relocation = Relocation(source_root, copy_root, cache_directory)
    for entry in files.walk_directory(copy):
        if entry.is_symlink():
            link = Path(entry)
            retarget_symlink(relocation.get_source_path(link), link, source_root, copy_root)
        elif entry.is_file():
            if _ABSOLUTE_PATH_FILE_SELECTOR.search(entry.path):
                rewrite_absolute_paths(Path(entry), {source_root: copy_root})
            apply_ecosystem_relocation(entry.path, relocation)


def apply_ecosystem_relocation(path: str, relocation: Relocation) -> None:
    """Adapt the copied file `path` to its checkout, if an ecosystem knows its name."""
    ecosystem = _ECOSYSTEMS_BY_RELOCATED_FILE.get(path.rpartition("/")[2])
    if ecosystem and Path(path).is_file(follow_symlinks=False):
        ecosystem.relocate_file(Path(path), relocation)


def list_untracked_paths(source: Repository) -> list[str]:
    """Return the outermost untracked paths in the user's checkout, ignored ones included."""
    # With no excludes, git lists each untracked directory without walking it.
    output = source.git.try_run("ls-files", "-z", "--others", "--directory") or ""
    return [name.rstrip("/") for name in output.split("\0")[:-1]]


def list_included_paths(source: Repository, untracked_paths: Sequence[str]) -> list[str]:
    """Return the user's local instructions, and the paths that INCLUDE_FILE selects."""
    paths = [name for name in untracked_paths if PurePath(name).name == "CLAUDE.local.md"]
    if untracked_paths and (source.root / INCLUDE_FILE).is_file():
        flags = ("--others", "--ignored", f"--exclude-from={INCLUDE_FILE}")
        paths += (name.rstrip("/") for name in source.git.run_nul_separated("ls-files", *flags))
    return paths


def list_installed_paths(source: Repository, untracked_paths: Sequence[str]) -> list[str]:
    """Return the dependency directories among `untracked_paths`, and the files that they need."""
    names = [name for name in untracked_paths if is_dependency_directory(source.root / name)]
    directories = [source.root / name for name in names]
    artifacts = collect_values(
        lambda ecosystem: ecosystem.list_install_artifacts(directories, untracked_paths)
    )
    return [*names, *_filter_ignored_paths(source, artifacts)]


def _filter_ignored_paths(source: Repository, paths: Sequence[str]) -> list[str]:
    if not paths:
        return []
    # check-ignore refuses to run with literal pathspecs.
    git = source.git.with_env(GIT_LITERAL_PATHSPECS="0")
    stdin = "".join(f"./{path}\0" for path in paths)
    output = git.try_run("check-ignore", "-z", "--stdin", input=stdin) or ""
    return [path.removeprefix("./") for path in output.split("\0")[:-1]]


def can_copy_path(clone: Clone, relative_path: str) -> bool:
    """Return whether the source has `relative_path`, and `clone` has a place for a copy."""
    source_path, destination = clone.source.root / relative_path, clone.path / relative_path
    is_orphaned = is_dependency_directory(source_path) and not destination.parent.is_dir()
    return os.path.lexists(source_path) and _is_vacant(destination) and not is_orphaned


def _is_vacant(path: Path) -> bool:
    return not os.path.lexists(path) and files.has_symlink_free_parent(path)


def compute_fingerprint(path: Path) -> int:
    """Return a checksum that changes with a file or a directory's packages, but not on use."""
    package_directories = (match for glob in _PACKAGE_DIRECTORY_GLOBS for match in path.glob(glob))
    children = sorted(
        Path(entry)
        for directory in (path, *package_directories)
        for entry in files.walk_directory(directory, should_descend=lambda _: False)
        if not _RUNTIME_CACHE_PATTERN.fullmatch(entry.name)
    )
    versions = []
    for child in (path, *children):
        with suppress(OSError):
            versions.append((child.name, not child.is_dir() and child.lstat().st_mtime_ns))
    return zlib.crc32(ascii(versions).encode())
