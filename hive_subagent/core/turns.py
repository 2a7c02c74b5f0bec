"""The transitions of the goal loop: a turn, its verification, then another turn or an outcome."""

from dataclasses import replace
from typing import assert_never

from hive_subagent.core import (
    check_changes,
    commit_messages,
    events,
    merge_transitions,
    outcomes,
    prompts,
)
from hive_subagent.core.records import Review, Subagent
from hive_subagent.core.run import (
    Committing,
    Conversing,
    FollowingPullRequest,
    Merging,
    Queued,
    ResumablePhase,
    Reviewing,
    ToolCall,
    Updating,
    Verifying,
    append_answer,
)
from hive_subagent.core.text import truncate_json_values, truncate_middle
from hive_subagent.core.updates import (
    add_notes,
    enqueue_message,
    enter_finishing,
    set_phase,
    stop_run,
    update_run,
    update_usage,
)

MAX_DENIED_CALLS = 20
MAX_QUESTION_LENGTH = 64_000

_ACTIVITY_BY_PHASE = {
    Conversing: "starting",
    Verifying: "running verify",
    Committing: "committing",
    Reviewing: "a reviewer reads its commit",
}


def resume_phase(agent: Subagent, phase: ResumablePhase) -> Subagent:
    """Enter `phase`, or first an Updating or Committing phase that must precede it."""
    match phase:
        case Conversing() if onto := agent.run.onto:
            return set_phase(agent, Updating(), f"merging {onto.name} into its worktree")
        case Verifying(commit="") if agent.has_branch:  # an earlier release verified first
            return resume_phase(agent, Committing(phase.success))
        case Merging() | FollowingPullRequest():
            return merge_transitions.enter_delivery(agent)
    return set_phase(agent, phase, _ACTIVITY_BY_PHASE[type(phase)])


def handle_workspace_updated(agent: Subagent, event: events.WorkspaceUpdated) -> Subagent:
    """Append the result of merging `onto` to the parent's prompt, to deliver both at once."""
    run = agent.run
    assert run.onto
    text = prompts.build_update_prompt(agent, run.onto, event)
    inbox, prompt_count = run.inbox, 0
    # A merge run inherits its inbox. Those messages may be in the transcript already, so they
    # must keep their ids, or the model would receive them twice.
    if inbox and not run.merge and (prompt_count := inbox[-1].undelivered_prompt_count):
        text, inbox = f"{inbox[-1].text}\n\n{text}", inbox[:-1]
    if event.merge_error:
        note = f"It was left to merge {run.onto.name} itself: {event.merge_error}."
        agent = add_notes(agent, [note])
    agent = update_run(agent, onto=None, inbox=inbox)
    agent = enqueue_message(agent, text, parent_prompt_count=prompt_count)
    return resume_phase(agent, Conversing())


def handle_process_launching(agent: Subagent, delivered_ids: frozenset[str]) -> Subagent:
    """Reduce the inbox to one prompt: the messages not in `delivered_ids`, or RESUME_PROMPT."""
    undelivered = [message for message in agent.run.inbox if message.id not in delivered_ids]
    if len(undelivered) < len(agent.run.inbox):
        agent = replace(agent, needs_transcript=True)
    if len(undelivered) == 1:
        return update_run(agent, inbox=tuple(undelivered))
    text = "\n\n".join(message.text for message in undelivered) or prompts.RESUME_PROMPT
    prompt_count = sum(
        max(message.undelivered_prompt_count, message.from_parent) for message in undelivered
    )
    return enqueue_message(update_run(agent, inbox=()), text, parent_prompt_count=prompt_count)


