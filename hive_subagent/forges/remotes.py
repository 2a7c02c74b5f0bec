"""Maps the URL of a git remote to a forge, and reads the token for that forge."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from hive_subagent.config import ForgeSettings
from hive_subagent.forges.interface import ForgeError
from hive_subagent.git.config.programs import get_search_path
from hive_subagent.processes import jobs

GITHUB_HOST = "github.com"
_GITHUB_HOST_ALIASES = ("www.github.com", "ssh.github.com:443", "github.com:22")
_SCP_URL_PATTERN = re.compile(r"(?:[^/@]+@)?(\[[^/\]]+\]|[^/:]+):(?!//)(.*)")
_PATH_PATTERN = re.compile(r"(.*?)/?([\w.-]+/[\w.-]+?)(?:\.git)?/*", re.ASCII)
_TOKEN_PATTERN = re.compile(r"[!-~]+")


@dataclass(frozen=True, slots=True)
class RemoteUrl:
    scheme: str
    host: str  # in lower case, with its port
    path_prefix: str  # of a forge that is not at the root of its host
    repository: str  # OWNER/NAME


@dataclass(frozen=True, slots=True)
class ForgeAccount:
    """A forge's API, and the source of its token."""

    host: str
    type: Literal["github", "gitea"]
    api_url: str
    token_command: str = field(default="", repr=False)

    @property
    def settings_table(self) -> str:
        return f'[forges."{self.host}"] in config.toml'


def parse_remote_url(url: str) -> RemoteUrl | None:
    """Return the parts of `url`, or None if it names no repository on a server."""
    if match := _SCP_URL_PATTERN.fullmatch(url):
        url = f"ssh://{match[1]}/{match[2].lstrip('/')}"
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host, match = parts.netloc.rpartition("@")[2].lower(), _PATH_PATTERN.fullmatch(parts.path)
    return RemoteUrl(parts.scheme, host, match[1], match[2]) if host and match else None


def find_account(url: RemoteUrl, forges: Mapping[str, ForgeSettings]) -> ForgeAccount | None:
    """Return the account for the remote at `url`, or None if `forges` lacks its host."""
    forges = {GITHUB_HOST: ForgeSettings(type="github")} | {
        host.lower(): settings for host, settings in forges.items()
    }
    host = GITHUB_HOST if url.host in _GITHUB_HOST_ALIASES else url.host
    if not (settings := forges.get(host)):
        return None
    if url.scheme in ("http", "https"):
        return build_account(host, settings, f"{url.scheme}://{host}{url.path_prefix}")
    return build_account(host, settings, f"https://{re.sub(r':\d+$', '', host)}")


def build_account(host: str, settings: ForgeSettings, default_url: str) -> ForgeAccount:
    """Return the account that `settings` describe. Their `url` may be the site's or the API's."""
    url = (settings.url or default_url).rstrip("/")
    site = urlsplit(url).netloc
    if settings.type == "gitea":
        url = url.removesuffix("/api/v1") + "/api/v1"
    elif site == GITHUB_HOST or site.endswith(".ghe.com"):
        url = f"https://api.{site.removeprefix('api.')}"
    elif site != f"api.{GITHUB_HOST}":
        url = url.removesuffix("/api/v3") + "/api/v3"
    command = settings.token_command.get_secret_value() if settings.token_command else ""
    return ForgeAccount(host, settings.type, url, command)


def read_token(account: ForgeAccount) -> str:
    """Return the token of `account`. This blocks, so run it as a job. Raises ForgeError."""
    hint = f"set token_command under {account.settings_table}"
    if account.token_command:
        # The command may contain the token, so it goes to stdin and no error quotes its output.
        token = _read_first_line(["sh"], account.token_command)
        source, hint = "token_command", f"correct it under {account.settings_table}"
    elif account.type == "github":
        suffix = "TOKEN" if account.api_url.startswith("https://api.") else "ENTERPRISE_TOKEN"
        token = (os.environ.get(f"GH_{suffix}") or os.environ.get(f"GITHUB_{suffix}", "")).strip()
        if not token and (gh := shutil.which("gh", path=get_search_path())):
            token = _read_first_line([gh, "auth", "token", "--hostname", account.host])
        source, hint = f"GH_{suffix} or `gh auth token`", f"run `gh auth login`, or {hint}"
    else:
        token, source = "", "token_command"
    if not _TOKEN_PATTERN.fullmatch(token):
        raise ForgeError(f"{source} gave no token for {account.host}", hint)
    return token


def _read_first_line(argv: list[str], script: str = "") -> str:
    """Return the first line that `argv` prints, or "" if it fails."""
    result = jobs.run_subprocess(
        argv, Path.home(), os.environ, input=script.encode(), uses_network=True
    )
    output = "" if result.returncode else result.stdout.decode("utf-8-sig", errors="replace")
    return output.strip().partition("\n")[0].strip()
