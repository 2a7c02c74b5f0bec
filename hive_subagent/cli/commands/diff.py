"""`diff`: a subagent's changes."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hive_subagent.cli.options import JsonOption, NameArgument, define_flag
from hive_subagent.cli.render import patches, terminal
from hive_subagent.client import Client
from hive_subagent.core.text import replace_invalid_utf8

if TYPE_CHECKING:
    from hive_subagent.api.diffs import FileDiff


def show_diff(
    name: NameArgument,
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Only these files or directories, as it lists them.")
    ] = None,
    stat: Annotated[bool, define_flag("--stat", help="One line for each file.")] = False,
    full: Annotated[bool, define_flag("--full", help="Include patches of any length.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what a subagent has changed, while it works or afterwards."""
    files = _fetch_file_diffs(Client(), name, paths or [Path()], full)
    if as_json:
        terminal.print_json({"name": name, "files": list(files)})
        return
    file_count = 0
    for file in files:
        terminal.print_lines(
            [patches.render_diffstat(file)] if stat else patches.render_patch(file)
        )
        file_count += 1
    if not file_count:
        terminal.print_note(f"{name} has changed nothing{' there' if paths else ''}.")


def _fetch_file_diffs(
    client: Client, name: str, paths: list[Path], full: bool
) -> Iterator[FileDiff]:
    seen_paths = set[str]()
    for path in paths:
        path_text = replace_invalid_utf8(str(path))
        cursor: int | None = 0
        while cursor is not None:
            page = client.get_diff(name, path_text, cursor=cursor, full=full)
            yield from (file for file in page["files"] if file["path"] not in seen_paths)
            seen_paths.update(file["path"] for file in page["files"])
            cursor = page.get("cursor")
