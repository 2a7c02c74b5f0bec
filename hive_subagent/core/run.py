"""A run and its phases.

Three state machines cooperate, and each depends only on the next:

    run        Defined here and in transitions.py. It is stored, so it outlives processes and the
               daemon. `get_next_action` returns the action that its phase requires, and
               supervisor/worker.py performs it.
    process    One `claude` process, as a scope (supervisor/conversation.py). A run may use several
               in sequence, and an idle one can be reused by later runs.
    protocol   The messages sent to and received from that process (claude/protocol.py). It parses
               lines into events for the run, and tells the process machine when a turn has ended.

A run passes through these phases, and skips those that do not apply:

    Waiting ► Queued ► Preparing ► SettingUp ► Updating ► Conversing ► Committing ► Verifying
               ▲ ▲                                          │   ▲          │           │ │
               │ └─────────────── BackingOff ◄──────────────┘   └ new turn ┴───────────┘ │
               │                                                                         ▼
               └───── a rejection, or a blocked delivery ◄──── delivery ◄─────────── Reviewing
                                                                  └► Finishing ► Ended

An interrupt, a limit or a permanent error leads from any live phase to Finishing. A message from
the parent leads back to Conversing, unless the run has been stopped. The delivery is the phase
Merging or FollowingPullRequest, which merge_transitions.py describes.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from hive_subagent.core.field_types import Allowance
from hive_subagent.core.outcomes import Done, GoalReached, Outcome
from hive_subagent.core.states import State

DEFAULT_MAX_TURNS = 5
# An answer as short as "Done, as reported." adds nothing to a report.
MAX_TRIVIAL_ANSWER_LENGTH = 24


@dataclass(frozen=True, slots=True)
class Message:
    """A prompt that the model has not answered yet."""

    id: str
    from_parent: bool
    # Up to 1 MiB, so the journal writes it once instead of with every change.
    text: Annotated[str, Field(exclude=True)] = ""
    # The number of parent prompts that `text` combines. Reset to 0 on delivery to the model.
    undelivered_prompt_count: int = 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    tool: str
    input: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Approval:
    request_id: str
    call: ToolCall
    grant: str  # what `remember` would allow
    reason: str = ""
    requested_at: float = 0


@dataclass(frozen=True, slots=True)
class ApprovalDecision:
    """The parent's decision on an approval request from `setup` or `verify`."""

    grant: str
    allow: bool


@dataclass(frozen=True, slots=True)
class AccessDenial:
    """A `resource` that the sandbox denied. Passing `value` in `option` of `continue` allows it."""

    resource: str
    option: Literal[
        "read_dirs", "allowed_domains", "local_ports", "unix_sockets", "env", "unprotected_paths"
    ]
    value: str | int | bool


@dataclass(frozen=True, slots=True)
class Conversing:
    """The model's turn is in progress. Its signals take effect when the turn ends."""

    approvals: tuple[Approval, ...] = ()
    reported_success: GoalReached | None = None
    question: str = ""
    # Set in the turn that asks whether this answer, which came with no signal, means "done".
    ambiguous_answer: str | None = None
    phase: Literal["conversing"] = "conversing"


@dataclass(frozen=True, slots=True)
class Verifying:
    success: Annotated[Done | GoalReached, Field(discriminator="state")]
    commit: str = ""  # the commit to verify, if the subagent has a branch
    phase: Literal["verifying"] = "verifying"


@dataclass(frozen=True, slots=True)
class Committing:
    """The worktree's changes are committed to the branch, which a successful run requires."""

    success: Annotated[Done | GoalReached, Field(discriminator="state")]
    phase: Literal["committing"] = "committing"


@dataclass(frozen=True, slots=True)
class Reviewing:
    """A read-only subagent reviews `commit`."""

    success: Annotated[Done | GoalReached, Field(discriminator="state")]
    commit: str
    phase: Literal["reviewing"] = "reviewing"


@dataclass(frozen=True, slots=True)
class Candidate:
    """A commit that the merge queue checks, and then moves the target to."""

    commit: str
    parent: str  # the target's tip, or the commit of the candidate ahead
    tree: str
    tips: dict[str, str]  # by subagent name, the tip of each branch that it merges
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Merging:
    """The branch is in the merge queue. Within Queued, it has no candidate yet."""

    candidate: Candidate | None = None
    is_checked: bool = False  # `candidate` has passed, and waits for those ahead to land
    started_at: float | None = None  # when it first got a candidate, which fixes its position
    phase: Literal["merging"] = "merging"


