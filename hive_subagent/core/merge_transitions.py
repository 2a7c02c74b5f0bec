"""The transitions of a delivery: a merge, or a pull request.

A `merge` call begins a run with its delivery. With `auto_merge` or `pull_request`, the run that did
the work goes on to it. The model is involved only if the delivery is blocked.

    Queued ◄─► Merging ──────────────┬► Finishing
      ▲        FollowingPullRequest ─┤
      │                              │ a conflict, a failed check, or feedback
      └─ the phases of any run ◄─────┘
"""

from dataclasses import replace
from typing import Any, Protocol, assert_never, get_args

from hive_subagent.core import check_changes, events, outcomes, prompts
from hive_subagent.core.errors import ConflictError, ForceRequiredError, InvalidInputError
from hive_subagent.core.field_types import Allowance
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import (
    Finishing,
    FollowingPullRequest,
    MergeSpec,
    MergeTarget,
    Merging,
    OntoRef,
    Queued,
    WorkTimes,
)
from hive_subagent.core.states import SUCCESS_STATES
from hive_subagent.core.text import (
    capitalize_first,
    format_count,
    format_single_line,
    format_truncated_list,
)
from hive_subagent.core.updates import (
    add_notes,
    enqueue_message,
    enter_finishing,
    set_phase,
    stop_run,
    update_run,
    update_usage,
)

MAX_FLAKY_CHECKS = 20


class MergeOptions(Protocol):
    """The fields of a `merge` request that the transitions read."""

    @property
    def into(self) -> str | None: ...
    @property
    def squash(self) -> bool: ...
    @property
    def message(self) -> str | None: ...
    @property
    def allow(self) -> tuple[Allowance, ...]: ...
    @property
    def force(self) -> bool: ...
    @property
    def pull_request(self) -> bool: ...


class ConsentRequiredError(ForceRequiredError):
    """The same merge would proceed with `allowance` in its `allow`."""

    def __init__(self, allowance: Allowance, reason: str, alternative: str) -> None:
        self.allowance, self.reason = allowance, reason
        self.hint = f'merge with allow: ["{allowance}"] to accept that, or {alternative}'
        super().__init__(f"{reason}. {capitalize_first(self.hint)}.", allow=[allowance])


def get_allowances(
    agent: Subagent, request: MergeOptions | MergeSpec | None
) -> frozenset[Allowance]:
    """Return what a merge accepts: `allow` of `start` and of `request`, or all with `force`.

    A reviewer's approval of the current commit accepts its changes to the check.
    """
    if request and request.force:
        return frozenset(get_args(Allowance))
    allowances = frozenset((*agent.options.allow, *(request.allow if request else ())))
    return allowances | {"check_changes"} if agent.is_approved else allowances


def needs_check_consent(agent: Subagent, request: MergeOptions | MergeSpec | None) -> bool:
    """Return whether `agent` has changes to the check that `request` does not accept."""
    return bool(agent.run.checks_changed) and "check_changes" not in get_allowances(agent, request)


def check_mergeable(agent: Subagent, request: MergeOptions) -> None:
    """Raise InvalidInputError or ConflictError unless `request` may merge `agent` now."""
    name, run = agent.name, agent.run
    if not agent.has_branch:
        reason = "is read-only" if agent.location.worktree else "worked in your directory"
        raise InvalidInputError(f"{name!r} {reason}, so it has no branch to merge. Omit it.")
    if run.is_live:
        raise ConflictError(f"{name!r} is {run.state}. Wait for it, then merge.")
    if needs_check_consent(agent, request):
        raise _create_check_changes_error(agent)
    if not _is_finished(agent) and "unfinished" not in get_allowances(agent, request):
        reason = f"{name!r} is {run.state}, so its work may be incomplete"
        raise ConsentRequiredError("unfinished", reason, "continue it")


def is_same_merge(merge_spec: MergeSpec, request: MergeOptions) -> bool:
    """Return whether `request` asks for the commit that the live `merge_spec` will create."""
    return (
        request.into in (None, merge_spec.target.branch)
        and request.squash == merge_spec.squash
        and request.pull_request == merge_spec.pull_request
        and request.message in (None, merge_spec.message)
    )


def is_checked_only_in_queue(agent: Subagent) -> bool:
    """Return whether `verify` is skipped on the branch, as it runs on the merged commit."""
    is_pull_request = (agent.run.merge or agent.options).pull_request
    # With no commit there is no candidate, and the check would never run.
    return agent.options.auto_merge and not is_pull_request and agent.changes.commit_count > 0


