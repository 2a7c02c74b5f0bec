"""Format the values of a view for display."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from hive_subagent.core.text import format_count

if TYPE_CHECKING:
    from hive_subagent.api.reports import Report
    from hive_subagent.api.responses import (
        ChangesView,
        FindingView,
        PullRequestView,
        RunView,
        Spending,
        View,
    )


def format_cost(usd: float) -> str:
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:.2f}"


def format_spending(spending: Spending | Report) -> str:
    budget = f" of {format_cost(spending['budget_usd'])}" if "budget_usd" in spending else ""
    return format_cost(spending["cost_usd"]) + budget


def format_view_cost(view: View) -> str:
    """Format the `cost_usd` of `view`, prefixed with `~` if a model's price was estimated."""
    return ("~" if view.get("cost_basis") == "unknown" else "") + format_cost(view["cost_usd"])


def parse_local_time(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp).astimezone()


def format_elapsed_time(run: View | RunView | Report) -> str:
    end = parse_local_time(ended_at) if (ended_at := run.get("ended_at")) else datetime.now(UTC)
    return format_duration((end - parse_local_time(run["started_at"])).total_seconds())


def format_duration(duration_s: float) -> str:
    seconds = max(0, int(duration_s))
    minutes, hours = seconds // 60, seconds // 3600
    if hours:
        return f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{seconds % 60:02}s" if minutes else f"{seconds}s"


def format_turn(view: View) -> str:
    return f"{view['turn']}/{view['max_turns']}" if "max_turns" in view else str(view["turn"])


def format_changes(changes: ChangesView) -> str:
    return (
        f"{format_count(changes['files'], 'file')} +{changes['insertions']} -{changes['deletions']}"
    )


def format_finding(finding: FindingView) -> str:
    location = ":".join(str(part) for part in (finding.get("path"), finding.get("line")) if part)
    return f"{location}: {finding['message']}" if location else finding["message"]


def format_pull_request(pull_request: PullRequestView) -> str:
    return f"{pull_request['url']} ({pull_request['state']}, checks {pull_request['checks']})"


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_fields(fields: Mapping[str, Any]) -> str:
    """Format `fields` one per line. Continuation lines are indented, so none can forge a field."""
    return "\n".join(
        f"{key}: {format_value(value)}".replace("\n", "\n  ") for key, value in fields.items()
    )


def format_tool_call(tool: str, tool_input: Mapping[str, Any]) -> str:
    """Format `tool` with the first value of `tool_input`, which is the command or the path."""
    return f"{tool}: {format_value(next(iter(tool_input.values())))}" if tool_input else tool
