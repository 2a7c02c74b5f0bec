"""The base class of request models, and the formatting of their validation errors."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, ValidationError

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.text import format_single_line

_MAX_ARGUMENTS = 100
_MAX_REPORTED_ERRORS = 5


class ValidationErrorDetail(TypedDict):
    argument: str  # empty for a constraint on several arguments
    item: str  # the index or key within the argument
    message: str


def list_validation_errors(
    error: ValidationError, field_names: Iterable[str] = ()
) -> list[ValidationErrorDetail]:
    """Return the first few errors in `error`, suggesting `field_names` for an unknown argument.

    Input values are omitted, since they may be very large or secret.
    """
    details = []
    for field_error in error.errors(include_url=False)[:_MAX_REPORTED_ERRORS]:
        path = [format_single_line(str(part), 80) for part in field_error["loc"] if part != "[key]"]
        argument, *item_path = path or [""]
        message = field_error["msg"].removeprefix("Value error, ")
        if field_error["type"] == "extra_forbidden":
            unknown_name = item_path[-1] if item_path else argument
            suggestions = difflib.get_close_matches(unknown_name, field_names, n=1) or field_names
            message = f"unknown argument {unknown_name!r}; use {', '.join(suggestions)}"
        elif field_error["type"] == "missing":
            message = f"{argument} is required; add it"
        item = ".".join(item_path)
        details.append(ValidationErrorDetail(argument=argument, item=item, message=message))
    return details


def format_validation_errors(details: Iterable[ValidationErrorDetail]) -> str:
    """Return one sentence for each of `details`, which names the invalid argument."""

    def format_sentence(detail: ValidationErrorDetail) -> str:
        path = ".".join(filter(None, (detail["argument"], detail["item"])))
        message = detail["message"]
        includes_path = message.startswith((f"unknown argument {path!r}", f"{path} is required"))
        return f"{message}." if includes_path or not path else f"{path}: {message}."

    return " ".join(map(format_sentence, details))


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, arguments: Mapping[str, Any]) -> Self:
        """Return the model for `arguments`. Raises InvalidInputError if they are invalid."""
        cls._check_lengths(arguments)
        try:
            # Many clients send null for an omitted argument.
            return cls.model_validate(
                {name: value for name, value in arguments.items() if value is not None}
            )
        except ValidationError as error:
            details = list_validation_errors(error, list(cls.model_fields))
            raise InvalidInputError(format_validation_errors(details), faults=details) from None

    @property
    def is_blocking(self) -> bool:
        """Whether the caller asked to delay the response until a state change or a timeout."""
        return bool(getattr(self, "wait_s", 0))

    @classmethod
    def _check_lengths(cls, arguments: Mapping[str, Any]) -> None:
        """Reject oversized collections early: pydantic builds an error for every invalid item."""
        if len(arguments) > _MAX_ARGUMENTS:
            field_names = ", ".join(cls.model_fields) or "none"
            raise InvalidInputError(f"there are {len(arguments)} arguments; use {field_names}.")
        for name, value in arguments.items():
            if isinstance(value, list | tuple | dict) and (field := cls.model_fields.get(name)):
                for constraint in field.metadata:
                    if len(value) > (limit := getattr(constraint, "max_length", len(value))):
                        raise InvalidInputError(
                            f"{name}: has {len(value)} items; give at most {limit}."
                        )
