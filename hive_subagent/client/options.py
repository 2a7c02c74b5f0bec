"""The keyword arguments of `Client`, for type checkers. They mirror the models in api/requests.py.

Those models cannot serve here: they are no TypedDicts, and pydantic is slow to import.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from hive_subagent.core.field_types import Allowance
from hive_subagent.core.states import State

type StrPath = str | PathLike[str]
type Detail = Literal["summary", "full"]


class _PromptOptions(TypedDict, total=False):
    goal: str
    max_turns: int
    verify: str
    max_cost_usd: float
    timeout_s: float
    group_budget_usd: float
    wait_s: float
    env: Mapping[str, str]
    read_dirs: Sequence[StrPath]
    allowed_domains: Sequence[str]
    local_ports: Sequence[int]
    unix_sockets: bool
    unprotected_paths: Sequence[StrPath]


class _DeliveryOptions(TypedDict, total=False):
    group: str | None
    into: str | None
    squash: bool | None
    batch_size: int | None
    pull_request: bool | None
    allow: Sequence[Allowance] | None


class StartOptions(_PromptOptions, _DeliveryOptions, total=False):
    agent: str
    mcp_servers: Sequence[str]
    fork: str
    model: str
    effort: str
    instructions: str
    permission_mode: str
    allowed_tools: Sequence[str]
    disallowed_tools: Sequence[str]
    read_only: bool
    worktree: bool
    base: str
    setup: str
    setup_inputs: Sequence[str]
    cache_dirs: Sequence[str]
    max_parallel_checks: int
    output_schema: Mapping[str, Any]
    after: Sequence[str]
    auto_merge: bool
    review: str
    review_agent: str


class ContinueOptions(_PromptOptions, total=False):
    onto: str


class MergeOptions(_DeliveryOptions, total=False):
    message: str | None
    force: bool
    wait_s: float


class ListOptions(TypedDict, total=False):
    detail: Detail
    dir: StrPath | None
    group: str | None
    state: State | None
    limit: int | None
    cursor: int | None


class RestoreOptions(TypedDict, total=False):
    paths: Sequence[StrPath]
    run: int | None
    undo: bool
    state: int | None
    force: bool
    discard: bool
    dry_run: bool
