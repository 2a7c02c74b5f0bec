"""Warns before the user's Claude Code login ends for good, which no token refresh prevents."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hive_subagent.claude.token_refresh import get_login_directory
from hive_subagent.core.events import NoteAdded
from hive_subagent.fs import text_files

# The real end can be three days before the stored date. One more day covers a night's work.
WARNING_PERIOD_S = 4 * 86_400


def read_stored_expiry(env: Mapping[str, str], cwd: Path) -> float | None:
    """Return the end of the login that a `claude` with `env` in `cwd` would read from its file.

    `claude` itself reports that date only when a turn ends, by which time the user may have left.
    """
    if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        return None
    text = text_files.read_regular_file(get_login_directory(env, cwd) / ".credentials.json")
    with suppress(ValueError, LookupError, TypeError):
        return float(json.loads(text)["claudeAiOauth"]["refreshTokenExpiresAt"]) / 1000
    return None


def parse_result_expiry(result: dict[str, Any]) -> float | None:
    text = result.get("credential_expires_at")
    return datetime.fromisoformat(text).timestamp() if text else None


def iter_warnings(expires_at: float | None) -> Iterator[NoteAdded]:
    """Yield a note if a login that ends at `expires_at` may end during the next day."""
    if expires_at and 0 < expires_at < time.time() + WARNING_PERIOD_S:
        yield NoteAdded(
            f"Claude Code's login ends by {datetime.fromtimestamp(expires_at, UTC):%F %R} UTC,"
            " possibly three days earlier, and runs then fail. Run `claude auth login` to renew it."
        )
