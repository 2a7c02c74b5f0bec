"""The exit codes of commands, and error reporting."""

import functools
from collections.abc import Callable, Set
from enum import IntEnum
from typing import Any

import typer

from hive_subagent.cli.render import terminal
from hive_subagent.client.transport import NoDaemonError
from hive_subagent.core import states
from hive_subagent.core.errors import HiveError, InvalidInputError, NotFoundError, UnavailableError


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILED = 1
    USAGE = 2
    NO_DAEMON = 3
    NOT_FOUND = 4
    NEEDS_ANSWER = 5
    TIMED_OUT = 124


_EXIT_CODE_BY_ERROR = {
    InvalidInputError: ExitCode.USAGE,
    NoDaemonError: ExitCode.NO_DAEMON,
    NotFoundError: ExitCode.NOT_FOUND,
}


def get_outcome_exit_code(settled_states: Set[states.State]) -> ExitCode:
    """Return the exit code for subagents that have settled in `settled_states`."""
    if settled_states & states.INPUT_REQUIRED_STATES:
        return ExitCode.NEEDS_ANSWER
    return ExitCode.SUCCESS if settled_states <= states.SUCCESS_STATES else ExitCode.FAILED


def report_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that a HiveError or OSError becomes a message and an exit code."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            return command(**arguments)
        except HiveError as hive_error:
            error = hive_error
        except BrokenPipeError:  # as with `| head`; typer exits silently
            raise
        except OSError as os_error:
            error = UnavailableError(f"{os_error}.")
        if arguments.get("as_json"):
            terminal.print_json({"error": str(error), "kind": error.kind})
        terminal.print_note(str(error), "red")
        raise typer.Exit(_EXIT_CODE_BY_ERROR.get(type(error), ExitCode.FAILED))

    return run_command
