"""Classifies a failed turn by its fields: `subtype` is often "success", and text is unreliable."""

from typing import Any

from hive_subagent.api.summaries import format_timestamp
from hive_subagent.core.events import ErrorOccurred
from hive_subagent.core.outcomes import FailureCause
from hive_subagent.core.text import truncate_middle

# Each error's cause, and a hint where the default hint of that cause would mislead.
_PERMANENT_ERRORS: dict[str, tuple[FailureCause, str]] = {
    "authentication_failed": ("auth", ""),
    "cloud_credential_error": ("auth", "renew the cloud provider's credentials, then continue"),
    "oauth_org_not_allowed": (
        "account",
        "log in with an organization that allows Claude Code, or use an API key, then continue",
    ),
    "account_on_hold": ("account", "have the hold on the account lifted, then continue"),
    "verification_required": ("account", "complete the account's verification, then continue"),
    "billing_error": ("billing", ""),
    "model_not_found": ("model", ""),
}
# The same for each `startup_failure_reason` that is not a plain `launch` failure.
_STARTUP_FAILURES: dict[str, tuple[FailureCause, str]] = {
    "resume_target_not_found": ("expired", ""),
    "gateway_signin_required": ("auth", ""),
    "org_signin_ended": ("auth", ""),
    "proxy_invalid": (
        "launch",
        "correct that variable where it is set (the daemon's environment, Claude Code's settings"
        " or the option env), then continue or start again",
    ),
}
_TRANSIENT_STARTUP_FAILURES = (
    "org_config_required_unavailable",
    "remote_settings_required_unavailable",
)
_CONTEXT_OVERFLOW_REASONS = ("prompt_too_long", "blocking_limit", "rapid_refill_breaker")


def classify_turn_failure(
    result: dict[str, Any], message: dict[str, Any], reset_at: float | None
) -> ErrorOccurred:
    """Return the error for the `result` frame of a failed turn.

    `message` is the turn's last assistant frame. `reset_at` is when a rate limit ends, if known.
    """
    error, cutoff = message.get("error"), (message.get("api_error_params") or {}).get("cut")
    reason, status = result.get("terminal_reason"), result.get("api_error_status") or 0
    text = result.get("result") or "; ".join(result.get("errors", [])) or result.get("subtype")
    detail = truncate_middle(str(text), 600)
    if not result.get("is_error"):
        return ErrorOccurred("launch", f"the prompt never reached the model: {detail}")
    if startup_reason := result.get("startup_failure_reason"):
        cause, hint = _STARTUP_FAILURES.get(startup_reason, ("launch", ""))
        is_transient = startup_reason in _TRANSIENT_STARTUP_FAILURES
        return ErrorOccurred(cause, detail, is_transient=is_transient, hint=hint)
    if result.get("stop_reason") == "refusal":
        return ErrorOccurred("refusal", detail)
    if reason in _CONTEXT_OVERFLOW_REASONS or status == 413 or cutoff == "context_window":
        return ErrorOccurred("context", detail)
    # Used-up credits are a billing error, but the plan's limit still resets.
    if error in _PERMANENT_ERRORS and not (reset_at and status == 429):
        cause, hint = _PERMANENT_ERRORS[error]
        return ErrorOccurred(cause, detail, hint=hint)
    if error == "max_output_tokens":
        return ErrorOccurred("api", detail, hint="continue, and ask for a shorter answer or a file")
    if error == "rate_limit" or status == 429:
        reset_text = f" (until {format_timestamp(reset_at)})" if reset_at else ""
        return ErrorOccurred(
            "rate_limit", detail + reset_text, is_transient=True, reset_at=reset_at
        )
    if error or reason == "api_error":
        is_transient = error in ("server_error", "overloaded") or status >= 500
        return ErrorOccurred("api", detail, is_transient=is_transient)
    return ErrorOccurred("crash", detail, is_transient=True)
