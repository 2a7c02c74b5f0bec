"""The constrained types of request fields and settings."""

import re
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from hive_subagent.core.size_limits import (
    MAX_PROMPT_BYTES,
    MAX_SCHEMA_BYTES,
    MAX_WAIT_S,
    NOT_UTF8_MESSAGE,
    validate_json_size,
)
from hive_subagent.core.text import format_single_line


def _build_pattern_validator(pattern: str, expected_format: str) -> AfterValidator:
    fullmatch = re.compile(pattern, re.DOTALL).fullmatch

    def validate_value(value: str) -> str:
        if not fullmatch(value):
            raise ValueError(
                f"{format_single_line(value, 70)!r} is invalid; expected {expected_format}"
            )
        return value

    return AfterValidator(validate_value)


def build_text_validator(
    max_bytes: int, *, allow_blank: bool = True, allow_nul: bool = False
) -> AfterValidator:
    """Return a validator that accepts UTF-8 text of at most `max_bytes` bytes."""

    def validate_value(value: str) -> str:
        try:
            byte_count = len(value.encode())
        except UnicodeEncodeError:
            raise ValueError(f"{NOT_UTF8_MESSAGE}; encode it as UTF-8") from None
        if byte_count > max_bytes:
            raise ValueError(f"is over {max_bytes} bytes; write it to a file and pass the path")
        if not allow_blank and not value.strip():
            raise ValueError("is blank; pass non-blank text")
        if not allow_nul and "\0" in value:
            raise ValueError("contains a NUL character; remove it")
        return value

    return AfterValidator(validate_value)


def _validate_absolute_path(path: str) -> str:
    if not (path.startswith("~") or Path(path).is_absolute()):
        raise ValueError(f"{format_single_line(path)!r} is relative; give an absolute path")
    return path


def _validate_relative_path(path: str) -> str:
    parsed_path = PurePath(path)
    if parsed_path.is_absolute() or not parsed_path.parts or ".." in parsed_path.parts:
        raise ValueError(f"{format_single_line(path)!r} is invalid; expected a path inside dir")
    return path


def _validate_schema_size(schema: dict[str, Any]) -> dict[str, Any]:
    """Check only the size. Full validation can be slow, so it runs off the event loop."""
    if size_error := validate_json_size(schema, MAX_SCHEMA_BYTES):
        raise ValueError(size_error)
    return schema


def _reject_reserved_variable(name: str) -> str:
    if name in ("HOME", "CLAUDE_CONFIG_DIR"):
        raise ValueError("would hide the conversation from the daemon; set it for the daemon")
    return name


# The command line identifies path options by this object, and makes their values absolute.
ABSOLUTE_PATH_VALIDATOR = AfterValidator(_validate_absolute_path)

Name = Annotated[
    str,
    _build_pattern_validator(
        r"[a-z0-9][a-z0-9_-]{0,63}", "1 to 64 of a-z 0-9 - _, starting with a letter or digit"
    ),
]
Prompt = Annotated[str, build_text_validator(MAX_PROMPT_BYTES, allow_blank=False, allow_nul=True)]
Text = Annotated[str, build_text_validator(64_000)]
NonBlankText = Annotated[str, build_text_validator(64_000, allow_blank=False, allow_nul=True)]
ShortText = Annotated[str, build_text_validator(1000, allow_blank=False)]
AbsolutePath = Annotated[str, build_text_validator(4000), ABSOLUTE_PATH_VALIDATOR]
Domain = Annotated[
    ShortText,
    _build_pattern_validator(
        r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d+)?", "a host such as example.org or *.example.org"
    ),
]
ToolRule = Annotated[
    ShortText,
    _build_pattern_validator(
        r"[A-Za-z][\w*.-]*(\(.+\))?", "one rule per item, such as Bash(git log:*)"
    ),
]
VariableName = Annotated[
    ShortText,
    _build_pattern_validator(r"[A-Za-z_][A-Za-z0-9_]*", "a variable name"),
    AfterValidator(_reject_reserved_variable),
]
VariablePattern = Annotated[
    ShortText, _build_pattern_validator(r"[\w*?]+", "a variable name, or a pattern such as AWS_*")
]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_validate_schema_size)]
RelativePath = Annotated[ShortText, AfterValidator(_validate_relative_path)]
BatchSize = Annotated[int, Field(ge=1, le=100)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=MAX_WAIT_S)]
Cursor = Annotated[int, Field(gt=-(2**62), lt=2**62)]
Allowance = Literal[
    "check_changes", "settings_changes", "unfinished", "base_commits", "commit_references"
]
