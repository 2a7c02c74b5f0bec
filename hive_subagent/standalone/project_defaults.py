"""The options that a `start` in a directory would get."""

from pathlib import Path
from typing import Any

from hive_subagent.api.requests import Start
from hive_subagent.config import Settings
from hive_subagent.supervisor import start_request


def resolve_options(
    directory: Path, settings: Settings, **options: str | None
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return `options` over the defaults for `directory`, and notes on the ignored defaults."""
    given_options = {key: value for key, value in options.items() if value is not None}
    request = Start.parse({"name": "a", "prompt": "p", "dir": str(directory), **given_options})
    defaults = start_request.get_project_defaults(request, settings)
    return defaults | given_options, start_request.list_project_notes(request, settings)
