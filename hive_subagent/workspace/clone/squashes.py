"""Finds the commits of a branch that another branch contains only as a squash or a rebase.

Git's merge base predates such commits, so a merge applies them again: a file that a later commit
deleted is restored, and a later edit conflicts.
"""

import re
from collections.abc import Iterable, Sequence

from hive_subagent.core.commit_messages import SQUASH_TRAILER
from hive_subagent.git import history
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import staged_tree

_COMMIT_ID = re.compile(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


def list_squash_commits(git: Git, target: str, tip: str) -> dict[str, str]:
    """Return the daemon's squash commits in `target` that `tip` lacks, by the tip they copy."""
    flags = ("--no-show-signature", f"--format=%H %(trailers:key={SQUASH_TRAILER},valueonly)")
    entries = git.run_nul_separated("log", *flags, target, f"^{tip}", "--")
    rows = map(_COMMIT_ID.findall, entries)
    return {copied_tip: commit for commit, *copied_tips in rows for copied_tip in copied_tips}


def find_squashed_tips(git: Git, target: str, tip: str) -> list[str]:
    """Return the newest ancestors of `tip` that the daemon has squashed into `target`."""
    return find_merge_bases(git, tip, list_squash_commits(git, target, tip))


def find_equivalent_commits(git: Git, target: str, commits: Iterable[str]) -> list[str]:
    """Return those of `commits` that `target` lacks, although it has all of their changes."""
    missing_commits = (
        commit for commit in commits if git.list_commits([commit], [target], "--max-count=1")
    )
    return [
        commit
        for commit in missing_commits
        if not history.count_unmerged_commits(git, commit, [target])
    ]


def find_merge_bases(git: Git, tip: str, other_tips: Iterable[str]) -> list[str]:
    """Return the merge bases of `tip` with `other_tips`. Pruned commits are ignored."""
    candidates = sorted(set(other_tips))
    existing = git.list_commits(candidates, [], "--no-walk") if candidates else []
    return (git.try_run("merge-base", "--all", tip, *existing) or "").split() if existing else []


def graft_parents(git: Git, target: str, extra_parents: Sequence[str]) -> str:
    """Return a commit with the tree of `target` that also descends from `extra_parents`."""
    if not extra_parents:
        return target
    parents = list(dict.fromkeys([target, *extra_parents]))
    return staged_tree.commit_tree(git, f"{target}^{{tree}}", parents, "Virtual merge parent")
