"""Submit the tasks that the daemon does not have yet."""

import difflib
import json
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from hive_subagent.cli.commands.run.task_file import Task
from hive_subagent.cli.render import terminal
from hive_subagent.client import Client
from hive_subagent.core.errors import ConflictError, HiveError, InvalidInputError, NotFoundError
from hive_subagent.home import expand_path

if TYPE_CHECKING:
    from hive_subagent.api.responses import View


def submit_new_tasks(client: Client, tasks: Sequence[Task]) -> int:
    """Start those of `tasks` that do not exist, in order, and return their count.

    All are validated against the daemon before the first starts. An error names its task.
    """
    new_tasks = [task for task in tasks if not _is_submitted(client, task)]
    _check_dependencies_exist(client, new_tasks, {task.name for task in tasks})
    _check_options(client, new_tasks)
    printed_notes = set[str]()
    for task in new_tasks:
        with _attribute_errors(task):
            view = client.transport.retry_across_restarts(partial(_start_task, client, task))
        for note in view.get("notes", ()):
            if note not in printed_notes:
                printed_notes.add(note)
                terminal.print_note(f"note on {task.name}: {note}", "yellow")
    return len(new_tasks)


def _find_subagent(client: Client, name: str) -> View | None:
    try:
        return client.transport.retry_across_restarts(partial(client.get_status, name))
    except NotFoundError:
        return None


def _is_submitted(client: Client, task: Task) -> bool:
    """Return whether `task` exists. Raises ConflictError if other work has its name."""
    if not (view := _find_subagent(client, task.name)):
        return False
    is_same_project = view["project"] in (task.directory, str(expand_path(task.directory)))
    if is_same_project and view.get("group") == task.group:
        return True
    group_text = f"the group {view['group']!r}" if "group" in view else "no group"
    raise ConflictError(
        f"task {task.name!r}: name: it is taken by a subagent of {group_text} in"
        f" {view['project']}. Rename the task, or remove that subagent."
    )


def _check_dependencies_exist(client: Client, tasks: Sequence[Task], names: Set[str]) -> None:
    """Raise InvalidInputError unless each dependency of `tasks` is in `names` or in the daemon."""
    task_by_dependency = {name: task for task in tasks for name in task.after if name not in names}
    for name, task in task_by_dependency.items():
        if not _find_subagent(client, name):
            matches = difflib.get_close_matches(name, names - {task.name}, n=1)
            hint = f"Did you mean {matches[0]!r}?" if matches else "Add that task."
            raise InvalidInputError(
                f"task {task.name!r}: after: no task or subagent is named {name!r}. {hint}"
            )


def _check_options(client: Client, tasks: Sequence[Task]) -> None:
    """Make a dry run of each distinct set of options, since validity depends on the project."""
    checked_keys = set[str]()
    for task in tasks:
        options = dict(task.options)
        if task.after:
            options.pop("base", None)  # it may be the branch of a task that has not started
        if (key := json.dumps([task.directory, options], sort_keys=True)) in checked_keys:
            continue
        checked_keys.add(key)
        with _attribute_errors(task):
            preview = partial(client.preview_start, task.name, task.prompt, task.directory)
            try:
                client.transport.retry_across_restarts(partial(preview, **options))
            except ConflictError:
                if not task.after:  # else its directory may be free by the time it starts
                    raise


def _start_task(client: Client, task: Task) -> View:
    try:
        return client.start_subagent(
            task.name, task.prompt, task.directory, after=task.after, **task.options
        )
    except ConflictError:
        if not _is_submitted(client, task):  # else a concurrent `run` has submitted it
            raise
        return client.get_status(task.name)


@contextmanager
def _attribute_errors(task: Task) -> Iterator[None]:
    try:
        yield
    except HiveError as error:
        raise type(error)(f"task {task.name!r}: {error.message}") from None
