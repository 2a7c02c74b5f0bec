"""Read and validate a task file."""

import graphlib
import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hive_subagent.api.requests import Start
from hive_subagent.cli import inputs
from hive_subagent.client import make_path_absolute
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.text import format_single_line

MAX_FILE_BYTES = 32 << 20
_MAX_NAME_LENGTH = 64
_PATH_LIST_KEYS = ("read_dirs", "unprotected_paths")
_CALL_KEYS = ("wait_s", "dry_run")  # these describe a call of `start`, not a task


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    directory: str
    group: str
    after: tuple[str, ...]
    options: dict[str, Any]  # the other arguments of `start`, including `group`


def load_tasks(path: Path) -> list[Task]:
    """Return the tasks in the file `path`, each after its dependencies, and else in file order.

    Raises InvalidInputError with the invalid task and key. A name in `after` that is not in the
    file is accepted, since it may be that of an existing subagent.
    """
    text = inputs.read_text(path, MAX_FILE_BYTES)
    try:
        defaults, tables = _parse_document(text)
        defaults = {"dir": ".", "group": _derive_group_name(path)} | defaults
        task_by_name: dict[str, Task] = {}
        for number, table in enumerate(tables, 1):
            task = _parse_task(table, number, defaults)
            if task_by_name.setdefault(task.name, task) is not task:
                raise InvalidInputError(
                    f"task {number}: name: {task.name!r} is a duplicate. Rename one of the two."
                )
        return _sort_tasks(task_by_name)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error.message}") from None


def _parse_document(text: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the table `defaults` and the tables `tasks` of the TOML `text`."""
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(f"invalid TOML: {error}.") from None
    defaults, tables = document.pop("defaults", {}), document.pop("tasks", [])
    if document:
        key = format_single_line(next(iter(document)), 80)
        raise InvalidInputError(f"unknown key {key!r}; expected only [defaults] and [[tasks]].")
    if not isinstance(defaults, dict):
        raise InvalidInputError("defaults is not a table. Write it as [defaults].")
    is_array = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    if not (tables and is_array):
        raise InvalidInputError("expected one or more tasks, each under the heading [[tasks]].")
    return defaults, tables


def _derive_group_name(path: Path) -> str:
    """Return the stem of `path` as a valid name. It is empty if no character is usable."""
    return "-".join(re.findall(r"[a-z0-9][a-z0-9_-]*", path.stem.lower()))[:_MAX_NAME_LENGTH]


def _parse_task(table: dict[str, Any], number: int, defaults: dict[str, Any]) -> Task:
    name, arguments = table.get("name"), defaults | table
    label = f"task {format_single_line(name, 80)!r}" if isinstance(name, str) else f"task {number}"
    for key, value in arguments.items():
        if key in _CALL_KEYS:
            raise InvalidInputError(f"{label}: {key} does not apply to a task file. Remove it.")
        try:
            json.dumps(value)
        except TypeError:  # these are the only TOML types that JSON lacks
            raise InvalidInputError(f"{label}: {key}: has a date or time. Quote it.") from None
    arguments["dir"] = _resolve_path(arguments["dir"])
    for key in _PATH_LIST_KEYS:
        if isinstance(arguments.get(key), list):
            arguments[key] = list(map(_resolve_path, arguments[key]))
    try:
        request = Start.parse(arguments)
    except InvalidInputError as error:
        keys = {detail["argument"] for detail in error.extra_fields.get("faults", ())}
        is_inherited = keys and keys <= defaults.keys() - table.keys()
        source = " (from [defaults])" if is_inherited else ""
        raise InvalidInputError(f"{label}{source}: {error.message}") from None
    options = request.model_dump(
        mode="json", exclude_unset=True, exclude={"name", "prompt", "dir", "after"}
    )
    return Task(request.name, request.prompt, request.dir, options["group"], request.after, options)


def _resolve_path(value: object) -> object:
    """Make `value` absolute if it is a path. Any other value is left for validation to reject."""
    return make_path_absolute(value) if isinstance(value, str) and value else value


def _sort_tasks(task_by_name: dict[str, Task]) -> list[Task]:
    # Adding all nodes before any edge makes the sort follow the file's order where it can.
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(task_by_name, ()))
    for task in task_by_name.values():
        sorter.add(task.name, *(name for name in task.after if name in task_by_name))
    try:
        return [task_by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise InvalidInputError(
            f"task {cycle[0]!r}: after: there is a cycle, {' after '.join(cycle)}."
            " Remove one of these dependencies."
        ) from None
