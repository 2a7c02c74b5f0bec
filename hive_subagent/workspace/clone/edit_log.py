"""The files that the model has written with a file tool, such as Write or Edit.

An ignored file in this log is work even in a regenerable directory, such as `build/`.
"""

import os
from contextlib import suppress
from pathlib import Path

from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import text_files
from hive_subagent.workspace.clone.model import Clone


def record_edited_path(clone: Clone, path: Path) -> None:
    """Append `path` to the log of `clone`."""
    # On a full disk the edit itself fails too, so OSError loses nothing.
    with suppress(OSError), _get_edit_log_path(clone).open("ab") as file:
        file.write(os.fsencode(path) + b"\0")


def list_edited_paths(clone: Clone) -> list[Path]:
    """Return the recorded paths that are in `clone`, relative to its root."""
    log_text = text_files.read_regular_file(_get_edit_log_path(clone))
    paths = map(Path, set(log_text.split("\0")))
    return [path.relative_to(clone.path) for path in paths if path.is_relative_to(clone.path)]


def get_ignored_edit_notes(clone: Clone) -> list[str]:
    """Return notes on the ignored work that the last commit omitted, submodules included."""
    return [
        replace_invalid_utf8(
            f"It wrote files that git ignores, so they are only in {repository.path},"
            f" and not on {repository.branch}:"
            f" {format_truncated_list(repository.metadata.ignored_edited_paths)}."
        )
        for repository in clone.walk_clones()
        if repository.metadata.ignored_edited_paths
    ]


def _get_edit_log_path(clone: Clone) -> Path:
    if clone.superproject:
        return _get_edit_log_path(clone.superproject)
    return clone.private_directory / "edited"
