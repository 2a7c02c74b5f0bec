"""The operations that the supervisor needs of a machine. Arguments and results are picklable."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from hive_subagent.api.diffs import DiffPage
from hive_subagent.api.requests import Diff, Merge, Restore, Start
from hive_subagent.api.saved_states import SavedState
from hive_subagent.core import events
from hive_subagent.core.records import RestoreResult, Subagent, WorkLocation
from hive_subagent.core.run import Candidate, MergeTarget, OntoRef


@dataclass(frozen=True)
class StartPlan:
    """A validated `start` request. Nothing has been created for it but a fork's transcript."""

    location: WorkLocation
    claude_path: str
    trusted: bool
    forked_session_id: str = ""  # the session id of a fork's transcript
    merge_target: MergeTarget | None = None  # set with `auto_merge` or `pull_request`


@dataclass(frozen=True)
class BasePlan:
    """A worktree that does not exist yet, moved to a base that has other work."""

    location: WorkLocation
    conflicting_refs: tuple[OntoRef, ...] = ()  # those that the base lacks, as they conflict


@dataclass(frozen=True)
class CandidatePlan:
    """The result of merging some branches in order. Each is in `candidate` or in `excluded`."""

    candidate: Candidate | None
    # By subagent name: the parent commit has that work already, or it cannot be merged into it.
    excluded: dict[str, events.MergeCompleted | events.MergeBlocked]


class ClaudeProcess(Protocol):
    """A running `claude`. Its synchronous methods never block, and take effect in call order."""

    def connect_signal_server(self, token: str) -> None:
        """Connect the process's signal tools to the run that `token` identifies."""

    def send_prompt(self, message_id: str, texts: Sequence[str], spec_text: str) -> None:
        """Send `texts` as one user message with the id `message_id`.

        `spec_text` describes the run's spec, and is sent again if the conversation is compacted.
        """

    def answer_request(self, request_id: str, allow: bool, reason: str) -> None:
        """Allow or deny the permission request `request_id`. `reason` explains a denial."""

    def add_context(self, text: str) -> None:
        """Show `text` to the model before its next request, without starting a turn."""

    def kill(self) -> None:
        """Kill the process immediately, with no graceful shutdown."""

    async def clean_up_commands(self) -> None:
        """End what the idle process's commands left running, and remove sandbox placeholders."""


class Reservation(Protocol):
    """Capacity on a machine for one subagent's processes. Every method can be cancelled."""

    async def prepare_workspace(self, agent: Subagent) -> events.WorkspacePrepared:
        """Create or refresh the worktree of `agent`, or take a checkpoint of its directory."""

    async def get_delivered_message_ids(self, agent: Subagent) -> frozenset[str]:
        """Return the ids of the messages in the inbox of `agent` that its transcript has."""

    def launch_claude(
        self, agent: Subagent, on_report: Callable[[events.ProcessEvent], None]
    ) -> AbstractAsyncContextManager[ClaudeProcess]:
        """Run `claude` for `agent` within the context, and pass its events to `on_report`.

        On exit, even by cancellation, every process that it started has ended.
        """

    async def run_command(
        self, agent: Subagent, purpose: Literal["setup", "verify"]
    ) -> events.CommandEnded:
        """Run the `setup` or `verify` command of `agent`, under its sandbox policy.

        With a worktree, `verify` runs on a fresh checkout of the commit.
        """

    async def update_workspace(self, agent: Subagent) -> events.WorkspaceUpdated:
        """Merge the run's `onto` into the worktree of `agent`."""

    async def commit_changes(self, agent: Subagent) -> events.CommitAttempted:
        """Commit all work in the worktree of `agent` to its branch, with the project's hooks."""


