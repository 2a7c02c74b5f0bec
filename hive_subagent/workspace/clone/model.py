"""A clone on disk: its paths, its metadata and its submodules."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from hive_subagent.core.records import Worktree
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git
from hive_subagent.git.repository import RefSnapshot, Repository
from hive_subagent.workspace.clone.branch import Branch
from hive_subagent.workspace.clone.metadata import CloneMetadata, load_metadata, store_metadata

OWNER_FILE = "hive-owner"
OBJECT_STORE_NAME = "objects"


def get_private_directory(clone_path: Path) -> Path:
    return clone_path.with_name(f".{clone_path.name}")


@dataclass(frozen=True)
class Clone:
    """The repository in which a subagent works, or one of its submodules."""

    path: Path
    private_directory: Path  # read-only for the subagent
    source: Repository
    branch: str
    owner: str  # the subagent's session id
    superproject: Clone | None = None  # set if this is a submodule

    @classmethod
    def from_worktree(cls, worktree: Worktree, owner: str) -> Self:
        path = Path(worktree.path)
        source = Repository.from_record(worktree)
        return cls(path, get_private_directory(path), source, worktree.branch, owner)

    @property
    def is_submodule(self) -> bool:
        return self.superproject is not None

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def source_branch(self) -> Branch:
        return Branch(self.source, self.branch, self.owner, self.metadata.was_linked)

    @property
    def git_dir(self) -> Path:
        return self.path / ".git"

    @property
    def object_store(self) -> Path:
        """The clone's alternate, usually a symlink. See object_stores.py."""
        return self.private_directory / OBJECT_STORE_NAME

    @property
    def is_daemon_owned(self) -> bool:
        """Whether the daemon created the directory at `path`, for this `owner`."""
        marker = self.git_dir / OWNER_FILE
        return (
            files.has_symlink_free_parent(marker)
            and text_files.read_regular_file(marker) == self.owner
        )

    @property
    def is_ready(self) -> bool:
        return self.metadata.is_created and self.is_daemon_owned and not self.is_incomplete

    @property
    def is_incomplete(self) -> bool:
        return self.incomplete_marker.exists()

    @property
    def incomplete_marker(self) -> Path:
        """The file that marks a clone without work. A missing METADATA_FILE would not prove it."""
        return self.private_directory / "half-made"

    @cached_property
    def metadata(self) -> CloneMetadata:
        return load_metadata(self.private_directory, self.owner)

    def save_metadata(self) -> None:
        store_metadata(self.private_directory, self.metadata)

    def reset_metadata(self) -> None:
        """Reset `metadata` to the defaults in place, apart from `was_linked`."""
        defaults = CloneMetadata(self.owner, was_linked=self.metadata.was_linked)
        vars(self.metadata).update(vars(defaults))

    @property
    def git(self) -> Git:
        """Git in this clone. Call `sanitize_git_dir` first, since the subagent can write `.git`."""
        config = {
            # Git LFS hard-links the objects of an alternate, so with storage in `.git` the subagent
            # could modify the source's objects.
            "lfs.storage": str(self.private_directory / "lfs"),
            "core.commitGraph": "false",
            "core.ignoreStat": "false",
        }
        git = Git(self.path, config=config).with_env(GIT_DIR=self.git_dir, GIT_WORK_TREE=self.path)
        return git.without_filters(self.metadata.untrusted_filters)

    def get_source_tips(self, source_refs: RefSnapshot) -> list[str]:
        """Return the commits whose history came from the source, and is not the clone's work."""
        metadata = self.metadata
        return [
            *source_refs.get_other_tips(self.ref),
            *metadata.inherited_tips,
            *metadata.merged_commits,
            metadata.base_commit,
        ]

    def get_submodule(self, name: str) -> Clone:
        private_directory = self.private_directory / "modules" / os.fsencode(name).hex()
        root = self.source.root / name
        git_dir_path = text_files.read_regular_file(root / ".git").removeprefix("gitdir: ").strip()
        source = Repository(root, (root / (git_dir_path or ".git")).resolve())
        return Clone(self.path / name, private_directory, source, self.branch, self.owner, self)

    def get_ready_submodules(self) -> dict[str, Clone]:
        """Return the submodules that the daemon checked out and that still exist, by path."""
        submodules = {name: self.get_submodule(name) for name in self.metadata.submodule_commits}
        return {name: submodule for name, submodule in submodules.items() if submodule.is_ready}

    def walk_clones(self) -> Iterator[Clone]:
        """Yield this clone, then each submodule that it was created with, even a deleted one."""
        yield self
        for name in self.metadata.submodule_commits:
            yield from self.get_submodule(name).walk_clones()

    def list_read_only_paths(self) -> list[Path]:
        """Return the paths to write-protect in the sandbox, since unsandboxed git reads them."""
        names = ("config", "hooks", "objects/info/alternates", OWNER_FILE)
        paths = [self.git_dir / name for name in names]
        for submodule in self.get_ready_submodules().values():
            paths += submodule.list_read_only_paths()
        return paths
