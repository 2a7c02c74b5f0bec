"""Builds the commands that apply a change of Python requirements to a copied environment."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from hive_subagent.ecosystems.base import DependencyChange
from hive_subagent.ecosystems.project_files import (
    find_nearest_directory,
    format_command_in,
    list_ancestors,
)
from hive_subagent.ecosystems.python.distributions import InstalledDistributions
from hive_subagent.ecosystems.python.layout import MANIFEST_NAMES, find_environments
from hive_subagent.ecosystems.python.requirements import (
    Requirement,
    list_requirement_lines,
    parse_requirement,
)
from hive_subagent.fs import text_files

# By lock file. Each command also removes the packages that the lock file does not list.
_SYNC_COMMANDS = {
    "poetry.lock": "poetry install --sync --all-extras --no-interaction",
    "pdm.lock": "pdm lock --check && pdm sync --clean",
    "Pipfile.lock": "pipenv install --dev --deploy && pipenv clean",
}
# These create their environment from the manifests, if there is none.
_ENVIRONMENT_RUNNER_PATTERN = re.compile(r"(?<![\w.-])(tox|nox|hatch|(uv|pixi) run)(?![\w./-])")


def list_install_commands(
    changes: Sequence[DependencyChange], root: Path, verify: str
) -> list[str] | None:
    """Implement `Ecosystem.list_install_commands`."""
    commands = []
    changes_by_environment = defaultdict[Path, list[DependencyChange]](list)
    for change in changes:
        environments = filter(None, map(find_environments, list_ancestors(root, change.path)))
        if directory := find_nearest_directory(root, change.path, _SYNC_COMMANDS):
            lock_name = next(name for name in _SYNC_COMMANDS if (directory / name).exists())
            commands.append(format_command_in(root, directory, _SYNC_COMMANDS[lock_name]))
        elif nearest_environments := next(environments, None):
            for environment in nearest_environments:
                changes_by_environment[environment].append(change)
        elif not _ENVIRONMENT_RUNNER_PATTERN.search(verify):
            return None  # the packages are outside the project, and read-only
    for environment, environment_changes in changes_by_environment.items():
        update_commands = _list_update_commands(environment, environment_changes, root)
        if update_commands is None:
            return None
        commands += update_commands
    return commands


def _list_update_commands(
    environment: Path, changes: Sequence[DependencyChange], root: Path
) -> list[str] | None:
    """Update `environment` in place: a new one would lack the tools that no manifest declares."""
    installed = InstalledDistributions(environment)
    old_lines, new_lines, install_arguments = list[str](), list[str](), list[str]()
    for path, old_text, new_text in changes:
        old, new = list_requirement_lines(path, old_text), list_requirement_lines(path, new_text)
        if old is None or new is None:
            return None
        if "constraints" not in PurePath(path).name:
            old_lines += old
            new_lines += new
        install_arguments += _list_install_arguments(path, old, new, installed)
    # Another manifest may still declare a removed requirement.
    for manifest in _list_manifests(environment.parent):
        text = text_files.read_regular_file(manifest).removeprefix("\ufeff")
        new_lines += list_requirement_lines(manifest.as_posix(), text) or ()
    orphans = installed.find_orphans(_parse_lines(old_lines), _parse_lines(new_lines))

    python = f"./{environment.relative_to(root)}/bin/python"
    if (environment / "bin/pip").exists():
        install = [python, "-m", "pip", "install"]
        uninstall = [python, "-m", "pip", "uninstall", "--yes"]
    else:  # uv creates environments without pip
        install = ["uv", "pip", "install", "--python", python]
        uninstall = ["uv", "pip", "uninstall", "--python", python]
    commands = [shlex.join([*uninstall, *orphans])] if orphans else []
    if (environment.parent / "uv.lock").exists():
        commands.append(format_command_in(root, environment.parent, "uv sync --locked --inexact"))
    if install_arguments:
        commands.append(shlex.join([*install, *install_arguments]))
    return commands


def _list_install_arguments(
    path: str, old_lines: list[str], new_lines: list[str], installed: InstalledDistributions
) -> list[str]:
    name = PurePath(path).name
    if not new_lines or name.endswith(".lock"):
        return []
    is_constraints_file = "constraints" in name
    if name not in MANIFEST_NAMES and not is_constraints_file:
        return ["-r", f"./{path}"]
    # An unchanged requirement that is not installed belongs to an extra that the user does not use.
    return [
        line
        for line in new_lines
        if (requirement := parse_requirement(line))
        and requirement.name not in installed.local_names
        and (
            requirement.name in installed.requirement_lines
            or not (is_constraints_file or line in old_lines)
        )
    ]


def _list_manifests(directory: Path) -> list[Path]:
    globs = (*MANIFEST_NAMES, "*requirements*.txt", "requirements/*.txt")
    return [path for glob in globs for path in directory.glob(glob)]


def _parse_lines(lines: Iterable[str]) -> list[Requirement]:
    return list(filter(None, map(parse_requirement, lines)))
