"""Reads the dependencies that Python's manifests and lock files declare."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from hive_subagent.ecosystems.base import DependencyFile
from hive_subagent.ecosystems.project_files import PARSE_ERRORS

REQUIREMENTS_FILE_PATTERN = (
    r"[^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/.+\.(txt|in)"
)
_LOCK_FILE_PATTERN = r"(uv|poetry|pdm)\.lock"
_REQUIREMENT_PATTERN = re.compile(r"\s*(\w[\w.-]*)\s*(?:\[([^\]]*)\])?\s*(?:$|[<>=!~;@(-])")
# Matched against the dotted path of a key in pyproject.toml.
_DEPENDENCY_KEY_PATTERN = re.compile(
    r"build-system\.requires|dependency-groups|project\.(requires-python|[\w-]*dependencies)"
    r"|tool\.(uv|poetry|pdm|hatch|pixi|setuptools)\.(.+\.)?"
    r"([\w-]*dependencies|sources?|index|extras|channels|workspace\.members)"
)
_SETUP_KEYWORDS = ("install_requires", "extras_require", "setup_requires", "tests_require")


class Requirement(NamedTuple):
    """A distribution's normalized name, and the extras that are requested of it."""

    name: str
    extras: frozenset[str] = frozenset()


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def parse_requirement(line: str) -> Requirement | None:
    """Parse a PEP 508 specifier. Return None for anything else, such as an option or a path."""
    if not (match := _REQUIREMENT_PATTERN.match(line)):
        return None
    extras = filter(None, map(normalize_name, (match[2] or "").split(",")))
    return Requirement(normalize_name(match[1]), frozenset(extras))


def list_requirement_lines(path: str, text: str) -> list[str] | None:
    """Return the requirements in the file `path`, or None if they cannot be read from `text`."""
    try:
        match PurePath(path).name:
            case "pyproject.toml":
                return _list_pyproject_lines(text)
            case "setup.cfg":
                return _parse_setup_cfg(text)
            case "setup.py":
                values = map(ast.literal_eval, _find_setup_arguments(ast.parse(text)))
                return list(_iter_strings(list(values)))
            case name if re.fullmatch(_LOCK_FILE_PATTERN, name):
                return [package["name"] for package in tomllib.loads(text).get("package", ())]
            case _ if re.search(f"({REQUIREMENTS_FILE_PATTERN})$", path):
                return _split_lines(text)
    except PARSE_ERRORS:
        return None
    return None


def _split_lines(text: str) -> list[str]:
    lines = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").splitlines()
    return sorted(filter(None, (" ".join(line.split()) for line in lines)))


def _iter_strings(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case dict():
            yield from _iter_strings(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _iter_strings(item)


def _select_dependency_keys(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    selected = {}
    for key, value in table.items():
        if _DEPENDENCY_KEY_PATTERN.fullmatch(prefix + key):
            selected[prefix + key] = sorted(value, key=repr) if isinstance(value, list) else value
        elif isinstance(value, dict):
            selected |= _select_dependency_keys(value, f"{prefix}{key}.")
    return {key: value for key, value in selected.items() if value}


def _parse_pyproject(text: str) -> object:
    return _select_dependency_keys(tomllib.loads(text))


def _list_pyproject_lines(text: str) -> list[str]:
    document = tomllib.loads(text)
    project = document.get("project", {})
    # A table in a group includes another group, whose requirements are listed anyway.
    groups = document.get("dependency-groups", {}).values()
    return [
        *_iter_strings([project.get("dependencies"), project.get("optional-dependencies")]),
        *(entry for group in groups for entry in group if isinstance(entry, str)),
    ]


def _parse_setup_cfg(text: str) -> list[str]:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    values = [parser.get("options", key, fallback="") for key in _SETUP_KEYWORDS]
    if parser.has_section("options.extras_require"):
        values += parser["options.extras_require"].values()
    return _split_lines("\n".join(values))


def _find_setup_arguments(module: ast.Module) -> list[ast.expr]:
    """Return the arguments that may declare dependencies, with module constants substituted."""
    nodes = list(ast.walk(module))
    names = [node.id for node in nodes if isinstance(node, ast.Name)]
    constants = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name) and names.count(target.id) == 2  # so it is never modified
    }
    values = (
        node.value
        for node in nodes
        if isinstance(node, ast.keyword) and node.arg in (*_SETUP_KEYWORDS, None)
    )
    return [
        constants.get(value.id, value) if isinstance(value, ast.Name) else value for value in values
    ]


def _parse_setup_py(text: str) -> object:
    """If the requirements are computed, any change of the code may change them."""
    lines = list_requirement_lines("setup.py", text)
    return ast.dump(ast.parse(text)) if lines is None else sorted(lines)


def _parse_lock_file(text: str) -> object:
    """Omit the project's own entry, which repeats its version."""
    packages = tomllib.loads(text).get("package", ())
    return [
        package
        for package in packages
        if not package.get("source", {}).keys() & {"editable", "virtual"}
    ]


def _parse_pipfile(text: str) -> object:
    return tomllib.loads(text) | {"scripts": None}


DEPENDENCY_FILES = (
    DependencyFile(r"pyproject\.toml", _parse_pyproject),
    DependencyFile(r"setup\.cfg", _parse_setup_cfg),
    DependencyFile(r"setup\.py", _parse_setup_py),
    DependencyFile(_LOCK_FILE_PATTERN, _parse_lock_file),
    DependencyFile("Pipfile", _parse_pipfile),
    DependencyFile(r"Pipfile\.lock"),
    DependencyFile(rf"{REQUIREMENTS_FILE_PATTERN}|environment\.ya?ml", _split_lines),
)
