"""The demo's parent. It submits the backlog, answers its question, and prints the events."""

import json
from collections.abc import Iterator
from pathlib import Path

from hive_subagent.api.log import Entry
from hive_subagent.api.responses import View
from hive_subagent.cli.commands.demo import scenario
from hive_subagent.cli.render import styles, terminal, values
from hive_subagent.cli.render.report import format_report
from hive_subagent.cli.render.terminal import escape_text, render_hanging_indent
from hive_subagent.client import Client
from hive_subagent.client.options import StartOptions
from hive_subagent.core import states
from hive_subagent.testing import Rig, Stall

_PARENT_LABEL = "parent"
_TASK_NAMES = [task.name for task in scenario.TASKS]
_COLOR_BY_NAME = dict(
    zip(_TASK_NAMES, ("cyan", "magenta", "blue", "yellow", "bright_green"), strict=True)
)


def run_scenario(rig: Rig, pace_s: float) -> None:
    steps_by_marker = {task.prompt: task.steps for task in scenario.TASKS}
    steps_by_marker[scenario.REVIEW_INSTRUCTIONS] = scenario.REVIEWER_STEPS
    for marker, steps in steps_by_marker.items():
        paced_steps = (Stall(step, seconds=pace_s) for step in steps)
        rig.api.script(marker, *paced_steps, then=rig.api.default_step)
    client = Client(rig.home.path)
    with client.open_event_stream() as events:
        _submit_tasks(client, rig)
        _supervise_subagents(client, events)
    _check_history(rig)
    terminal.print_text(f"\n{format_report(client.get_report(scenario.GROUP))}\n")
    terminal.print_text("The costs are computed by claude from the scripted token counts.", "dim")


def _submit_tasks(client: Client, rig: Rig) -> None:
    base = rig.run_git("rev-parse", "HEAD")  # so that the conflict does not depend on timing
    for task in scenario.TASKS:
        options = StartOptions(after=task.after) if task.after else StartOptions(base=base)
        if task.review:
            options["review"] = task.review
        options |= {"group": scenario.GROUP, "group_budget_usd": 5, "worktree": True}
        options |= {"verify": scenario.VERIFY_COMMAND, "auto_merge": True}
        client.start_subagent(task.name, task.prompt, rig.folder, **options)
        _print_event(_PARENT_LABEL, f"starts {task.name}: {task.prompt}")


def _supervise_subagents(client: Client, events: Iterator[Entry]) -> None:
    """Respond to `events` until every subagent has merged."""
    unmerged_names = set(_TASK_NAMES)
    while unmerged_names:
        entry = next(events)
        if entry["name"] not in _TASK_NAMES:  # a reviewer, or started from the dashboard
            continue
        if not (view := entry.get("view")):
            _print_log_entry(entry)
            continue
        _handle_state_change(client, view)
        if view["state"] == "merged":
            unmerged_names.discard(view["name"])


def _check_history(rig: Rig) -> None:
    """Run the verify command on each first-parent commit of main, in a separate clone."""
    clone_directory = rig.root / "ci"
    rig.run_git("clone", "--quiet", ".", str(clone_directory))
    _print_event(
        _PARENT_LABEL, f"runs `{scenario.VERIFY_COMMAND}` on each commit that main has been at:"
    )
    for line in rig.run_git("log", "--first-parent", "--reverse", "--format=%h %s").splitlines():
        rig.run_git("checkout", "--quiet", line.split()[0], cwd=clone_directory)
        if (result := rig.run_command(scenario.VERIFY_COMMAND.split(), clone_directory)).returncode:
            raise RuntimeError(f"{line} fails its check. {result.stdout}")
        _print_event("", f"ok {line}", "green")


def _handle_state_change(client: Client, view: View) -> None:
    name, state = view["name"], view["state"]
    style = styles.get_state_style(state)
    if state == "need_help":
        _print_event(name, f"asks: {view['question']}", style)
        client.continue_subagent(name, scenario.PARENT_ANSWER)
        _print_event(_PARENT_LABEL, f"answers {name}: {scenario.PARENT_ANSWER}")
    elif approval := view.get("approval"):
        tool_call = values.format_tool_call(approval["tool"], approval["input"])
        _print_event(name, f"requests approval for {tool_call}", style)
        client.decide_approval(name, approval["request"], allow=True)
        _print_event(_PARENT_LABEL, f"allows that. {' '.join(view.get('notes', []))}")
    elif state == "waiting":
        _print_event(name, f"waits for {', '.join(view['waiting_for'])}", style)
    elif merged := view.get("merged"):
        _print_event(name, f"merged into {merged['into']} as {merged['commit'][:7]}", style)
    elif state not in states.LIVE_STATES:
        raise RuntimeError(f"{name} ended in an unexpected state. {view['summary']}")


def _print_log_entry(entry: Entry) -> None:
    name, text = entry["name"], entry["text"]
    match entry["kind"], entry.get("tool", ""):
        case "verify", _:
            style = "bold red" if entry.get("error") else "green"
            _print_event(name, f"verify {': '.join(text.splitlines())}", style)
        case "notice", _ if text.startswith(("review: ", "merge: conflicts")):
            _print_event(name, text.rstrip(), "bold yellow")
        case "result", _ if entry.get("error"):
            _print_event(name, text, "red")
        case "tool", "mcp__hive__goal_reached":
            _print_event(name, "claims that its goal is reached")
        case "tool", "Read" | "Write" | "Edit" as tool:
            _print_event(name, f"{tool}: {Path(json.loads(text)['file_path']).name}", "dim")
        case "tool", "Bash":
            _print_event(name, values.format_tool_call("Bash", json.loads(text)), "dim")


def _print_event(speaker: str, text: str, style: str = "") -> None:
    label = escape_text(f"{speaker:11}", f"bold {_COLOR_BY_NAME.get(speaker, '')}")
    terminal.print_lines(render_hanging_indent(label, escape_text(text, style)))
