"""The events that drive the state machine of a subagent."""

from dataclasses import dataclass
from typing import Literal

from hive_subagent.core.field_types import Allowance
from hive_subagent.core.options import Access, RunOptions
from hive_subagent.core.outcomes import (
    AbortOutcome,
    CommitFailure,
    Failed,
    FailureCause,
    GoalReached,
    NeedHelp,
    TurnCap,
)
from hive_subagent.core.pull_requests import PullRequest
from hive_subagent.core.records import (
    Changes,
    IdempotencyRecord,
    Review,
    SandboxStatus,
    WorkLocation,
)
from hive_subagent.core.run import (
    AccessDenial,
    Approval,
    Candidate,
    MergeTarget,
    OntoRef,
    ToolCall,
    VerificationResult,
)

# From the parent.


@dataclass(frozen=True, slots=True)
class PromptSubmitted:
    text: str
    options: RunOptions
    notes: tuple[str, ...] = ()
    idempotency_record: IdempotencyRecord | None = None
    onto: OntoRef | None = None
    access: Access | None = None


@dataclass(frozen=True, slots=True)
class MergeRequested:
    target: MergeTarget
    requested_at: float = 0
    index: int = 0  # the subagent's index in the request's `names`
    squash: bool = False
    force: bool = False
    allow: tuple[Allowance, ...] = ()
    message: str = ""
    batch_size: int = 1
    pull_request: bool = False


@dataclass(frozen=True, slots=True)
class ApprovalDecided:
    request_id: str
    allow: bool
    reason: str = ""
    remember: bool = False


@dataclass(frozen=True, slots=True)
class StopRequested:
    """The parent interrupted the run, or the run exceeded a limit."""

    outcome: AbortOutcome


# From the worker.


@dataclass(frozen=True, slots=True)
class DependenciesChanged:
    """The run still waits. With `is_stalled`, `reason` names a dependency that needs the parent."""

    pending_names: tuple[str, ...]
    merged_names: tuple[str, ...]
    reason: str
    is_stalled: bool = False


@dataclass(frozen=True, slots=True)
class DependenciesMet:
    """`location` starts from the dependencies' work, apart from `onto`, which conflicts."""

    location: WorkLocation
    preamble: str  # precedes the first prompt
    onto: OntoRef | None = None


@dataclass(frozen=True, slots=True)
class QueueReasonChanged:
    """The run remains queued because of `reason`."""

    reason: str


@dataclass(frozen=True, slots=True)
class RunAdmitted:
    """The run has a slot, and a reservation on its host."""


@dataclass(frozen=True, slots=True)
class WorkspacePrepared:
    sandbox: SandboxStatus
    notes: tuple[str, ...] = ()
    is_new: bool = False  # the worktree was just created, so `setup` has not run there
    protected_paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CommandEnded:
    """`setup` or `verify` has ended. An `exit_code` of None is a failure."""

    purpose: Literal["setup", "verify"]
    exit_code: int | None
    output_tail: str
    missing_program: str = ""
    blocked: tuple[AccessDenial, ...] = ()
    checks_changed: tuple[str, ...] = ()  # the changed files of the check that need consent
    check_files: tuple[str, ...] = ()  # all changed files of the check
    notes: tuple[str, ...] = ()
    # These two are set only if `verify` failed on a commit.
    failed_in_setup: bool = False  # `setup` failed there, so `verify` never ran
    missing_files: tuple[str, ...] = ()  # ignored files that exist only in the subagent's clone

    def to_verification_result(self) -> VerificationResult:
        if self.exit_code == 0:
            return VerificationResult(True)
        return VerificationResult(False, self.output_tail)

    def to_failure(self) -> Failed:
        """Return the outcome for `missing_program`, which no further turn would fix."""
        return Failed("verify", f"there is no program {self.missing_program}")


@dataclass(frozen=True, slots=True)
class BaseCheckFailed:
    """`verify` fails on the commit that the subagent started from."""

    result: CommandEnded


