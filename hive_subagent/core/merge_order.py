"""The order of a merge queue: who is next, who forms a batch, and who waits for whom."""

from collections.abc import Iterable, Mapping, Sequence

from hive_subagent.core.events import MergeBlocked
from hive_subagent.core.merge_transitions import get_merge_spec, get_queue_start_time
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Finishing, MergeTarget, Merging, Queued, Waiting

# The git directory of a repository, a branch of it, and its node if it is not on this machine.
type QueueKey = tuple[str, str, str | None]


def get_queue_key(agent: Subagent) -> QueueKey | None:
    """Return the queue that `agent` is in, or was handed back by. Return None if there is none."""
    run = agent.run
    if not run.merge or run.merge.pull_request or not run.is_live:
        return None
    if isinstance(run.phase, Finishing):
        return None
    return _build_queue_key(agent, run.merge.target)


def sort_entries(agents: Iterable[Subagent]) -> list[Subagent]:
    """Return `agents` in queue order. No entry overtakes one that has had a candidate."""

    def get_sort_key(agent: Subagent) -> tuple[object, ...]:
        started_at = get_queue_start_time(agent)
        return started_at is None, started_at or 0, get_merge_spec(agent).sort_key, agent.name

    return sorted(agents, key=get_sort_key)


def is_ready(agent: Subagent, entries: Mapping[str, Subagent]) -> bool:
    """Return whether `agent` can have a candidate. `entries` has its whole queue, by name."""
    phase = agent.run.phase
    is_waiting_turn = isinstance(phase.next_phase if isinstance(phase, Queued) else phase, Merging)
    if not is_waiting_turn or agent.run.is_settled:
        return False
    other = entries.get(get_merge_spec(agent).deferred_to)
    # A conflict does not justify waiting for a merge that waits for the parent.
    return not other or (other.run.is_settled and other.name not in _list_base_names(agent))


def take_batch(agents: Sequence[Subagent]) -> tuple[list[Subagent], bool]:
    """Return the first of `agents` that form a batch, and whether a later arrival could join."""
    first_spec = get_merge_spec(agents[0])
    batch, max_size = [agents[0]], 1 if first_spec.message else first_spec.batch_size
    for agent in agents[1:]:
        spec = get_merge_spec(agent)
        max_size = min(max_size, spec.batch_size)
        if len(batch) >= max_size or spec.message or spec.squash != first_spec.squash:
            return batch, False
        batch.append(agent)
    return batch, len(batch) < max_size


def may_join_batch(agent: Subagent, member: Subagent) -> bool:
    """Return whether `agent` is at work, and will then ask for a batch in the queue of `member`."""
    run, options, target = agent.run, agent.options, agent.merge_target
    if not target or options.batch_size == 1 or options.pull_request:
        return False
    is_at_work = not (run.merge or run.is_settled or isinstance(run.phase, Waiting | Finishing))
    return is_at_work and _build_queue_key(agent, target) == get_queue_key(member)


def find_prerequisite(
    agent: Subagent, event: MergeBlocked, entries: Mapping[str, Subagent]
) -> str | None:
    """Return the name of the entry whose merge should precede another attempt of `agent`.

    That is the one that it is stacked on, or one that is resolving conflicts in the same files:
    resolving at the same time, one of the two would have to do it twice.
    """
    if event.allowance == "base_commits":
        return next((name for name in _list_base_names(agent) if name in entries), None)
    conflicts = set(event.conflicts)
    for other in entries.values():
        spec = get_merge_spec(other)
        is_progressing = not (other.run.is_settled or spec.deferred_to)
        if other.name != agent.name and is_progressing and conflicts.intersection(spec.conflicts):
            return other.name
    return None


def _build_queue_key(agent: Subagent, target: MergeTarget) -> QueueKey:
    return target.common_dir, target.branch, agent.location.host if target.on_node else None


def _list_base_names(agent: Subagent) -> list[str]:
    """Return the names of the subagents whose unmerged work the branch of `agent` may contain."""
    base_ref = agent.location.worktree.base_ref if agent.location.worktree else ""
    _, is_subagent_branch, name = base_ref.partition("hive/")
    return [*agent.options.after, *([name] if is_subagent_branch else [])]
