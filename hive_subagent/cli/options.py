"""Arguments that several commands share."""

import math
from typing import Annotated, Any

import typer

from hive_subagent.client import Client
from hive_subagent.client import make_path_absolute as make_path_absolute
from hive_subagent.core.errors import HiveError, InvalidInputError


def complete_name(incomplete: str) -> list[str]:
    try:
        views = Client().list_subagents(limit=1000)["subagents"]
    except HiveError, OSError:  # shell completion cannot display an error
        return []
    return [view["name"] for view in views if view["name"].startswith(incomplete)]


def _validate_finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number.")
    return value


def require_name_or_group(name: str | None, group: str | None) -> str:
    """Return whichever of `name` and `group` is given. Raises InvalidInputError unless one is."""
    if (name is None) == (group is None):
        raise InvalidInputError("give either name or group.")
    return name or group or ""


def define_flag(*names: str, help: str) -> Any:
    """Return a boolean option. By default, typer's help would show it as taking a value."""
    return typer.Option(*names, help=help, metavar="")


def define_number_option(*names: str, metavar: str = "SECONDS", **keywords: Any) -> Any:
    """Return an option for a finite, non-negative number. `min` alone would accept inf."""
    return typer.Option(*names, min=0, callback=_validate_finite, metavar=metavar, **keywords)


NameArgument = Annotated[str, typer.Argument(help="The subagent.", autocompletion=complete_name)]
OptionalNameArgument = Annotated[
    str | None, typer.Argument(help="The subagent.", autocompletion=complete_name)
]
GroupOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="All subagents of this group.")
]
JsonOption = Annotated[bool, define_flag("--json", help="Print JSON.")]
WaitOption = Annotated[
    bool, define_flag("--wait", "-w", help="Wait until it settles, as `wait` does.")
]
WaitTimeoutOption = Annotated[
    float | None, define_number_option(help="Wait, but no longer than this.")
]
ReconnectTimeoutOption = Annotated[
    float, define_number_option(help="How long to wait for a daemon that becomes unavailable.")
]
