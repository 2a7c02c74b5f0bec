"""The response of `GET /api/merge-queue`."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from hive_subagent.core import merge_order
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Merging


class QueueEntry(TypedDict):
    """`batch` names all subagents whose branches its candidate `commit` merges."""

    name: str
    step: Literal["queued", "checking", "checked", "handed_back"]
    activity: str
    commit: NotRequired[str]
    batch: NotRequired[list[str]]
    flaky_checks: NotRequired[list[str]]


class MergeQueueView(TypedDict):
    """`entries` are in the order in which they are to land."""

    project: str
    into: str
    entries: list[QueueEntry]


class MergeQueues(TypedDict):
    queues: list[MergeQueueView]


def build_queue_view(agents: Sequence[Subagent]) -> MergeQueueView:
    """Return the view of the queue that has `agents`, of which there is at least one."""
    target = get_merge_spec(agents[0]).target
    entries = map(_build_entry, merge_order.sort_entries(agents))
    step_order = ("checked", "checking"), ("queued",), ("handed_back",)
    ranks = {step: rank for rank, steps in enumerate(step_order) for step in steps}
    return MergeQueueView(
        project=target.checkout,
        into=target.branch,
        entries=sorted(entries, key=lambda entry: ranks[entry["step"]]),
    )


def _build_entry(agent: Subagent) -> QueueEntry:
    run = agent.run
    step: Literal["queued", "handed_back"] = "queued" if run.is_merge_pending else "handed_back"
    entry = QueueEntry(name=agent.name, step=step, activity=run.activity)
    if isinstance(run.phase, Merging) and (candidate := run.phase.candidate):
        entry["step"] = "checked" if run.phase.is_checked else "checking"
        entry["commit"], entry["batch"] = candidate.commit, list(candidate.tips)
    if agent.flaky_checks:
        entry["flaky_checks"] = list(agent.flaky_checks)
    return entry
