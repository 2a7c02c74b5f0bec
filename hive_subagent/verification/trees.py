"""Git trees as dictionaries, so that comparing two of them needs no subprocess."""

import hashlib
import re
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace

from hive_subagent.git.command import Git
from hive_subagent.git.history import TreeEdit

_MAX_CACHED_LISTINGS = 8
_OBJECT_ID_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_trees_by_object_id = OrderedDict[str, "Tree"]()
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class Tree:
    git: Git
    revision: str
    entries: dict[str, str]  # "MODE TYPE ID" by path, without directories
    digest: str  # equal for equal content

    def list_changed_paths(self, other: Tree) -> list[str]:
        return sorted({path for path, _ in self.entries.items() ^ other.entries.items()})

    def read_text(self, path: str) -> str:
        """Return the content of `path`, or "" if it is not a blob."""
        _, _, object_id = self.entries.get(path, "").partition(" blob ")
        return (object_id and self.git.try_run("cat-file", "blob", object_id)) or ""

    def is_executable(self, path: str) -> bool:
        return self.entries.get(path, "").startswith("100755")

    def build_revert_edit(self, path: str) -> TreeEdit:
        """Return the edit that gives `path` the state that it has in this tree."""
        mode, _, object_id = self.entries.get(path, f"0 - {'0' * len(self.revision)}").split(" ")
        return TreeEdit(path, mode, object_id)


def read_tree(git: Git, revision: str) -> Tree:
    """Return the tree of `revision`, which is a commit or a tree. Raises GitError."""
    if not _OBJECT_ID_PATTERN.fullmatch(revision):
        revision = git("rev-parse", "--verify", "--end-of-options", revision)
    with _cache_lock:
        if tree := _trees_by_object_id.get(revision):
            _trees_by_object_id.move_to_end(revision)
            return replace(tree, git=git)
    rows = git.run_nul_separated("ls-tree", "-r", "--full-tree", revision)
    entries = {path: entry for entry, _, path in (row.partition("\t") for row in rows)}
    tree = Tree(git, revision, entries, compute_digest(rows))
    with _cache_lock:
        _trees_by_object_id[revision] = tree
        if len(_trees_by_object_id) > _MAX_CACHED_LISTINGS:
            _trees_by_object_id.popitem(last=False)
    return tree


def compute_digest(*values: object) -> str:
    """Return a hash of the `repr` of `values`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