@dataclass(frozen=True, slots=True)
class ReviewEnded:
    """The reviewer's verdict, or else the outcome that its lack of one gives the run."""

    result: Review | AbortOutcome | NeedHelp | TurnCap


@dataclass(frozen=True, slots=True)
class WorkspaceUpdated:
    """The run's `onto` is merged into the worktree, or that merge is in progress there."""

    conflicts: tuple[str, ...] = ()
    merge_error: str = ""  # why the merge could not start


@dataclass(frozen=True, slots=True)
class CandidateStarted:
    """The merge queue has begun to build a candidate for the branch."""


@dataclass(frozen=True, slots=True)
class CandidateBuilt:
    candidate: Candidate


@dataclass(frozen=True, slots=True)
class CandidatePassed:
    """Every check has passed on the candidate, those in `flaky_checks` only on a retry."""

    verification: CommandEnded | None = None  # of the subagent's own `verify`
    flaky_checks: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class MergeRequeued:
    """The branch waits for a new candidate, because of `reason`."""

    reason: str
    batch_size: int | None = None  # set when its batch is bisected
    failed_tree: str = ""
    deferred_to: str = ""


@dataclass(frozen=True, slots=True)
class MergeCompleted:
    """The target branch now contains the subagent's work."""

    commit: str
    tip: str  # of the subagent's branch
    notes: tuple[str, ...] = ()
    resolved_paths: tuple[str, ...] = ()  # see Merged
    resolution: str = ""


@dataclass(frozen=True, slots=True)
class PullRequestUpdated:
    """News from the forge. A `prompt` starts a turn, after `onto` is merged into the worktree."""

    pull_request: PullRequest | None
    activity: str = ""
    notes: tuple[str, ...] = ()
    prompt: str = ""
    onto: OntoRef | None = None
    is_stalled: bool = False  # `activity` names something that only a person can resolve


@dataclass(frozen=True, slots=True)
class MergeBlocked:
    """The target has not moved. Without `verification` or `merge_error`, there are conflicts."""

    target_tip: str = ""
    verification: CommandEnded | None = None  # of the merged commit
    merge_error: str = ""  # an error that only the user can fix
    hint: str = ""  # replaces the default hint for `merge_error`
    command: str = ""  # the one that `verification` is the result of
    is_target_failing: bool = False  # `command` also fails without the branch
    conflicts: tuple[str, ...] = ()
    allowance: Allowance | None = None  # set if `merge_error` is only a lack of this consent
    is_checkout_blocked: bool = False  # `merge_error` names the user's files or open git operation


@dataclass(frozen=True, slots=True)
class CommandApprovalRequested:
    """A step has ended because its `setup` or `verify` command needs approval."""

    approval: Approval


@dataclass(frozen=True, slots=True)
class ProcessLaunching:
    delivered_ids: frozenset[str]  # unanswered messages that the transcript already contains


@dataclass(frozen=True, slots=True)
class TurnEnded:
    pass


@dataclass(frozen=True, slots=True)
class CommitAttempted:
    """An attempt to commit the work to its branch. It failed if `commit_error` is set."""

    changes: Changes | None = None
    notes: tuple[str, ...] = ()
    commit_error: CommitFailure | None = None
    commit: str = ""
    check_files: tuple[str, ...] = ()  # see CommandEnded


@dataclass(frozen=True, slots=True)
class BackoffElapsed:
    """The backoff delay has elapsed."""


@dataclass(frozen=True, slots=True)
class RunFinished:
    """The run's work is saved, as far as that was possible."""

    changes: Changes | None = None
    notes: tuple[str, ...] = ()
    completed_merge: MergeCompleted | None = None  # set if a cancelled merge had moved its target


@dataclass(frozen=True, slots=True)
class DirectoryRestored:
    summary: str
    changes: Changes | None