@dataclass(frozen=True, slots=True)
class FollowingPullRequest:
    """The branch is pushed, and its pull request is followed until the forge merges it."""

    phase: Literal["following_pull_request"] = "following_pull_request"


@dataclass(frozen=True, slots=True)
class Waiting:
    """The subagents in `after` are not all done. The run has no slot, process or directory."""

    pending_names: tuple[str, ...]
    merged_names: tuple[str, ...] = ()  # these stay done if they are removed
    phase: Literal["waiting"] = "waiting"


# The phases that a run resumes after a daemon restart or a transient error.
ResumablePhase = Annotated[
    Conversing | Verifying | Committing | Reviewing | Merging | FollowingPullRequest,
    Field(discriminator="phase"),
]


@dataclass(frozen=True, slots=True)
class Queued:
    next_phase: ResumablePhase = Conversing()
    phase: Literal["queued"] = "queued"


@dataclass(frozen=True, slots=True)
class Preparing:
    """The worktree is created or refreshed, or the working directory is checkpointed."""

    next_phase: ResumablePhase = Conversing()
    phase: Literal["preparing"] = "preparing"


@dataclass(frozen=True, slots=True)
class SettingUp:
    phase: Literal["setting_up"] = "setting_up"


@dataclass(frozen=True, slots=True)
class Updating:
    """The run's `onto` is merged into its worktree."""

    phase: Literal["updating"] = "updating"


@dataclass(frozen=True, slots=True)
class BackingOff:
    retry_at: float
    next_phase: ResumablePhase
    is_usage_limit: bool = False  # `retry_at` is the reset of a limit on the whole account
    phase: Literal["backing_off"] = "backing_off"


@dataclass(frozen=True, slots=True)
class Finishing:
    """The outcome is decided, but is reported only after the work is saved and changes counted."""

    outcome: Outcome
    is_stopped: bool = False  # its processes must exit, and no message can resume the run
    should_save: bool = True
    interrupted_at: float | None = None  # when the daemon that ran it exited
    phase: Literal["finishing"] = "finishing"


@dataclass(frozen=True, slots=True)
class Ended:
    outcome: Outcome
    at: float
    phase: Literal["ended"] = "ended"


Phase = Annotated[
    Waiting
    | Queued
    | Preparing
    | SettingUp
    | Updating
    | Conversing
    | Verifying
    | Committing
    | Reviewing
    | Merging
    | FollowingPullRequest
    | BackingOff
    | Finishing
    | Ended,
    Field(discriminator="phase"),
]
# In these phases a run has no process, and waits for others.
_IdlePhase = Waiting | Queued | Reviewing | FollowingPullRequest | Ended


@dataclass(frozen=True, slots=True)
class RunSpec:
    """The goal, verification command and limits of a run."""

    goal: str = ""
    verify: str = ""
    max_turns: int = DEFAULT_MAX_TURNS
    max_cost_usd: float | None = None
    timeout_s: float | None = None
    # Which of `max_cost_usd` and `timeout_s` the parent set. Later runs inherit those, and take
    # the others from the settings.
    explicit_limits: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Usage:
    """The amounts that count toward a run's limits."""

    turn: int = 1
    cost_usd: float = 0
    elapsed_s: float = 0
    retry_count: int = 0  # both counts are reset when the model completes a turn
    restart_count: int = 0


@dataclass(frozen=True, slots=True)
class VerificationResult:
    """The latest result of `verify`."""

    passed: bool
    output: str = ""  # the tail of the output, if it failed


@dataclass(frozen=True, slots=True)
class OntoRef:
    """A commit to merge into the worktree before the model's next turn."""

    name: str
    commit: str
    verification_failure: str = ""  # the result of `verify` on the merged commit, if it failed


@dataclass(frozen=True, slots=True)
class MergeTarget:
    """The branch in the user's repository to merge into."""

    branch: str
    checkout: str
    common_dir: str
    on_node: bool = False  # the daemon's machine has no clone of the repository


@dataclass(frozen=True, slots=True)
class WorkTimes:
    """The times and turn count of the work that a merge delivers."""

    started_at: float
    ended_at: float
    turn: int


