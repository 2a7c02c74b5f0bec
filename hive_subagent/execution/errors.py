"""Converts errors on this machine into a run's event, or into an error for the caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from hive_subagent.core import events
from hive_subagent.core.errors import HiveError, UnavailableError
from hive_subagent.core.text import replace_invalid_utf8

log = structlog.get_logger()


class RunError(Exception):
    """A step of a run cannot continue. `event` tells the parent why."""

    def __init__(self, event: events.ErrorOccurred | events.CommandApprovalRequested) -> None:
        super().__init__(event)
        self.event = event


def convert_to_event(
    error: Exception, name: str
) -> events.ErrorOccurred | events.CommandApprovalRequested:
    """Return the event for `error` in a step of the subagent `name`. Log an unexpected one."""
    if isinstance(error, RunError):
        return error.event
    log.error("run.broke", name=name, exc_info=error)
    return events.ErrorOccurred("internal", f"the daemon raised {error!r}")


@contextmanager
def reraise_as_launch_error() -> Iterator[None]:
    """Convert a `HiveError` or an `OSError` into a `RunError` with the cause `launch`."""
    try:
        yield
    except HiveError as error:
        message = replace_invalid_utf8(error.message)
        raise RunError(events.ErrorOccurred("launch", message)) from error
    except OSError as error:
        message = replace_invalid_utf8(f"it cannot be started: {error}")
        raise RunError(events.ErrorOccurred("launch", message)) from error


@contextmanager
def reraise_as_unavailable() -> Iterator[None]:
    """Convert an `OSError` into an `UnavailableError`."""
    try:
        yield
    except OSError as error:
        message = replace_invalid_utf8(f"{error}. Fix that, then try again.")
        raise UnavailableError(message) from error