class Host(Protocol):
    """A machine, or a cluster of them.

    A HiveError from a method is the response to the parent's request. A failure during a run raises
    RunError instead.
    """

    async def plan_start(self, request: Start, source_location: WorkLocation | None) -> StartPlan:
        """Validate `request` and return its plan.

        For a fork of a subagent, `source_location` is that subagent's location and `request.fork`
        is its session id.
        """

    async def require_reachable(self, location: WorkLocation) -> None:
        """Raise UnavailableError if no run could begin at `location` now."""

    def reserve_capacity(
        self, agent: Subagent, on_waiting: Callable[[str], None]
    ) -> AbstractAsyncContextManager[Reservation]:
        """Wait for capacity for `agent`, and hold it within the context.

        While there is none, `on_waiting` is called with the reason.
        """

    def prestart_process(self, template_agent: Subagent) -> AbstractAsyncContextManager[str | None]:
        """Start a standby `claude` for a subagent like `template_agent`.

        Yield its session id, or None if none was started. The process ends on exit from the
        context, unless a subagent with that session id has a reservation by then.
        """

    async def resolve_ref(self, agent: Subagent, ref: str) -> str:
        """Resolve `ref` to a commit id in the source repository, for the worktree of `agent`."""

    async def plan_merge(self, agent: Subagent, request: Merge) -> MergeTarget:
        """Validate the merge of `agent` before it is queued, and return its target.

        `request.names` begins with the subagents that are already in the merge queue. Raises
        ConflictError if the merge would overwrite the user's files.
        """

    async def plan_base(self, agent: Subagent, refs: Sequence[str]) -> BasePlan:
        """Plan the worktree of `agent` anew, from the first of `refs` merged with the others.

        Raises HiveError if one of `refs` names no commit.
        """

    async def get_target_tip(self, agent: Subagent) -> str:
        """Return the tip of the target in `agent.run.merge`. Raises HiveError if it is gone."""

    async def build_candidate(self, agents: Sequence[Subagent], parent: str) -> CandidatePlan:
        """Merge the branches of `agents` into the commit `parent`, as one first-parent commit.

        `parent` is the target's tip or another candidate. No branch is moved. The commit has its
        final message and signature, and is kept from `git gc` until `discard_candidate`.
        """

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> events.CommandEnded:
        """Run the `setup` and `verify` of `agent` on `commit`, in a directory of its own.

        If the check differs from that of `base`, that one runs as well. This needs no reservation
        and no worktree, and calls for one subagent may overlap. With `is_background` it has a low
        CPU priority.
        """

    async def land_candidate(
        self, agents: Sequence[Subagent], candidate: Candidate
    ) -> dict[str, events.MergeCompleted] | events.MergeBlocked | None:
        """Move the target from the parent of `candidate` to it, and return an event by name.

        Return None, and move nothing, if the target or a branch has moved or `git gc` has pruned
        the commit.
        """

    async def is_candidate_outdated(self, agents: Sequence[Subagent], candidate: Candidate) -> bool:
        """Return whether `land_candidate` would return None."""

    async def discard_candidate(self, agent: Subagent) -> None:
        """Release what keeps the candidates of `agent` from `git gc`. It never raises."""

    async def is_checkout_blocked(self, agent: Subagent) -> bool:
        """Return whether the user's files or an open git operation block the merge of `agent`."""

    async def finish_run(self, agent: Subagent) -> events.RunFinished:
        """Save the work of a run that ends without a final commit, and count its changes.

        For a merged run, delete its directory unless that has the only copy of some work.
        """

    async def recreate_workspace(self, agent: Subagent) -> None:
        """Create the worktree of `agent` again, if a merge has deleted it."""

    async def get_diff(self, agent: Subagent, request: Diff) -> DiffPage:
        """Return a page of the changes of `agent`, without affecting a run in progress."""

    async def restore_checkpoint(self, agent: Subagent, request: Restore) -> RestoreResult:
        """Restore the directory of an in-place `agent` to the state that `request` selects."""

    async def list_states(self, agent: Subagent) -> list[SavedState]:
        """Return the states that the restores of `agent` overwrote, newest first."""

    async def delete_subagent_data(self, agent: Subagent, force: bool) -> None:
        """Delete all data stored for `agent`, and remove its name from its transcript.

        Without `force`, change nothing and raise ForceRequiredError if work would be lost. If it is
        killed, calling it again completes the deletion.
        """

    async def find_subagent(self, name: str) -> tuple[str, WorkLocation] | None:
        """Return the session id and location of subagent `name`, from Claude's transcripts.

        This finds a subagent that the journal no longer has. Return None if there is no transcript.
        """