def handle_turn_event(agent: Subagent, phase: Conversing, event: events.TurnEvent) -> Subagent:
    run = agent.run
    match event:
        case events.NoteAdded():
            return add_notes(agent, [event.note])
        case events.MessageDelivered():
            if any(message.id == event.message_id and message.from_parent for message in run.inbox):
                phase = Conversing(phase.approvals)
            inbox = tuple(
                replace(message, undelivered_prompt_count=0)
                if message.id == event.message_id
                else message
                for message in run.inbox
            )
            return set_phase(update_run(agent, inbox=inbox), phase, "thinking")
        case events.ApprovalRequested():
            approval = replace(event.approval, requested_at=agent.updated_at)
            return update_run(agent, phase=replace(phase, approvals=(*phase.approvals, approval)))
        case events.ApprovalCancelled():
            return update_run(agent, phase=_remove_approval(phase, event.request_id))
        case events.SignalReceived():
            question = "\n\n".join(filter(None, (phase.question, event.question)))
            question = truncate_middle(question, MAX_QUESTION_LENGTH)
            success = event.reported_success or phase.reported_success
            phase = replace(phase, reported_success=success, question=question)
            # Drop the previous turn's answer, so that it is not added to this report.
            return update_run(agent, phase=phase, answer="")
        case events.MessagesAnswered():
            inbox = tuple(message for message in run.inbox if message.id not in event.message_ids)
            if len(inbox) < len(run.inbox):
                needs_transcript = agent.needs_transcript or agent.has_model_output
                agent = replace(agent, needs_transcript=needs_transcript)
            agent = update_run(agent, inbox=inbox, answer=event.text or run.answer)
            agent = _add_denied_calls(agent, event.denied_calls)
            if event.is_success:
                agent = update_usage(agent, retry_count=0, restart_count=0)
            return agent
        case _:
            assert_never(event)


def handle_approval_decided(
    agent: Subagent, phase: Conversing, event: events.ApprovalDecided
) -> Subagent:
    approval = next(
        pending for pending in phase.approvals if pending.request_id == event.request_id
    )
    agent = update_run(agent, phase=_remove_approval(phase, event.request_id))
    if not event.allow:
        return _add_denied_calls(agent, (approval.call,))
    if event.remember:
        agent = replace(agent, grants=(*agent.grants, approval.grant))
    if event.reason:  # only a denial can include text, so send the reason as a separate message
        prompt = prompts.build_approval_prompt(approval.call.tool, event.reason)
        agent = enqueue_message(agent, prompt)
    return agent


def handle_turn_ended(agent: Subagent, phase: Conversing) -> Subagent:
    """Start the next turn, commit and verify the work, or finish with a question or a turn cap."""
    if phase.ambiguous_answer is not None:
        agent = update_run(agent, answer=append_answer(phase.ambiguous_answer, agent.run.answer))
    run, spec = agent.run, agent.run.spec
    if phase.question:
        return enter_finishing(agent, outcomes.NeedHelp(phase.question))
    if spec.goal and not phase.reported_success:
        reminder = prompts.build_goal_reminder(spec.goal, run.usage.turn + 1, spec.max_turns)
        has_failed_verification = run.verification and not run.verification.passed
        turn_cap = outcomes.TurnCap("verify" if has_failed_verification else "goal")
        return _start_next_turn(agent, reminder) or enter_finishing(agent, turn_cap)
    # Work that stopped at a question could pass a check or be delivered although it is incomplete.
    is_gated = spec.verify or run.merge or agent.merge_target or agent.options.review
    if is_gated and not phase.reported_success and phase.ambiguous_answer is None:
        agent = set_phase(agent, Conversing(ambiguous_answer=run.answer), "thinking")
        return enqueue_message(agent, prompts.CLARIFICATION_PROMPT)
    success = phase.reported_success or outcomes.Done()
    if agent.has_branch:
        return resume_phase(agent, Committing(success))
    return _start_verification(agent, success)


def handle_verification_ended(
    agent: Subagent, phase: Verifying, event: events.CommandEnded
) -> Subagent:
    agent = check_changes.record_verification(agent, event)
    if event.exit_code == 0:
        return _start_review(add_notes(agent, event.notes), phase.success)
    if event.missing_program:
        return stop_run(agent, event.to_failure())
    prompt = prompts.build_verification_failure_prompt(agent.run, event)
    return _start_next_turn(agent, prompt) or enter_finishing(agent, outcomes.TurnCap("verify"))


