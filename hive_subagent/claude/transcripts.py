"""Finds, forks and reads the transcripts in Claude Code's session store."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from claude_agent_sdk import fork_session, list_sessions, project_key_for_directory, rename_session

from hive_subagent.claude.config_files import get_claude_config_directory
from hive_subagent.core.errors import InvalidInputError, NotFoundError


def format_session_title(daemon_id: str, name: str) -> str:
    """Return a title that `daemon_id` distinguishes from the user's and other daemons' titles."""
    return f"{name} (hive {daemon_id})"


def find_session(title: str) -> tuple[str, str] | None:
    """Return the id and the working directory of the newest session with `title`."""
    matches = (
        session for session in list_sessions() if session.custom_title == title and session.cwd
    )
    return next(((session.session_id, str(session.cwd)) for session in matches), None)


def set_session_title(session_id: str, title: str) -> None:
    with suppress(FileNotFoundError):
        rename_session(session_id, title)


@lru_cache(maxsize=64)
def get_session_directory(session_id: str, work_directory: str) -> Path:
    """Return the directory in which `claude` saves a session's long tool results."""
    return _get_projects_directory() / project_key_for_directory(work_directory) / session_id


def delete_tool_results(session_id: str) -> None:
    """Delete the long tool results that `claude` saved. The transcript keeps a preview of each."""
    for directory in _get_projects_directory().glob(f"*/{session_id}/tool-results"):
        shutil.rmtree(directory, ignore_errors=True)
        with suppress(OSError):  # it may also hold the transcripts of nested agents
            directory.parent.rmdir()


def find_transcript(session_id: str, work_directory: str) -> Path | None:
    """Return the transcript of `session_id`, preferring the project of `work_directory`."""
    expected_path = get_session_directory(session_id, work_directory).with_suffix(".jsonl")
    if expected_path.exists():
        return expected_path
    return next(_get_projects_directory().glob(f"*/{expected_path.name}"), None)


def require_transcript(session_id: str) -> None:
    """Raise `NotFoundError` unless `session_id` has a transcript to fork."""
    if not find_transcript(session_id, "/"):
        raise NotFoundError(
            f"fork: there is no subagent and no Claude Code conversation {session_id} here."
            " Claude Code deletes those that are 30 days old."
        )


def fork_transcript(session_id: str, title: str, work_directory: str) -> str:
    """Copy the session `session_id` for use in `work_directory`, and return the copy's id."""
    try:
        new_id = fork_session(session_id, title=title).session_id
    except ValueError as error:
        raise InvalidInputError(f"fork: {error}. Name another.") from None
    fork_path = find_transcript(new_id, work_directory)
    target_path = get_session_directory(new_id, work_directory).with_suffix(".jsonl")
    assert fork_path
    # `find_session` reads the working directory from the transcript, so replace the source's.
    old_entries = map(json.loads, fork_path.read_bytes().splitlines())
    entries = (
        entry | {"cwd": work_directory} if "cwd" in entry else entry for entry in old_entries
    )
    lines = (f"{json.dumps(entry, separators=(',', ':'))}\n" for entry in entries)
    fork_path.write_text("".join(lines))
    target_path.parent.mkdir(exist_ok=True)
    fork_path.rename(target_path)
    return new_id


def find_recorded_message_ids(
    transcript: Path, message_ids: Iterable[str]
) -> frozenset[str] | None:
    """Return those `message_ids` that `transcript` contains, or None if it has no user message."""
    patterns = {message_id: f'uuid":"{message_id}"'.encode() for message_id in message_ids}
    recorded_ids, has_user_message = set[str](), False
    with transcript.open("rb") as lines:
        for line in lines:
            has_user_message = has_user_message or b'"type":"user"' in line
            recorded_ids.update(
                message_id for message_id, pattern in patterns.items() if pattern in line
            )
    return frozenset(recorded_ids) if has_user_message else None


def _get_projects_directory() -> Path:
    return get_claude_config_directory() / "projects"
