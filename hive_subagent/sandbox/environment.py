"""The allowlist of variables that a subagent's commands see."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from hive_subagent.core.text import strip_credentials
from hive_subagent.ecosystems.registry import collect_values

TOOLCHAIN_HOMES = collect_values(lambda ecosystem: ecosystem.toolchain_homes)
PROGRAM_CACHES = collect_values(lambda ecosystem: ecosystem.program_caches)
# Each names a file or directory that commands must be able to read.
READABLE_PATH_VARIABLES = (
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NIX_SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *collect_values(lambda ecosystem: ecosystem.readable_path_variables),
    *(program_cache.variable for program_cache in PROGRAM_CACHES),
)
_INDEX_VARIABLES = collect_values(lambda ecosystem: ecosystem.index_variables)
_ALLOWED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY"),
    *("LC_NUMERIC", "LC_TIME", "LOCALE_ARCHIVE", "TERM", "COLORTERM", "NO_COLOR"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DEVELOPER_DIR", "SDKROOT"),
    # The sandbox sets these to its own proxy.
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    # These tag a process as started by the daemon, or by a test.
    *("HIVE_MARK_*", "HIVE_RIG_*"),
    *(toolchain_home.variable for toolchain_home in TOOLCHAIN_HOMES),
    *READABLE_PATH_VARIABLES,
    *_INDEX_VARIABLES,
)
# No command sees these, regardless of who set them and of `pass_env`.
_CREDENTIAL_VARIABLE_PATTERN = re.compile(
    r"(ANTHROPIC|CLAUDE)_.*(KEY|TOKEN|HEADERS|SECRET|PASSPHRASE)"
)
# A variable with such a suffix holds a space-separated list of options.
_OPTION_LIST_SUFFIXES = ("_OPTIONS", "_OPTS")


def list_withheld_variables(names: Iterable[str], passed_globs: Sequence[str]) -> tuple[str, ...]:
    """Return those `names` that commands do not see. `passed_globs` extends the allowlist."""
    allowed_globs = (*_ALLOWED_VARIABLES, *passed_globs)
    return tuple(
        name
        for name in sorted(names)
        if _CREDENTIAL_VARIABLE_PATTERN.fullmatch(name) or not _matches_any(name, allowed_globs)
    )


def strip_index_credentials(env: Mapping[str, str], passed_globs: Sequence[str]) -> dict[str, str]:
    """Return the package index variables of `env` that have credentials, with those removed.

    A variable that matches `passed_globs` keeps its credentials, and is not returned.
    """
    public_urls = {
        name: strip_credentials(env[name])
        for name in _INDEX_VARIABLES
        if name in env and not _matches_any(name, passed_globs)
    }
    return {name: url for name, url in public_urls.items() if url != env[name]}


def apply_parent_overrides(
    tool_env: Mapping[str, str], parent_env: Mapping[str, str]
) -> dict[str, str]:
    """Return `tool_env` without the variables that `parent_env` sets, so that the parent's apply.

    Option lists are concatenated instead. GIT_CONFIG_COUNT stays, as it counts the entries of both.
    """
    merged_env = {}
    for name, value in tool_env.items():
        if name not in parent_env or name == "GIT_CONFIG_COUNT":
            merged_env[name] = value
        elif name.endswith(_OPTION_LIST_SUFFIXES):
            merged_env[name] = f"{value} {parent_env[name]}"
    return merged_env


def _matches_any(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
