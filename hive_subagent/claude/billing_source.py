"""Identifies how a process's requests are billed. A subscription must be confirmed flat-rate."""

from typing import Any

from hive_subagent.core.records import SUBSCRIPTION_BILLING

EXTRA_USAGE = "login (extra usage)"
UNCONFIRMED_PLAN = "login (no flat rate confirmed)"
OTHER_CREDENTIAL = "workload identity or another credential"
LOGIN_SOURCES = (SUBSCRIPTION_BILLING, EXTRA_USAGE, UNCONFIRMED_PLAN)

_PROVIDER_NAMES = {
    "anthropicAws": "Claude on AWS",
    "anthropicGoogleCloud": "Claude on Google Cloud",
    "bedrock": "Amazon Bedrock",
    "foundry": "Microsoft Foundry",
    "vertex": "Google Vertex AI",
}
# An Enterprise seat can be usage-based, and a token from the environment names no plan.
_FLAT_RATE_PLANS = ("Claude Pro", "Claude Max", "Claude Team")
_LOGIN_TOKEN_SOURCES = ("claude.ai", "CLAUDE_CODE_OAUTH_TOKEN")
_PLAN_WINDOW_PREFIXES = ("five_hour", "seven_day")


def describe_billing(account: dict[str, Any]) -> str:
    """Return the billing source of `account`, which is part of the response to `initialize`."""
    provider = account.get("apiProvider") or "firstParty"
    if provider != "firstParty":
        return f"cloud provider ({_PROVIDER_NAMES.get(provider, provider)})"
    token_source = account.get("tokenSource") or ""
    if token_source == "ANTHROPIC_AUTH_TOKEN":
        return "bearer token (ANTHROPIC_AUTH_TOKEN)"
    if (key_source := account.get("apiKeySource") or "none") != "none":
        return f"API key ({key_source})"
    if (plan := account.get("subscriptionType")) in _FLAT_RATE_PLANS:
        return SUBSCRIPTION_BILLING
    is_login = plan or token_source.startswith(_LOGIN_TOKEN_SOURCES)
    return UNCONFIRMED_PLAN if is_login else OTHER_CREDENTIAL


def apply_rate_limit(billing: str, rate_limit_info: dict[str, Any]) -> str:
    """Return `billing` as updated by a `rate_limit_event`. Only a login's billing can change.

    A request that counts against a plan's usage window, without extra usage, is flat-rate.
    """
    if billing not in LOGIN_SOURCES:
        return billing
    limit_type = rate_limit_info.get("rateLimitType") or ""
    if is_using_overage(rate_limit_info) or limit_type == "overage":
        return EXTRA_USAGE
    return SUBSCRIPTION_BILLING if limit_type.startswith(_PLAN_WINDOW_PREFIXES) else billing


def is_using_overage(rate_limit_info: dict[str, Any]) -> bool:
    return bool(rate_limit_info.get("isUsingOverage") or rate_limit_info.get("overageInUse"))
