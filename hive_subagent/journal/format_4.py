"""The migration of a record to format 4, which renames keys and changes no value."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

# Maps an old key to its new name, or to its new name and the renames within its value. A list's
# renames apply to each item. Options, outputs and tool inputs are users' JSON, and are not entered.
type Renames = Mapping[str, str | tuple[str, Renames]]

_APPROVAL: Renames = {"request": "request_id", "why": "reason", "asked_at": "requested_at"}
_WORK: Renames = {"claim": "reported_success", "approvals": ("approvals", _APPROVAL)}
_PHASE: Renames = {
    **_WORK,
    "then": ("next_phase", _WORK),
    "until": "retry_at",
    "stopped": "is_stopped",
    "save": "should_save",
    "cut_at": "interrupted_at",
    "outcome": ("outcome", {"remedy": "hint"}),
}
_USAGE: Renames = {"seconds": "elapsed_s", "retries": "retry_count", "restarts": "restart_count"}
_RUN: Renames = {
    "phase": ("phase", _PHASE),
    "terms": ("spec", {"given_limits": "explicit_limits"}),
    "usage": ("usage", _USAGE),
    "inbox": ("inbox", {"unseen_prompts": "undelivered_prompt_count"}),
    "has_acted": "has_run_tools",
    "check": "verification",
    "denied": "denied_calls",
    "blocked": ("blocked", {"what": "resource"}),
    "onto": ("onto", {"failure": "verification_failure"}),
    "merge": ("merge", {"rank": "sort_key"}),
    "command_approval": ("command_approval", _APPROVAL),
}
_RECORD: Renames = {
    "run": ("run", _RUN),
    "place": ("location", {"origin": "project_directory", "dir": "working_directory"}),
    "past": ("run_history", {"turns": "turn_count"}),
    "changes": ("changes", {"commits": "commit_count", "files": "file_count"}),
    "merged": "last_merge",
    "messages": "message_count",
    "receipts": ("idempotency_records", {"key": "key_digest", "request": "request_digest"}),
    "set_up": "is_setup_done",
    "has_begun": "has_model_output",
    "recovered": "is_recovered",
}


def convert_record_to_format_4(record: str) -> str:
    """Return the JSON `record` in format 4. A corrupt `record` is returned unchanged."""
    try:
        return to_json(_rename_keys(json.loads(record), _RECORD), inf_nan_mode="null").decode()
    except ValueError, TypeError:
        return record


def _rename_keys(value: Any, renames: Renames) -> Any:
    if isinstance(value, list):
        return [_rename_keys(item, renames) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {}
    for key, item in value.items():
        match renames.get(key, key):
            case (new_key, nested_renames):
                renamed[new_key] = _rename_keys(item, nested_renames)
            case new_key:
                renamed[new_key] = item
    return renamed
