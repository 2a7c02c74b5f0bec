"""Gives a subagent a copy of the virtual environment that Poetry keeps outside a project.

Poetry finds an environment by a hash of the project's path, so the copy's name has the hash of
the subagent's directory.
"""

from collections.abc import Mapping
from pathlib import Path

import platformdirs
import tomli_w

from hive_subagent.ecosystems.config_filter import read_toml
from hive_subagent.ecosystems.python.layout import ABSOLUTE_PATH_FILE_PATTERNS, hash_project_path
from hive_subagent.ecosystems.relocation import compile_file_selector, rewrite_absolute_paths
from hive_subagent.fs import files, text_files

LOCK_FILE_NAME = "poetry.lock"

# Where `poetry env use` records the selected Python version of each project.
_SELECTIONS_FILE_NAME = "envs.toml"
_ABSOLUTE_PATH_FILE_SELECTOR = compile_file_selector(ABSOLUTE_PATH_FILE_PATTERNS)


def copy_environments(
    source_directories: Mapping[Path, Path], staging_directory: Path, final_directory: Path
) -> None:
    """Copy environments into `staging_directory`, which the caller renames to `final_directory`.

    `source_directories` maps each of the user's directories to the subagent's, innermost first.
    """
    selections = {}
    for source_project, copy_project in source_directories.items():
        if not (source_project / LOCK_FILE_NAME).exists():
            continue
        if not (original := _find_environment(source_project)):
            continue
        source_hash, copy_hash = map(hash_project_path, (source_project, copy_project))
        copy_name = original.name.replace(source_hash, copy_hash)
        files.copy_paths([original], staging_directory)
        staged_copy = (staging_directory / original.name).rename(staging_directory / copy_name)
        moved_directories = {original: final_directory / copy_name, **source_directories}
        for entry in files.walk_directory(staged_copy):
            if entry.is_file(follow_symlinks=False) and _ABSOLUTE_PATH_FILE_SELECTOR.search(
                entry.path
            ):
                rewrite_absolute_paths(Path(entry), moved_directories)
        project_key, _, version = copy_name.rpartition("-py")
        selections[project_key] = {"minor": version, "patch": version}
    if selections:  # without them, Poetry may look for the environment of another Python version
        selections_file = staging_directory / _SELECTIONS_FILE_NAME
        text_files.write_atomically(selections_file, tomli_w.dumps(selections))


def _find_environment(project_directory: Path) -> Path | None:
    """Return the environment that the user selected for the project, or else the newest."""
    virtualenvs_directory = _get_virtualenvs_directory()
    selections = read_toml(virtualenvs_directory / _SELECTIONS_FILE_NAME)
    selected_names = {f"{key}-py{versions.get('minor')}" for key, versions in selections.items()}
    return max(
        virtualenvs_directory.glob(f"*-{hash_project_path(project_directory)}-py*"),
        key=lambda path: (path.name in selected_names, path.stat().st_mtime),
        default=None,
    )


def _get_virtualenvs_directory() -> Path:
    config = read_toml(platformdirs.user_config_path("pypoetry") / "config.toml")
    cache_directory = config.get("cache-dir") or platformdirs.user_cache_dir("pypoetry")
    template = config.get("virtualenvs", {}).get("path") or "{cache-dir}/virtualenvs"
    return Path(template.replace("{cache-dir}", cache_directory)).expanduser()
