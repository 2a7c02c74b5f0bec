"""Tracks a process's cost during each turn, so that a SIGKILL does not lose it."""

import re
from collections.abc import Iterator
from typing import Any

from hive_subagent.claude import billing_source
from hive_subagent.core import events

_COST_PATTERN = re.compile(r"\$(\d+\.\d+)")
_UNKNOWN_MODEL_WARNING = "usage of unknown models"


def parse_session_cost(report: str) -> float | None:
    """Return the total in a `get_session_cost` response. With a subscription, there is none."""
    match = _COST_PATTERN.search(report)
    return float(match[1]) if match else None


def has_unknown_cost_basis(report: dict[str, Any]) -> bool:
    """Return whether `report`, a result or a cost response, uses a guessed model price."""
    usage_by_model = (
        report.get("model_usage_since_last_result")
        or report.get("modelUsage")
        or report.get("session", {}).get("model_usage")
        or {}
    )
    return _UNKNOWN_MODEL_WARNING in report.get("text", "") or any(
        usage.get("costBasis") == "unknown" for usage in usage_by_model.values()
    )


class CostTracker:
    """Combines rounded estimates during a turn with the exact cost in the turn's result.

    `record_estimate` and `record_result` return the amount to add. A total may include the cost of
    earlier processes, so the first estimate must be requested before the first prompt.
    """

    def __init__(self) -> None:
        self._baseline_usd: float | None = None  # the session's total at the last result
        self._estimated_usd = 0.0  # counted since then
        self._request_usd = 0.0  # counted for the latest request, until `finish_request`
        self._billing = ""

    @property
    def uses_login(self) -> bool:
        return self._billing in billing_source.LOGIN_SOURCES

    def on_account(self, account: dict[str, Any]) -> Iterator[events.ProcessEvent]:
        self._billing = billing_source.describe_billing(account)
        yield events.BillingDetected(self._billing)

    def on_rate_limit(self, rate_limit_info: dict[str, Any]) -> Iterator[events.ProcessEvent]:
        """Yield a change of billing source, and move the latest request's cost to the new one."""
        previous = self._billing
        self._billing = billing_source.apply_rate_limit(previous, rate_limit_info)
        if self._billing == previous:
            return
        if usd := self._request_usd:
            yield from (
                events.CostIncurred(-usd),
                events.BillingDetected(self._billing),
                events.CostIncurred(usd),
            )
        else:
            yield events.BillingDetected(self._billing)

    def finish_request(self) -> None:
        """Keep the cost so far under the current billing, whatever later requests report."""
        self._request_usd = 0

    def record_estimate(self, total_usd: float) -> float:
        if self._baseline_usd is None:
            self._baseline_usd = total_usd
        increment_usd = max(0, total_usd - self._baseline_usd - self._estimated_usd)
        self._estimated_usd += increment_usd
        self._request_usd += increment_usd
        return increment_usd

    def record_result(self, result: dict[str, Any]) -> float:
        total_usd = float(result.get("total_cost_usd") or 0)
        if (usage := result.get("model_usage_since_last_result")) is not None:
            turn_usd = sum(float(model["costUSD"]) for model in usage.values())
        else:
            turn_usd = max(0, total_usd - (self._baseline_usd or 0))
        increment_usd, self._baseline_usd, self._estimated_usd = (
            turn_usd - self._estimated_usd,
            total_usd,
            0,
        )
        self.finish_request()
        return increment_usd
