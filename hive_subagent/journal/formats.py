"""The journal's formats, and the migrations between them."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.text import get_first_line
from hive_subagent.fs import disk
from hive_subagent.journal.format_4 import convert_record_to_format_4

APPLICATION_ID = 0x48495645  # "HIVE"
# Primary result codes that indicate a problem in the environment, not a corrupt file.
_ENVIRONMENT_ERRORS = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)

# Format N is the result of the first N scripts. Only append; never edit a released script.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value INTEGER NOT NULL);
    CREATE TABLE subagents (
        name TEXT PRIMARY KEY, session_id TEXT NOT NULL, origin TEXT NOT NULL, dir TEXT NOT NULL,
        state TEXT NOT NULL, rank INTEGER NOT NULL, since REAL NOT NULL, record TEXT NOT NULL
    );
    CREATE INDEX subagents_order ON subagents (rank, since DESC, name, state, origin, dir);
    CREATE TABLE inbox (id TEXT PRIMARY KEY, name TEXT NOT NULL, text TEXT NOT NULL);
    CREATE INDEX inbox_name ON inbox (name);
    CREATE TABLE log (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT NOT NULL, name TEXT NOT NULL,
        at REAL NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, data TEXT NOT NULL
    );
    CREATE INDEX log_session ON log (session_id, seq);
    CREATE INDEX log_states ON log (seq) WHERE kind = 'state';
    """,
    # A run's phase and outcome become tagged unions, and a worktree becomes a separate repository.
    "UPDATE subagents SET record = to_format_2(record)",
    # Groups, spending, and each subagent's task.
    """
    ALTER TABLE subagents ADD group_name TEXT;
    ALTER TABLE subagents ADD cost_usd REAL NOT NULL DEFAULT 0;
    UPDATE subagents SET
        cost_usd = coalesce(json_extract(record, '$.cost_usd'), 0),
        record = json_set(record, '$.task', first_line((
            SELECT text FROM log WHERE session_id = subagents.session_id AND kind = 'prompt'
            ORDER BY seq LIMIT 1
        )))
    WHERE json_valid(record);
    DROP INDEX subagents_order;
    CREATE INDEX subagents_order ON subagents
        (rank, since DESC, name, state, origin, dir, cost_usd);
    CREATE INDEX subagents_group ON subagents (group_name) WHERE group_name IS NOT NULL;
    CREATE TABLE groups (name TEXT PRIMARY KEY, cost_usd REAL NOT NULL DEFAULT 0, limit_usd REAL);
    CREATE TABLE billed (minute INTEGER PRIMARY KEY, cost_usd REAL NOT NULL)
    """,
    # The keys of a record are renamed.
    "UPDATE subagents SET record = to_format_4(record)",
    # The checks of merged work. The flag on a changed check now outlasts its verification.
    """
    CREATE TABLE landed_checks (
        repository TEXT NOT NULL, branch TEXT NOT NULL, owner_session_id TEXT NOT NULL,
        owner TEXT NOT NULL, key TEXT NOT NULL, landed_at REAL NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (repository, branch, owner_session_id)
    );
    UPDATE subagents SET record = json_set(record, '$.run.checks_changed',
        json(coalesce(json_extract(record, '$.run.verification.checks_changed'), '[]')))
    WHERE json_valid(record)
    """,
)


def apply_migrations(db: sqlite3.Connection, version: int, migrations: Sequence[str]) -> None:
    """Upgrade `db` from format `version` by running the remaining `migrations`.

    Each script runs in a separate transaction.
    """
    db.create_function("to_format_2", 1, _convert_record_to_format_2)
    db.create_function("to_format_4", 1, convert_record_to_format_4)
    db.create_function("first_line", 1, lambda text: get_first_line(text or "", 100))
    for new_version, script in enumerate(migrations[version:], version + 1):
        db.executescript(
            f"BEGIN; {script}; PRAGMA application_id = {APPLICATION_ID};"
            f"PRAGMA user_version = {new_version}; COMMIT"
        )


def read_format_version(path: Path, max_version: int) -> int:
    """Return the format version of the journal at `path`, or 0 if it does not exist.

    Raises UnavailableError if the file cannot be opened, is corrupt, or is newer than
    `max_version`. It is opened read-only, so an unusable file is not modified.
    """
    if not path.exists():
        return 0
    hint = (
        "It was not modified. Restore it from a backup, or move it and its -wal and -shm files"
        " aside: `continue` then still finds each subagent by name."
    )
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            application_id, version, schema_version, integrity = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "schema_version", "quick_check(1)")
            )
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _ENVIRONMENT_ERRORS:
            disk.require_free_space(path)  # even a reader has to create the -shm file
            raise UnavailableError(
                f"the journal {path} cannot be opened ({error}). It was not modified. Check its"
                " permissions, its disk and your quota, then try again."
            ) from None
        raise UnavailableError(f"the journal {path} is damaged ({error}). {hint}") from None
    if integrity != "ok" or (schema_version and application_id != APPLICATION_ID):
        reason = "it is another program's" if integrity == "ok" else " ".join(integrity.split())
        raise UnavailableError(f"the journal {path} is damaged ({reason}). {hint}")
    if version > max_version:
        raise UnavailableError(
            f"the journal {path} has format {version}, from a newer hive-subagent; this one reads"
            f" up to {max_version}. It was not modified. Upgrade hive-subagent."
        )
    return int(version)


def _convert_record_to_format_2(record: str) -> str:
    try:
        agent = json.loads(record)
        run = agent["run"]
        run["phase"] = _convert_format_1_phase(run)
        spec_keys = ("goal", "verify", "max_turns", "max_cost_usd", "timeout_s")
        run["terms"] = {key: run.pop(key) for key in spec_keys}
        run["usage"] = {key: run.pop(key) for key in ("turn", "cost_usd", "retries", "restarts")}
        run["usage"]["seconds"] = run.pop("spent_s")
        run["check"] = None if run["verified"] is None else {"passed": run["verified"]}
        for message in run["inbox"]:
            message["unseen_prompts"] = int(message["from_parent"])
        agent["has_begun"] = agent["needs_transcript"] = agent.pop("established")
        if worktree := agent["place"]["worktree"]:
            worktree["linked_git_dir"] = worktree.pop("git_dir")
        return to_json(agent, inf_nan_mode="null").decode()
    except ValueError, LookupError, TypeError:
        return record  # one corrupt record must not abort the migration of the others


def _convert_format_1_phase(run: dict[str, Any]) -> dict[str, Any]:
    success = {"state": "goal_reached", **run["claim"]} if run["claim"] else {"state": "done"}
    if outcome := run["outcome"]:
        details = {
            "goal_reached": success,
            "need_help": {"question": run["question"]},
            "turn_cap": {"unmet": "verify" if run["verified"] is False else "goal"},
        }
        outcome = outcome | details.get(outcome["state"], {})
        if run["ended_at"] is not None:
            return {"phase": "ended", "outcome": outcome, "at": run["ended_at"]}
        return {"phase": "finishing", "outcome": outcome, "stopped": run["final"]}
    active_phase: dict[str, Any] = {"phase": "verifying", "success": success}
    if not run["checking"]:
        keys = ("approvals", "claim", "question")
        active_phase = {"phase": "conversing", **{key: run[key] for key in keys}}
    if run["state"] == "queued":
        return {"phase": "queued", "then": active_phase}
    if run["state"] == "backing_off":
        return {"phase": "backing_off", "until": run["retry_at"], "then": active_phase}
    return active_phase
