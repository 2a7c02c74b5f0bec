"""The user's repository: its directories, refs and checkouts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hive_subagent.core.records import Worktree
from hive_subagent.core.run import MergeTarget
from hive_subagent.git.command import Git

HEADS_PREFIX = "refs/heads/"
BRANCH_PREFIX = f"{HEADS_PREFIX}hive/"
_REF_FORMAT = "%(objectname) %(refname) %(if)%(worktreepath)%(then)checked-out%(end)"


@dataclass(frozen=True)
class RefSnapshot:
    """A repository's branches, tags and remote-tracking branches at one point in time."""

    tips: dict[str, str]
    checked_out: frozenset[str] = frozenset()

    def get_other_tips(self, ref: str) -> list[str]:
        """Return the tips of all refs except `ref`."""
        return [tip for name, tip in self.tips.items() if name != ref]

    def get_user_tips(self) -> list[str]:
        """Return the tips of the refs outside BRANCH_PREFIX."""
        return [tip for name, tip in self.tips.items() if not name.startswith(BRANCH_PREFIX)]


@dataclass(frozen=True)
class Repository:
    root: Path  # of the checkout; for a bare repository, the directory where discovery started
    common_dir: Path  # the git directory that its checkouts share

    @classmethod
    def from_record(cls, record: Worktree | MergeTarget) -> Self:
        return cls(Path(record.checkout), Path(record.common_dir))

    @property
    def exists(self) -> bool:
        return (self.common_dir / "objects").is_dir()

    @property
    def git(self) -> Git:
        """Git in the checkout, to use its HEAD and config, or in `common_dir` if that is gone."""
        if (self.root / ".git").exists():
            return Git(self.root)
        return Git(self.common_dir).with_env(GIT_DIR=self.common_dir)

    @property
    def is_partial(self) -> bool:
        keys = (key for key, _ in self.git.list_config())
        return any(key.endswith((".promisor", ".partialclone")) for key in keys)

    def get_merging_git(self) -> Git:
        """Return `git`, with network access in a partial clone, which fetches blobs to merge."""
        return replace(self.git, uses_network=self.is_partial)

    def get_object_format(self) -> str:
        entries = self.git.read_config().entries
        config = {key: value for scope, key, value in entries if scope == "local"}
        return config.get("extensions.objectformat", "sha1")

    def get_git_dir(self) -> Path:
        """Return the checkout's git directory, which in a linked worktree is not `common_dir`."""
        if self.root / ".git" == self.common_dir:
            return self.common_dir
        return Path(self.git("rev-parse", "--absolute-git-dir"))

    def snapshot_refs(self) -> RefSnapshot:
        return self.snapshot_matching_refs("refs/heads", "refs/tags", "refs/remotes")

    def snapshot_base_refs(self, base_ref: str) -> RefSnapshot:
        """Return `base_ref`, the remote-tracking refs and the branches that are checked out.

        Unlike `snapshot_refs`, its cost does not depend on the number of subagents.
        """
        fields = self.git("worktree", "list", "--porcelain", "-z").split("\0")
        branches = [text.removeprefix("branch ") for text in fields if text.startswith("branch ")]
        return self.snapshot_matching_refs("refs/remotes", *filter(None, [base_ref]), *branches)

    def snapshot_matching_refs(self, *prefixes: str) -> RefSnapshot:
        output = self.git("for-each-ref", f"--format={_REF_FORMAT}", *prefixes)
        rows = [line.split(" ") for line in output.split("\n") if line]
        return RefSnapshot(
            {name: tip for tip, name, _ in rows},
            frozenset(name for _, name, is_checked_out in rows if is_checked_out),
        )

    def list_checkout_heads(self) -> list[str]:
        """Return the HEAD commit of each checkout."""
        lines = self.git("worktree", "list", "--porcelain").split("\n")
        return [line.removeprefix("HEAD ") for line in lines if line.startswith("HEAD ")]


def discover_repository(directory: Path) -> Repository:
    """Return the repository that contains `directory`.

    Raises GitError, with git's message, if there is none or git rejects it.
    """
    flags = ("--is-inside-work-tree", "--path-format=absolute", "--git-common-dir", "--show-cdup")
    is_inside, common_dir, *path_to_root = Git(directory)("rev-parse", *flags).split("\n")
    root = directory.joinpath(*path_to_root) if is_inside == "true" else directory
    return Repository(root.resolve(), Path(common_dir).resolve())


def may_be_in_repository(directory: Path) -> bool:
    """Return False if `directory` is certainly in no checkout. This does not run git."""
    return any((parent / ".git").exists() for parent in (directory, *directory.parents))
