"""Validation of a subagent's `output` against its JSON Schema.

Validation usually takes milliseconds, but no validator is fast on every schema: a pattern with a
lookahead, or locating an error under a recursive `anyOf`, can take hours. The daemon therefore
calls these functions in a child process with a timeout: see server/schema_validator.py.
"""

import re
from typing import Any

import jsonschema_rs
from jsonschema_rs import ReferencingError, ValidationError

from hive_subagent.core.size_limits import MAX_OUTPUT_BYTES, MAX_SCHEMA_BYTES, validate_json_size
from hive_subagent.core.text import format_single_line

_KNOWN_DRAFT_PATTERN = re.compile(
    r"https?://json-schema\.org/(draft-0[467]|draft/2019-09|draft/2020-12)/schema#?"
)


class _InvalidSchemaError(Exception):
    """Its message completes a sentence that begins with the schema's name."""


def validate_schema(schema: dict[str, Any]) -> str | None:
    """Return the reason why `schema` is unusable, or None if it is valid."""
    try:
        _compile_schema(schema)
    except _InvalidSchemaError as error:
        return str(error)
    return None


def validate_output(
    output: Any, schema: dict[str, Any] | None, *, locate_error: bool = True
) -> str | None:
    """Return the reason why `output` is invalid under `schema`, or None if it is valid.

    With `locate_error` the reason includes the path of the error, which can take far longer.
    """
    if size_error := validate_json_size(output, MAX_OUTPUT_BYTES):
        return f"output {size_error}"
    if schema is None:
        return None
    try:
        validator = _compile_schema(schema)
    except _InvalidSchemaError as error:  # an earlier release stored it
        return f"no output can fit, so tell the parent with need_help: output_schema {error}"
    # A schema with no type would accept a missing output, which its author cannot have meant.
    if output is None and "null" not in schema.get("type", ""):
        return "output is missing"
    if validator.is_valid(output):
        return None
    try:
        if locate_error:
            validator.validate(output)
    except ValidationError as error:
        return f"output does not fit at {_format_schema_error(error)}"
    return "output does not fit the schema"


def _compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    if size_error := validate_json_size(schema, MAX_SCHEMA_BYTES):
        raise _InvalidSchemaError(size_error)
    draft = schema.get("$schema")
    if isinstance(draft, str) and not _KNOWN_DRAFT_PATTERN.fullmatch(draft):
        # Validate an unknown draft as the latest one.
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    try:
        # Offline, so that no $ref makes the daemon fetch a URL or read a file.
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            reason = f"$ref must stay inside it: {_truncate_message(error.message)}"
        else:
            reason = f"is not a JSON Schema at {_format_schema_error(error)}"
        raise _InvalidSchemaError(reason) from None
    except (ReferencingError, ValueError) as error:
        reason = f"is not a JSON Schema: {_truncate_message(str(error))}"
        raise _InvalidSchemaError(reason) from None


def _format_schema_error(error: ValidationError) -> str:
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in error.instance_path)
    return f"${format_single_line(''.join(segments))}: {_truncate_message(error.message)}"


def _truncate_message(message: str) -> str:
    """Keep both ends of `message`: it quotes a possibly long value, then gives the reason."""
    truncated = message if len(message) <= 250 else f"{message[:100]}…{message[-150:]}"
    return " ".join(truncated.split())
