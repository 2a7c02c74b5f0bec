"""`demo`: run a scripted scenario on a temporary daemon."""

from typing import Annotated

from hive_subagent.cli.options import define_number_option


def run_demo(
    pace: Annotated[
        float, define_number_option(max=60, help="How long the model takes over each step.")
    ] = 1.5,
) -> None:
    """Watch a backlog of five tasks land by itself. Needs no account.

    The daemon, claude and git are real; only the model is scripted.
    """
    from hive_subagent.cli.commands.demo import lifecycle

    lifecycle.run_demo(pace)
