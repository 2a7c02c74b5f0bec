"""Merges two commits into a tree, without an index or a work tree."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

from hive_subagent.git.command import Git, GitError

_TEXT_MERGE_DRIVER = "git merge-file --marker-size=%L -L ours -L base -L theirs %A %O %B"


@dataclass(frozen=True)
class MergedTree:
    tree: str  # its files contain conflict markers unless `is_clean`
    is_clean: bool = True
    conflict_entries: tuple[str, ...] = ()  # unmerged index entries, as in `git ls-files --stage`

    @property
    def conflicted_paths(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("\t")[2] for entry in self.conflict_entries))


def merge_trees(
    git: Git, ours: str, theirs: str, config_entries: Iterable[tuple[str, str]]
) -> MergedTree:
    """Merge the commits `ours` and `theirs`. Raises GitError, but not for a conflict.

    Each merge driver in `config_entries` is replaced by git's text merge, since it may be a script
    that a subagent has changed.
    """
    drivers = {
        key: _TEXT_MERGE_DRIVER
        for key, command in config_entries
        if re.fullmatch(r"merge\..*\.driver", key) and command not in ("true", "false")
    }
    arguments = ("merge-tree", "--write-tree", "-z", "--no-messages", ours, theirs)
    with tempfile.TemporaryFile() as output:
        try:
            git.with_config(drivers | {"merge.renormalize": "false"})(*arguments, output=output)
            is_clean = True
        except GitError:
            is_clean = False
            if not output.seek(0, os.SEEK_END):  # on a conflict, git fails but prints a tree
                raise
        output.seek(0)
        tree, *conflict_entries = filter(None, os.fsdecode(output.read()).split("\0"))
    return MergedTree(tree, is_clean, tuple(conflict_entries))
