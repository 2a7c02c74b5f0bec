"""Small text files at paths where a subagent may have created a symlink or a FIFO."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

MAX_FILE_BYTES = 256 << 20
_BLOCK_END_MARKER = "# hive-subagent: end\n"
_SAFE_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def read_regular_file(path: Path | str) -> str:
    """Return the text of `path`, or "" unless it is a regular file of at most MAX_FILE_BYTES.

    A symlink could point to a secret, and reading a FIFO would block.
    """
    with suppress(OSError), open(path, "rb", buffering=0, opener=_open_nofollow) as file:
        stat_result = os.fstat(file.fileno())
        if stat.S_ISREG(stat_result.st_mode) and stat_result.st_size <= MAX_FILE_BYTES:
            return os.fsdecode(file.readall())
    return ""


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with a file that contains `text`, atomically and following no symlink."""
    if text and read_regular_file(path) == text:
        return
    temporary_path = path.with_name(f"{path.name}.hive-draft")
    temporary_path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with temporary_path.open("xb") as file:
        file.write(os.fsencode(text))
    temporary_path.replace(path)


def get_managed_block(text: str, label: str) -> list[str]:
    """Return the lines of the daemon's block `label` in `text`, a file shared with other tools."""
    return _split_managed_block(text, label)[0].split("\n")[:-1]


def replace_managed_block(text: str, label: str, lines: Sequence[str]) -> str:
    """Return `text` with the block `label` set to `lines`, or removed if `lines` is empty."""
    body = "".join(f"{line}\n" for line in lines)
    block = f"{_format_begin_marker(label)}{body}{_BLOCK_END_MARKER}" if lines else ""
    return _split_managed_block(text, label)[1] + block


def format_ignore_pattern(path: str) -> str:
    """Return the .gitignore pattern that matches only `path`, which is relative to the root."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")


def _open_nofollow(path: str, _: int) -> int:
    """An `opener`, so that `open` closes the descriptor if `path` is a directory."""
    return os.open(path, _SAFE_OPEN_FLAGS)


def _format_begin_marker(label: str) -> str:
    return f"\n# hive-subagent: {label}\n"


def _split_managed_block(text: str, label: str) -> tuple[str, str]:
    """Return the body of the block `label`, and `text` without that block."""
    before, _, rest = text.partition(_format_begin_marker(label))
    body, is_closed, after = rest.partition(_BLOCK_END_MARKER)
    return (body, before + after) if is_closed else ("", text)
