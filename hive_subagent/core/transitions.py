"""The transition function of a subagent, and its next action. run.py shows the phases.

- A run has one outcome. It is decided on entering Finishing, and reported on entering Ended.
- Success requires an empty inbox, then a commit on the branch, then `verify`, then a review.
- A parent message invalidates earlier signals: when it is sent, and again when it is delivered.
- A question takes precedence over a reported success.
- A result that arrives after its phase has ended updates only the log, the cost and the changes.
  Any other event that is invalid in the current phase is a bug, and raises IllegalTransitionError.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import assert_never

from hive_subagent.core import (
    access,
    check_changes,
    dependencies,
    events,
    merge_transitions,
    outcomes,
    prompts,
    pull_request_transitions,
    turns,
)
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.records import Limits, RunSummary, Subagent, WorkLocation
from hive_subagent.core.run import (
    BackingOff,
    Committing,
    Conversing,
    Ended,
    Finishing,
    FollowingPullRequest,
    Merging,
    Preparing,
    Queued,
    ResumablePhase,
    Reviewing,
    Run,
    RunSpec,
    SettingUp,
    Updating,
    Verifying,
    Waiting,
)
from hive_subagent.core.text import format_single_line, get_first_line
from hive_subagent.core.updates import (
    add_notes,
    enqueue_message,
    set_phase,
    stop_run,
    update_run,
    update_usage,
)

MAX_RESTARTS = 3
MAX_CRASH_RETRIES = 2
MAX_RUN_HISTORY = 50
MAX_IDEMPOTENCY_RECORDS = 50
MAX_TASK_LENGTH = 100
_LIMIT_FIELDS = ("max_cost_usd", "timeout_s")
# These events belong to one phase, and may arrive after it has ended.
_IGNORED_WHEN_LATE = (
    events.WorkspaceUpdated
    | events.MergeCompleted
    | events.QueueEvent
    | events.PullRequestUpdated
    | events.DependenciesChanged
    | events.DependenciesMet
    | events.ReviewEnded
    | events.CommandEnded
    | events.TurnEvent
)


class IllegalTransitionError(Exception):
    """An event occurred in a phase in which it is invalid. This indicates a bug."""


class Action(Enum):
    """The step that the worker performs next for a subagent."""

    AWAIT_DEPENDENCIES = auto()
    ADMIT = auto()
    PREPARE = auto()
    SET_UP = auto()
    UPDATE = auto()
    CONVERSE = auto()
    VERIFY = auto()
    COMMIT = auto()
    REVIEW = auto()
    MERGE = auto()
    FOLLOW_PULL_REQUEST = auto()
    AWAIT_APPROVAL = auto()
    BACK_OFF = auto()
    FINISH = auto()
    STOP_AND_FINISH = auto()
    IDLE = auto()


def get_next_action(agent: Subagent) -> Action:
    if agent.run.command_approval:
        return Action.AWAIT_APPROVAL
    match phase := agent.run.phase:
        case Waiting():
            return Action.AWAIT_DEPENDENCIES
        case Queued():
            return Action.MERGE if agent.run.is_merge_pending else Action.ADMIT
        case Preparing():
            return Action.PREPARE
        case SettingUp():
            return Action.SET_UP
        case Updating():
            return Action.UPDATE
        case Conversing():
            return Action.CONVERSE
        case Verifying():
            return Action.VERIFY
        case Committing():
            return Action.COMMIT
        case Merging():
            return Action.MERGE
        case Reviewing():
            return Action.REVIEW
        case FollowingPullRequest():
            return Action.FOLLOW_PULL_REQUEST
        case BackingOff():
            return Action.BACK_OFF
        case Finishing():
            return Action.STOP_AND_FINISH if phase.is_stopped else Action.FINISH
        case Ended():
            return Action.IDLE
        case _:
            assert_never(phase)


def create_subagent(
    name: str, session_id: str, location: WorkLocation, options: SubagentOptions, now: float
) -> Subagent:
    """Return the record of a subagent that has not received its first prompt."""
    run = Run(number=0, started_at=now, phase=Ended(outcomes.Done(), now))
    agent = Subagent(name, session_id, location, run, now, options, created_at=now)
    agent = replace(agent, is_setup_done=not options.setup, needs_dependencies=bool(options.after))
    return replace(agent, has_model_output=True, needs_transcript=True) if options.fork else agent


def apply_event(agent: Subagent, event: events.Event, now: float, limits: Limits) -> Subagent:
    """Return `agent` after `event`, which occurs at the time `now`.

    Raises IllegalTransitionError if `event` is invalid in the current phase.
    """
    active_until = now
    if isinstance(event, events.DaemonRestarted):  # downtime does not count toward `timeout_s`
        active_until = max(event.last_alive_at, agent.updated_at)
    run = agent.run
    if run.counts_toward_timeout:
        elapsed_s = run.usage.elapsed_s + max(0, active_until - agent.updated_at)
        run = replace(run, usage=replace(run.usage, elapsed_s=elapsed_s))
    agent = replace(agent, run=run, updated_at=now)
    is_tool_call = isinstance(event, events.OutputLogged) and event.kind == "tool"
    if is_tool_call or isinstance(event, events.CommandEnded):
        agent = update_run(agent, has_run_tools=True)
    if isinstance(event, events.CommandEnded | events.AccessDenied):
        agent = access.add_access_denials(agent, event.blocked)
    run, phase = agent.run, agent.run.phase

    match event, phase:
        case events.PromptSubmitted(), Ended():
            return _handle_prompt_submitted(_start_new_run(agent, limits), event)
        case events.PromptSubmitted(), _:
            if not (run.is_stopping or run.is_merge_pending or event.onto):
                return _handle_prompt_submitted(agent, event)
        case events.MergeRequested(), Ended():
            with_new_run = _start_new_run(agent, limits)
            return merge_transitions.handle_merge_requested(agent, with_new_run, event)
        case events.ApprovalDecided(), Conversing() if _is_pending(run, event.request_id):
            return turns.handle_approval_decided(agent, phase, event)
        case events.ApprovalDecided(), _:
            if run.command_approval and run.command_approval.request_id == event.request_id:
                return access.handle_command_approval_decided(agent, run.command_approval, event)
        case events.CommandApprovalRequested(), _:
            is_working = run.is_working or isinstance(phase, FollowingPullRequest)
            is_late = not is_working or isinstance(phase, Preparing | Conversing | Finishing)
            return agent if is_late else access.handle_command_approval_requested(agent, event)
        case events.StopRequested(), _:
            return stop_run(agent, event.outcome) if run.is_live else agent
        case events.DaemonRestarted(), _ if run.is_live:
            return _handle_daemon_restarted(agent, event.resume, active_until)
        case events.ErrorOccurred(), _:
            is_late = not run.is_live or run.is_stopping or isinstance(phase, BackingOff)
            return agent if is_late else _handle_error_occurred(agent, event, limits)

        case events.QueueReasonChanged(), _:
            return update_run(agent, activity=event.reason) if isinstance(phase, Queued) else agent
        case events.DependenciesChanged(), Waiting():
            return dependencies.handle_dependencies_changed(agent, event)
        case events.DependenciesMet(), Waiting():
            return dependencies.handle_dependencies_met(agent, event)
        case events.RunAdmitted(), Queued() if not run.is_merge_pending:
            return _enter_preparing(agent, phase.next_phase)
        case events.WorkspacePrepared(), _:
            return _handle_workspace_prepared(agent, event)
        case events.CommandEnded(purpose="setup"), _:
            agent = replace(agent, is_setup_done=agent.is_setup_done or event.exit_code == 0)
            return _handle_setup_ended(agent, event) if isinstance(phase, SettingUp) else agent
        case events.WorkspaceUpdated(), Updating():
            return turns.handle_workspace_updated(agent, event)
        case events.MergeCompleted(), Merging() | FollowingPullRequest() | Finishing() if run.merge:
            return merge_transitions.handle_merge_completed(agent, event)
        case _, Queued(Merging()) | Merging() if isinstance(event, events.QueueEvent):
            return merge_transitions.handle_queue_event(agent, event)
        case events.PullRequestUpdated(), FollowingPullRequest():
            return pull_request_transitions.handle_pull_request_updated(agent, event)
        case events.ReviewEnded(), Reviewing():
            return turns.handle_review_ended(agent, phase, event)
        case events.BaseCheckFailed(), _:
            return update_run(agent, is_base_failing=True)
        case events.ProcessLaunching(), Conversing() if run.inbox:
            return turns.handle_process_launching(agent, event.delivered_ids)
        case events.TurnEnded(), Conversing() if not run.inbox:
            return turns.handle_turn_ended(access.revoke_unsandboxed_approvals(agent), phase)
        case events.CommandEnded(), Verifying():
            return turns.handle_verification_ended(agent, phase, event)
        case events.CommitAttempted(), _:
            if event.changes:
                agent = replace(agent, check_files=event.check_files)
                agent = check_changes.record_changes(agent, event.changes)
            if isinstance(phase, Committing):
                return turns.handle_commit_attempted(agent, phase, event)
            return agent
        case events.BackoffElapsed(), BackingOff():
            return _enter_queued(agent, phase.next_phase)
        case events.RunFinished(), _:
            return _handle_run_finished(agent, event)

        case events.DirectoryRestored(), _:
            return check_changes.record_changes(agent, event.changes)
        case events.CostIncurred(), _:
            agent = replace(agent, cost_usd=agent.cost_usd + event.cost_usd)
            if event.is_cost_basis_unknown:
                agent = replace(agent, is_cost_basis_unknown=True)
            return update_usage(agent, cost_usd=run.usage.cost_usd + event.cost_usd)
        case events.AccessDenied(), _:
            return agent
        case events.BillingDetected(), _:
            return replace(agent, billing=event.billing)
        case events.OutputLogged(), _:
            has_model_output = agent.has_model_output or event.kind != "notice"
            agent = replace(agent, has_model_output=has_model_output)
            updates_activity = event.activity and isinstance(phase, Conversing)
            return update_run(agent, activity=event.activity) if updates_activity else agent
        case _, Conversing() if isinstance(event, events.TurnEvent):
            return turns.handle_turn_event(agent, phase, event)
        case _ if isinstance(event, _IGNORED_WHEN_LATE):
            return agent
    raise IllegalTransitionError(f"{type(event).__name__} while {agent.name} is {phase.phase}")


def _is_pending(run: Run, request_id: str) -> bool:
    return any(approval.request_id == request_id for approval in run.pending_approvals)


def _start_new_run(agent: Subagent, limits: Limits) -> Subagent:
    previous = agent.run
    explicit_limits = previous.spec.explicit_limits
    run_limits = {
        name: getattr(previous.spec if name in explicit_limits else limits, name)
        for name in _LIMIT_FIELDS
    }
    spec = RunSpec("", previous.spec.verify, explicit_limits=explicit_limits, **run_limits)
    if previous.spec.goal and previous.state != "goal_reached":
        spec = replace(spec, goal=previous.spec.goal, max_turns=previous.spec.max_turns)
    elif agent.options.output_schema is not None:
        spec = replace(spec, goal=prompts.SCHEMA_GOAL)
    # The inbox contains the messages that a restart or a failure left unanswered.
    run = Run(previous.number + 1, agent.updated_at, spec=spec, inbox=previous.inbox)
    run = replace(run, onto=previous.onto if previous.inbox and not previous.merge else None)
    if previous.state != "merged":
        run = replace(run, checks_changed=previous.checks_changed)
    history = (*agent.run_history, RunSummary.from_run(previous)) if previous.number else ()
    return replace(agent, run=run, run_history=history[-MAX_RUN_HISTORY:])


def _handle_prompt_submitted(agent: Subagent, event: events.PromptSubmitted) -> Subagent:
    match phase := agent.run.phase:
        case Queued() if agent.needs_dependencies:
            agent = dependencies.enter_waiting(agent)
        case Reviewing() | FollowingPullRequest():
            agent = set_phase(agent, Queued())
        case Queued() | Preparing() | BackingOff():
            agent = update_run(agent, phase=replace(phase, next_phase=Conversing()))
        case Conversing():
            agent = update_run(agent, phase=Conversing(phase.approvals))
        case Verifying():
            agent = set_phase(agent, Conversing(), "thinking")
        case Committing() | Finishing():  # git is cancelled, so prepare the workspace again
            agent = _enter_preparing(agent, Conversing())
    agent = update_run(agent, spec=_apply_run_options(agent.run, event.options), verification=None)
    agent = replace(agent, commit="")
    if merge_spec := agent.run.merge:
        agent = update_run(agent, merge=replace(merge_spec, is_finished=False))
    if not agent.message_count and not agent.is_recovered:
        agent = replace(agent, task=get_first_line(event.text, MAX_TASK_LENGTH))
    if event.access:
        agent = access.extend_access(agent, event.access)
    if event.idempotency_record:
        records = (*agent.idempotency_records, event.idempotency_record)
        agent = replace(agent, idempotency_records=records[-MAX_IDEMPOTENCY_RECORDS:])
    agent = update_run(agent, onto=event.onto or agent.run.onto)
    agent = update_run(agent, command_approval=None)  # `setup` requests it again if necessary
    return enqueue_message(add_notes(agent, event.notes), event.text, parent_prompt_count=1)


def _apply_run_options(run: Run, options: RunOptions) -> RunSpec:
    spec = run.spec
    return RunSpec(
        goal=spec.goal if options.goal is None else options.goal.strip(),
        verify=spec.verify if options.verify is None else options.verify.strip(),
        max_turns=max(options.max_turns or spec.max_turns, run.usage.turn),
        max_cost_usd=options.max_cost_usd or spec.max_cost_usd,
        timeout_s=options.timeout_s or spec.timeout_s,
        explicit_limits=tuple(
            name for name in _LIMIT_FIELDS if getattr(options, name) or name in spec.explicit_limits
        ),
    )


def _enter_preparing(agent: Subagent, next_phase: ResumablePhase) -> Subagent:
    activity = "preparing its worktree" if agent.location.worktree else "taking a checkpoint"
    return set_phase(agent, Preparing(next_phase), activity)


def _handle_workspace_prepared(agent: Subagent, event: events.WorkspacePrepared) -> Subagent:
    is_setup_done = agent.is_setup_done and not (event.is_new and agent.options.setup)
    location = replace(agent.location, sandbox=event.sandbox, protected_paths=event.protected_paths)
    agent = add_notes(replace(agent, location=location, is_setup_done=is_setup_done), event.notes)
    if not isinstance(phase := agent.run.phase, Preparing):
        return agent
    if not agent.is_setup_done:
        return set_phase(agent, SettingUp(), "running setup")
    return turns.resume_phase(agent, phase.next_phase)


def _handle_setup_ended(agent: Subagent, event: events.CommandEnded) -> Subagent:
    if event.exit_code == 0:
        return turns.resume_phase(agent, Conversing())
    detail = f"setup {prompts.format_exit_status(event.exit_code)}: {event.output_tail[-1000:]}"
    return stop_run(agent, outcomes.Failed("setup", detail))


def _handle_error_occurred(
    agent: Subagent, error: events.ErrorOccurred, limits: Limits
) -> Subagent:
    retry_count, now = agent.run.usage.retry_count, agent.updated_at
    max_retries, initial_delay_s = limits.max_retries, limits.retry_s
    if error.cause == "crash":  # a longer delay does not make another crash less likely
        max_retries, initial_delay_s = min(max_retries, MAX_CRASH_RETRIES), initial_delay_s / 10
    # A limit with a known reset is certain to end, so waiting for it uses no retry.
    is_usage_limit = error.cause == "rate_limit" and (error.reset_at or 0) > now
    can_retry = is_usage_limit or (error.is_transient and retry_count < max_retries)
    if not can_retry or isinstance(agent.run.phase, Finishing | Waiting):
        failure = outcomes.Failed(error.cause, error.detail, error.hint, error.allowance)
        return stop_run(agent, failure)
    retry_at = max(now + initial_delay_s * 2**retry_count, error.reset_at or 0)
    agent = update_usage(agent, retry_count=retry_count + (not is_usage_limit))
    agent, next_phase = _get_resume_state(agent)
    activity = f"{error.cause}: {format_single_line(error.detail)}"
    return set_phase(agent, BackingOff(retry_at, next_phase, is_usage_limit), activity)


def _handle_daemon_restarted(agent: Subagent, resume: bool, interrupted_at: float) -> Subagent:
    phase, restart_count = agent.run.phase, agent.run.usage.restart_count
    if isinstance(phase, Waiting | Queued | FollowingPullRequest):
        return agent
    if isinstance(phase, Merging):
        requeued = events.MergeRequeued("the daemon restarted")
        return merge_transitions.handle_queue_event(agent, requeued)
    if isinstance(phase, Finishing):
        interrupted_at = phase.interrupted_at or interrupted_at
        phase = replace(phase, is_stopped=True, interrupted_at=interrupted_at)
        return update_run(agent, phase=phase)
    # A run with only its commit or merge remaining needs no model, so it resumes without `resume`.
    has_gate = agent.run.spec.verify or agent.options.review
    is_last_step = isinstance(phase, Committing) and not has_gate
    if not (resume or is_last_step or agent.run.is_merge_pending) or restart_count >= MAX_RESTARTS:
        outcome = outcomes.Interrupted("restart")
        return set_phase(agent, Finishing(outcome, is_stopped=True, interrupted_at=interrupted_at))
    if isinstance(phase, BackingOff | Reviewing):
        return agent
    agent, next_phase = _get_resume_state(update_usage(agent, restart_count=restart_count + 1))
    return _enter_queued(agent, next_phase)


def _enter_queued(agent: Subagent, next_phase: ResumablePhase) -> Subagent:
    """Wait for a slot for `next_phase`, if it needs one."""
    if isinstance(next_phase, Reviewing | Merging | FollowingPullRequest):
        return turns.resume_phase(agent, next_phase)
    return set_phase(agent, Queued(next_phase))


def _get_resume_state(agent: Subagent) -> tuple[Subagent, ResumablePhase]:
    """Return the updated record and the phase to resume, for a run that lost its process.

    If the model has no unanswered message, RESUME_PROMPT is enqueued.
    """
    match phase := agent.run.phase:
        case Queued() | Preparing() | BackingOff():
            return agent, phase.next_phase
        case Verifying() | Committing() | Reviewing() | Merging() | FollowingPullRequest():
            return agent, phase
        case Conversing():
            agent = agent if agent.run.inbox else enqueue_message(agent, prompts.RESUME_PROMPT)
            return agent, replace(phase, approvals=())
        case _:
            return agent, Conversing()


def _handle_run_finished(agent: Subagent, event: events.RunFinished) -> Subagent:
    agent = check_changes.record_changes(agent, event.changes)
    if isinstance(agent.run.phase, Finishing) and agent.run.merge and event.completed_merge:
        agent = merge_transitions.handle_merge_completed(agent, event.completed_merge)
    phase = agent.run.phase
    return _end_run(add_notes(agent, event.notes), phase) if isinstance(phase, Finishing) else agent


def _end_run(agent: Subagent, phase: Finishing) -> Subagent:
    """Enter Ended, keeping unanswered parent messages, which a killed process may not have saved.

    An interrupt withdraws the messages that were not delivered to the model.
    """
    is_withdrawn = phase.outcome == outcomes.Interrupted("request")
    inbox = (
        message
        for message in agent.run.inbox
        if message.from_parent and not (is_withdrawn and message.undelivered_prompt_count)
    )
    ended = Ended(phase.outcome, phase.interrupted_at or agent.updated_at)
    return set_phase(update_run(agent, inbox=tuple(inbox)), ended)
