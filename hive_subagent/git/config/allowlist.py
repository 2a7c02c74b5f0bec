"""Selects the config entries and environment variables that the daemon's git may see.

Anything not listed here is omitted, including the keys that a future git adds.
"""

import re
from collections.abc import Iterable, Mapping

from hive_subagent.git.config.programs import is_installed_program, is_trusted_command

# Keys whose value is text that git never executes.
_DATA_KEY = re.compile(
    r"(author|committer|user)\.(name|email)|user\.signingkey|i18n\.(commit|logoutput)encoding"
    r"|core\.(attributesfile|autocrlf|bigfilethreshold|checkroundtripencoding|checkstat"
    r"|commentchar|commentstring|createobject|eol|excludesfile|fsync|fsyncmethod"
    r"|logallrefupdates|safecrlf|sharedrepository|untrackedcache|whitespace)"
    r"|attr\.tree|branch\..+\.(merge|remote|pushremote)|push\.default|remote\.pushdefault"
    r"|diff\.(algorithm|renames)|diff\..+\.(algorithm|x?funcname)"
    r"|merge\.(conflictstyle|default|directoryrenames|renames)"
    r"|gpg\.format|gpg\.ssh\.allowedsignersfile|ssh\.variant"
    r"|remote\..+\.(url|fetch|partialclonefilter|proxy|proxyauthmethod|lfsurl)"
    r"|url\..+\.insteadof|protocol\.((file|git|https?|ssh)\.)?allow"
    r"|http\.(.+\.)?(cookiefile|curloptresolve|delegation|extraheader|followredirects"
    r"|pinnedpubkey|proactiveauth|proxy|proxyauthmethod|useragent|version"
    r"|(proxy)?ssl(backend|cainfo|capath|cert|certtype|cipherlist|key|keytype|version))"
    r"|credential\.(.+\.)?(credentialstore|namespace|provider|username)"
    r"|lfs\.(.+\.)?(access|fetchexclude|fetchinclude|sshtransfer|standalonetransferagent|url)"
    r"|lfs\.customtransfer\..+\.(args|direction)"
)
_BOOLEAN_OR_NUMBER = re.compile(r"true|false|yes|no|on|off|-?\d+[kmg]?|", re.IGNORECASE)
_PROGRAM_KEY = re.compile(r"gpg\.(.+\.)?program|core\.askpass")
_COMMAND_KEY = re.compile(r"core\.sshcommand|gpg\.ssh\.defaultkeycommand")
_CREDENTIAL_HELPER_KEY = re.compile(r"credential\.(.+\.)?helper")
_LFS_TRANSFER_KEY = re.compile(r"lfs\.customtransfer\..+\.path")
_FILTER_COMMAND_KEY = re.compile(r"filter\.(.*)\.(clean|smudge|process)")
_KNOWN_FILTER = re.compile(r'"?([\w./@+-]+/)?git-(lfs|crypt)"? .+')

_DATA_VARIABLE = re.compile(
    r"GIT_((AUTHOR|COMMITTER|HTTP|LFS|PROXY_SSL|SSL)_.+|TRACE.*|ATTR_NOSYSTEM|CEILING_DIRECTORIES"
    r"|DISCOVERY_ACROSS_FILESYSTEM|EXEC_PATH|SSH_VARIANT)"
)
_PROGRAM_VARIABLES = ("GIT_ASKPASS", "GIT_SSH", "SSH_ASKPASS")


def select_entries(entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the allowed `entries`, in order."""
    excluded_filters = list_untrusted_filters(entries)

    def is_allowed(key: str, value: str) -> bool:
        if key.startswith("filter."):
            name, _, option = key.removeprefix("filter.").rpartition(".")
            is_known_option = option in ("clean", "smudge", "process", "required")
            return is_known_option and name not in excluded_filters
        if key.startswith(("hook.", "include.", "includeif.")):
            return False
        is_data = _DATA_KEY.fullmatch(key) or _BOOLEAN_OR_NUMBER.fullmatch(value)
        return bool(is_data or _is_trusted_program_entry(key, value))

    return [(key, value) for key, value in entries if is_allowed(key, value)]


def list_untrusted_program_keys(entries: Iterable[tuple[str, str]]) -> list[str]:
    """Return the keys for signing or fetching whose program is omitted, for error messages."""
    patterns = (_PROGRAM_KEY, _COMMAND_KEY, _CREDENTIAL_HELPER_KEY, _LFS_TRANSFER_KEY)
    return sorted(
        {
            key
            for key, value in entries
            if any(pattern.fullmatch(key) for pattern in patterns)
            and value
            and not _is_trusted_program_entry(key, value)
        }
    )


def list_untrusted_filters(entries: Iterable[tuple[str, str]]) -> list[str]:
    """Return the names of the filter drivers in `entries` that may run only in the sandbox."""
    return sorted(
        {
            match[1]
            for key, command in entries
            if (match := _FILTER_COMMAND_KEY.fullmatch(key))
            and not (_KNOWN_FILTER.fullmatch(command) and is_trusted_command(command))
        }
    )


def select_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the variables that redirect git, configure it or name a script."""

    def is_allowed(name: str, value: str) -> bool:
        if name in _PROGRAM_VARIABLES:
            return is_installed_program(value)
        if name == "GIT_SSH_COMMAND":
            return is_trusted_command(value)
        return not name.startswith("GIT_") or bool(_DATA_VARIABLE.fullmatch(name))

    return {name: value for name, value in env.items() if is_allowed(name, value)}


def _is_trusted_program_entry(key: str, value: str) -> bool:
    if _PROGRAM_KEY.fullmatch(key):
        return is_installed_program(value)
    if _COMMAND_KEY.fullmatch(key):
        return is_trusted_command(value)
    if _LFS_TRANSFER_KEY.fullmatch(key):  # by name, since its `args` could be a script
        return "lfs" in value.rpartition("/")[2] and is_installed_program(value)
    if _CREDENTIAL_HELPER_KEY.fullmatch(key):
        is_command = value.startswith(("!", "/"))
        return is_trusted_command(
            value.removeprefix("!") if is_command else f"git-credential-{value}"
        )
    return False
