"""Reads from a merged branch what its subagent changed to resolve conflicts."""

import tempfile
from contextlib import suppress

from hive_subagent.core import events
from hive_subagent.core.errors import HiveError
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.git.repository import Repository

MAX_RESOLUTION_BYTES = 16_000
MAX_RESOLVED_PATHS = 100
_TRUNCATION_MARKER = "[truncated]\n"
_LOG_FLAGS = (
    *("--merges", "--remerge-diff", "--reverse", "--format=", "--ignore-missing"),
    *("--no-show-signature", "--no-color", "--no-ext-diff", "--no-textconv"),
)


def describe_merge(agent: Subagent, commit: str, tip: str) -> events.MergeCompleted:
    """Return the event for `commit`, which merged `tip` of `agent`. It never raises.

    The resolution is how each merge commit of this work differs from git's own merge.
    """
    worktree, last_merge = agent.location.worktree, agent.last_merge
    assert worktree
    if last_merge and (last_merge.commit, last_merge.tip) == (commit, tip):
        return events.MergeCompleted(
            commit, tip, resolved_paths=last_merge.resolved_paths, resolution=last_merge.resolution
        )
    git = Repository.from_record(get_merge_spec(agent).target).git
    excluded_tips = [f"{commit}^", worktree.base, *([last_merge.tip] if last_merge else [])]
    arguments = (*_LOG_FLAGS, tip, "--not", *excluded_tips, "--")
    # The target has already moved, so an error here must not fail the merge.
    with suppress(HiveError, OSError), tempfile.TemporaryFile() as output:
        git("log", *arguments, output=output)
        output.seek(0)
        if patch := output.read(MAX_RESOLUTION_BYTES + 1).decode(errors="replace").lstrip():
            names = git.run_nul_separated("log", "--name-only", *arguments)
            paths = sorted({replace_invalid_utf8(name) for name in names if name})
            return events.MergeCompleted(
                commit,
                tip,
                resolved_paths=tuple(paths[:MAX_RESOLVED_PATHS]),
                resolution=_truncate_patch(patch),
            )
    return events.MergeCompleted(commit, tip)


def _truncate_patch(patch: str) -> str:
    if len(data := patch.encode()) <= MAX_RESOLUTION_BYTES:
        return patch
    head = data[: MAX_RESOLUTION_BYTES - len(_TRUNCATION_MARKER)].decode(errors="ignore")
    return head[: head.rfind("\n") + 1] + _TRUNCATION_MARKER
