"""`start` and `continue`. Most of their options come from core/options.py."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hive_subagent.api.requests import Continue, Start
from hive_subagent.cli import inputs
from hive_subagent.cli.commands.wait import (
    print_view_and_exit,
    print_wait_result_and_exit,
    wait_until_settled,
)
from hive_subagent.cli.options import (
    GroupOption,
    JsonOption,
    OptionalNameArgument,
    WaitOption,
    WaitTimeoutOption,
    require_name_or_group,
)
from hive_subagent.cli.render import cards, terminal
from hive_subagent.cli.request_options import add_request_options
from hive_subagent.client import Client
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.validation import Request

_HELP_PANELS: dict[str, type[Request]] = {
    "This run": RunOptions,
    "All runs of the subagent": SubagentOptions,
}

PromptArgument = Annotated[
    str | None,
    typer.Argument(help="Read from stdin if absent or -. Put -- before one that starts with -."),
]
PromptFileOption = Annotated[
    Path | None,
    typer.Option("--prompt-file", "-f", metavar="FILE", help="Read the prompt from a UTF-8 file."),
]


@add_request_options(Start, _HELP_PANELS)
def start_subagent(
    name: Annotated[str, typer.Argument(help="1 to 64 of a-z 0-9 - _")],
    prompt: PromptArgument = None,
    prompt_file: PromptFileOption = None,
    dir: Annotated[
        Path, typer.Option("--dir", "-C", metavar="DIR", help="The directory to work in.")
    ] = Path(),
    wait: WaitOption = False,
    wait_s: WaitTimeoutOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Start a subagent in the current directory."""
    client, prompt = Client(), inputs.read_prompt(prompt, prompt_file)
    if not options.pop("dry_run", False):
        view = client.start_subagent(name, prompt, dir, **options)
        print_view_and_exit(client, view, wait, wait_s, as_json)
        return
    plan = client.preview_start(name, prompt, dir, **options)
    if as_json:
        terminal.print_json(plan)
    else:
        terminal.print_lines(cards.render_dry_run(plan))


@add_request_options(Continue, _HELP_PANELS)
def continue_subagent(
    name: OptionalNameArgument = None,
    prompt: PromptArgument = None,
    group: GroupOption = None,
    prompt_file: PromptFileOption = None,
    wait: WaitOption = False,
    wait_s: WaitTimeoutOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Answer a subagent, follow up on its work, or steer it.

    With --group, give only the prompt. It goes to the members that ended without success.
    """
    if group is not None and prompt is None and prompt_file is None:
        name, prompt = None, name
    target, client = require_name_or_group(name, group), Client()
    prompt = inputs.read_prompt(prompt, prompt_file)
    if group is None:
        view = client.continue_subagent(target, prompt, **options)
        print_view_and_exit(client, view, wait, wait_s, as_json)
        return
    response = client.continue_group(group, prompt, **options)
    if not (names := [view["name"] for view in response["subagents"]]):
        terminal.print_note(f"No member of {group} needs to be continued.")
    elif wait or wait_s:
        print_wait_result_and_exit(wait_until_settled(client, names, "all", wait_s), "all", as_json)
    if as_json:
        terminal.print_json(response)
    else:
        cards.print_views(response["subagents"])
