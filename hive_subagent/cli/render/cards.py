"""Render one subagent as a card of labelled rows."""

import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from hive_subagent.cli.render import styles, terminal, values
from hive_subagent.cli.render.terminal import escape_text, render_hanging_indent
from hive_subagent.core.text import format_count

if TYPE_CHECKING:
    from hive_subagent.api.responses import DryRun, RunView, View

LabeledRow = tuple[str, str]
_STYLE_BY_LABEL = {"question": "bold", "approval": "bold", "denied": "red", "note": "yellow"}


def print_view(view: View, as_json: bool) -> None:
    if as_json:
        terminal.print_json(view)
    else:
        terminal.print_lines(render_card(view))


def print_views(views: Iterable[View]) -> None:
    for index, view in enumerate(views):
        terminal.print_lines([Text(), *render_card(view)] if index else render_card(view))


def render_card(view: View) -> list[Text]:
    state = view["state"]
    turn, elapsed = values.format_turn(view), values.format_elapsed_time(view)
    statistics = f"turn {turn}, {elapsed}, {values.format_view_cost(view)}"
    header = [
        escape_text(view["name"], "bold"),
        escape_text(state, styles.get_view_style(view)),
        escape_text(statistics, "dim"),
    ]
    return [
        Text("  ").join(header),
        *render_hanging_indent(Text("  "), escape_text(view["summary"])),
        *render_labeled_rows(
            [*_get_result_rows(view), *_get_location_rows(view), *_get_detail_rows(view)]
        ),
        *(
            Text.assemble("  ", escape_text(f"$ {command}", "dim"))
            for command in _get_suggested_commands(view)
        ),
    ]


def render_dry_run(plan: DryRun) -> list[Text]:
    def format_item(value: object) -> str:
        if isinstance(value, dict):
            return values.format_fields(value)
        return values.format_value(value)

    omitted_keys = ("dry_run", "name", "notes")
    rows = [(key, format_item(value)) for key, value in plan.items() if key not in omitted_keys]
    rows += [("note", note) for note in plan.get("notes", [])]
    return [
        escape_text(f"{plan['name']} would start like this:", "bold"),
        *render_labeled_rows(rows),
    ]


def render_labeled_rows(rows: Iterable[LabeledRow]) -> Iterator[Text]:
    nonempty_rows = [(label, text) for label, text in rows if text]
    width = max((len(label) for label, _ in nonempty_rows), default=0)
    for label, text in nonempty_rows:
        yield from render_hanging_indent(
            escape_text(f"  {label:{width}}  ", "dim"),
            escape_text(text, _STYLE_BY_LABEL.get(label, "")),
        )


def _get_result_rows(view: View) -> Iterator[LabeledRow]:
    yield "activity", view.get("activity", "")
    yield "waiting for", ", ".join(view.get("waiting_for", []))
    yield "question", view.get("question", "")
    if approval := view.get("approval"):
        yield "approval", f"{approval['tool']}\n{values.format_fields(approval['input'])}"
    result, answer = view.get("result", ""), view.get("answer", "")
    if answer.startswith(result):  # `result` is a truncated copy of `answer`
        yield "result", answer
    else:
        yield "result", result + (" […]" if view.get("truncated") else "")
        yield "answer", answer
    if "output" in view:
        yield "output", values.format_value(view["output"])
    if "verified" in view:
        yield "verify", "passed" if view["verified"] else "failed"
    yield "check changed", ", ".join(view.get("checks_changed", []))
    if view.get("check_files") != view.get("checks_changed"):
        yield "check files", ", ".join(view.get("check_files", []))
    yield "flaky", "\n".join(view.get("flaky_checks", []))
    yield "its output", view.get("verify_output", "").rstrip()
    yield from _get_delivery_rows(view)
    for denied in view.get("denied", []):
        yield "denied", values.format_tool_call(denied["tool"], denied["input"])
    for blocked in view.get("blocked", []):
        flag = f"--{blocked['option'].replace('_', '-')}"
        yield "blocked", f"{blocked['what']}; continue {flag} allows it"
    for note in view.get("notes", []):
        yield "note", note


def _get_delivery_rows(view: View) -> Iterator[LabeledRow]:
    if review := view.get("review"):
        verdict = "approved" if review["approved"] else "rejected"
        yield "review", "\n".join([verdict, *map(values.format_finding, review["findings"])])
    if pull_request := view.get("pull_request"):
        yield "pull request", values.format_pull_request(pull_request)
    if allowance := view.get("missing_consent"):
        # This is no command to copy, since the view lacks that merge's `into` and other options.
        yield "consent", f"repeat its merge with --allow {allowance}"
    if merged := view.get("merged"):
        yield "merged at", f"{values.parse_local_time(merged['at']):%Y-%m-%d %H:%M:%S}"
        yield "resolved", ", ".join(merged.get("resolved", []))
        yield "resolution", merged.get("resolution", "").rstrip()


def _get_location_rows(view: View) -> Iterator[LabeledRow]:
    yield "task", view.get("task", "")
    yield "group", view.get("group") or ""
    yield "project", view["project"] if view["project"] != view["dir"] else ""
    yield "branch", view.get("branch", "")
    if (changes := view.get("changes")) and changes["files"]:
        commits = format_count(changes["commits"], "commit")
        yield (
            "changes",
            f"{commits}, {values.format_changes(changes)}: {', '.join(changes['paths'])}",
        )
    yield "dir", view["dir"]
    yield "host", view.get("host") or ""


def _get_detail_rows(view: View) -> Iterator[LabeledRow]:
    if "runs" in view:
        yield "session", view["session_id"]
        yield "sandbox", view["sandbox"]
        yield "billing", view.get("billing", "")
        yield "options", values.format_fields(view["options"])
        yield "runs", "\n".join(map(_format_run, view["runs"]))


def _format_run(run: RunView) -> str:
    state = f"{run['state']} ({run['cause']})" if "cause" in run else run["state"]
    return (
        f"{values.parse_local_time(run['started_at']):%Y-%m-%d %H:%M:%S}  {state},"
        f" {format_count(run['turns'], 'turn')}, {values.format_elapsed_time(run)},"
        f" {values.format_cost(run['cost_usd'])}"
    )


def _get_suggested_commands(view: View) -> Iterator[str]:
    """Yield commands to copy. They are printed unwrapped, so that each pastes as one line."""
    name = view["name"]
    if approval := view.get("approval"):
        for flag in ("--allow", "--deny"):
            yield shlex.join(["hive-subagent", "approve", name, approval["request"], flag])
    if view["state"] == "need_help":
        yield f"hive-subagent continue {name} ANSWER"
    if view.get("checks_changed"):
        yield f"hive-subagent diff {name}"
    if view.get("needs_consent") and "missing_consent" not in view:
        yield f"hive-subagent merge {name} --allow check_changes"
    if view.get("truncated") and "runs" not in view:
        yield f"hive-subagent status {name} --full"
