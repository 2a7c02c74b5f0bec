"""Render one file's changes in git's format."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from hive_subagent.cli.render.terminal import escape_text

if TYPE_CHECKING:
    from hive_subagent.api.diffs import FileDiff

_STYLE_BY_LINE_PREFIX = {"+": "green", "-": "red", "@": "cyan"}
_OMISSION_MESSAGES = {
    "binary": "binary, not shown",
    "large": "too large to show",
    "ignored": "ignored by git, not shown",
}


def render_diffstat(file: FileDiff) -> Text:
    counts = f"+{file['insertions']} -{file['deletions']}"
    details = ", ".join([counts, *_get_annotations(file)])
    return escape_text(f"{_escape_path(file['path'])}  {details}")


def render_patch(file: FileDiff) -> Iterator[Text]:
    old_label = f"a/{_escape_path(file.get('old_path', file['path']))}"
    new_label = f"b/{_escape_path(file['path'])}"
    yield escape_text(f"diff {old_label} {new_label}", "bold")
    yield escape_text(", ".join(_get_annotations(file)), "yellow" if file.get("check") else "dim")
    if "patch" in file:
        yield escape_text(f"--- {'/dev/null' if file['status'] == 'added' else old_label}", "bold")
        yield escape_text(
            f"+++ {'/dev/null' if file['status'] == 'deleted' else new_label}", "bold"
        )
        for line in file["patch"].removesuffix("\n").split("\n"):
            yield escape_text(line, _STYLE_BY_LINE_PREFIX.get(line[:1], ""))


def _get_annotations(file: FileDiff) -> Iterator[str]:
    yield f"renamed from {_escape_path(file['old_path'])}" if "old_path" in file else file["status"]
    if file.get("old_mode") != file.get("mode"):
        yield f"mode {file['old_mode']} to {file['mode']}"
    if "omitted" in file:
        yield _OMISSION_MESSAGES[file["omitted"]]
    if file.get("check"):
        yield "part of the check"


def _escape_path(path: str) -> str:
    """Escape the newlines in `path`, so that a file name cannot forge a line of the patch."""
    return path.replace("\n", "\\n")
