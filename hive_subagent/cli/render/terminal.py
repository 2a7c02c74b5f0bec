"""Terminal output. A subagent's text is untrusted, so its control characters are escaped."""

import json
import re
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

# C0 except tab and newline, DEL, C1, line separators, direction marks and lone surrogates.
_CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_MIN_WRAP_WIDTH = 20

stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escape_text(text: str, style: str = "") -> Text:
    """Return `text` with its control characters escaped. All printed text must go through this."""
    escaped = _CONTROL_CHARACTER_PATTERN.sub(
        lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")
    )
    return Text(escaped, style)


def print_text(text: str = "", style: str = "") -> None:
    print_lines([escape_text(text, style)])


def print_note(text: str, style: str = "dim") -> None:
    """Print `text` to stderr, since it is not part of the command's result."""
    stderr_console.print(escape_text(text, style), soft_wrap=True)


def print_lines(lines: Iterable[Text]) -> None:
    stdout_console.print(Text("\n").join(lines), soft_wrap=True)


def print_json(value: object, *, indent: int | None = 2) -> None:
    # ASCII, with control characters escaped
    print(json.dumps(value, indent=indent), flush=True)


def render_hanging_indent(label: Text, body: Text) -> list[Text]:
    """Indent every line of `body` beside `label`, so that `body` cannot forge a labelled line."""
    if stdout_console.is_terminal:
        width = max(stdout_console.width - label.cell_len, _MIN_WRAP_WIDTH)
        lines = body.wrap(stdout_console, width, tab_size=4)
    else:
        lines = body.split(allow_blank=True)
    indent = " " * label.cell_len
    return [Text.assemble(indent if index else label, line) for index, line in enumerate(lines)]
