"""Classification of failed results, and detection of the billing source."""

import pytest

from hive_subagent.claude import billing_source
from hive_subagent.claude.outcomes import classify_turn_failure

CONTEXT_OVERFLOW = {"error": "max_output_tokens", "api_error_params": {"cut": "context_window"}}


@pytest.mark.parametrize(
    ("result", "message", "cause", "is_transient", "hint"),
    [
        ({"is_error": False}, {}, "launch", False, ""),
        ({"startup_failure_reason": "resume_target_not_found"}, {}, "expired", False, ""),
        ({"startup_failure_reason": "proxy_invalid"}, {}, "launch", False, "that variable"),
        ({"startup_failure_reason": "org_signin_ended"}, {}, "auth", False, ""),
        ({"startup_failure_reason": "org_config_required_unavailable"}, {}, "launch", True, ""),
        ({"startup_failure_reason": "other"}, {}, "launch", False, ""),
        ({"stop_reason": "refusal"}, {"error": "invalid_request"}, "refusal", False, ""),
        ({"terminal_reason": "prompt_too_long"}, {}, "context", False, ""),
        ({"api_error_status": 413}, {}, "context", False, ""),
        ({}, CONTEXT_OVERFLOW, "context", False, ""),
        ({}, {"error": "max_output_tokens"}, "api", False, "shorter"),
        ({}, {"error": "authentication_failed"}, "auth", False, ""),
        ({}, {"error": "cloud_credential_error"}, "auth", False, "cloud provider's credentials"),
        ({}, {"error": "account_on_hold"}, "account", False, "hold"),
        ({}, {"error": "oauth_org_not_allowed"}, "account", False, "organization"),
        ({}, {"error": "verification_required"}, "account", False, "verification"),
        ({}, {"error": "billing_error"}, "billing", False, ""),
        ({}, {"error": "model_not_found"}, "model", False, ""),
        ({}, {"error": "rate_limit"}, "rate_limit", True, ""),
        ({"api_error_status": 429}, {}, "rate_limit", True, ""),
        ({}, {"error": "overloaded"}, "api", True, ""),
        ({"api_error_status": 503}, {"error": "unknown"}, "api", True, ""),
        ({"api_error_status": 400}, {"error": "invalid_request"}, "api", False, ""),
        ({"result": "429: rate limit, log in"}, {}, "crash", True, ""),
    ],
)
def test_failed_result_is_classified_by_its_fields(result, message, cause, is_transient, hint):
    error = classify_turn_failure({"is_error": True, "result": "words", **result}, message, None)
    assert (error.cause, error.is_transient, bool(error.hint)) == (cause, is_transient, bool(hint))
    assert hint in error.hint


@pytest.mark.parametrize(
    ("account", "key_source", "expected"),
    [
        ({"apiProvider": "firstParty"}, "ANTHROPIC_API_KEY", "API key (ANTHROPIC_API_KEY)"),
        ({"tokenSource": "CLAUDE_CODE_OAUTH_TOKEN"}, "none", billing_source.UNCONFIRMED_PLAN),
        ({"subscriptionType": "Claude Max"}, "none", "login"),
        ({"subscriptionType": "Claude Max"}, "apiKeyHelper", "API key (apiKeyHelper)"),
        ({"subscriptionType": "Claude Enterprise"}, "none", billing_source.UNCONFIRMED_PLAN),
        ({"subscriptionType": "Claude subscription"}, "none", billing_source.UNCONFIRMED_PLAN),
        ({"apiProvider": "firstParty"}, "none", billing_source.OTHER_CREDENTIAL),
        ({"tokenSource": "ANTHROPIC_AUTH_TOKEN"}, "none", "bearer token (ANTHROPIC_AUTH_TOKEN)"),
        ({"apiProvider": "bedrock"}, "none", "cloud provider (Amazon Bedrock)"),
        ({"apiProvider": "newcomer"}, "none", "cloud provider (newcomer)"),
    ],
)
def test_account_determines_billing_source(account, key_source, expected):
    assert billing_source.describe_billing({**account, "apiKeySource": key_source}) == expected


@pytest.mark.parametrize(
    ("billing", "rate_limit_info", "expected"),
    [
        (
            "login",
            {"rateLimitType": "five_hour", "isUsingOverage": True},
            billing_source.EXTRA_USAGE,
        ),
        ("login", {"rateLimitType": "five_hour", "overageInUse": True}, billing_source.EXTRA_USAGE),
        ("login", {"rateLimitType": "overage"}, billing_source.EXTRA_USAGE),
        ("login", {"isUsingOverage": False}, "login"),
        (billing_source.EXTRA_USAGE, {"rateLimitType": "five_hour"}, "login"),
        (billing_source.UNCONFIRMED_PLAN, {"rateLimitType": "seven_day_opus"}, "login"),
        (
            billing_source.UNCONFIRMED_PLAN,
            {"isUsingOverage": False},
            billing_source.UNCONFIRMED_PLAN,
        ),
        (
            billing_source.OTHER_CREDENTIAL,
            {"rateLimitType": "five_hour"},
            billing_source.OTHER_CREDENTIAL,
        ),
    ],
)
def test_rate_limit_event_updates_billing(billing, rate_limit_info, expected):
    assert billing_source.apply_rate_limit(billing, rate_limit_info) == expected
