"""`approve`, `interrupt`, `remove` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from hive_subagent.cli.commands.wait import print_view_and_exit
from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import (
    GroupOption,
    JsonOption,
    NameArgument,
    OptionalNameArgument,
    WaitOption,
    WaitTimeoutOption,
    define_flag,
    make_path_absolute,
    require_name_or_group,
)
from hive_subagent.cli.render import cards, terminal
from hive_subagent.cli.render.saved_states import render_saved_states
from hive_subagent.client import Client
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.text import format_count


def decide_approval(
    name: NameArgument,
    request: Annotated[str, typer.Argument(help="The id that `status NAME` shows.")],
    allow: Annotated[
        bool | None, define_flag("--allow/--deny", help="The answer; --allow if not given.")
    ] = None,
    remember: Annotated[
        bool, define_flag("--remember", help="Allow the same request from now on.")
    ] = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Sent to the subagent.")
    ] = None,
    wait: WaitOption = False,
    wait_s: WaitTimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Allow or refuse what a subagent asks to do."""
    if allow is None and reason is not None:  # `--reason no` must not approve
        raise InvalidInputError("--reason does not say what the answer is. Add --allow or --deny.")
    client = Client()
    view = client.decide_approval(
        name, request, allow=allow is not False, remember=remember, reason=reason or ""
    )
    print_view_and_exit(client, view, wait, wait_s, as_json)


def interrupt_subagents(
    name: OptionalNameArgument = None,
    group: GroupOption = None,
    force: Annotated[bool, define_flag("--force", help="Skip the grace period.")] = False,
    as_json: JsonOption = False,
) -> None:
    """End a subagent's run and its commands. The conversation stays."""
    target = require_name_or_group(name, group)
    if group is None:
        cards.print_view(Client().interrupt_subagent(target, force=force), as_json)
    elif as_json:
        terminal.print_json(Client().interrupt_group(group, force=force))
    else:
        cards.print_views(Client().interrupt_group(group, force=force)["settled"])


def remove_subagent(
    name: OptionalNameArgument = None,
    group: GroupOption = None,
    force: Annotated[bool, define_flag("--force", help="Discard unmerged work.")] = False,
    at_stake_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="With --force, discard only what that error listed."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Free an ended subagent's name, worktree and branch for good."""
    target = require_name_or_group(name, group)
    if group is not None:
        if at_stake_id is not None:
            raise InvalidInputError("--at-stake-id applies to one subagent. Give its name.")
        _remove_group(group, force, as_json)
        return
    removal = Client().remove_subagent(target, force=force, at_stake_id=at_stake_id)
    if as_json:
        terminal.print_json(removal)
        return
    terminal.print_text(f"Removed {removal['name']}.")
    if dependents := removal.get("dependents"):
        terminal.print_text(f"Still waiting for it: {' '.join(dependents)}", "yellow")


def _remove_group(group: str, force: bool, as_json: bool) -> None:
    removal = Client().remove_group(group, force=force)
    if as_json:
        terminal.print_json(removal)
    else:
        terminal.print_text(f"Removed {format_count(len(removal['removed']), 'subagent')}.")
        for name, reason in removal["kept"].items():
            terminal.print_lines(cards.render_labeled_rows([(f"kept {name}", reason)]))
    raise typer.Exit(ExitCode.FAILED if removal["kept"] else ExitCode.SUCCESS)


def restore_checkpoint(
    name: NameArgument,
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Only these files or directories, and no branch.")
    ] = None,
    run: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Go back to before that earlier run.")
    ] = None,
    undo: Annotated[
        bool, define_flag("--undo", help="Recover what the last restore overwrote.")
    ] = False,
    state: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Return to that saved state.")
    ] = None,
    list_states: Annotated[
        bool, define_flag("--list", help="List the saved states, and restore nothing.")
    ] = False,
    force: Annotated[
        bool, define_flag("--force", help="Also rewind later commits that conflict.")
    ] = False,
    discard: Annotated[
        bool, define_flag("--discard", help="On a full disk, lose the files that cannot be saved.")
    ] = False,
    dry_run: Annotated[bool, define_flag("--dry-run", help="List what would change.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Restore the directory of a subagent with no worktree to before its latest changes."""
    client = Client()
    if list_states:
        saved_states = client.list_saved_states(name)
        if as_json:
            terminal.print_json(saved_states)
        else:
            terminal.print_lines(render_saved_states(saved_states))
        return
    # As in git, a path is relative to the working directory. If that is outside the subagent's
    # directory, it is relative to the subagent's directory.
    is_inside = paths and Path(make_path_absolute(Path())).is_relative_to(
        client.get_status(name)["dir"]
    )
    request_paths = [make_path_absolute(path) if is_inside else str(path) for path in paths or []]
    restoration = client.restore_checkpoint(
        name,
        paths=request_paths,
        run=run,
        undo=undo,
        state=state,
        force=force,
        discard=discard,
        dry_run=dry_run,
    )
    if as_json:
        terminal.print_json(restoration)
    else:
        terminal.print_text(restoration["summary"])
        for ref_or_path in restoration["refs"] + restoration["paths"]:
            terminal.print_text(f"  {ref_or_path}")
