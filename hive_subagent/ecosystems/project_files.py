"""Locates a project's manifests in a checkout, and formats commands that run beside them."""

import configparser
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath

from hive_subagent.ecosystems.base import DependencyChange

# What reading a manifest raises if its syntax is invalid, or a value has an unexpected type.
PARSE_ERRORS = (
    *(ValueError, SyntaxError, configparser.Error),
    *(AttributeError, LookupError, TypeError, RecursionError),
)


def list_ancestors(root: Path, path: str) -> list[Path]:
    """Return the directories from the parent of the relative `path` up to `root`."""
    return [root / parent for parent in PurePath(path).parents]


def find_nearest_directory(root: Path, path: str, names: Collection[str]) -> Path | None:
    """Return the innermost ancestor of `path` in `root` that contains one of `names`."""
    for directory in list_ancestors(root, path):
        if any((directory / name).exists() for name in names):
            return directory
    return None


def format_command_in(root: Path, directory: Path, command: str) -> str:
    """Return a command that, started in `root`, runs `command` in `directory`."""
    if directory == root:
        return command
    return f"(cd {shlex.quote(f'./{directory.relative_to(root)}')} && {command})"


def list_commands_beside(
    root: Path, changes: Iterable[DependencyChange], manifest_name: str, command: str
) -> list[str]:
    """Return `command` for the directory of the nearest `manifest_name` of each of `changes`."""
    directories = (find_nearest_directory(root, change.path, [manifest_name]) for change in changes)
    return [format_command_in(root, directory, command) for directory in filter(None, directories)]
