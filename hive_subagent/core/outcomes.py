"""The outcomes of a run. Each class has only its own fields, and `state` is its public name."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from hive_subagent.core.field_types import Allowance

FailureCause = Literal[
    "launch",
    "setup",
    "verify",
    "commit",
    "merge",
    "target",
    "forge",
    "auth",
    "billing",
    "account",
    "model",
    "rate_limit",
    "api",
    "refusal",
    "context",
    "crash",
    "stall",
    "expired",
    "host",
    "internal",
]
UnmetCondition = Literal["goal", "verify", "hook", "conflict", "review", "pull_request"]
InterruptCause = Literal["request", "restart"]
Cause = Literal[FailureCause, InterruptCause]


@dataclass(frozen=True, slots=True)
class Done:
    state: Literal["done"] = "done"


@dataclass(frozen=True, slots=True)
class GoalReached:
    summary: str
    output: Any = None
    state: Literal["goal_reached"] = "goal_reached"


@dataclass(frozen=True, slots=True)
class Merged:
    into: str
    commit: str  # the first commit on `into` that contains the work
    tip: str  # of the subagent's branch
    resolved_paths: tuple[str, ...] = ()  # the files in which it resolved conflicts
    resolution: str = ""  # the patch from the conflicted to the resolved versions of those
    state: Literal["merged"] = "merged"


@dataclass(frozen=True, slots=True)
class NeedHelp:
    question: str
    state: Literal["need_help"] = "need_help"


@dataclass(frozen=True, slots=True)
class TurnCap:
    unmet: UnmetCondition
    state: Literal["turn_cap"] = "turn_cap"


@dataclass(frozen=True, slots=True)
class OverBudget:
    limit: Literal["max_cost_usd", "group_budget_usd", "max_daily_usd"] = "max_cost_usd"
    limit_usd: float = 0
    state: Literal["over_budget"] = "over_budget"


@dataclass(frozen=True, slots=True)
class TimedOut:
    state: Literal["timed_out"] = "timed_out"


@dataclass(frozen=True, slots=True)
class Interrupted:
    cause: InterruptCause = "request"
    state: Literal["interrupted"] = "interrupted"


@dataclass(frozen=True, slots=True)
class Failed:
    cause: FailureCause
    detail: str
    hint: str = ""  # replaces the default hint for `cause`, where that would mislead
    allowance: Allowance | None = None  # the consent whose absence ended a merge
    state: Literal["failed"] = "failed"


SuccessOutcome = Done | GoalReached
# The subagent reached one of these by itself, so its process is idle and can be reused.
GracefulOutcome = SuccessOutcome | NeedHelp | TurnCap
# These outcomes stop the subagent in any phase.
AbortOutcome = OverBudget | TimedOut | Interrupted | Failed
Outcome = Annotated[GracefulOutcome | Merged | AbortOutcome, Field(discriminator="state")]

# The model can fix `hook` and `worktree` failures. Only the user can fix a `repository` failure.
CommitFailureKind = Literal["hook", "worktree", "repository"]


@dataclass(frozen=True, slots=True)
class CommitFailure:
    """The reason why a worktree's changes cannot be committed to its branch."""

    kind: CommitFailureKind
    message: str


def get_outcome_cause(outcome: Outcome | None) -> Cause | None:
    return outcome.cause if isinstance(outcome, Interrupted | Failed) else None
