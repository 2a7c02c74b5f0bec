"""Compares the dependencies that two versions of a project declare, and plans their install."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hive_subagent.ecosystems.base import DependencyChange, DependencyFile, Ecosystem
from hive_subagent.ecosystems.project_files import PARSE_ERRORS
from hive_subagent.ecosystems.registry import ECOSYSTEMS


@dataclass(frozen=True)
class InstallPlan:
    """How to bring the copies of the user's packages up to date with a commit."""

    command: str  # Bash, for the repository root; empty if there is nothing to run
    unsupported_paths: tuple[str, ...]  # the changed files for which no command is known


def find_dependency_changes(
    changed_paths: Iterable[str], read_old: Callable[[str], str], read_new: Callable[[str], str]
) -> list[DependencyChange]:
    """Return those `changed_paths` whose declared dependencies differ between two versions.

    `read_old` and `read_new` return the text of a path, or "" if it is missing. They are called
    only for manifests and lock files. The manifests of a build tool that fetches dependencies by
    itself, such as Cargo, Go, Maven or Gradle, are never returned.
    """
    changes = []
    for path in sorted(changed_paths):
        kinds = (_find_dependency_file(ecosystem, path) for ecosystem in ECOSYSTEMS)
        if kind := next(filter(None, kinds), None):
            change = DependencyChange(
                path, _normalize_text(read_old(path)), _normalize_text(read_new(path))
            )
            if _parse_text(kind, change.old_text) != _parse_text(kind, change.new_text):
                changes.append(change)
    return changes


def plan_install(changes: Sequence[DependencyChange], root: Path, verify: str) -> InstallPlan:
    """Plan the install of `changes` before the command `verify`.

    `root` is a checkout of the new version, with copies of the packages of the old one.
    """
    commands: list[str] = []
    unsupported_paths: list[str] = []
    for ecosystem in ECOSYSTEMS:
        ecosystem_changes = [
            change for change in changes if _find_dependency_file(ecosystem, change.path)
        ]
        if not ecosystem_changes:
            continue
        ecosystem_commands = ecosystem.list_install_commands(ecosystem_changes, root, verify)
        if ecosystem_commands is None:
            unsupported_paths += (change.path for change in ecosystem_changes)
        else:
            commands += ecosystem_commands
    return InstallPlan(" && ".join(dict.fromkeys(commands)), tuple(unsupported_paths))


def _find_dependency_file(ecosystem: Ecosystem, path: str) -> DependencyFile | None:
    kinds = ecosystem.dependency_files
    return next((kind for kind in kinds if re.search(f"(^|/)({kind.pattern})$", path)), None)


def _normalize_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _parse_text(kind: DependencyFile, text: str) -> object:
    try:
        return kind.parse(text)
    except PARSE_ERRORS:  # any edit then counts, and the installer reports the error
        return text
