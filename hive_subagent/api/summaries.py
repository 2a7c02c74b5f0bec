"""The `summary` of a view: a subagent's status, and what the parent should do next."""

import re
from datetime import UTC, datetime
from typing import assert_never

from hive_subagent.core import outcomes
from hive_subagent.core.merge_transitions import needs_check_consent
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import (
    BackingOff,
    FollowingPullRequest,
    Merging,
    Queued,
    Reviewing,
    Run,
    Waiting,
)
from hive_subagent.core.text import capitalize_first, format_single_line, format_truncated_list

_FAILURE_HINTS: dict[outcomes.FailureCause, str] = {
    "launch": "fix that, then continue",
    "setup": "fix that and continue, or remove it and start again with another setup",
    "verify": "continue with a verify that can run, or with one that installs what it needs",
    "commit": "nothing is lost, so fix that or tell it how, with continue",
    "merge": "nothing was moved, so fix that and merge again",
    "target": "nothing was moved, so fix that branch and merge again, or continue if the fix is"
    " its task",
    "forge": "its work is on its branch, so fix that and merge again with pull_request",
    "auth": "log in to claude or correct the daemon's API key, then continue",
    "billing": "add credit to the account, then continue",
    "account": "resolve that with the account's administrator or provider, then continue",
    "model": "start a new subagent with a model that the account can use",
    "rate_limit": "continue once the limit has lifted",
    "api": "continue later, or in other words if the request was at fault",
    "refusal": "start a new subagent with the task in other words, or with another model",
    "context": "start a new subagent with less to read",
    "crash": "check the machine's memory and its log, then continue",
    "stall": "continue to try again in a new process",
    "expired": "remove it and start a new subagent",
    "host": "continue when its machine is back",
    "internal": "that is a bug in the daemon: report it with daemon.log, and continue to retry",
}
_UNMET_CONDITION_TEXTS = {
    "goal": ("the goal unmet", "its log"),
    "verify": ("verify failing", "`verify_output`"),
    "hook": ("a git hook refusing its work", "`notes`"),
    "conflict": ("conflicts left", "its log"),
    "review": ("no approval from its reviewer", "`review`"),
    "pull_request": ("feedback on its pull request unanswered", "`pull_request`"),
}


