"""Decides when the daemon takes over from `claude`'s own retries of an API request."""

import time
from dataclasses import dataclass
from typing import Any

from hive_subagent.api.summaries import format_timestamp
from hive_subagent.claude import billing_source
from hive_subagent.core import events

# `claude`'s usual delays are shorter. With CLAUDE_CODE_RETRY_WATCHDOG, one can last six hours.
MAX_RETRY_DELAY_S = 60


@dataclass
class RetryMonitor:
    _auth_failure_count: int = 0  # of the request that is being retried
    _reset_at: float = 0

    @property
    def usage_limit_reset_at(self) -> float | None:
        """When the account's usage limit resets, if it is currently reached."""
        return self._reset_at if self._reset_at > time.time() else None

    def on_rate_limit(self, info: dict[str, Any]) -> None:
        """Record a `rate_limit_event`. An ordinary 429 is also "rejected", but has no reset."""
        is_rejected = info.get("status") == "rejected" and not billing_source.is_using_overage(info)
        reset_at = info.get("resetsAt") or info.get("overageResetsAt") or 0
        self._reset_at = reset_at if is_rejected else 0

    def classify_retry(self, frame: dict[str, Any]) -> events.ErrorOccurred | events.OutputLogged:
        """Return an error if the daemon takes over at this `api_retry`, or else a log notice."""
        error, attempt = frame["error"], frame["attempt"]
        if attempt == 1:
            self._auth_failure_count = 0
        self._auth_failure_count += error == "authentication_failed"
        # Allow one retry, which may refresh the login. Further ones only waste minutes.
        if self._auth_failure_count > 1:
            return events.ErrorOccurred("auth", f"the API answered {frame.get('error_status')}")
        activity = f"retrying the API ({error}, attempt {attempt})"
        notice = events.OutputLogged("notice", activity, activity=activity)
        reset_at = self.usage_limit_reset_at if error == "rate_limit" else None
        return check_retry_delay(frame, error, reset_at) or notice


def check_retry_delay(
    retry: dict[str, Any], error: str, reset_at: float | None = None
) -> events.ErrorOccurred | None:
    """Return a transient error at a usage limit, or if `retry_delay_ms` is too long to hold a slot.

    `reset_at` is the end of a usage limit that an earlier frame has reported.
    """
    delay_s = retry.get("retry_delay_ms", 0) / 1000
    reset_at = (retry.get("usage_limit") or {}).get("resets_at") or reset_at
    if not reset_at and delay_s <= MAX_RETRY_DELAY_S:
        return None
    retry_at = reset_at or time.time() + delay_s
    status = retry.get("error_status")
    detail = f"the API answered {status}" if status else "the API did not answer"
    return events.ErrorOccurred(
        "rate_limit" if error == "rate_limit" or status == 429 else "api",
        f"{detail} (next attempt at {format_timestamp(retry_at)})",
        is_transient=True,
        reset_at=retry_at,
    )
