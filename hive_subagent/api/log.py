"""The lines that an event adds to a subagent's log."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from hive_subagent.api.responses import ChangesView, View
from hive_subagent.api.summaries import format_headline
from hive_subagent.api.views import build_view
from hive_subagent.core import events, prompts
from hive_subagent.core.records import Review, Subagent
from hive_subagent.core.text import format_count, format_truncated_list

MAX_ENTRY_LENGTH = 16_000
MAX_PAGE_LENGTH = 48_000

LogKind = Literal[
    "prompt",  # from the parent
    "daemon",  # a prompt that the daemon generated
    "text",
    "tool",
    "result",
    "notice",
    "approval",
    "setup",
    "verify",
    "state",
    "removed",
]


@dataclass(frozen=True, slots=True)
class LogLine:
    kind: LogKind
    text: str
    data: dict[str, Any] = field(default_factory=dict)


class Entry(TypedDict):
    """A line as callers see it. `continues` marks a text that goes on in the next entry."""

    seq: int
    at: str
    kind: LogKind
    text: str
    tool: NotRequired[str]
    error: NotRequired[bool]
    nested: NotRequired[bool]
    continues: NotRequired[bool]
    withdrawn: NotRequired[bool]  # a prompt that the model never saw
    withdraws: NotRequired[int]  # on a withdrawal notice: the number of prompts withdrawn
    restored: NotRequired[bool]  # on a restore notice
    changes: NotRequired[ChangesView | None]  # on a restore notice: the remaining changes
    state: NotRequired[str]
    name: NotRequired[str]  # in the event stream
    view: NotRequired[View]  # in the event stream, with each change of state
    headline: NotRequired[str]  # sent together with `view`


class Page(TypedDict):
    """`cursor` reads on from here, and `more` says there is more already. `older` reads back."""

    name: str
    entries: list[Entry]
    cursor: int
    more: NotRequired[bool]
    older: NotRequired[int]


def build_log_lines(before: Subagent, event: events.Event, after: Subagent) -> list[LogLine]:
    """Return the log lines for `event`, which changed the record from `before` to `after`."""
    lines = list(_format_event(event))
    if after.message_count > before.message_count and not after.run.inbox[-1].from_parent:
        lines.append(LogLine("daemon", after.run.inbox[-1].text))
    if not after.run.is_live and (
        withdrawn_count := _count_undelivered_prompts(before) - _count_undelivered_prompts(after)
    ):
        count_text = format_count(withdrawn_count, "message")
        text = f"Withdrawn before the model saw it: {count_text} of the parent's."
        lines.append(LogLine("notice", text, {"withdraws": withdrawn_count}))
    if isinstance(event, events.DirectoryRestored):
        changes = build_view(after).get("changes")
        lines.append(LogLine("notice", event.summary, {"restored": True, "changes": changes}))
    if _get_state_key(before) != _get_state_key(after):
        view = build_view(after)
        data = {"state": view["state"], "view": view, "headline": format_headline(after)}
        lines.append(LogLine("state", view["summary"], data))
    return [part for line in lines for part in _split_line(line)]


def _count_undelivered_prompts(agent: Subagent) -> int:
    return sum(message.undelivered_prompt_count for message in agent.run.inbox)


def _get_state_key(agent: Subagent) -> tuple[object, ...]:
    """Return the state, whether it is stalled, and its first request id. A change is logged."""
    run = agent.run
    return run.state, run.is_stalled, [item.request_id for item in run.pending_approvals[:1]]


def _format_event(event: events.Event) -> Iterator[LogLine]:
    match event:
        case events.PromptSubmitted():
            yield LogLine("prompt", event.text)
        case events.OutputLogged():
            flags = {key: getattr(event, key) for key in ("tool", "error", "nested", "continues")}
            data = {key: value for key, value in flags.items() if value}
            yield LogLine(event.kind, event.text, data)
        case events.ApprovalDecided():
            decision = "allowed" if event.allow else "refused"
            yield LogLine("approval", f"{decision}: {event.reason}" if event.reason else decision)
        case events.CommandEnded():
            data = {} if event.exit_code == 0 else {"error": True}
            text = f"{prompts.format_exit_status(event.exit_code)}\n{event.output_tail}"
            yield LogLine(event.purpose, text.rstrip(), data)
        case events.MergeRequested():
            yield LogLine("notice", f"merge: asked for, into {event.target.branch}")
        case events.CandidateBuilt(candidate):
            names = format_truncated_list(list(candidate.tips))
            text = (
                f"merge: checking {candidate.commit[:12]}, with {names} on {candidate.parent[:12]}"
            )
            yield LogLine("notice", text)
        case events.CandidatePassed():
            yield from _format_event(event.verification) if event.verification else ()
            retries = f", {format_count(len(event.flaky_checks), 'check')} only on a retry"
            yield LogLine("notice", f"merge: passed{retries if event.flaky_checks else ''}")
        case events.MergeRequeued():
            yield LogLine("notice", f"merge: queued again, as {event.reason}")
        case events.MergeBlocked() if event.verification:
            yield from _format_event(event.verification)
        case events.BaseCheckFailed(result):
            text = prompts.format_command_result(result.exit_code, result.output_tail)
            yield LogLine("notice", f"base: verify {text}")
        case events.DependenciesMet():
            yield LogLine("daemon", event.preamble)
        case events.ReviewEnded(Review() as review):
            verdict = "approved" if review.approved else "rejected"
            text = f"review: {verdict} {review.commit[:12]}\n{prompts.format_findings(review)}"
            yield LogLine("notice", text.rstrip())
        case events.WorkspaceUpdated(conflicts=conflicts) if conflicts:
            yield LogLine("notice", f"merge: conflicts in {format_truncated_list(conflicts)}")
        case events.CommitAttempted(commit_error=commit_error) if commit_error:
            yield LogLine("notice", f"commit: {commit_error.message}", {"error": True})
        case events.ErrorOccurred():
            yield LogLine("notice", f"{event.cause}: {event.detail}", {"error": True})


def _split_line(line: LogLine) -> Iterator[LogLine]:
    offsets = range(0, len(line.text) or 1, MAX_ENTRY_LENGTH)
    for offset in offsets:
        data = line.data if offset == offsets[-1] else {**line.data, "continues": True}
        yield LogLine(line.kind, line.text[offset : offset + MAX_ENTRY_LENGTH], data)
