"""Builds the responses that describe a subagent from its record."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from hive_subagent.api.responses import (
    ApprovalView,
    BlockedView,
    ChangesView,
    DeniedView,
    DetailLevel,
    DryRun,
    FindingView,
    MergedView,
    PullRequestView,
    Restoration,
    ReviewView,
    RunView,
    View,
    Waited,
)
from hive_subagent.api.summaries import (
    format_headline,
    format_summary,
    format_timestamp,
    has_turn_limit,
)
from hive_subagent.core.merge_transitions import needs_check_consent
from hive_subagent.core.outcomes import (
    Failed,
    GoalReached,
    Merged,
    NeedHelp,
    get_outcome_cause,
)
from hive_subagent.core.records import RestoreResult, RunSummary, Subagent
from hive_subagent.core.run import BackingOff, MergeSpec, Waiting
from hive_subagent.core.text import format_count, format_truncated_list

MAX_RESULT_LENGTH = 4_000
MAX_ANSWER_LENGTH = 40_000
MAX_VERIFY_OUTPUT_LENGTH = 1_500
MAX_RESTORED_NAMES = 100


def omit_empty_fields[ViewT](view: ViewT) -> ViewT:
    """Return `view` without fields that are None, "" or []. False and 0 are kept."""
    fields = cast("dict[str, Any]", view)
    non_empty_fields = {
        key: value for key, value in fields.items() if value is not None and value not in ("", [])
    }
    return cast("ViewT", non_empty_fields)


def build_view(
    agent: Subagent, detail: DetailLevel = "summary", *, include_result: bool = True
) -> View:
    """Return the view of `agent`. Without `include_result`, omit its result and output texts."""
    run, location, outcome = agent.run, agent.location, agent.run.outcome
    verification = run.verification
    verify_output = verification.output if verification and include_result else ""
    retry_at = run.phase.retry_at if isinstance(run.phase, BackingOff) else None
    work = run.merge.work if run.merge else None
    view = View(
        name=agent.name,
        state=run.state,
        summary=format_summary(agent),
        task=agent.task,
        group=agent.options.group,
        cause=get_outcome_cause(outcome),
        question=outcome.question if isinstance(outcome, NeedHelp) else "",
        verified=verification.passed if verification else None,
        verify_output=verify_output[-MAX_VERIFY_OUTPUT_LENGTH:],
        checks_changed=list(run.checks_changed),
        denied=[DeniedView(tool=call.tool, input=call.input) for call in run.denied_calls],
        blocked=[
            BlockedView(what=denial.resource, option=denial.option, value=denial.value)
            for denial in run.blocked
        ],
        notes=collect_notes(agent),
        turn=work.turn if work else run.usage.turn,
        max_turns=run.spec.max_turns if has_turn_limit(run) else None,
        activity=run.activity,
        retry_at=_format_optional_timestamp(retry_at),
        project=location.project_directory,
        dir=location.working_directory,
        host=location.host,
        session_id=agent.session_id,
        cost_usd=round(agent.cost_usd, 6),
        cost_basis="unknown" if agent.is_cost_basis_unknown else None,
        started_at=format_timestamp(work.started_at if work else run.started_at),
        ended_at=_format_optional_timestamp(work.ended_at if work else run.ended_at),
        flaky_checks=list(agent.flaky_checks),
        review_of=agent.author,
    )
    if isinstance(run.phase, Waiting):
        view["waiting_for"] = list(run.phase.pending_names)
    if run.is_stalled:
        view["stalled"] = True
    if run.pending_approvals:
        approval = run.pending_approvals[0]
        view["approval"] = ApprovalView(
            request=approval.request_id, tool=approval.call.tool, input=approval.call.input
        )
    if location.worktree:
        view["branch"] = location.worktree.branch
        _add_delivery_fields(view, agent, detail, include_result)
    if include_result:
        view["check_files"] = list(agent.check_files)
    changes = agent.changes
    if location.worktree or changes.file_count or changes.commit_count or changes.refs:
        view["changes"] = ChangesView(
            base=changes.base or agent.base_commit,
            commits=changes.commit_count,
            files=changes.file_count,
            insertions=changes.insertions,
            deletions=changes.deletions,
            paths=list(changes.paths),
        )
        if changes.refs:
            view["changes"]["refs"] = list(changes.refs)
    if detail == "full":
        view["headline"] = format_headline(agent)
        view["options"] = build_options_view(agent)
        view["sandbox"] = location.sandbox
        view["billing"] = agent.billing
        run_summaries = (*agent.run_history, RunSummary.from_run(run))
        view["runs"] = [_build_run_view(run_summary) for run_summary in run_summaries]
        view["answer"] = run.answer[:MAX_ANSWER_LENGTH] if include_result else ""
    view = omit_empty_fields(view)
    if include_result and not run.is_live:
        text = run.result
        # A report is size-limited on input, so the full view can show all of it.
        is_unlimited = detail == "full" and bool(run.merge or isinstance(outcome, GoalReached))
        if text:
            view["result"] = text if is_unlimited else text[:MAX_RESULT_LENGTH]
        if len(text) > MAX_RESULT_LENGTH and not is_unlimited:
            view["truncated"] = True
        output_source = run.merge or outcome
        if isinstance(output_source, GoalReached | MergeSpec) and output_source.output is not None:
            view["output"] = output_source.output
    return view


def _add_delivery_fields(
    view: View, agent: Subagent, detail: DetailLevel, include_result: bool
) -> None:
    """Add the fields on the review, the pull request and the merge of `agent` to `view`."""
    run, outcome = agent.run, agent.run.outcome
    if review := agent.review:
        findings = review.findings if include_result else ()
        view["review"] = ReviewView(
            approved=review.approved,
            findings=[cast("FindingView", omit_empty_fields(asdict(item))) for item in findings],
        )
    if pull_request := agent.pull_request:
        view["pull_request"] = PullRequestView(
            url=pull_request.url,
            number=pull_request.number,
            state=pull_request.state,
            checks=pull_request.checks,
        )
    if isinstance(outcome, Merged):
        merged_at = format_timestamp(run.ended_at or agent.updated_at)
        view["merged"] = MergedView(into=outcome.into, commit=outcome.commit, at=merged_at)
        if outcome.resolved_paths:
            view["merged"]["resolved"] = list(outcome.resolved_paths)
        if outcome.resolution and include_result:
            max_length = None if detail == "full" else MAX_RESULT_LENGTH
            view["merged"]["resolution"] = outcome.resolution[:max_length]
    elif agent.has_branch and needs_check_consent(agent, run.merge):
        view["needs_consent"] = True
    if isinstance(outcome, Failed) and outcome.allowance:
        view["missing_consent"] = outcome.allowance


def build_wait_view(agents: Sequence[Subagent]) -> Waited:
    return Waited(
        settled=[build_view(agent) for agent in agents if agent.run.is_settled],
        pending=[agent.name for agent in agents if not agent.run.is_settled],
    )


def build_dry_run_view(
    agent: Subagent, claude_path: str, is_trusted: bool, project_defaults: list[str]
) -> DryRun:
    """Describe the launch of `agent`. `project_defaults` names the options set by `projects`."""
    location, spec, worktree = agent.location, agent.run.spec, agent.location.worktree
    limits = {key: getattr(spec, key) for key in ("max_turns", "max_cost_usd", "timeout_s")}
    return omit_empty_fields(
        DryRun(
            dry_run=True,
            name=agent.name,
            dir=location.working_directory,
            host=location.host,
            claude=claude_path,
            model=agent.options.model or "Claude Code's default",
            sandbox=location.sandbox,
            trusted=is_trusted,
            permission_mode=agent.options.permission_mode,
            branch=worktree.branch if worktree else "",
            base=worktree.base if worktree else "",
            options=build_options_view(agent),
            project_defaults=project_defaults,
            limits=omit_empty_fields(limits),
            notes=collect_notes(agent),
        )
    )


def build_restore_view(agent: Subagent, result: RestoreResult, *, is_dry_run: bool) -> Restoration:
    written, deleted, refs = result.written, result.deleted, result.refs
    summary = "No file or ref differed from the checkpoint."
    restored = f"{format_count(len(written), 'file')} and {format_count(len(refs), 'ref')}"
    new_files = format_count(len(deleted), "new file")
    if is_dry_run and (written or deleted or refs):
        summary = f"Would restore {restored}, and delete {new_files}."
    elif written or deleted or refs:
        summary = (
            f"Restored {restored}, and deleted {new_files};"
            " restore with undo recovers what that overwrote."
        )
    if result.skipped:
        skipped_paths = format_truncated_list(result.skipped)
        summary += f" Skipped, as a program has them open: {skipped_paths}."
    if result.discarded:
        summary += f" Discarded permanently: {format_truncated_list(result.discarded)}."
    view = Restoration(
        name=agent.name,
        summary=summary,
        written=len(written),
        deleted=len(deleted),
        paths=sorted((*written, *deleted))[:MAX_RESTORED_NAMES],
        refs=list(refs[:MAX_RESTORED_NAMES]),
    )
    if deleted:
        view["deleted_paths"] = sorted(deleted)[:MAX_RESTORED_NAMES]
    if result.state:
        view["state"] = result.state
    if result.skipped:
        view["skipped"] = list(result.skipped[:MAX_RESTORED_NAMES])
    if result.discarded:
        view["discarded"] = list(result.discarded[:MAX_RESTORED_NAMES])
    return view


def build_options_view(agent: Subagent) -> dict[str, Any]:
    spec = agent.run.spec
    explicit_options = agent.options.model_dump(mode="json", exclude_defaults=True)
    return omit_empty_fields(
        {
            **explicit_options,
            "permission_mode": agent.options.permission_mode,
            "env": sorted(agent.options.env),  # only the names: values may be secret
            "goal": spec.goal,
            "verify": spec.verify,
            "max_cost_usd": spec.max_cost_usd,
            "timeout_s": spec.timeout_s,
        }
    )


def collect_notes(agent: Subagent) -> list[str]:
    """Return the stored notes of `agent`, and warnings derived from its record."""
    notes = [*agent.location.notes, *agent.run.notes]
    sandbox, verification = agent.location.sandbox, agent.run.verification
    if agent.run.is_base_failing and not (verification and verification.passed):
        notes.append(
            f"verify fails on its base commit {agent.base_commit[:12]} by itself, without any of"
            " its work. That is no error if its task is to fix it."
        )
    if agent.options.permission_mode == "bypassPermissions":
        notes.append("bypassPermissions: it needs no approval and can leave its directory.")
    elif sandbox == "off":
        notes.append(
            "The sandbox is off: commands need approval; they, setup and verify run unsandboxed."
        )
    elif sandbox == "unavailable":
        notes.append(
            "No sandbox works here: commands need approval, as do setup and verify, and then run"
            " unsandboxed. `hive-subagent doctor` explains how to fix that."
        )
    if agent.is_cost_basis_unknown:
        notes.append("Claude Code has no price for its model, so cost_usd is a guess.")
    if agent.is_recovered:
        notes.append("Its record was lost, and its options with it: each change needs approval.")
    return notes


def _build_run_view(run: RunSummary) -> RunView:
    return omit_empty_fields(
        RunView(
            started_at=format_timestamp(run.started_at),
            ended_at=_format_optional_timestamp(run.ended_at),
            state=run.state,
            cause=run.cause,
            turns=run.turn_count,
            cost_usd=round(run.cost_usd, 6),
        )
    )


def _format_optional_timestamp(timestamp: float | None) -> str | None:
    return None if timestamp is None else format_timestamp(timestamp)
