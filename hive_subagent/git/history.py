"""Queries on commits: what they change, and whether other commits contain those changes."""

import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hive_subagent.core.records import Changes
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.git.command import Git

MAX_LISTED_PATHS = 20
_FULL_INDEX_CONFIG = {"core.splitIndex": "false", "core.sparseCheckout": "false"}
_MAX_SEARCHED_COMMITS = 2000
_MAX_COMPARED_PATHS = 1000


class TreeEdit(NamedTuple):
    """The new mode and blob id of one path."""

    path: str
    mode: str
    blob: str  # all zeros for a deletion


class CommitHeader(NamedTuple):
    parents: list[str]
    subject: str


def read_commit_headers(git: Git, tip: str, excluded_tip: str) -> dict[str, CommitHeader]:
    """Return by id the commits reachable from `tip` but not `excluded_tip`, newest first."""
    flags = ("--no-show-signature", "--format=%H,%P,%s")
    entries = git.run_nul_separated("log", *flags, tip, f"^{excluded_tip}", "--")
    rows = (entry.split(",", 2) for entry in entries)
    return {commit: CommitHeader(parents.split(), subject) for commit, parents, subject in rows}


def diff_trees(git: Git, old_tree: str, new_tree: str) -> set[TreeEdit]:
    """Return the edits that turn `old_tree` into `new_tree`. Either may be a commit."""
    return _parse_raw_diff(git.run_nul_separated("diff-tree", "-r", old_tree, new_tree))


def list_commit_edits(git: Git, commits: Sequence[str]) -> set[TreeEdit]:
    """Return the edits of all `commits`. For a merge, only those that differ from each parent."""
    if not commits:
        return set()
    flags = ("-r", "-c", "--root", "--no-commit-id", "--stdin")
    return _parse_raw_diff(git.run_nul_separated("diff-tree", *flags, input=_join_lines(commits)))


def stage_edits(git: Git, edits: Iterable[TreeEdit]) -> None:
    """Apply `edits` to the index of `git`."""
    if entries := "".join(f"{edit.mode} {edit.blob}\t{edit.path}\0" for edit in edits):
        git.run_nul_separated("update-index", "--replace", "--index-info", input=entries)


def write_edited_tree(git: Git, tree: str, edits: Iterable[TreeEdit]) -> str:
    """Write `tree` with `edits` applied, and return the new tree's id."""
    with tempfile.TemporaryDirectory() as directory:
        git = git.with_env(GIT_INDEX_FILE=f"{directory}/index").with_config(_FULL_INDEX_CONFIG)
        git("read-tree", tree)
        stage_edits(git, edits)
        return git("write-tree", "--missing-ok")


def summarize_changes(
    git: Git, old_tree: str, new_tree: str, base: str, commit_count: int
) -> Changes:
    """Return the statistics of the diff from `old_tree` to `new_tree`.

    `base` and `commit_count` are copied into the result.
    """
    arguments = ("diff-tree", "-r", "-M", "--numstat", old_tree, new_tree)
    fields = iter(git.run_nul_separated(*arguments) if old_tree != new_tree else [])
    rows = []
    for field in fields:
        insertions, deletions, path = field.split("\t", 2)
        if not path:  # a rename: the old and the new path follow
            _, path = next(fields), next(fields)
        rows.append((insertions, deletions, path))
    return Changes(
        base=base,
        commit_count=commit_count,
        file_count=len(rows),
        insertions=sum(int(row[0]) for row in rows if row[0] != "-"),
        deletions=sum(int(row[1]) for row in rows if row[1] != "-"),
        paths=tuple(replace_invalid_utf8(row[2]) for row in rows[:MAX_LISTED_PATHS]),
    )


def count_unmerged_commits(git: Git, tip: str, other_tips: Sequence[str]) -> int:
    """Return the number of commits reachable from `tip` but not from `other_tips`.

    Return 0 if `other_tips` contain their changes as a squash or a rebase.
    """
    revisions = git.list_commits([tip], other_tips, "--boundary", "--topo-order")
    unmerged_commits = [commit for commit in revisions if not commit.startswith("-")]
    boundary_commits = [commit[1:] for commit in revisions if commit.startswith("-")]
    if not unmerged_commits or not boundary_commits:
        return len(unmerged_commits)
    merge_base = git("merge-base", tip, *boundary_commits)
    edits = diff_trees(git, merge_base, tip)
    if not edits:
        # A merge commit without changes does not count, but an empty commit may be intentional.
        return len(git.list_commits([tip], other_tips, "--no-merges"))
    later_commits = git.list_commits(
        other_tips, [merge_base], f"--max-count={_MAX_SEARCHED_COMMITS}"
    )
    # A file that only this branch changed has the same blob there. For the rest, compare patches.
    paths = sorted(edit.path for edit in edits - list_commit_edits(git, later_commits))
    if len(paths) > _MAX_COMPARED_PATHS:
        return len(unmerged_commits)
    if not paths:
        return 0
    merged_patch_ids = _compute_patch_ids(git, later_commits, paths)
    for patch_ids in (
        _compute_patch_ids(git, [f"{tip} {merge_base}"], paths),
        _compute_patch_ids(git, unmerged_commits, paths),
    ):
        if patch_ids and patch_ids <= merged_patch_ids:
            return 0
    return len(unmerged_commits)


def _compute_patch_ids(git: Git, commits: Sequence[str], paths: Sequence[str]) -> set[str]:
    """Return patch ids computed without context lines, so that nearby edits do not change them."""
    flags = ("-r", "-c", "-p", "-U0", "--text", "--stdin")
    patches = git("diff-tree", *flags, "--", *paths, input=_join_lines(commits))
    return set(git("patch-id", "--stable", input=patches + "\n").split()[::2])


def _parse_raw_diff(fields: list[str]) -> set[TreeEdit]:
    """Parse git's raw format: a colon per parent, the modes, the ids and a status; then a path."""
    edits = set()
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        columns = header.split(" ")
        edits.add(TreeEdit(path, columns[header.count(":")], columns[-2]))
    return edits


def _join_lines(items: Iterable[str]) -> str:
    return "".join(f"{item}\n" for item in items)
