"""The operations that both kinds of workspace support."""

from typing import Protocol

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff
from hive_subagent.api.saved_states import SavedState
from hive_subagent.core.events import RunFinished, WorkspacePrepared
from hive_subagent.core.records import SandboxStatus


class Workspace(Protocol):
    """The files of one subagent. An instance is bound to one snapshot of its `Subagent` record.

    Every method blocks, so call it through `ProcessManager.run_job`. Only `get_diff` and
    `list_states` may be called while the subagent's commands run. Any method can be killed, and
    calling it again then completes or undoes the interrupted call. Methods raise HiveError for a
    failure that the parent can act on, and OSError if the file system fails.
    """

    def prepare_run(self, sandbox: SandboxStatus) -> WorkspacePrepared:
        """Make the working directory ready for the current run, before any of its commands.

        A clone is created or refreshed. An in-place workspace is checkpointed. `sandbox` is the
        mode in which the run's commands will execute.
        """

    def record_setup(self) -> None:
        """Record the files that `setup` has just written, so that no commit includes them.

        Call it after `setup` exits, whatever its exit code.
        """

    def finish_run(self) -> RunFinished:
        """Save the work of a run that ends without a final commit, and count its changes.

        A clone commits what it safely can. An in-place workspace stores an end checkpoint. The
        result's `changes` is None if the recorded changes remain valid.
        """

    def get_diff(self, request: Diff) -> DiffPage:
        """Return the page of the subagent's changes that `request` selects.

        It changes no file that the subagent can see.
        """

    def list_states(self) -> list[SavedState]:
        """Return the states that restores have overwritten, newest first."""

    def remove_workspace(self, force: bool = False) -> None:
        """Delete what the daemon created for this workspace, and none of the user's files.

        Without `force`, delete nothing and raise ForceRequiredError if that would destroy the only
        copy of any work.
        """
