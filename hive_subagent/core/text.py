"""Truncation, sanitization and formatting of text that a subagent controls."""

import os
import re
from collections.abc import Sequence
from typing import Any

# Well below the JSON parser's limit, so that a stored record always loads.
MAX_JSON_DEPTH = 50
_URL_CREDENTIALS_PATTERN = re.compile(
    r"(?<=://)[^/@\s]+:[^/\s]*@|(?:(?<=https://)|(?<=http://))[^/@\s]+@"
)


def truncate_middle(text: str, limit: int) -> str:
    """Keep `limit` characters from both ends of `text`, which show its subject and its result."""
    if len(text) <= limit:
        return text
    half_limit = limit // 2
    omitted_count = len(text) - 2 * half_limit
    return f"{text[:half_limit]}\n[… {omitted_count} characters cut …]\n{text[-half_limit:]}"


def truncate_json_values(value: Any, limit: int, depth: int = MAX_JSON_DEPTH) -> Any:
    """Return `value` with strings truncated to `limit` characters, and nesting to `depth`."""
    if isinstance(value, dict | list) and not depth:
        return "[… nested too deeply …]"
    if isinstance(value, dict):
        return {key: truncate_json_values(item, limit, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [truncate_json_values(item, limit, depth - 1) for item in value]
    return truncate_middle(value, limit) if isinstance(value, str) else value


def format_single_line(text: str, limit: int = 120) -> str:
    """Return `text` with whitespace collapsed, truncated to `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def get_first_line(text: str, limit: int) -> str:
    return format_single_line(text.lstrip().partition("\n")[0].replace("\0", ""), limit)


def strip_credentials(text: str) -> str:
    """Return `text` with credentials removed from each URL. An ssh user name is not secret."""
    return _URL_CREDENTIALS_PATTERN.sub("", text)


def replace_invalid_utf8(text: str) -> str:
    """Return `text` with undecodable bytes replaced. Paths may contain them, but JSON cannot."""
    return os.fsencode(text).decode(errors="replace")


def format_truncated_list(names: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` of `names` with commas, and state how many are omitted."""
    suffix = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(replace_invalid_utf8, names[:limit])) + suffix


def capitalize_first(text: str) -> str:
    """Return `text` with its first letter in upper case. Unlike str.capitalize, keep the rest."""
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