def handle_review_ended(agent: Subagent, phase: Reviewing, event: events.ReviewEnded) -> Subagent:
    """Go on with an approved commit. Return findings to the model, within its `max_turns`."""
    result = event.result
    if isinstance(result, Review):
        agent = replace(agent, review=result)
        if result.approved:
            return _finish_successfully(agent, phase.success)
        prompt = prompts.build_rejection_prompt(result, agent.run.spec.goal)
        if with_next_turn := _start_next_turn(update_run(agent, verification=None), prompt):
            return set_phase(with_next_turn, Queued())  # it gave up its slot for the review
        result = outcomes.TurnCap("review")
    agent = update_run(agent, answer=agent.run.format_result(phase.success))
    if isinstance(result, outcomes.AbortOutcome):
        return stop_run(agent, result, should_save=False)
    return enter_finishing(agent, result, should_save=False)


def handle_commit_attempted(
    agent: Subagent, phase: Committing, event: events.CommitAttempted
) -> Subagent:
    """Verify the commit. If committing failed, let the model fix the cause or end the run."""
    if not (commit_error := event.commit_error):
        agent = _record_work_report(agent, phase.success)
        agent = add_notes(replace(agent, commit=event.commit), event.notes)
        return _start_verification(agent, phase.success, event.commit)
    if commit_error.kind != "repository":
        prompt = prompts.build_commit_failure_prompt(commit_error, agent.run.spec.goal)
        if with_next_turn := _start_next_turn(update_run(agent, verification=None), prompt):
            return with_next_turn
    if isinstance(phase.success, outcomes.GoalReached):  # keep the report visible to the parent
        agent = update_run(agent, answer=phase.success.summary)
    if commit_error.kind == "hook":
        output = " ".join(truncate_middle(commit_error.message, 1200).split())
        agent = add_notes(agent, [f"Its work is uncommitted in its worktree. {output}"])
        return enter_finishing(agent, outcomes.TurnCap("hook"), should_save=False)
    failure = outcomes.Failed("commit", commit_error.message)
    # If the cause is in the worktree, still save whatever can be committed.
    should_save = commit_error.kind == "worktree"
    return stop_run(add_notes(agent, event.notes), failure, should_save=should_save)


def _record_work_report(agent: Subagent, success: outcomes.SuccessOutcome) -> Subagent:
    """Keep the first report that came with unmerged commits, for the merge's commit message."""
    if agent.work_report or agent.run.merge or not agent.changes.commit_count:
        return agent
    return replace(agent, work_report=commit_messages.get_run_report(agent, success))


def _start_verification(
    agent: Subagent, success: outcomes.SuccessOutcome, commit: str = ""
) -> Subagent:
    if not agent.run.spec.verify or merge_transitions.is_checked_only_in_queue(agent):
        return _start_review(agent, success)
    return set_phase(agent, Verifying(success, commit), _ACTIVITY_BY_PHASE[Verifying])


def _start_review(agent: Subagent, success: outcomes.SuccessOutcome) -> Subagent:
    if not agent.options.review or agent.is_approved:
        return _finish_successfully(agent, success)
    return resume_phase(agent, Reviewing(success, agent.commit))


def _finish_successfully(agent: Subagent, success: outcomes.SuccessOutcome) -> Subagent:
    """Deliver the work, or end the run. Nothing more is committed, since it would be unverified."""
    if agent.run.merge:
        return merge_transitions.resume_delivery(agent)
    if agent.merge_target:
        return merge_transitions.start_automatic_delivery(agent, agent.merge_target, success)
    return enter_finishing(agent, success, should_save=False)


def _start_next_turn(agent: Subagent, prompt: str) -> Subagent | None:
    """Start another turn with `prompt`. Return None if the run has reached `max_turns`."""
    turn = agent.run.usage.turn
    if turn >= agent.run.spec.max_turns:
        return None
    agent = update_usage(replace(agent, commit=""), turn=turn + 1)
    return enqueue_message(set_phase(agent, Conversing(), "thinking"), prompt)


def _add_denied_calls(agent: Subagent, calls: tuple[ToolCall, ...]) -> Subagent:
    truncated_calls = (replace(call, input=truncate_json_values(call.input, 300)) for call in calls)
    calls_by_id = {call.id: call for call in (*agent.run.denied_calls, *truncated_calls)}
    return update_run(agent, denied_calls=tuple(calls_by_id.values())[-MAX_DENIED_CALLS:])


def _remove_approval(phase: Conversing, request_id: str) -> Conversing:
    remaining = (approval for approval in phase.approvals if approval.request_id != request_id)
    return replace(phase, approvals=tuple(remaining))
