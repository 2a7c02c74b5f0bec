"""The terminal style of each state."""

from typing import TYPE_CHECKING

from hive_subagent.core.states import INPUT_REQUIRED_STATES, LIVE_STATES, SUCCESS_STATES

if TYPE_CHECKING:
    from hive_subagent.api.responses import View


def get_view_style(view: View) -> str:
    needs_user = view.get("stalled") or view.get("needs_consent")
    return "yellow" if needs_user else get_state_style(view["state"])


def get_state_style(state: str) -> str:
    if state in INPUT_REQUIRED_STATES:
        return "bold yellow"
    if state in LIVE_STATES:
        return "cyan"
    return "green" if state in SUCCESS_STATES else "red"
