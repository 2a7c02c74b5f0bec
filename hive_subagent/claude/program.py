"""Locates the `claude` executable, and checks its version."""

import importlib.util
import re
import shutil
import subprocess
from functools import lru_cache
from pathlib import Path

from hive_subagent.claude import variables
from hive_subagent.core.errors import UnavailableError

type Version = tuple[int, ...]

# Older versions leave ~/.ssh readable, or run a tool call even if the permission check fails.
MINIMUM_VERSION = (2, 1, 353)
_VERSION_TIMEOUT_S = 20


def get_bundled_claude_path() -> Path:
    """Return the executable that claude-agent-sdk ships. The SDK has no public API for that."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    assert spec and spec.origin
    return Path(spec.origin).parent / "_bundled" / "claude"


def locate_claude(setting: str | None) -> str:
    """Return the path of the executable that `setting` names.

    With no `setting`, use the one on PATH if it is new enough, or else the bundled one. Raises
    `UnavailableError` if the executable is missing or too old.
    """
    names = [Path(setting).expanduser()] if setting else [Path("claude"), get_bundled_claude_path()]
    paths = [str(Path(path).absolute()) for path in map(shutil.which, names) if path]
    for path in paths:
        is_bundled = path == str(get_bundled_claude_path())
        if is_bundled or not (version_error := get_version_error(get_claude_version(path))):
            return path
    if paths:
        raise UnavailableError(
            f"{paths[0]} {version_error}, or name another in the setting claude."
        )
    hint = "none is on the daemon's PATH. Install Claude Code, or name it in the setting claude."
    if setting:
        hint = f"the setting claude names {setting}, which is no executable. Correct the setting."
    raise UnavailableError(f"there is no claude program: {hint}")


def get_claude_version(program: str) -> Version | None:
    """Return the version of `program`, or None if unknown. `startup_checks` checks it again."""
    return _query_version(program, Path(program).resolve(), Path(program).stat().st_mtime_ns)


def clear_version_cache() -> None:
    _query_version.cache_clear()


def parse_version(text: str) -> Version | None:
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else None


def get_version_error(version: Version | None) -> str | None:
    """If `version` is too old, return an error message to append to the program's name."""
    if version is None or version >= MINIMUM_VERSION:
        return None
    return (
        f"is Claude Code {format_version(version)}, and sandboxing a subagent requires"
        f" {format_version(MINIMUM_VERSION)} or newer. Run `claude update`"
    )


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


@lru_cache(maxsize=8)
def _query_version(program: str, *_cache_key: object) -> Version | None:
    try:
        completed = subprocess.run(
            [program, "--version"],
            env=variables.get_inherited_env(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_VERSION_TIMEOUT_S,
            check=False,
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    version_lines = (line for line in completed.stdout.splitlines() if "(Claude Code)" in line)
    return parse_version(next(version_lines, ""))