def get_merge_spec(agent: Subagent) -> MergeSpec:
    assert agent.run.merge
    return agent.run.merge


def handle_merge_requested(
    previous: Subagent, agent: Subagent, event: events.MergeRequested
) -> Subagent:
    """Make the new run of `agent` a merge, with the limits and report of `previous.run`."""
    run = previous.run
    work = run.merge or _describe_work(previous, event.target, run.outcome)
    merge_spec = MergeSpec(
        event.target,
        (event.requested_at, event.index),
        squash=event.squash,
        force=event.force,
        is_finished=_is_finished(previous),
        report=work.report,
        output=work.output,
        allow=event.allow,
        message=event.message,
        work_report=previous.work_report or work.work_report,
        work=work.work,
        pull_request=event.pull_request,
        batch_size=event.batch_size,
    )
    spec = replace(run.spec, goal="")
    agent = update_run(agent, merge=merge_spec, onto=None, spec=spec, verification=run.verification)
    return enter_delivery(update_usage(agent, turn=0))


def start_automatic_delivery(
    agent: Subagent, target: MergeTarget, success: outcomes.SuccessOutcome
) -> Subagent:
    """Go on from `success` to the delivery that the options of `agent` ask for, in the same run."""
    options = agent.options
    merge_spec = replace(
        _describe_work(agent, target, success),
        squash=options.squash,
        pull_request=options.pull_request,
        batch_size=options.batch_size,
    )
    spec = replace(agent.run.spec, goal="")
    return resume_delivery(update_run(agent, merge=merge_spec, spec=spec))


def resume_delivery(agent: Subagent) -> Subagent:
    """Deliver the finished work of `agent`, unless it needs consent."""
    agent = _update_merge_spec(agent, is_finished=True)
    if needs_check_consent(agent, agent.run.merge):
        return _reject_changed_checks(agent)
    return enter_delivery(agent)


def enter_delivery(agent: Subagent) -> Subagent:
    if get_merge_spec(agent).pull_request:
        return set_phase(agent, FollowingPullRequest(), "pushing its branch")
    return _enter_queue(agent, "")


def handle_queue_event(agent: Subagent, event: events.QueueEvent) -> Subagent:
    """Apply a step of the merge queue to `agent`, which is in that queue."""
    target = get_merge_spec(agent).target.branch
    phase = agent.run.phase if isinstance(agent.run.phase, Merging) else Merging()
    match event:
        case events.CandidateStarted():
            phase = Merging(started_at=get_queue_start_time(agent) or agent.updated_at)
            agent = _update_merge_spec(agent, deferred_to="")
            return set_phase(agent, phase, f"merging into {target}")
        case events.CandidateBuilt(candidate):
            other_count = len(candidate.tips) - 1
            batch = f" with {format_count(other_count, 'other')}" if other_count else ""
            activity = f"merging into {target}{batch}, and running verify on the result"
            return set_phase(agent, replace(phase, candidate=candidate), activity)
        case events.CandidatePassed():
            return _handle_candidate_passed(agent, phase, event)
        case events.MergeRequeued():
            merge_spec = get_merge_spec(agent)
            agent = _update_merge_spec(
                agent,
                batch_size=event.batch_size or merge_spec.batch_size,
                failed_tree=event.failed_tree or merge_spec.failed_tree,
                deferred_to=event.deferred_to,
            )
            return _enter_queue(agent, event.reason, get_queue_start_time(agent))
        case events.MergeBlocked():
            return _handle_merge_blocked(agent, event)
        case _:
            assert_never(event)


def get_queue_start_time(agent: Subagent) -> float | None:
    """Return when `agent` first got a candidate since it entered the merge queue, or None."""
    phase = agent.run.phase
    phase = phase.next_phase if isinstance(phase, Queued) else phase
    return phase.started_at if isinstance(phase, Merging) else None


def handle_merge_completed(agent: Subagent, event: events.MergeCompleted) -> Subagent:
    """End the run as merged, even if it was stopped meanwhile: the target has already moved."""
    branch = get_merge_spec(agent).target.branch
    merged = outcomes.Merged(
        branch, event.commit, event.tip, event.resolved_paths, event.resolution
    )
    phase = Finishing(merged, is_stopped=True, should_save=False)
    agent = replace(add_notes(agent, event.notes), last_merge=merged, work_report="")
    return set_phase(agent, phase, "finishing")


