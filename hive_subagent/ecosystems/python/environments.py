"""Finds the environment in which the user works on a Python project."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import platformdirs

from hive_subagent.ecosystems.base import ProjectEnvironment
from hive_subagent.ecosystems.config_filter import read_config_file
from hive_subagent.ecosystems.python import conda, layout

_CONVENTIONAL_NAMES = (".venv", "venv")


def find_project_environment(
    project_directory: Path, env: Mapping[str, str]
) -> ProjectEnvironment | None:
    """Implement `Ecosystem.find_project_environment`."""
    return next(_iter_environments(project_directory, env), None)


def _iter_environments(directory: Path, env: Mapping[str, str]) -> Iterator[ProjectEnvironment]:
    def rank_environment(prefix: Path) -> tuple[bool, bool]:
        return str(prefix) != env.get("VIRTUAL_ENV"), prefix.name not in _CONVENTIONAL_NAMES

    yield from map(
        ProjectEnvironment, sorted(layout.find_environments(directory), key=rank_environment)
    )
    if (pixi_prefix := directory / ".pixi/envs/default").is_dir():
        yield ProjectEnvironment(pixi_prefix)
    if conda_prefix := conda.find_named_environment(directory, env):
        yield ProjectEnvironment(conda_prefix)
    if (directory / "Pipfile").exists():
        default_home = Path(env.get("XDG_DATA_HOME") or Path.home() / ".local/share", "virtualenvs")
        for link in Path(env.get("WORKON_HOME") or default_home).glob("*/.project"):
            if read_config_file(link).strip() == str(directory):
                yield ProjectEnvironment(link.parent, "VIRTUAL_ENV")
    # Hatch names the default environment after the project.
    hatch_home = Path(env.get("HATCH_DATA_DIR") or platformdirs.user_data_path("hatch"))
    for parent in hatch_home.glob(f"env/virtual/*/{layout.hash_project_path(directory)}"):
        if (prefix := parent / parent.parent.name).is_dir():
            yield ProjectEnvironment(prefix)
