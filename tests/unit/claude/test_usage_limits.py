"""A usage limit is reported at once with its reset, and an ordinary 429 has no reset."""

import time

import pytest

from hive_subagent.claude.outcomes import classify_turn_failure
from hive_subagent.claude.retries import RetryMonitor
from hive_subagent.core.events import OutputLogged

SHORT_RETRY = {"error": "rate_limit", "attempt": 1, "error_status": 429, "retry_delay_ms": 2000}
FAILED_RESULT = {"is_error": True, "api_error_status": 429, "result": "words"}


@pytest.mark.parametrize("remaining_s", [30, 30 * 86_400])
@pytest.mark.parametrize("field", ["resetsAt", "overageResetsAt"])
def test_usage_limit_has_its_reset_however_it_is_reported(field, remaining_s):
    monitor, reset_at = RetryMonitor(), int(time.time()) + remaining_s
    errors = [monitor.classify_retry(SHORT_RETRY | {"usage_limit": {"resets_at": reset_at}})]
    monitor.on_rate_limit({"status": "rejected", field: reset_at})
    errors.append(monitor.classify_retry(SHORT_RETRY))
    errors += (
        classify_turn_failure(FAILED_RESULT, {"error": error}, monitor.usage_limit_reset_at)
        for error in ("rate_limit", "billing_error")
    )
    assert {(error.cause, error.is_transient, error.reset_at) for error in errors} == {
        ("rate_limit", True, reset_at)
    }


@pytest.mark.parametrize(
    "info",
    [
        {"status": "rejected"},
        {"status": "rejected", "resetsAt": 1},
        {"status": "rejected", "resetsAt": 2**32, "isUsingOverage": True},
        {"status": "allowed_warning", "resetsAt": 2**32},
    ],
)
def test_ordinary_429_has_no_reset(info):
    monitor = RetryMonitor()
    monitor.on_rate_limit(info)
    assert isinstance(monitor.classify_retry(SHORT_RETRY), OutputLogged)
    assert monitor.usage_limit_reset_at is None