@dataclass(frozen=True, slots=True)
class MergeSpec:
    """The parameters of a run that is a merge."""

    target: MergeTarget
    sort_key: tuple[float, int]  # the time of the request, and the index in its `names`
    squash: bool = False
    force: bool = False
    is_finished: bool = True  # the branch is unchanged since a successful run
    report: str = ""  # `report` and `output` come from the run that did the work
    output: Any = None
    allow: tuple[Allowance, ...] = ()
    message: str = ""  # replaces the generated commit message
    work_report: str = ""  # see Subagent.work_report
    work: WorkTimes | None = None
    pull_request: bool = False  # it is delivered to the forge, not to the merge queue
    batch_size: int = 1  # lowered when its batch is bisected
    failed_tree: str = ""  # of its latest batch that failed
    conflicts: tuple[str, ...] = ()  # the files for which it was last handed back
    deferred_to: str = ""  # the subagent whose merge must go first


@dataclass(frozen=True, slots=True)
class Run:
    number: int
    started_at: float
    phase: Phase = Queued()
    spec: RunSpec = RunSpec()
    usage: Usage = Usage()
    inbox: tuple[Message, ...] = ()
    has_run_tools: bool = False  # a tool or a command has run, so files may have changed
    onto: OntoRef | None = None
    merge: MergeSpec | None = None

    # Reported to the parent, in any phase.
    activity: str = ""
    is_stalled: bool = False  # it is live, but needs the parent to remove what `activity` names
    answer: str = ""
    verification: VerificationResult | None = None
    # The changed files of the check that need consent. Later runs inherit those still changed.
    checks_changed: tuple[str, ...] = ()
    is_base_failing: bool = False  # `verify` fails without any of its work
    denied_calls: tuple[ToolCall, ...] = ()
    notes: tuple[str, ...] = ()
    blocked: tuple[AccessDenial, ...] = ()

    # Approvals for `setup` or `verify`, in any phase that runs either. See access.py.
    command_approval: Approval | None = None
    decisions: tuple[ApprovalDecision, ...] = ()

    @property
    def state(self) -> State:
        match self.phase:
            case Ended(outcome):
                return outcome.state
            case Waiting():
                return "waiting"
            case Reviewing() | FollowingPullRequest():
                return "in_review"
            case Queued():
                return "queued"
            case BackingOff():
                return "backing_off"
            case _:
                return "needs_approval" if self.pending_approvals else "running"

    @property
    def is_live(self) -> bool:
        return not isinstance(self.phase, Ended)

    @property
    def is_settled(self) -> bool:
        return not self.is_live or self.is_stalled or bool(self.pending_approvals)

    @property
    def is_stopping(self) -> bool:
        """Whether the run is live only until its processes have exited."""
        return isinstance(self.phase, Finishing) and self.phase.is_stopped

    @property
    def is_working(self) -> bool:
        return not isinstance(self.phase, _IdlePhase | BackingOff) and not self.is_stopping

    @property
    def pending_approvals(self) -> tuple[Approval, ...]:
        if self.command_approval:
            return (self.command_approval,)
        return self.phase.approvals if isinstance(self.phase, Conversing) else ()

    @property
    def is_merge_pending(self) -> bool:
        """Whether the run is in the Merging phase or waits to enter it."""
        phase = self.phase
        if isinstance(phase, Queued | BackingOff):
            phase = phase.next_phase
        return isinstance(phase, Merging)

    @property
    def result(self) -> str:
        """The text that describes the work. A merge does not replace it."""
        return self.merge.report if self.merge else self.format_result(self.outcome)

    def format_result(self, outcome: Outcome | None) -> str:
        """Return the report in `outcome` with the last answer, since it may say "see below"."""
        if not isinstance(outcome, GoalReached):
            return self.answer
        return append_answer(outcome.summary, self.answer)

    @property
    def outcome(self) -> Outcome | None:
        return self.phase.outcome if isinstance(self.phase, Ended) else None

    @property
    def ended_at(self) -> float | None:
        return self.phase.at if isinstance(self.phase, Ended) else None

    @property
    def counts_toward_timeout(self) -> bool:
        """Whether time counts against `timeout_s` now."""
        if isinstance(self.phase, BackingOff):
            return not self.phase.is_usage_limit
        return not isinstance(self.phase, _IdlePhase) and not self.pending_approvals


def append_answer(text: str, answer: str) -> str:
    """Return `text` followed by `answer`, unless that adds nothing to it."""
    answer = answer.strip()
    is_informative = len(answer) > MAX_TRIVIAL_ANSWER_LENGTH and answer not in text
    return f"{text}\n\n{answer}".lstrip() if is_informative else text
