"""The error kinds that API clients can distinguish."""

from typing import Any, ClassVar


class HiveError(Exception):
    """An error whose `message` states the cause, then how to fix it."""

    kind: ClassVar[str] = "internal"
    http_status: ClassVar[int] = 500

    def __init__(self, message: str, **fields: Any) -> None:
        super().__init__(message)
        self.message = message
        self.extra_fields = fields  # included in the API's error response

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class InvalidInputError(HiveError):
    kind, http_status = "invalid", 400


class NotFoundError(HiveError):
    kind, http_status = "not_found", 404


class ConflictError(HiveError):
    kind, http_status = "conflict", 409


class ForceRequiredError(ConflictError):
    """The same call would succeed with `force`."""

    def __init__(self, message: str, **fields: Any) -> None:
        """The first sentence of `message` states the risk, and becomes the `at_stake` field."""
        super().__init__(message, needs_force=True, at_stake=message.partition(". ")[0], **fields)


class UnavailableError(HiveError):
    kind, http_status = "unavailable", 503


def get_first_exception[E: Exception](group: BaseExceptionGroup[E]) -> E:
    """Return the first leaf exception of `group`, at any depth of nesting."""
    exception = group.exceptions[0]
    return (
        get_first_exception(exception) if isinstance(exception, BaseExceptionGroup) else exception
    )
