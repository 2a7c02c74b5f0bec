"""The branch `hive/<name>` in the source repository: the only ref there that a clone changes."""

import time
from dataclasses import dataclass
from typing import IO

from anyio.from_thread import check_cancelled

from hive_subagent.core.errors import ConflictError
from hive_subagent.git import objects
from hive_subagent.git.command import GitError
from hive_subagent.git.repository import RefSnapshot, Repository

_LOCK_TIMEOUT_S = 3
# An outcome reports that the work is on the branch, so the update must survive a power failure.
FSYNC_CONFIG = {"core.fsync": "loose-object,reference", "core.fsyncMethod": "batch"}


class BranchMovedError(ConflictError):
    """The branch has external commits that an update would drop."""

    def __init__(self, name: str, tip: str) -> None:
        super().__init__(f"{name} was moved during the run, to {tip}")
        self.tip = tip


@dataclass(frozen=True)
class Branch:
    repository: Repository
    name: str
    owner: str  # the subagent's session id, recorded in the reflog
    # Format 1 created the branch with `git branch`, which writes no marker.
    may_lack_reflog_marker: bool = True

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    def check_name_available(self, refs: RefSnapshot) -> None:
        """Raise ConflictError if a ref in `refs` prevents the creation of this branch."""
        for ref in refs.tips:
            if ref in ("refs/heads/hive", self.ref) or ref.startswith(f"{self.ref}/"):
                raise ConflictError(
                    f"the branch {ref.removeprefix('refs/heads/')} conflicts with {self.name} in"
                    f" {self.repository.root}. Rename it, or choose another name."
                )

    def update_tip(
        self, tip: str, pack: IO[bytes] | None, refs: RefSnapshot, last_tip: str = ""
    ) -> None:
        """Import `pack` and point the branch at `tip`. `last_tip` is the daemon's last update.

        Raises ConflictError if the branch is checked out, and BranchMovedError if it has external
        commits that `tip` lacks.
        """
        git = self.repository.git.with_config(FSYNC_CONFIG)
        current_tip = refs.tips.get(self.ref, "")
        if pack:
            objects.import_pack(git, tip, pack, current_tip)
        if current_tip == tip:
            return
        if self.ref in refs.checked_out:
            raise ConflictError(
                f"{self.name} is checked out, so moving it would change that checkout"
            )
        marker = self._reflog_marker
        is_unmodified = current_tip in ("", last_tip) or self._read_reflog()[:1] == [marker]
        if not is_unmodified and not git.is_ancestor(current_tip, tip):
            raise BranchMovedError(self.name, current_tip)
        self._run_git_with_retry(
            "update-ref", "--create-reflog", "-m", marker, self.ref, tip, current_tip
        )

    def is_daemon_owned(self, refs: RefSnapshot, last_tip: str = "") -> bool:
        """Return whether the daemon created the branch. `last_tip` is its last update.

        Deleting a branch deletes its reflog, so a recreated branch has no marker.
        """
        current_tip = refs.tips.get(self.ref)
        if not current_tip:
            return False
        reflog = self._read_reflog()
        if self._reflog_marker in reflog:
            return True
        # The reflog may have expired.
        return current_tip == last_tip and (self.may_lack_reflog_marker or not reflog)

    def delete_unless_checked_out(self, refs: RefSnapshot) -> None:
        """Delete the branch, unless the user has it checked out."""
        if self.ref not in refs.checked_out:
            self._run_git_with_retry("branch", "-D", self.name)
            git, section = self.repository.git, f"branch.{self.name}"
            # `git branch -D` removed the section only from the daemon's copy of the config.
            if any(key.rpartition(".")[0] == section for key, _ in git.list_config()):
                git.try_run("config", "--remove-section", section)

    @property
    def _reflog_marker(self) -> str:
        return f"hive-subagent {self.owner}"

    def _read_reflog(self) -> list[str]:
        """Return the reflog's subjects, newest first."""
        output = self.repository.git.try_run(
            "log", "-g", "--no-show-signature", "--format=%gs", self.ref
        )
        return (output or "").splitlines()

    def _run_git_with_retry(self, *arguments: str) -> None:
        """Retry for up to _LOCK_TIMEOUT_S, since the user's git may hold the ref's lock."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_S
        while True:
            try:
                self.repository.git.with_config(FSYNC_CONFIG)(*arguments)
                return
            except GitError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)
            check_cancelled()
