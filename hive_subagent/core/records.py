"""The persistent state of a subagent. The journal stores these records as JSON."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.outcomes import Cause, Merged, get_outcome_cause
from hive_subagent.core.pull_requests import PullRequest
from hive_subagent.core.run import MergeTarget, Run
from hive_subagent.core.states import State

SandboxStatus = Literal["on", "off", "unavailable", "external"]
SUBSCRIPTION_BILLING = "login"  # the only `billing` value that is not charged per token


@dataclass(frozen=True, slots=True)
class Worktree:
    path: str
    common_dir: str  # the git directory of the user's repository
    checkout: str  # the root of the user's working tree
    branch: str
    base: str
    base_ref: str = ""  # the branch that `base` was the tip of, if any
    linked_git_dir: str = ""  # set for a linked worktree created under journal format 1


@dataclass(frozen=True, slots=True)
class Changes:
    base: str = ""
    commit_count: int = 0
    file_count: int = 0
    insertions: int = 0
    deletions: int = 0
    paths: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()  # without a worktree: the refs that were moved or deleted


@dataclass(frozen=True, slots=True)
class RestoreResult:
    written: tuple[str, ...]
    deleted: tuple[str, ...]
    refs: tuple[str, ...]
    state: int | None = None  # the number under which the overwritten state was saved
    skipped: tuple[str, ...] = ()  # ignored files that a running program has open
    discarded: tuple[str, ...] = ()  # overwritten without being saved
    changes: Changes | None = None  # the changes that remain


@dataclass(frozen=True, slots=True)
class WorkLocation:
    project_directory: str  # the `dir` argument of `start`
    working_directory: str  # the directory that the subagent works in
    sandbox: SandboxStatus
    worktree: Worktree | None = None
    host: str | None = None
    notes: tuple[str, ...] = ()
    # Without a worktree: the git directories outside `working_directory`, common directory first.
    git_dirs: tuple[str, ...] = ()
    protected_paths: tuple[str, ...] = ()  # ignored and not checkpointed, so write-protected


@dataclass(frozen=True, slots=True)
class RunSummary:
    started_at: float
    ended_at: float | None
    state: State
    cause: Cause | None
    turn_count: int
    cost_usd: float

    @classmethod
    def from_run(cls, run: Run) -> RunSummary:
        cause, usage = get_outcome_cause(run.outcome), run.usage
        return cls(run.started_at, run.ended_at, run.state, cause, usage.turn, usage.cost_usd)


@dataclass(frozen=True, slots=True)
class IdempotencyRecord:
    """Identifies a `continue` request that had an idempotency key."""

    key_digest: str
    request_digest: str


@dataclass(frozen=True, slots=True)
class Finding:
    message: str
    path: str = ""  # relative to the root of the repository
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Review:
    """A reviewer's verdict on `commit`."""

    commit: str
    approved: bool
    findings: tuple[Finding, ...] = ()


def _load_options_unvalidated(options: Any) -> Any:
    """Load `options` without validation, so that a stricter later release cannot reject them."""
    if not isinstance(options, dict):
        return options
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in options.items()
    }
    return SubagentOptions.model_construct(**fields)


StoredOptions = Annotated[SubagentOptions, BeforeValidator(_load_options_unvalidated)]


@dataclass(frozen=True, slots=True)
class Subagent:
    name: str
    session_id: str
    location: WorkLocation
    run: Run
    updated_at: float
    options: StoredOptions = field(default_factory=SubagentOptions)
    created_at: float = 0
    task: str = ""  # the first line of its first prompt
    run_history: tuple[RunSummary, ...] = ()
    cost_usd: float = 0
    billing: str = ""
    changes: Changes = Changes()
    last_merge: Merged | None = None  # its latest merge, which later runs do not undo
    # The first report of the work since that merge. Later runs only revise what it describes.
    work_report: str = ""
    # With `auto_merge` or `pull_request`: the branch that each successful run is delivered to.
    merge_target: MergeTarget | None = None
    pull_request: PullRequest | None = None
    review: Review | None = None  # of the latest round
    author: str = ""  # set for a reviewer: the subagent whose commit it reviews
    needs_dependencies: bool = False  # it has `after`, and has not got their work yet
    commit: str = ""  # the tip of its branch, unless a later turn may have changed that
    check_files: tuple[str, ...] = ()  # the tests and other files of the check that it changed
    flaky_checks: tuple[str, ...] = ()  # commands that failed on its merge, and passed on a retry
    grants: tuple[str, ...] = ()
    message_count: int = 0
    idempotency_records: tuple[IdempotencyRecord, ...] = ()
    is_setup_done: bool = False
    has_model_output: bool = False  # the model has produced output in this session
    needs_transcript: bool = False  # some messages now exist only in the transcript
    is_recovered: bool = False  # its record was lost, so its options are unknown
    is_cost_basis_unknown: bool = False  # part of `cost_usd` uses an estimated price

    @property
    def has_branch(self) -> bool:
        return bool(self.location.worktree) and not self.options.read_only

    @property
    def base_commit(self) -> str:
        """The commit that its own work starts from. It is empty without a worktree."""
        worktree = self.location.worktree
        return (self.changes.base or worktree.base) if worktree else ""

    @property
    def is_approved(self) -> bool:
        """Whether a reviewer has approved its current commit."""
        return bool(self.review and self.review.approved and self.review.commit == self.commit)

    @property
    def is_billed_by_token(self) -> bool:
        return self.billing not in ("", SUBSCRIPTION_BILLING)


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits from the daemon's settings that the transitions use."""

    max_cost_usd: float | None = None
    timeout_s: float | None = None
    max_retries: int = 4
    retry_s: float = 5


@dataclass(frozen=True, slots=True)
class Budget:
    cost_usd: float = 0
    limit_usd: float | None = None

    @property
    def is_exhausted(self) -> bool:
        return self.limit_usd is not None and round(self.limit_usd - self.cost_usd, 6) <= 0
