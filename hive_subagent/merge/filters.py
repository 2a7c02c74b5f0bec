"""Keeps a merge from writing files whose smudge filter the daemon may not run."""

from collections.abc import Iterable

from hive_subagent.core.errors import ConflictError
from hive_subagent.core.text import format_truncated_list
from hive_subagent.git.command import Git
from hive_subagent.git.config.allowlist import list_untrusted_filters
from hive_subagent.git.history import TreeEdit


def require_no_smudge_filter(git: Git, edits: Iterable[TreeEdit]) -> None:
    """Raise ConflictError if a file of `edits` needs a smudge filter that `git` may not run."""
    config_entries = git.list_config()
    config = dict(config_entries)
    filter_names = {
        name
        for name in list_untrusted_filters(config_entries)
        if config.get(f"filter.{name}.process")
        or config.get(f"filter.{name}.smudge", "") not in ("", "cat")
    }
    if not filter_names:
        return
    written_paths = sorted(edit.path for edit in edits if int(edit.mode))
    fields = git.run_on_paths("check-attr", "filter", paths=written_paths)
    path_filters = zip(fields[::3], fields[2::3], strict=True)
    if paths := [path for path, name in path_filters if name in filter_names]:
        raise ConflictError(
            f"writing {format_truncated_list(paths)} in {git.cwd} needs a smudge filter, which the"
            " daemon does not run. Check out another branch there and pass into, or run"
            " `git merge` yourself."
        )
