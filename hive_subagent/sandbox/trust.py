"""Decides whether a project's own Claude Code configuration is loaded."""

from pathlib import Path

from hive_subagent.claude import config_files
from hive_subagent.config import Settings
from hive_subagent.core.records import WorkLocation
from hive_subagent.home import expand_path


def list_project_directories(location: WorkLocation) -> list[Path]:
    """Return the directories of the user's checkout that may hold Claude Code configuration."""
    project_directory = Path(location.project_directory)
    repository_root = config_files.find_repository_root(project_directory) or project_directory
    return list(dict.fromkeys((repository_root, project_directory)))


def is_project_trusted(location: WorkLocation, settings: Settings) -> bool:
    return is_directory_trusted(Path(location.project_directory), settings)


def is_directory_trusted(directory: Path, settings: Settings) -> bool:
    """Return whether `settings.trusted_dirs` or Claude Code trusts `directory`."""
    is_listed = any(map(directory.is_relative_to, map(expand_path, settings.trusted_dirs)))
    return is_listed or config_files.is_trusted_by_claude(directory)
