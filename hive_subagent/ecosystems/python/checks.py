"""Proposes the check of a Python project."""

import os
import shlex
import shutil
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

from hive_subagent.ecosystems.base import CheckProposal
from hive_subagent.ecosystems.config_filter import read_config_file, read_toml
from hive_subagent.ecosystems.python import conda, environments, layout

_CREATE_VENV = "python3 -m venv .venv"
# pip names a host that it cannot reach only when it retries.
_PIP_PROBE = (
    f"python=python3; $python -c 'import pip' || {{ {_CREATE_VENV} && python=.venv/bin/python; }}"
    " && $python -m pip download --retries 1 --no-deps pip"
)
_UV_PROBE = "UV_HTTP_RETRIES=0 uv pip install --target packages pip"
_TEST_GROUP_NAMES = ("test", "tests", "testing", "dev")
_REQUIREMENTS_GLOBS = (
    *("requirements.txt", "requirements/base.txt"),
    *("requirements[-_/]test*.txt", "requirements[-_/]dev*.txt", "test*requirements.txt"),
    *("dev[-_]requirements.txt", "tests/requirements.txt"),
)
# An install compiles these, so it depends on more than the manifests.
_NATIVE_SUFFIXES = (".c", ".cc", ".cpp", ".pyx", ".rs", ".f90")


def propose_checks(root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
    """Implement `Ecosystem.propose_checks`."""
    if not any(path.endswith(".py") for path in tracked_paths):
        return
    pyproject = read_toml(root / "pyproject.toml")
    tools = pyproject.get("tool", {})
    runner = "python manage.py test" if "manage.py" in tracked_paths else "python -m pytest"
    if pixi_manifest := read_toml(root / "pixi.toml") or tools.get("pixi"):
        yield _propose_pixi_check(pixi_manifest, "pixi.lock" in tracked_paths, runner)
    if "tox" in tools or any(name in tracked_paths for name in ("tox.ini", "tox.toml")):
        yield from _propose_tox_checks(root, tracked_paths)
    extras = _select_test_groups(pyproject.get("project", {}).get("optional-dependencies", {}))
    if "uv.lock" in tracked_paths:
        setup = "uv sync --locked" + "".join(f" --extra {name}" for name in extras)
        inputs = _list_install_inputs(tracked_paths)
        yield CheckProposal(f"uv run --no-sync {runner}", setup, inputs, _UV_PROBE)
    if "poetry.lock" in tracked_paths:
        yield CheckProposal(f"poetry run {runner}", "poetry install --all-extras", (), _PIP_PROBE)
    if "Pipfile" in tracked_paths:
        setup = "mkdir -p .venv && pipenv install --dev"
        yield CheckProposal(f"pipenv run {runner}", setup, (), _PIP_PROBE)
    if "envs" in tools.get("hatch", {}) or "hatch.toml" in tracked_paths:
        yield CheckProposal("hatch test", registry_probe=_PIP_PROBE)
    yield from _propose_conda_checks(root, tracked_paths, runner)
    yield _propose_pip_check(tracked_paths, pyproject, extras, runner)


def _select_test_groups(groups: Collection[str]) -> list[str]:
    return [name for name in _TEST_GROUP_NAMES if name in groups][:1]


def _list_install_inputs(tracked_paths: Collection[str]) -> tuple[str, ...]:
    if any(path.endswith(_NATIVE_SUFFIXES) for path in tracked_paths):
        return ()
    names = (*layout.MANIFEST_NAMES, "uv.lock")
    return tuple(
        path
        for path in sorted(tracked_paths)
        if PurePath(path).name in names
        or any(fnmatchcase(path, glob) for glob in ("*requirements*.txt", "*constraints*.txt"))
    )


def _propose_pixi_check(manifest: dict[str, Any], is_locked: bool, runner: str) -> CheckProposal:
    flags, tasks = " --locked" if is_locked else "", dict(manifest.get("tasks", {}))
    environment_table = manifest.get("environments", {})
    for name in sorted(environment_table, key=lambda name: name != "default"):
        entry = environment_table[name]
        features = entry.get("features", ()) if isinstance(entry, dict) else entry
        tables = [manifest.get("feature", {}).get(key, {}).get("tasks", {}) for key in features]
        if "test" not in tasks and any("test" in table for table in tables):
            tasks |= {task: value for table in tables for task, value in table.items()}
            flags += "" if name == "default" else f" -e {shlex.quote(name)}"
    # A conda environment cannot be moved, so no `setup_inputs` lets another check reuse it.
    setup = f"pixi run{flags} postinstall" if "postinstall" in tasks else f"pixi install{flags}"
    verify = f"pixi run{flags} {'test' if 'test' in tasks else runner}"
    return CheckProposal(verify, setup, (), "pixi search pip")


def _propose_tox_checks(root: Path, tracked_paths: Collection[str]) -> Iterator[CheckProposal]:
    """The environment `py` runs the tests on the one Python that is certainly installed."""
    # A tox.ini may hold only the settings of other tools.
    if "tox.ini" in tracked_paths and "[testenv" not in read_config_file(root / "tox.ini"):
        return
    environment = environments.find_project_environment(root, os.environ)
    if shutil.which("tox") or (environment and (environment.prefix / "bin/tox").exists()):
        yield CheckProposal("tox -e py", registry_probe=_PIP_PROBE)
        return
    setup = f"{_CREATE_VENV} && .venv/bin/pip install tox"
    inputs = tuple(
        name for name in ("tox.ini", "tox.toml", "pyproject.toml") if name in tracked_paths
    )
    yield CheckProposal(".venv/bin/tox -e py", setup, inputs[:1], _PIP_PROBE)


def _propose_conda_checks(
    root: Path, tracked_paths: Collection[str], runner: str
) -> Iterator[CheckProposal]:
    file_name = next(filter(tracked_paths.__contains__, conda.ENVIRONMENT_FILE_NAMES), None)
    if not file_name:
        return
    if conda.find_named_environment(root, os.environ):
        yield CheckProposal(runner)
    if program := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        setup = f"{program} env create --yes --prefix ./.conda-env --file {file_name}"
        probe = f"{program} search --channel conda-forge pip"
        yield CheckProposal(f"{program} run --prefix ./.conda-env {runner}", setup, (), probe)


def _propose_pip_check(
    tracked_paths: Collection[str],
    pyproject: dict[str, Any],
    extras: list[str],
    runner: str,
) -> CheckProposal:
    commands, arguments = [_CREATE_VENV], list[str]()
    for path in sorted(tracked_paths):
        if any(map(PurePath(path).full_match, _REQUIREMENTS_GLOBS)):
            arguments += ("-r", path)
    if "setup.py" in tracked_paths or "build-system" in pyproject or "project" in pyproject:
        arguments += ("-e", f".[{extras[0]}]" if extras else ".")
    for name in _select_test_groups(pyproject.get("dependency-groups", {})):
        commands.append(".venv/bin/pip install 'pip>=25.1'")  # the first with --group
        arguments += ("--group", name)
    if "pytest" in runner:
        arguments.append("pytest")
    commands.append(shlex.join([".venv/bin/pip", "install", *arguments]))
    inputs = _list_install_inputs(tracked_paths)
    return CheckProposal(f".venv/bin/{runner}", " && ".join(commands), inputs, _PIP_PROBE)
