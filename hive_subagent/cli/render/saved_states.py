"""The output of `restore --list`."""

from collections.abc import Iterator

from rich.text import Text

from hive_subagent.api.saved_states import SavedStates
from hive_subagent.cli.render.terminal import escape_text
from hive_subagent.cli.render.values import parse_local_time
from hive_subagent.core.text import format_count, format_truncated_list


def render_saved_states(response: SavedStates) -> Iterator[Text]:
    if not response["states"]:
        yield escape_text(f"{response['name']} has had no restore, so it has no saved state.")
        return
    for state in response["states"]:
        saved_at = parse_local_time(state["saved_at"])
        line = f"state {state['state']}  {saved_at:%Y-%m-%d %H:%M:%S}"
        if "files" in state:
            kind = "an interrupted restore" if state.get("interrupted") else "a restore"
            file_count = format_count(state["files"], "file")
            line += f"  before {kind} to {state['restored_to']}, {file_count}"
            if names := [*state["refs"], *state["paths"]]:
                line += f": {format_truncated_list(names)}"
        yield escape_text(line)
    yield escape_text(
        f"Return to one with: hive-subagent restore {response['name']} --state N", "dim"
    )