@dataclass(frozen=True, slots=True)
class DaemonRestarted:
    """The daemon started, and the journal lists the run as live."""

    resume: bool
    last_alive_at: float = 0  # when the previous daemon was last known to be running


# From the subagent and its process. These can arrive late.


@dataclass(frozen=True, slots=True)
class MessageDelivered:
    """A message reached the model."""

    message_id: str


@dataclass(frozen=True, slots=True)
class OutputLogged:
    kind: Literal["text", "tool", "result", "notice"]
    text: str
    tool: str = ""
    activity: str = ""
    error: bool = False
    nested: bool = False
    continues: bool = False


@dataclass(frozen=True, slots=True)
class NoteAdded:
    """A note for the parent about an unexpected condition."""

    note: str


@dataclass(frozen=True, slots=True)
class AccessDenied:
    blocked: tuple[AccessDenial, ...]


@dataclass(frozen=True, slots=True)
class BillingDetected:
    billing: str


@dataclass(frozen=True, slots=True)
class CostIncurred:
    cost_usd: float
    is_cost_basis_unknown: bool = False  # `claude` had no price for a model, and estimated one


@dataclass(frozen=True, slots=True)
class ApprovalRequested:
    approval: Approval


@dataclass(frozen=True, slots=True)
class ApprovalCancelled:
    request_id: str


@dataclass(frozen=True, slots=True)
class SignalReceived:
    reported_success: GoalReached | None = None
    question: str = ""


@dataclass(frozen=True, slots=True)
class MessagesAnswered:
    message_ids: frozenset[str]
    text: str
    denied_calls: tuple[ToolCall, ...] = ()
    is_success: bool = True


@dataclass(frozen=True, slots=True)
class ErrorOccurred:
    cause: FailureCause
    detail: str
    is_transient: bool = False
    reset_at: float | None = None
    hint: str = ""
    allowance: Allowance | None = None  # set if the error is only a lack of this consent


# These events have an effect only in the Conversing phase.
TurnEvent = (
    MessageDelivered
    | NoteAdded
    | ApprovalRequested
    | ApprovalCancelled
    | SignalReceived
    | MessagesAnswered
)

# These events have an effect only while the run is in the merge queue.
QueueEvent = CandidateStarted | CandidateBuilt | CandidatePassed | MergeRequeued | MergeBlocked

Event = (
    PromptSubmitted
    | MergeRequested
    | ApprovalDecided
    | StopRequested
    | QueueReasonChanged
    | RunAdmitted
    | WorkspacePrepared
    | CommandEnded
    | WorkspaceUpdated
    | MergeCompleted
    | QueueEvent
    | PullRequestUpdated
    | DependenciesChanged
    | DependenciesMet
    | BaseCheckFailed
    | ReviewEnded
    | CommandApprovalRequested
    | ProcessLaunching
    | TurnEnded
    | CommitAttempted
    | BackoffElapsed
    | RunFinished
    | DirectoryRestored
    | DaemonRestarted
    | OutputLogged
    | AccessDenied
    | BillingDetected
    | CostIncurred
    | ErrorOccurred
    | TurnEvent
)

# `waiting`: between turns, with background commands running.
# `not_reusable`: between turns, but it might still act without a prompt, or cannot run another.
ProcessState = Literal["working", "waiting", "idle", "not_reusable"]


@dataclass(frozen=True, slots=True)
class ProcessStateChanged:
    """The process changed state. This is not stored, since a restart invalidates it."""

    state: ProcessState


@dataclass(frozen=True, slots=True)
class ProcessPaused:
    """The process has reported its cost, and waits for the response to `request_id`.

    It does not call the model until then.
    """

    request_id: str
    after_tools: bool  # if true, a denial ends the turn without dropping a prompt


@dataclass(frozen=True, slots=True)
class ProcessExited:
    """The process exited unexpectedly."""

    detail: str


ProcessEvent = Event | ProcessStateChanged | ProcessPaused | ProcessExited
