"""Size limits on input. Standard library only, so that any command can import it."""

import json
from typing import Any

from hive_subagent.core.text import MAX_JSON_DEPTH

MAX_PROMPT_BYTES = 1 << 20
MAX_SCHEMA_BYTES = 64_000
MAX_OUTPUT_BYTES = 256_000
MAX_WAIT_S = 86_400

NOT_UTF8_MESSAGE = "is not UTF-8 text (it contains a lone surrogate)"


def validate_json_size(value: Any, max_bytes: int) -> str | None:
    """Return why `value` cannot round-trip as at most `max_bytes` bytes of JSON, or None."""
    size_error = f"is over {max_bytes} bytes"
    items, depth, item_count = [value], 0, 0
    while containers := [item for item in items if isinstance(item, dict | list)]:
        depth += 1
        item_count += sum(map(len, containers))
        if depth > MAX_JSON_DEPTH:
            return f"is over {MAX_JSON_DEPTH} levels deep"
        if item_count > max_bytes:  # each item takes at least one byte
            return size_error
        items = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return size_error if len(text.encode()) > max_bytes else None
    except UnicodeEncodeError:
        return NOT_UTF8_MESSAGE
    except ValueError:
        return "contains a number that is too large or not finite"
