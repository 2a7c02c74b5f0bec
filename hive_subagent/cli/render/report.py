"""Render a report as Markdown.

Text that a subagent can influence goes in a code span or a code block. No renderer makes a link, a
mention or HTML of it there, and it stays readable as plain text.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hive_subagent.cli.render import values
from hive_subagent.cli.render.terminal import escape_text
from hive_subagent.core.text import format_truncated_list

if TYPE_CHECKING:
    from hive_subagent.api.reports import Report, TaskReport

_MAX_LISTED_NAMES = 10


def format_report(report: Report) -> str:
    """Return `report` as Markdown, with control characters escaped."""
    sections = {
        "Needs you": report["needs_you"],
        "Landed": [task for task in report["landed"] if "commit" in task],
        "Finished with nothing to merge": [
            task for task in report["landed"] if "commit" not in task
        ],
        "Not landed": report["not_landed"],
        "In progress": report["in_progress"],
    }
    counts = [f"{title}: {len(tasks)}." for title, tasks in sections.items() if tasks]
    blocks = [f"# Report on {_format_code(report['group'])}", " ".join(counts)]
    for title, tasks in sections.items():
        if tasks:
            blocks += (f"## {title}", *map(_format_task, tasks))
    if report["flakes"]:
        items = "\n".join(f"- {_format_code(command)}" for command in report["flakes"])
        blocks += ("## Flakes", "These checks failed on a merge, and passed on a retry:", items)
    blocks += ("## Time and cost", _format_totals(report))
    return escape_text("\n\n".join(filter(None, blocks))).plain


def _format_task(task: TaskReport) -> str:
    """Return the list item of `task`."""
    facts: list[str] = [task["state"]]
    if commit := task.get("commit"):
        facts = [f"{commit[:12]} on {_format_code(task['into'])}"]
    if changes := task.get("changes"):
        facts.append(values.format_changes(changes))
    if duration_s := task.get("duration_s"):
        facts.append(values.format_duration(duration_s))
    facts.append(values.format_cost(task["cost_usd"]))
    lines = [f"- **{_format_code(task['name'])}**: {', '.join(facts)}", *_format_details(task)]
    return "\n".join(lines).replace("\n", "\n  ")


def _format_details(task: TaskReport) -> Iterator[str]:
    yield from _format_field("Task", task.get("task"))
    yield from _format_field("Question", task.get("question"))
    if "commit" not in task and "question" not in task:
        yield from _format_field("Status", task["summary"])
    if "question" not in task:
        yield from _format_field("Its summary", task.get("result"))
    if approval := task.get("approval"):
        arguments = values.format_fields(approval["input"])
        yield from _format_field("Request", f"{approval['tool']}\n{arguments}")
    yield from _format_field("Output of verify", task.get("verify_output"))
    if review := task.get("review"):
        yield f"- Review: {'approved' if review['approved'] else 'rejected'}"
        for finding in review["findings"]:
            yield from _format_field("Finding", values.format_finding(finding))
    if pull_request := task.get("pull_request"):
        yield from _format_field("Pull request", values.format_pull_request(pull_request))
    yield from _format_names("Conflicts resolved", task.get("resolved", ()))
    yield from _format_names("Checks changed", task.get("check_files", ()))
    yield from _format_names("Flaky", task.get("flaky_checks", ()))
    yield from _format_names("Holds up", task.get("holds_up", ()))
    yield from _format_field("Next", task.get("command"))


def _format_totals(report: Report) -> str:
    text = f"Cost: {values.format_spending(report)}."
    if "started_at" in report:
        suffix = "" if "ended_at" in report else " so far"
        start_time = f"{values.parse_local_time(report['started_at']):%Y-%m-%d %H:%M}"
        text = f"Time: {values.format_elapsed_time(report)}{suffix}, from {start_time}. {text}"
    return text


def _format_names(label: str, names: Iterable[str]) -> Iterator[str]:
    if spans := list(map(_format_code, names)):
        yield f"- {label}: {format_truncated_list(spans, _MAX_LISTED_NAMES)}"


def _format_field(label: str, text: str | None) -> Iterator[str]:
    if not (text := (text or "").strip()):
        return
    if "\n" not in text:
        yield f"- {label}: {_format_code(text)}"
        return
    fence = _build_fence(text, min_length=3)
    yield "\n  ".join([f"- {label}:", fence, *text.split("\n"), fence])


def _format_code(text: str) -> str:
    """Return `text` as a code span on one line."""
    fence, text = _build_fence(text, min_length=1), text.replace("\r\n", "\n").replace("\n", "\\n")
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _build_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
