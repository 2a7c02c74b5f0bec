"""`run`: submit a task file, follow its tasks, and print their report."""

import shlex
import signal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hive_subagent.cli import background
from hive_subagent.cli.commands.report import print_report
from hive_subagent.cli.commands.run.progress import follow_tasks
from hive_subagent.cli.commands.run.submission import submit_new_tasks
from hive_subagent.cli.commands.run.task_file import load_tasks
from hive_subagent.cli.exits import ExitCode, get_outcome_exit_code
from hive_subagent.cli.options import JsonOption, ReconnectTimeoutOption, define_flag
from hive_subagent.cli.render import terminal
from hive_subagent.client import Client
from hive_subagent.client.transport import RECONNECT_TIMEOUT_S
from hive_subagent.core.text import format_count


def run_task_file(
    file: Annotated[Path, typer.Argument(help="A TOML file with the tasks.")],
    detach: Annotated[bool, define_flag("--detach", help="Only submit the tasks.")] = False,
    reconnect_s: ReconnectTimeoutOption = RECONNECT_TIMEOUT_S,
    as_json: JsonOption = False,
) -> None:
    """Submit a file's new tasks, follow them, and print the report. Ctrl-C detaches.

    Exits 0 once all have succeeded, 5 if one needs an answer, else 1.
    """
    tasks, client = load_tasks(file), Client()
    client.transport.reconnect_timeout_s = reconnect_s
    group_by_name = {task.name: task.group for task in tasks}
    exit_code = ExitCode.SUCCESS
    try:
        background.ensure_daemon(client.home)
        new_count = submit_new_tasks(client, tasks)
        existing_text = f"; {len(tasks) - new_count} submitted before" * (new_count < len(tasks))
        terminal.print_note(f"Submitted {format_count(new_count, 'task')}{existing_text}.")
        if not detach:
            exit_code = get_outcome_exit_code(follow_tasks(client, group_by_name))
    except KeyboardInterrupt:
        command = shlex.join(["hive-subagent", "run", str(file)])
        terminal.print_note(f"Detached. The submitted tasks go on; to resume: {command}")
        raise typer.Exit(128 + signal.SIGINT) from None
    if as_json or not detach:
        for group in dict.fromkeys(group_by_name.values()):
            get_report = partial(client.get_report, group)
            print_report(client.transport.retry_across_restarts(get_report), as_json)
    raise typer.Exit(exit_code)