def hand_back(
    agent: Subagent, unmet: outcomes.UnmetCondition, onto: OntoRef | None, prompt: str = ""
) -> Subagent:
    """Queue a turn in which the model fixes `unmet`, or end the run at its `max_turns`."""
    run = agent.run
    if run.usage.turn >= run.spec.max_turns:
        return enter_finishing(agent, outcomes.TurnCap(unmet), should_save=False)
    agent = update_run(_update_merge_spec(replace(agent, commit=""), is_finished=False), onto=onto)
    agent = update_usage(agent, turn=run.usage.turn + 1)
    return set_phase(enqueue_message(agent, prompt) if prompt else agent, Queued())


def _describe_work(
    agent: Subagent, target: MergeTarget, outcome: outcomes.Outcome | None
) -> MergeSpec:
    """Return a spec with default options, for the work that ended with `outcome`."""
    run, now = agent.run, agent.updated_at
    return MergeSpec(
        target,
        (now, 0),
        report=run.format_result(outcome),
        output=outcome.output if isinstance(outcome, outcomes.GoalReached) else None,
        work_report=agent.work_report,
        work=WorkTimes(run.started_at, run.ended_at or now, run.usage.turn),
    )


def _update_merge_spec(agent: Subagent, **fields: Any) -> Subagent:
    return update_run(agent, merge=replace(get_merge_spec(agent), **fields))


def _enter_queue(agent: Subagent, reason: str, started_at: float | None = None) -> Subagent:
    activity = f"waiting to merge into {get_merge_spec(agent).target.branch}"
    phase = Queued(Merging(started_at=started_at))
    return set_phase(agent, phase, f"{activity}, as {reason}" if reason else activity)


def _handle_candidate_passed(
    agent: Subagent, phase: Merging, event: events.CandidatePassed
) -> Subagent:
    merge_spec, flaky_checks = get_merge_spec(agent), event.flaky_checks
    if phase.candidate and phase.candidate.tree == merge_spec.failed_tree:
        flaky_checks += tuple(filter(None, [agent.run.spec.verify]))  # its batch had these files
    if event.verification:
        agent = check_changes.record_verification(agent, event.verification)
    commands = [format_single_line(command) for command in flaky_checks]
    notes = (f"`{command}` is flaky: it failed, then passed unchanged." for command in commands)
    all_commands = tuple(dict.fromkeys((*agent.flaky_checks, *commands)))[-MAX_FLAKY_CHECKS:]
    agent = add_notes(replace(agent, flaky_checks=all_commands), (*event.notes, *notes))
    activity = f"merging into {merge_spec.target.branch}: its checks have passed"
    return set_phase(agent, replace(phase, is_checked=True), activity)


def _handle_merge_blocked(agent: Subagent, event: events.MergeBlocked) -> Subagent:
    """Start a turn in which the model fixes the cause, or end the run if it cannot."""
    target, result = get_merge_spec(agent).target.branch, event.verification
    if event.is_checkout_blocked and agent.options.auto_merge:
        reason = " ".join(event.merge_error.split()).partition(". ")[0].rstrip(".")
        return update_run(_enter_queue(agent, reason), is_stalled=True)
    if event.merge_error:
        failure = outcomes.Failed("merge", event.merge_error, event.hint, event.allowance)
        return stop_run(agent, failure, should_save=False)
    agent = _update_merge_spec(agent, conflicts=event.conflicts)
    if not result:
        onto = OntoRef(target, event.target_tip)
        return hand_back(update_run(agent, verification=None), "conflict", onto)
    agent = check_changes.record_verification(agent, result)
    if result.exit_code == 0:
        return _reject_changed_checks(agent)
    if result.missing_program:
        return stop_run(agent, result.to_failure(), should_save=False)
    if event.is_target_failing:
        detail = f"{target} fails `{format_single_line(event.command)}` by itself"
        return stop_run(agent, outcomes.Failed("target", detail), should_save=False)
    failure_text = prompts.format_verification_result(event.command, result)
    return hand_back(agent, "verify", OntoRef(target, event.target_tip, failure_text))


def _reject_changed_checks(agent: Subagent) -> Subagent:
    error = _create_check_changes_error(agent)
    failure = outcomes.Failed("merge", "that needs consent", error.hint, error.allowance)
    return stop_run(agent, failure, should_save=False)


def _create_check_changes_error(agent: Subagent) -> ConsentRequiredError:
    paths = format_truncated_list(agent.run.checks_changed)
    reason = f"{agent.name!r} changed the check itself, in {paths}"
    return ConsentRequiredError("check_changes", reason, "continue it to have that undone")


def _is_finished(agent: Subagent) -> bool:
    run = agent.run
    return run.state in SUCCESS_STATES or bool(run.merge and run.merge.is_finished)
