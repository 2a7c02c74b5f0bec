"""Explains the result of a check to the user."""

from collections.abc import Iterator

from hive_subagent.core.events import CommandEnded
from hive_subagent.ecosystems import check_proposals
from hive_subagent.sandbox.command_wrapper import EXIT_COMMAND_NOT_FOUND


def describe_failure(result: CommandEnded) -> str:
    command = "setup" if result.failed_in_setup else "verify"
    if result.exit_code is None:
        return f"{command} did not finish"
    return f"{command} exited with {result.exit_code}"


def iter_explanations(result: CommandEnded) -> Iterator[str]:
    """Yield what the output of `result` does not say about its cause."""
    yield from result.notes
    if result.missing_program:
        yield (
            f"There is no program {result.missing_program} on PATH or in the project's environment."
            " Install it, or let `setup` do so."
        )
    elif result.exit_code == EXIT_COMMAND_NOT_FOUND:
        yield (
            "A check has only committed files and installed dependencies. `setup` must create"
            " any other program that it runs."
        )
    if check_proposals.shows_empty_test_run(result.output_tail):
        yield (
            "It found no test to run. A check starts from a fresh checkout, with no build"
            " directory, so the command must configure and build the tests too."
        )
