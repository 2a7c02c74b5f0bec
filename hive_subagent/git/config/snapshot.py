"""The user's git configuration for one repository, cached until one of its files changes."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hive_subagent.fs import text_files
from hive_subagent.home import get_config_home

LIST_ARGUMENTS = ("config", "-z", "--list", "--show-scope", "--show-origin")
_MAX_CACHED = 256
_VALID_HEAD = re.compile(r"ref:\s*refs/|[0-9a-f]{40}")
_LOCATING_VARIABLES = ("GIT_CONFIG", "GIT_DIR", "HOME", "PATH", "XDG_CONFIG_HOME")


class ConfigEntry(NamedTuple):
    scope: str  # as in `git config --show-scope`
    key: str
    value: str


class GitDirectories(NamedTuple):
    git_dir: Path
    common_dir: Path


@dataclass(frozen=True, eq=False)
class Snapshot:
    directories: GitDirectories | None  # None outside a repository
    entries: list[ConfigEntry]  # with includes expanded; later entries override earlier ones
    file_contents: dict[Path, str]  # of every file on which `entries` depends


_cache: dict[object, Snapshot] = {}
_cache_lock = threading.Lock()


def get_snapshot(cwd: Path, env: Mapping[str, str], list_config: Callable[[], str]) -> Snapshot:
    """Return the configuration that git would read in `cwd` with `env`.

    `list_config` runs git with LIST_ARGUMENTS. It is called only if the cached snapshot is stale.
    """
    directories = _find_git_directories(cwd, env)
    variables = frozenset(item for item in env.items() if item[0].startswith(_LOCATING_VARIABLES))
    key = directories, variables
    snapshot = _cache.get(key)
    if snapshot and all(_read_file(path) == text for path, text in snapshot.file_contents.items()):
        return snapshot
    # Read before git does, so that a change in between makes the snapshot stale.
    contents = {path: _read_file(path) for path in _list_standard_files(directories, env)}
    fields = list_config().split("\0")[:-1]
    entries, paths = [], set[Path]()
    for scope, origin, text in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        name, has_value, value = text.partition("\n")
        entries.append(ConfigEntry(scope, name, value if has_value else "true"))
        if origin.startswith("file:") and (scope == "system" or name.startswith("include")):
            paths.update(_list_dependencies(entries[-1], origin, cwd, directories))
    contents = {path: _read_file(path) for path in paths - contents.keys()} | contents
    snapshot = Snapshot(directories, entries, contents)
    with _cache_lock:
        _cache[key] = snapshot
        if len(_cache) > _MAX_CACHED:
            del _cache[next(iter(_cache))]
    return snapshot


def _find_git_directories(cwd: Path, env: Mapping[str, str]) -> GitDirectories | None:
    """Repeat git's repository discovery, which saves a process. Git still checks ownership.

    It precedes each git command, so it uses strings, which are faster than `Path`.
    """
    if "GIT_DIR" in env:
        return _open_git_directory(os.path.join(cwd, env["GIT_DIR"]))
    directory = os.path.realpath(cwd)
    while True:
        git_dirs = (os.path.join(directory, ".git"), directory)
        directories = next(filter(None, map(_open_git_directory, git_dirs)), None)
        if directories or directory == "/":
            return directories
        directory = os.path.dirname(directory)


def _open_git_directory(path: str) -> GitDirectories | None:
    if os.path.isfile(path):
        target = _read_file(path).removeprefix("gitdir: ").rstrip("\r\n")
        path = os.path.join(os.path.dirname(path), target)
    head = f"{path}/HEAD"
    # A symbolic link is the old form of a symbolic ref.
    if not (_VALID_HEAD.match(text_files.read_regular_file(head)) or os.path.islink(head)):
        return None
    common_dir = git_dir = os.path.realpath(path)
    if relative_path := text_files.read_regular_file(f"{git_dir}/commondir").rstrip("\r\n"):
        common_dir = os.path.realpath(os.path.join(git_dir, relative_path))
    has_objects = os.path.isdir(f"{common_dir}/objects")
    return _intern_directories(git_dir, common_dir) if has_objects else None


@lru_cache(maxsize=_MAX_CACHED)
def _intern_directories(git_dir: str, common_dir: str) -> GitDirectories:
    """A `Path` caches its parts and its hash."""
    return GitDirectories(Path(git_dir), Path(common_dir))


def _list_standard_files(directories: GitDirectories | None, env: Mapping[str, str]) -> list[Path]:
    home = Path(env.get("HOME", "/"))
    paths = [
        Path(env.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig"),
        Path(env.get("GIT_CONFIG_GLOBAL") or home / ".gitconfig"),
        get_config_home(env) / "git/config",
    ]
    if directories:
        paths += [directories.common_dir / "config", directories.git_dir / "config.worktree"]
    return paths


def _list_dependencies(
    entry: ConfigEntry, origin: str, cwd: Path, directories: GitDirectories | None
) -> Iterator[Path]:
    """Yield the file that holds `entry`, and the files that decide what it includes."""
    # A relative origin starts at the root of the work tree, which is `cwd` or an ancestor.
    candidates = (base / origin.removeprefix("file:") for base in (cwd, *cwd.resolve().parents))
    if not (path := next(filter(os.path.exists, candidates), None)):
        return
    yield path
    if entry.key.startswith("include"):
        yield path.parent / os.path.expanduser(entry.value)
    if directories and entry.key.startswith("includeif.onbranch:"):
        yield from (directories.git_dir / name for name in ("HEAD", "reftable/tables.list"))


def _read_file(path: Path | str) -> str:
    """Return the text of `path`, following a symlink as git does."""
    return text_files.read_regular_file(os.path.realpath(path) if os.path.islink(path) else path)