def format_timestamp(timestamp: float) -> str:
    """Return the Unix `timestamp` in ISO 8601 format, in UTC with milliseconds."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def has_turn_limit(run: Run) -> bool:
    return run.usage.turn > 0 if run.merge else bool(run.spec.goal or run.spec.verify)


def format_summary(agent: Subagent) -> str:
    return "{}; {}.".format(*_build_summary_parts(agent))


def format_headline(agent: Subagent) -> str:
    """Return the summary for the dashboard: it keeps hints for errors, but no tool-call advice."""
    if isinstance(agent.run.phase, BackingOff):  # `retry_at` has the time
        return f"Backing off ({agent.run.activity}); it resumes by itself."
    outcome = agent.run.outcome
    needs_consent = isinstance(outcome, outcomes.Failed) and outcome.allowance
    if isinstance(outcome, outcomes.AbortOutcome) and not needs_consent:
        text = format_summary(agent)
    else:
        text = f"{_build_summary_parts(agent)[0]}."
    return re.sub(r" \(see `\w+`\)", "", text)


def _build_summary_parts(agent: Subagent) -> tuple[str, str]:
    """Return the status text and the advice."""
    run = agent.run
    if run.outcome:
        status_text, advice = _summarize_outcome(agent, run.outcome)
    else:
        status_text, advice = _summarize_live_run(run)
    if run.merge and run.outcome and not isinstance(run.outcome, outcomes.Merged):
        status_text = f"Not merged into {run.merge.target.branch}. {status_text}"
        if run.merge.is_finished and not isinstance(
            run.outcome, outcomes.Failed | outcomes.TurnCap
        ):
            advice = "merge again"
        elif not (agent.merge_target or isinstance(run.outcome, outcomes.Failed)):
            advice = f"{advice}, then merge again"
    if run.checks_changed:
        paths = format_truncated_list(run.checks_changed)
        status_text = f"It changed the check itself ({paths}). {status_text}"
    if run.denied_calls and not run.is_live:
        denied_count = len(run.denied_calls)
        calls = "1 tool call was" if denied_count == 1 else f"{denied_count} tool calls were"
        status_text += f", but {calls} refused (see `denied`)"
    if run.blocked and not run.is_live and not _is_verified(run):
        advice += ". It was denied what `blocked` lists, which continue can allow if the user would"
    return status_text, advice


def _is_verified(run: Run) -> bool:
    return bool(run.verification and run.verification.passed)


def _format_turn_count(run: Run) -> str:
    return f"Turn {run.usage.turn} of {run.spec.max_turns}"


def _summarize_live_run(run: Run) -> tuple[str, str]:
    if run.pending_approvals:
        approval, queued_count = run.pending_approvals[0], len(run.pending_approvals) - 1
        reason = f" ({format_single_line(approval.reason)})" if approval.reason else ""
        suffix = f", with {queued_count} more behind it" if queued_count else ""
        return f"Asks to use {approval.call.tool}{reason}{suffix}", "answer with approve"
    match run.phase:
        case Waiting() if run.is_stalled:
            return capitalize_first(run.activity), "deal with that one, and this starts by itself"
        case Queued() if run.is_stalled:
            return capitalize_first(
                run.activity
            ), "it lands by itself once the user has cleared that"
        case Queued():
            return f"Queued: {run.activity or 'about to start'}", "call wait"
        case BackingOff(retry_at):
            status_text = f"Backing off until {format_timestamp(retry_at)} ({run.activity})"
            return status_text, "it resumes by itself, so wait"
        case Waiting() | Merging():
            return capitalize_first(run.activity), "call wait"
        case FollowingPullRequest() if run.is_stalled:
            return f"In review: {run.activity}", "see to that on the forge, or continue"
        case Reviewing() | FollowingPullRequest():
            return f"In review: {run.activity}", "call wait"
        case _:
            if has_turn_limit(run):
                return f"{_format_turn_count(run)}: working", "call wait"
            return "Working", "call wait"


def _summarize_over_budget(agent: Subagent, outcome: outcomes.OverBudget) -> tuple[str, str]:
    limit = f"{outcome.limit} of ${outcome.limit_usd:g}"
    match outcome.limit:
        case "max_cost_usd":
            status_text = f"Stopped at its cost limit (${agent.run.usage.cost_usd:.2f} spent)"
            return status_text, "continue to spend as much again, or pass another max_cost_usd"
        case "group_budget_usd":
            status_text = f"Stopped, as the group {agent.options.group} has spent its {limit}"
            return status_text, "if the user agrees, continue with a higher group_budget_usd"
        case "max_daily_usd":
            status_text = f"Stopped, as the daemon has spent its {limit} in 24 hours"
            return status_text, "continue later, or once the user has raised that in config.toml"


def _summarize_outcome(agent: Subagent, outcome: outcomes.Outcome) -> tuple[str, str]:
    run = agent.run
    verified_text = " and verify passed" if _is_verified(run) else ""
    has_work = agent.location.worktree and agent.changes.commit_count
    review_advice = "read `result`" + (", then call merge to land its work" if has_work else "")
    if needs_check_consent(agent, None):
        consent_text = ' before you call merge with allow: ["check_changes"]'
        review_advice = "review those files" + (consent_text if has_work else "")
    elif verified_text and agent.location.worktree and not (has_work or agent.options.read_only):
        verified_text = " with no changes, on which verify passed"
    if agent.is_approved:
        verified_text += ", and its reviewer approves"
    match outcome:
        case outcomes.Merged() if not has_work and outcome.tip == agent.changes.base:
            return f"Had nothing to merge into {outcome.into}", "it can be removed"
        case outcomes.Merged():
            verified_text = ", and verify passed" if _is_verified(run) else ", unverified"
            status_text = f"Merged into {outcome.into} as {outcome.commit[:12]}{verified_text}"
            return status_text, "it can be removed"
        case outcomes.Done():
            return f"Finished its turn{verified_text}", review_advice
        case outcomes.GoalReached():
            return f"Reports its goal reached{verified_text}", review_advice
        case outcomes.NeedHelp():
            return "Has a question", "answer `question` with continue"
        case outcomes.TurnCap():
            condition, source = _UNMET_CONDITION_TEXTS[outcome.unmet]
            status_text = f"{_format_turn_count(run)} ended with {condition}"
            return status_text, f"read {source}, then continue with guidance"
        case outcomes.OverBudget():
            return _summarize_over_budget(agent, outcome)
        case outcomes.TimedOut():
            status_text = f"Stopped at its time limit (after {run.usage.elapsed_s:.0f} s)"
            return status_text, "continue to give it as long again, or pass another timeout_s"
        case outcomes.Interrupted():
            if outcome.cause == "restart":
                return "Cut off by a restart of the daemon", "continue picks it up"
            if not agent.has_model_output:
                return "Interrupted before it began", "continue with the whole task"
            return "Interrupted", "continue to go on in the same conversation"
        case outcomes.Failed():
            detail = " ".join(outcome.detail.split()).rstrip(".")
            hint = outcome.hint or _FAILURE_HINTS[outcome.cause]
            return f"Failed ({outcome.cause}): {detail}", hint
        case _:
            assert_never(outcome)
