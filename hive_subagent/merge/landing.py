"""Keeps a candidate from `git gc`, and moves the target to it. Each function runs as a job."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from hive_subagent.core import events
from hive_subagent.core.errors import HiveError
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.outcomes import AbortOutcome
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Candidate, Finishing
from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.git.repository import BRANCH_PREFIX, HEADS_PREFIX, Repository
from hive_subagent.merge import checkout, resolutions, targets
from hive_subagent.merge.branch_merge import BranchMerge

_CANDIDATES_PREFIX = "refs/hive-candidates/"
_MAX_MOVE_ATTEMPTS = 3


def land_candidate(
    agents: Sequence[Subagent], candidate: Candidate
) -> dict[str, events.MergeCompleted] | events.MergeBlocked | None:
    """Implement `Host.land_candidate`."""
    target = get_merge_spec(agents[0]).target
    repository, ref = Repository.from_record(target), HEADS_PREFIX + target.branch
    branches = format_truncated_list([f"hive/{name}" for name in candidate.tips])
    reason = f"hive-subagent: merge {branches}"
    try:
        checkout.recover_interrupted_move(repository)
        # A move also fails if the user switches branches, which leaves `candidate` valid.
        for _ in range(_MAX_MOVE_ATTEMPTS):
            if is_candidate_outdated(agents, candidate):
                break
            if checkout.move_branch(repository, ref, candidate.parent, candidate.commit, reason):
                return {agent.name: _describe_landing(agent, candidate) for agent in agents}
    except (HiveError, OSError) as error:
        if not is_candidate_outdated(agents, candidate):
            return create_blocked_event(error)
    return None


def is_candidate_outdated(agents: Sequence[Subagent], candidate: Candidate) -> bool:
    """Implement `Host.is_candidate_outdated`."""
    target = get_merge_spec(agents[0]).target
    repository = Repository.from_record(target)
    expected_tips = {HEADS_PREFIX + target.branch: candidate.parent}
    expected_tips |= {BRANCH_PREFIX + name: tip for name, tip in candidate.tips.items()}
    tips = (repository.git.try_run("rev-parse", *expected_tips) or "").split()
    if tips != list(expected_tips.values()):
        return True
    is_fast_forward = candidate.commit in tips
    return not is_fast_forward and is_pruned(repository, candidate.commit, candidate.parent)


def is_checkout_blocked(agent: Subagent) -> bool:
    """Implement `Host.is_checkout_blocked`."""
    target = get_merge_spec(agent).target
    repository, ref = Repository.from_record(target), HEADS_PREFIX + target.branch
    try:
        merge = BranchMerge(agent, target, targets.get_target_tip(target))
        branch_checkout = checkout.check_branch_movable(
            repository, ref, merge.parent, merge.merged_tree.tree
        )
        return checkout.is_index_locked(repository, branch_checkout)
    except (HiveError, OSError) as error:  # the next build or landing reports any other error
        return isinstance(error, checkout.CheckoutBlockedError)


def find_completed_merge(agent: Subagent, parent: str) -> events.MergeCompleted | None:
    """Return the event for the commit that has merged the branch of `agent` into `parent`."""
    spec = get_merge_spec(agent)
    merge = BranchMerge(agent, spec.target, parent)
    commit = merge.find_existing_merge(squash=spec.squash)
    return resolutions.describe_merge(agent, commit, merge.branch_tip) if commit else None


def recover_completed_merge(agent: Subagent) -> events.MergeCompleted | None:
    """Discard the candidate of a finishing run, and return the event if it landed unrecorded."""
    spec, phase = agent.run.merge, agent.run.phase
    assert isinstance(phase, Finishing)
    if not spec or spec.pull_request:
        return None
    discard_candidate(agent)  # a killed daemon may have left it
    with suppress(HiveError, OSError):
        if isinstance(phase.outcome, AbortOutcome):
            return find_completed_merge(agent, targets.get_target_tip(spec.target))
    return None


def pin_candidate(repository: Repository, names: Iterable[str], commit: str) -> None:
    """Point the candidate ref of each of `names` at `commit`, so that `git gc` keeps it."""
    updates = "".join(f"update {_CANDIDATES_PREFIX}{name} {commit}\n" for name in names)
    repository.git("update-ref", "--stdin", input=updates)


def discard_candidate(agent: Subagent) -> None:
    """Implement `Host.discard_candidate`."""
    with suppress(HiveError, OSError):
        if spec := agent.run.merge:
            git = Repository.from_record(spec.target).git
            git("update-ref", "-d", _CANDIDATES_PREFIX + agent.name)


def is_pruned(repository: Repository, object_id: str, parent: str) -> bool:
    """Return whether `git gc` has deleted `object_id`, or an object that it adds to `parent`.

    A gc that started before `pin_candidate` ignores the candidate ref.
    """
    git, flags = repository.git, ("--objects", "--quiet", "--missing=allow-promisor")
    tip = f"{object_id}^{{object}}"  # a newer rev-list would ignore a missing plain id
    return git.try_run("rev-list", *flags, tip, f"^{parent}", "--") is None


def create_blocked_event(error: HiveError | OSError) -> events.MergeBlocked:
    return events.MergeBlocked(
        merge_error=replace_invalid_utf8(str(error).removeprefix("unavailable: ")),
        is_checkout_blocked=isinstance(error, checkout.CheckoutBlockedError),
    )


def _describe_landing(agent: Subagent, candidate: Candidate) -> events.MergeCompleted:
    event = resolutions.describe_merge(agent, candidate.commit, candidate.tips[agent.name])
    return replace(event, notes=candidate.notes)
