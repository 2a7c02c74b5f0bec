"""The tracked files of a slot's last checkout, from which git writes only what differs.

They are reused only if no command has touched any of them, and git would write the same bytes for
the same blob. All else is deleted, `.git` included.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.git.repository import Repository
from hive_subagent.home import get_config_home
from hive_subagent.verification import file_states
from hive_subagent.verification.pristine_copies import PristineCopies
from hive_subagent.verification.trees import Tree, compute_digest


@dataclass
class TrackedFiles:
    root: Path
    storage_directory: Path  # no command can access it
    _last_tree: Tree | None = None
    _restored_states: file_states.FileStates | None = None  # of the files of `_last_tree`

    def restore_files(self, version: str, git_dir: Path) -> None:
        """Move the stored files of `version` to `root`, if any, and their index into `git_dir`."""
        self._restored_states = self._copies.restore_copy(self.root, version)
        if self._restored_states:
            self._index_path.rename(git_dir / "index")

    def track_files(self, version: str, tree: Tree) -> None:
        """Record the new checkout of `tree` at `root`, before any command runs.

        Of a restored checkout, only the paths that differ in `tree` are read again. If git has
        rewritten another, that counts as touched by a command.
        """
        self.storage_directory.mkdir(exist_ok=True)
        shutil.copy2(self.root / ".git/index", self._index_path)  # git relies on its mtime
        states, new_names = {}, list(tree.entries)
        if self._restored_states and self._last_tree:
            states, new_names = self._restored_states, self._last_tree.list_changed_paths(tree)
        new_paths = self._list_paths_and_parents(new_names)
        tracked_paths = self._list_paths_and_parents(tree.entries)
        states = {path: states[path] for path in states.keys() & (tracked_paths - new_paths)}
        states |= file_states.read_file_states(tracked_paths & new_paths)
        self._copies.track_copy(self.root, version, states)
        self._last_tree, self._restored_states = tree, None

    def reclaim_files(self) -> None:
        """Store the tracked files, if they are unchanged. `root` is then gone."""
        self._copies.reclaim_copies()

    def _list_paths_and_parents(self, names: Iterable[str]) -> set[str]:
        """Return the absolute paths of `names`, and of the directories up to `root`."""
        paths = {root := str(self.root)}
        for name in names:
            path = f"{root}/{name}"
            while path not in paths:
                paths.add(path)
                path = path.rpartition("/")[0]
        return paths

    @cached_property
    def _copies(self) -> PristineCopies:
        return PristineCopies(self.storage_directory)

    @property
    def _index_path(self) -> Path:
        return self.storage_directory / "index"


def compute_checkout_version(source: Repository, tree: Tree) -> str:
    """Return a hash of all that decides which bytes git writes for a blob of `tree`."""
    if source.is_partial:  # only a complete checkout fetches the blobs that a command may read
        return os.urandom(16).hex()
    config = source.git.list_config()
    user_attributes = dict(config).get("core.attributesfile", get_config_home() / "git/attributes")
    attribute_files = (
        source.common_dir / "info/attributes",
        source.root / os.path.expanduser(user_attributes),  # noqa: PTH111 - never raises
    )
    return compute_digest(
        config,
        [text_files.read_regular_file(path.resolve()) for path in attribute_files],
        [item for item in tree.entries.items() if item[0].lower().endswith(".gitattributes")],
    )
