"""Finds the toolchains under denied directories, which commands must be able to read."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from hive_subagent.claude.sandbox_policy import is_inside
from hive_subagent.core.records import Subagent
from hive_subagent.ecosystems.registry import ECOSYSTEMS, collect_values
from hive_subagent.sandbox.environment import READABLE_PATH_VARIABLES, TOOLCHAIN_HOMES
from hive_subagent.workspace.clone.dependencies import is_dependency_directory

# The usual entries of an installation prefix. Its `etc` and its dotfiles may hold credentials.
_PREFIX_ENTRIES = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share")
_PREFIX_LAYOUTS = collect_values(lambda ecosystem: ecosystem.prefix_layouts)
_READABLE_HOME_PATHS = collect_values(lambda ecosystem: ecosystem.readable_home_paths)
# Homebrew's programs load libraries from all of these.
_HOMEBREW_PATHS = tuple(
    Path("/home/linuxbrew/.linuxbrew", name) for name in ("bin", "Cellar", "etc", "lib", "opt")
)
# WSL appends Windows's PATH. Those programs cannot run in the sandbox, and listing them is slow.
_WINDOWS_DRIVE_PATTERN = re.compile(r"/mnt/[a-z]/")
_MAX_SYMLINK_DEPTH = 10


def find_toolchain_paths(
    env: Mapping[str, str], denied_paths: Sequence[Path], writable_paths: Sequence[Path]
) -> Iterator[Path]:
    """Yield the paths that the tools in `env` may need. Many are missing, or readable anyway.

    PATH is searched for programs under `denied_paths`. Its entries under `writable_paths` are
    skipped, since the subagent controls their content.
    """
    home = Path.home()
    yield from (home / name for name in _READABLE_HOME_PATHS)
    yield from _HOMEBREW_PATHS
    for variable, default_path, readable_entries in TOOLCHAIN_HOMES:
        if (directory := home / env.get(variable, default_path)).is_dir():
            for name in readable_entries:
                yield from directory.glob(name) if "*" in name else [directory / name]
    yield from (Path(env[variable]) for variable in READABLE_PATH_VARIABLES if variable in env)
    for entry in map(Path, env.get("PATH", "").split(os.pathsep)):
        is_usable = entry.is_absolute() and not _WINDOWS_DRIVE_PATTERN.match(str(entry))
        if is_usable and not is_inside(resolved_entry := entry.resolve(), writable_paths):
            yield from _expand_path_entry(entry, resolved_entry, denied_paths)


def activate_project_environments(
    agent: Subagent, env: Mapping[str, str]
) -> tuple[dict[str, str], list[Path]]:
    """Return the variables that activate the project's own environments, and the paths they need.

    `env` is the user's environment. It may lack them, since the daemon serves many projects.
    """
    if "PATH" in agent.options.env:
        return {}, []
    project_directory, worktree = Path(agent.location.project_directory), agent.location.worktree
    checkout = Path(worktree.checkout) if worktree else project_directory
    variables, search_path, readable_paths = {}, list[str](), list[Path]()
    for ecosystem in ECOSYSTEMS:
        directories = dict.fromkeys((project_directory, checkout))
        environments = (ecosystem.find_project_environment(path, env) for path in directories)
        if not (environment := next(filter(None, environments), None)):
            continue
        prefix = environment.prefix
        is_copied = prefix.is_relative_to(checkout) and is_dependency_directory(prefix)
        if agent.options.setup and not is_copied:
            continue  # `setup` installs the dependencies, and the user's would hide a missing one
        readable_paths += _iter_prefix_paths(prefix)
        if worktree and is_copied:
            prefix = worktree.path / prefix.relative_to(checkout)
        search_path.append(str(prefix / "bin"))
        if environment.variable:
            variables[environment.variable] = str(prefix)
    if search_path:
        variables["PATH"] = os.pathsep.join((*search_path, env.get("PATH", os.defpath)))
    return variables, readable_paths


def iter_installation_paths(program: Path) -> Iterator[Path]:
    """Yield `program`, and the rest of the toolchain or package that it belongs to."""
    yield program
    for ecosystem in ECOSYSTEMS:
        if package_root := ecosystem.find_package_root(program):
            yield package_root
            return
    if program.parent.name == "bin":
        yield from _iter_prefix_paths(program.parent.parent)


def iter_traversed_symlinks(path: Path, depth: int = 0) -> Iterator[Path]:
    """Yield each symbolic link that is followed to resolve `path`, with its parent resolved."""
    # Strings, since creating a Path for each ancestor would take longer than its `lstat`.
    ancestors = accumulate(path.parts, os.path.join) if depth < _MAX_SYMLINK_DEPTH else ()
    for ancestor in map(Path, filter(os.path.islink, ancestors)):
        yield (link := ancestor.parent.resolve() / ancestor.name)
        yield from iter_traversed_symlinks(link.parent / link.readlink(), depth + 1)


def iter_directory_symlinks(directory: Path) -> Iterator[Path]:
    """Yield the symbolic links directly in `directory`, or nothing if it cannot be read."""
    with suppress(OSError), os.scandir(directory) as entries:
        yield from (Path(entry) for entry in entries if entry.is_symlink())


def _expand_path_entry(
    entry: Path, resolved_entry: Path, denied_paths: Sequence[Path]
) -> Iterator[Path]:
    # The system directories hold thousands of links, none of which points into a home directory.
    if not is_inside(resolved_entry, denied_paths) and resolved_entry != Path("/usr/local/bin"):
        return
    yield entry
    if resolved_entry.name == "bin":
        yield from _iter_prefix_paths(resolved_entry.parent)
    for link in iter_directory_symlinks(entry):
        program = Path(os.path.realpath(link))
        if is_inside(program, denied_paths) and os.access(program, os.X_OK) and program.is_file():
            yield link
            yield from iter_installation_paths(program)


def _iter_prefix_paths(prefix: Path) -> Iterator[Path]:
    if prefix in (Path.home().resolve(), (Path.home() / ".local").resolve()):
        return  # their `share` holds every program's data
    yield from (prefix / name for name in _PREFIX_ENTRIES)
    for marker, entries in _PREFIX_LAYOUTS:
        if (prefix / marker).exists():
            yield from (prefix / name for name in entries)
    for ecosystem in ECOSYSTEMS:
        yield from ecosystem.list_prefix_paths(prefix)
