"""The response of `report`: the account of a group."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, Required, TypedDict

from hive_subagent.api import responses, views
from hive_subagent.api.summaries import format_headline, format_timestamp
from hive_subagent.core import outcomes
from hive_subagent.core.field_types import Allowance
from hive_subagent.core.records import Budget, Subagent
from hive_subagent.core.run import Waiting
from hive_subagent.core.states import INPUT_REQUIRED_STATES, SUCCESS_STATES, State
from hive_subagent.core.text import truncate_middle

MAX_LISTED_DEPENDENTS = 50
MAX_TEXT_LENGTH = 1_500

_Section = Literal["needs_you", "landed", "not_landed", "in_progress"]
# `continue` cannot fix a failure with one of these causes.
_PERMANENT_CAUSES = frozenset({"model", "refusal", "context", "expired"})


class TaskReport(TypedDict, total=False):
    """A member of the group. Empty fields are left out."""

    name: Required[str]
    task: str
    state: Required[State]
    summary: Required[str]  # the daemon's account of its state
    cost_usd: Required[float]
    after: list[str]
    command: str  # the shell command that answers it; an upper-case word is a placeholder
    holds_up: list[str]  # the first tasks that wait for it, directly or not
    question: str
    approval: responses.ApprovalView | None
    result: str  # the subagent's own account of its work
    verify_output: str
    review: responses.ReviewView | None
    pull_request: responses.PullRequestView | None
    commit: str
    into: str
    changes: responses.ChangesView | None
    resolved: list[str]  # the files in which it resolved conflicts
    check_files: list[str]  # the files of the check that it changed
    flaky_checks: list[str]
    duration_s: float | None  # of its latest work, once that has ended


class Report(TypedDict, total=False):
    """Each member of the group is in exactly one of the four lists.

    `landed` also has the successes that left nothing to merge, which have no `commit`. A success
    with an unmerged branch is in `needs_you`. A task that another holds up is in `not_landed`.
    """

    group: Required[str]
    needs_you: Required[list[TaskReport]]
    landed: Required[list[TaskReport]]
    not_landed: Required[list[TaskReport]]
    in_progress: Required[list[TaskReport]]
    flakes: Required[list[str]]  # the commands that failed on a merge, and passed on a retry
    cost_usd: Required[float]  # includes removed members
    budget_usd: float
    started_at: str
    ended_at: str  # absent while a task is in progress


def build_report(group: str, agents: Sequence[Subagent], budget: Budget) -> Report:
    """Return the report on `agents`, the members of `group`, which has spent `budget`."""
    report = Report(
        group=group,
        needs_you=[],
        landed=[],
        not_landed=[],
        in_progress=[],
        flakes=sorted({command for agent in agents for command in agent.flaky_checks}),
        cost_usd=round(budget.cost_usd, 6),
    )
    dependents_by_name = defaultdict[str, list[str]](list)
    for agent in agents:
        if isinstance(agent.run.phase, Waiting):
            for name in agent.run.phase.pending_names:
                dependents_by_name[name].append(agent.name)
    # Ended runs sort by time, so that `landed` is in the order of the target's history.
    for agent in sorted(agents, key=lambda agent: agent.run.ended_at or agent.created_at):
        view = views.build_view(agent)
        task, section = _build_task_report(agent, view), _select_section(agent)
        if section in ("needs_you", "not_landed") and agent.run.state != "waiting":
            task["command"] = shlex.join(_build_command(agent, view))
            task["holds_up"] = _list_dependents(agent.name, dependents_by_name)
        report[section].append(views.omit_empty_fields(task))
    report["needs_you"].sort(key=lambda task: task["state"] not in INPUT_REQUIRED_STATES)
    if budget.limit_usd is not None:
        report["budget_usd"] = budget.limit_usd
    if agents:
        started_at = min(agent.created_at or agent.run.started_at for agent in agents)
        report["started_at"] = format_timestamp(started_at)
        if not report["in_progress"]:
            ended_at = max(agent.run.ended_at or agent.updated_at for agent in agents)
            report["ended_at"] = format_timestamp(ended_at)
    return report


def _select_section(agent: Subagent) -> _Section:
    run, outcome = agent.run, agent.run.outcome
    if not run.is_settled:
        return "in_progress"
    if run.state == "waiting":
        return "not_landed"
    if run.state in SUCCESS_STATES:
        has_unmerged_work = (
            run.state != "merged" and agent.has_branch and agent.changes.commit_count
        )
        return "needs_you" if has_unmerged_work else "landed"
    lacks_consent = isinstance(outcome, outcomes.Failed) and outcome.allowance
    return "needs_you" if run.is_live or run.state == "need_help" or lacks_consent else "not_landed"


def _build_task_report(agent: Subagent, view: responses.View) -> TaskReport:
    run = agent.run
    work = run.merge.work if run.merge else None
    times = work or run
    result = (run.merge.work_report or run.result) if run.merge else view.get("result", "")
    task = TaskReport(
        name=agent.name,
        task=agent.task,
        state=run.state,
        summary=format_headline(agent),
        cost_usd=view["cost_usd"],
        after=list(agent.options.after),
        question=view.get("question", ""),
        approval=view.get("approval"),
        result=truncate_middle(result, MAX_TEXT_LENGTH),
        verify_output=view.get("verify_output", ""),
        review=view.get("review"),
        pull_request=view.get("pull_request"),
        changes=view.get("changes") if agent.changes.file_count else None,
        check_files=list(dict.fromkeys((*run.checks_changed, *agent.check_files))),
        flaky_checks=list(agent.flaky_checks),
        duration_s=round(times.ended_at - times.started_at, 3) if times.ended_at else None,
    )
    if isinstance(outcome := run.outcome, outcomes.Merged) and agent.changes.commit_count:
        task["commit"], task["into"] = outcome.commit, outcome.into
        task["resolved"] = list(outcome.resolved_paths)
    return task


def _build_command(agent: Subagent, view: responses.View) -> list[str]:
    """Return the command that unblocks the settled `agent`, or that shows what blocks it."""
    name, run = agent.name, agent.run
    continue_command = ["hive-subagent", "continue", name]
    if approval := view.get("approval"):
        return ["hive-subagent", "approve", name, approval["request"], "--allow"]
    match run.outcome:
        case None if run.merge and run.is_merge_pending:
            return ["git", "-C", run.merge.target.checkout, "status"]
        case None:
            return ["hive-subagent", "status", name]
        case outcomes.NeedHelp():
            return [*continue_command, "ANSWER"]
        case outcomes.Done() | outcomes.GoalReached():
            return _build_merge_command(
                agent, "check_changes" if view.get("needs_consent") else None
            )
        case outcomes.Failed(cause, allowance=allowance) if allowance or (
            run.merge and cause in ("merge", "target", "forge")
        ):
            return _build_merge_command(agent, allowance)
        case outcomes.Failed(cause) if cause in _PERMANENT_CAUSES:
            return ["hive-subagent", "log", name]
        case outcomes.OverBudget("group_budget_usd"):
            return [*continue_command, "PROMPT", "--group-budget-usd", "USD"]
        case outcomes.Interrupted() if run.merge and run.merge.is_finished:
            return _build_merge_command(agent, None)
        case _:
            return [*continue_command, "PROMPT"]


def _build_merge_command(agent: Subagent, allowance: Allowance | None) -> list[str]:
    """Return the command that repeats the latest merge of `agent`, if any, with `allowance`."""
    command = ["hive-subagent", "merge", agent.name]
    allowances = [allowance] if allowance else []
    if merge := agent.run.merge:
        allowances += merge.allow
        if merge.target != agent.merge_target:
            command.append(f"--into={merge.target.branch}")
        if merge.message:
            command.append(f"--message={merge.message}")
        for flag, value, default in (
            ("squash", merge.squash, agent.options.squash),
            ("pull-request", merge.pull_request, agent.options.pull_request),
        ):
            if value != default:
                command.append(f"--{flag}" if value else f"--no-{flag}")
    for name in dict.fromkeys(allowances):
        command += ("--allow", name)
    return command


def _list_dependents(name: str, dependents_by_name: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the tasks that wait for `name`, nearest first, up to MAX_LISTED_DEPENDENTS."""
    names = [name]
    for dependency in names:  # also visits the names that the loop appends
        for dependent in dependents_by_name.get(dependency, ()):
            if len(names) > MAX_LISTED_DEPENDENTS:
                return names[1:]
            if dependent not in names:
                names.append(dependent)
    return names[1:]
