"""`merge`: merge subagents' branches."""

from typing import Annotated, cast, get_args

import typer

from hive_subagent.cli.commands.wait import (
    list_waited_names,
    print_wait_result_and_exit,
    wait_until_settled,
)
from hive_subagent.cli.options import (
    GroupOption,
    JsonOption,
    complete_name,
    define_flag,
    define_number_option,
)
from hive_subagent.cli.render import terminal
from hive_subagent.client import Client
from hive_subagent.core.field_types import Allowance


def merge_subagents(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="The subagents, in order.", autocompletion=complete_name),
    ] = None,
    group: GroupOption = None,
    into: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="The checked-out branch if not given.")
    ] = None,
    squash: Annotated[
        bool | None, define_flag("--squash/--no-squash", help="Make one commit of each.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", help="Check and land this many branches at once.")
    ] = None,
    pull_request: Annotated[
        bool | None,
        define_flag("--pull-request/--no-pull-request", help="Push, and open a pull request."),
    ] = None,
    message: Annotated[
        str | None,
        typer.Option("--message", "-m", metavar="TEXT", help="The commit message, for one name."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help=f"Accept one of: {', '.join(get_args(Allowance))}. Repeatable.",
            autocompletion=lambda: get_args(Allowance),
        ),
    ] = None,
    force: Annotated[bool, define_flag("--force", help="Accept all that --allow can.")] = False,
    wait_s: Annotated[
        float | None, define_number_option(help="Wait no longer than this. The merges continue.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Merge subagents' branches, each only if its verify passes on the result.

    Exits 0 once all are merged, 5 if one needs an answer, 124 at the timeout, else 1.
    """
    client = Client()
    result = client.merge_subagents(
        names or (),
        group=group,
        into=into,
        squash=squash,
        batch_size=batch_size,
        pull_request=pull_request,
        message=message,
        allow=cast("list[Allowance] | None", allow),  # the daemon validates them
        force=force,
    )
    if names := list_waited_names(result):
        result = wait_until_settled(client, names, "all", wait_s)
    else:
        terminal.print_note(f"No member of {group} has a branch to merge now.")
    print_wait_result_and_exit(result, "all", as_json)
