"""Generate a command's options from the fields of its request, so each is declared once."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from hive_subagent.cli import inputs
from hive_subagent.cli.options import define_number_option, make_path_absolute
from hive_subagent.core.field_types import ABSOLUTE_PATH_VALIDATOR
from hive_subagent.core.options import OptionHelp
from hive_subagent.core.validation import Request

# A project's defaults may enable these.
_NEGATABLE_FIELDS = ("worktree", "read_only", "auto_merge", "pull_request", "squash")
_CommandFunction = Callable[..., None]


@dataclass(frozen=True)
class _OptionFormat:
    """The command-line syntax of a type, and its conversion to JSON."""

    type: Any
    metavar: str
    convert: Callable[[Any], Any] = lambda value: value
    repeatable: bool = False


def add_request_options(
    request_type: type[Request], panels: Mapping[str, type[Request]]
) -> Callable[[_CommandFunction], _CommandFunction]:
    """Return a decorator that adds an option for each field of `request_type`.

    A field that is already a parameter of the command is skipped. The options that the user passes
    arrive in the command's `**options`, converted to JSON values. `--help` lists each option under
    the title of the model in `panels` that has the field.
    """
    panel_by_field = {name: title for title, model in panels.items() for name in model.model_fields}

    def decorate_command(command: _CommandFunction) -> _CommandFunction:
        declared = inspect.signature(command).parameters
        parameters = [item for item in declared.values() if item.kind != item.VAR_KEYWORD]
        formats = {}
        for name, field in request_type.model_fields.items():
            if name not in declared:
                formats[name] = _get_option_format(_format_flag(name), field.rebuild_annotation())
                panel = panel_by_field.get(name)
                parameters.append(_build_parameter(name, field, formats[name], panel))

        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            for name, option_format in formats.items():
                if (value := arguments.pop(name)) is not None:
                    arguments[name] = option_format.convert(value)
            command(**arguments)

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run_command

    return decorate_command


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _get_option_format(flag: str, annotation: Any) -> _OptionFormat:
    origin, type_arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and ABSOLUTE_PATH_VALIDATOR in type_arguments:
        return _OptionFormat(Path, "PATH", make_path_absolute)
    if origin in (Annotated, Union, UnionType):  # the only unions are `X | None`
        return _get_option_format(flag, type_arguments[0])
    if origin is tuple:
        # typer supports no list of choices, so the daemon validates those
        item_format = _get_option_format(
            flag, str if get_origin(type_arguments[0]) is Literal else type_arguments[0]
        )
        list_type = list[item_format.type]  # type: ignore[name-defined]
        return _OptionFormat(
            list_type, item_format.metavar, lambda value: [*map(item_format.convert, value)], True
        )
    if origin is dict and type_arguments[1] is Any:
        return _OptionFormat(
            str, "JSON|FILE", lambda value: inputs.parse_json_option(flag, value) if value else None
        )
    if origin is dict:
        return _OptionFormat(
            list[str], "NAME=VALUE", functools.partial(inputs.parse_env_options, flag), True
        )
    return _OptionFormat(annotation, {bool: "", int: "N", float: "NUMBER"}.get(annotation, "TEXT"))


def _build_parameter(
    name: str, field: FieldInfo, option_format: _OptionFormat, panel: str | None
) -> inspect.Parameter:
    default_help = OptionHelp(f"{field.description}." if field.description else "")
    option_help = next(
        (item for item in field.metadata if isinstance(item, OptionHelp)), default_help
    )
    flag = _format_flag(name)
    if name in _NEGATABLE_FIELDS or field.default is True:
        flag = f"{flag}/--no-{flag[2:]}"
    option = (define_number_option if option_format.type is float else typer.Option)(
        flag,
        help=option_help.text + (" Repeatable." if option_format.repeatable else ""),
        metavar=option_help.metavar or option_format.metavar,
        rich_help_panel=panel,
    )
    annotation = Annotated[option_format.type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
