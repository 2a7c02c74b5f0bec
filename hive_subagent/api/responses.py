"""The response models. MCP tools, the HTTP API and `--json` return the same JSON.

Clients receive the class names and docstrings in the OpenAPI document.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from hive_subagent.core.field_types import Allowance
from hive_subagent.core.outcomes import (
    Cause,
)
from hive_subagent.core.pull_requests import ChecksState, PullRequestState
from hive_subagent.core.records import SandboxStatus
from hive_subagent.core.states import State

DetailLevel = Literal["summary", "full"]


class DeniedView(TypedDict):
    tool: str
    input: dict[str, Any]


class ApprovalView(DeniedView):
    request: str


class BlockedView(TypedDict):
    what: str
    option: str
    value: str | int | bool


class ChangesView(TypedDict):
    base: str
    commits: int
    files: int
    insertions: int
    deletions: int
    paths: list[str]
    refs: NotRequired[list[str]]


class MergedView(TypedDict):
    into: str
    commit: str
    at: str
    resolved: NotRequired[list[str]]  # the files in which it resolved conflicts
    resolution: NotRequired[str]  # the patch that resolved them


class FindingView(TypedDict):
    message: str
    path: NotRequired[str]
    line: NotRequired[int]


class ReviewView(TypedDict):
    approved: bool
    findings: list[FindingView]


class PullRequestView(TypedDict):
    url: str
    number: int
    state: PullRequestState
    checks: ChecksState


class RunView(TypedDict, total=False):
    started_at: Required[str]
    ended_at: str | None
    state: Required[State]
    cause: Cause | None
    turns: int
    cost_usd: float


class View(TypedDict, total=False):
    """A subagent. Empty fields are left out."""

    name: Required[str]
    state: Required[State]
    summary: Required[str]
    task: str
    group: str | None
    cause: Cause | None
    question: str
    approval: ApprovalView
    result: str
    truncated: bool
    output: Any
    verified: bool | None
    verify_output: str
    checks_changed: list[str]
    check_files: list[str]
    needs_consent: bool  # it cannot be merged without `check_changes`
    missing_consent: Allowance  # the value of `allow` for lack of which its merge ended
    flaky_checks: list[str]
    waiting_for: list[str]
    stalled: bool  # it is live, but `activity` names something that only the parent can remove
    review: ReviewView
    review_of: str  # set for a reviewer: the name of its author
    pull_request: PullRequestView
    denied: list[DeniedView]
    blocked: list[BlockedView]
    notes: list[str]
    turn: int
    max_turns: int | None
    activity: str
    retry_at: str | None
    branch: str
    changes: ChangesView
    merged: MergedView
    project: Required[str]
    dir: Required[str]
    host: str | None
    session_id: Required[str]
    cost_usd: float
    group_budget_usd: float  # in the response of `start`
    cost_basis: Literal["unknown"] | None
    started_at: str
    ended_at: str | None
    detail: DetailLevel
    headline: str
    options: dict[str, Any]
    sandbox: SandboxStatus
    billing: str
    runs: list[RunView]
    answer: str


class Listing(TypedDict):
    subagents: list[View]
    total: int
    cost_usd: float  # of all matching subagents, not only this page
    budget_usd: NotRequired[float]  # of the requested group
    budget_left_usd: NotRequired[float]  # includes the cost of the group's removed members
    detail: DetailLevel
    cursor: NotRequired[int]


class Spending(TypedDict):
    cost_usd: float
    budget_usd: NotRequired[float]


class GroupTotal(Spending):
    group: str
    subagents: int


class ProjectTotal(Spending):
    project: str
    subagents: int


class Totals(TypedDict):
    """A group's cost includes its removed members. `daily` is what was billed by the token."""

    groups: list[GroupTotal]
    projects: list[ProjectTotal]
    daily: Spending


class Waited(TypedDict):
    settled: list[View]
    pending: list[str]


class Continued(TypedDict):
    """The members of a group that `continue` has prompted."""

    subagents: list[View]


class GroupRemoval(TypedDict):
    """`kept` gives the reason for each member of the group that was not removed."""

    group: str
    removed: list[str]
    kept: dict[str, str]


class Removal(TypedDict):
    name: str
    removed: Literal[True]
    dependents: NotRequired[list[str]]  # those that wait, and have it in their `after`


class Restoration(TypedDict):
    name: str
    summary: str
    written: int
    deleted: int
    paths: list[str]
    refs: list[str]
    state: NotRequired[int]
    deleted_paths: NotRequired[list[str]]
    skipped: NotRequired[list[str]]
    discarded: NotRequired[list[str]]


class DryRun(TypedDict, total=False):
    """The launch that `start` would make."""

    dry_run: Required[Literal[True]]
    name: Required[str]
    dir: Required[str]
    host: str | None
    claude: str
    model: str
    sandbox: SandboxStatus
    trusted: bool
    permission_mode: str
    branch: str
    base: str
    options: dict[str, Any]
    project_defaults: list[str]  # the options that the setting `projects` filled in
    limits: dict[str, float | None]
    notes: list[str]
