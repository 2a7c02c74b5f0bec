"""Reads and writes the journal's tables.

The home lock makes the daemon the only writer. A commit reaches the operating system before it
returns, so it survives a daemon crash. After `sync_to_disk` it also survives a power failure.
"""

import fcntl
import os
import sqlite3
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import structlog
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from hive_subagent.api.log import MAX_ENTRY_LENGTH, Entry, LogLine
from hive_subagent.api.summaries import format_timestamp
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.outcomes import Failed
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.core.run import Ended, Run
from hive_subagent.core.states import LIVE_STATES, State
from hive_subagent.fs import disk
from hive_subagent.journal import formats, wal_reset
from hive_subagent.journal.cost_tables import SpendingTables
from hive_subagent.journal.landed_checks import LandedCheckTable

_RECORD_ADAPTER = TypeAdapter(Subagent)
_SELECT_LOG_ENTRY = "SELECT seq, name, at, kind, text, data FROM log"
_SUBAGENT_COLUMNS = "record, name, session_id, origin, dir, since, cost_usd"
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",
    "journal_size_limit = 8000000",
)
# The fields with conversation content. Removing a subagent deletes them from its logged views.
_REDACTED_VIEW_FIELDS = (
    "task",
    "blocked",
    "result",
    "output",
    "question",
    "approval",
    "denied",
    "verify_output",
    "activity",
    "review",
    "merged.resolution",
)
RECEIVER_KEY_PREFIX = "notify_"  # of the `meta` keys that hold a receiver's log cursor
_REMOVAL_KEY_PREFIX = "removing "
_COMPACTION_THRESHOLD_BYTES = 2 << 20  # SQLite's automatic checkpoint runs at 4 MB
_BYTES_PER_SAVE = 16 << 10
_ENDED_RANK = 3
_RANK_BY_STATE: dict[State, int] = {
    **dict.fromkeys(LIVE_STATES, 2),
    "needs_approval": 0,
    "need_help": 1,
}

log = structlog.get_logger()


class Journal:
    def __init__(self, path: Path, migrations: Sequence[str] = formats.MIGRATIONS) -> None:
        version = formats.read_format_version(path, len(migrations))
        path.touch(mode=0o600)
        self._path = path
        self._uncompacted_bytes = 0  # estimated growth of the write-ahead log
        self._wal_lock = wal_reset.create_lock()
        self._db = sqlite3.connect(path)
        self.spending = SpendingTables(self._db)
        self.landed_checks = LandedCheckTable(self._db)
        try:
            with self._open_transaction() as db:
                for pragma in _PRAGMAS:
                    db.execute(f"PRAGMA {pragma}")
                formats.apply_migrations(db, version, migrations)
        except UnavailableError:
            self.close()
            raise

    @property
    def directory(self) -> Path:
        return self._path.parent

    def close(self) -> None:
        self._db.close()

    def sync_to_disk(self) -> None:
        """Flush all commits to the storage device. Blocking; may be called from any thread."""
        with Path(f"{self._path}-wal").open("rb") as wal:
            if sys.platform == "darwin":  # fsync does not flush the drive's cache there
                fcntl.fcntl(wal, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(wal)

    @property
    def needs_compaction(self) -> bool:
        return self._uncompacted_bytes > _COMPACTION_THRESHOLD_BYTES

    def compact_wal(self) -> None:
        """Checkpoint the write-ahead log. Blocking; may be called from any thread."""
        self._uncompacted_bytes = 0
        with self._wal_lock, closing(sqlite3.connect(self._path)) as db:
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def save_subagent(self, agent: Subagent, lines: Sequence[LogLine]) -> None:
        """Store `agent` and append `lines` to its log, in one transaction.

        Raises UnavailableError if the journal cannot be written.
        """
        run, name = agent.run, agent.name
        self._uncompacted_bytes += _BYTES_PER_SAVE + sum(len(line.text) for line in lines)
        with self._open_transaction() as db:
            if unsaved_usd := self.spending.get_unsaved_cost(agent):
                self.spending.add_cost(agent, unsaved_usd)
            db.execute(
                "INSERT INTO subagents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (name)"
                " DO UPDATE SET state = excluded.state, rank = excluded.rank,"
                " since = excluded.since, record = excluded.record, cost_usd = excluded.cost_usd",
                (
                    name,
                    agent.session_id,
                    agent.location.project_directory,
                    agent.location.working_directory,
                    run.state,
                    _RANK_BY_STATE.get(run.state, _ENDED_RANK),
                    run.ended_at or run.started_at,
                    _RECORD_ADAPTER.dump_json(agent).decode(),
                    agent.options.group,
                    agent.cost_usd,
                ),
            )
            self._save_inbox(agent)
            self.landed_checks.save_check(agent)
            self._append_log_lines(agent, agent.updated_at, lines)
            if withdrawn_count := sum(line.data.get("withdraws", 0) for line in lines):
                self._mark_withdrawn(agent.session_id, withdrawn_count)

    def delete_subagent(self, agent: Subagent, timestamp: float) -> None:
        """Delete the record of `agent` and its conversation content, and log the removal.

        Its state changes stay in the log, redacted, for readers that lag. Entries that a
        notification receiver has not yet received keep a complete view under the key `owed`.
        """
        with self._open_transaction() as db:
            db.execute("DELETE FROM subagents WHERE name = ?", (agent.name,))
            db.execute("DELETE FROM inbox WHERE name = ?", (agent.name,))
            self.landed_checks.delete_unneeded_checks()
            db.execute(
                "DELETE FROM log WHERE session_id = ? AND kind != 'state'", (agent.session_id,)
            )
            db.execute(
                "UPDATE log SET data = json_set(data, '$.owed', json_extract(data, '$.view'))"
                " WHERE session_id = ? AND seq > (SELECT min(value) FROM meta WHERE key GLOB ?)",
                (agent.session_id, f"{RECEIVER_KEY_PREFIX}*"),
            )
            fields = ", ".join(f"'$.view.{field}'" for field in _REDACTED_VIEW_FIELDS)
            db.execute(
                f"UPDATE log SET data = json_remove(data, {fields}) WHERE session_id = ?",
                (agent.session_id,),
            )
            db.execute("DELETE FROM meta WHERE key = ?", (_REMOVAL_KEY_PREFIX + agent.name,))
            self._append_log_lines(agent, timestamp, [LogLine("removed", "Removed.")])

    def set_group_budget(self, group: str, limit_usd: float) -> None:
        with self._open_transaction():
            self.spending.set_group_limit(group, limit_usd)

    def list_group_members(self, group: str) -> list[str]:
        query = "SELECT name FROM subagents WHERE group_name = ? ORDER BY rowid"
        return [name for (name,) in self._db.execute(query, (group,))]

    def set_pending_removal(self, name: str, force: bool | None) -> None:
        """Mark `name` as being removed, so that the next daemon completes that after a crash.

        `force=None` clears the marker.
        """
        self.set_meta(_REMOVAL_KEY_PREFIX + name, force)

    def get_pending_removals(self) -> dict[str, bool]:
        """Return the `force` flag of each pending removal, by subagent name."""
        rows = self._db.execute(
            "SELECT key, value FROM meta WHERE instr(key, ?) = 1", (_REMOVAL_KEY_PREFIX,)
        )
        return {key.removeprefix(_REMOVAL_KEY_PREFIX): bool(force) for key, force in rows}

    def load_subagent(self, name: str) -> Subagent | None:
        row = self._db.execute(
            f"SELECT {_SUBAGENT_COLUMNS} FROM subagents WHERE name = ?", (name,)
        ).fetchone()
        return self._load_inbox(_parse_subagent_row(row)) if row else None

    def list_live_subagents(self) -> list[Subagent]:
        """Return the live subagents, ordered by the start time of their runs."""
        placeholders = ", ".join("?" * len(LIVE_STATES))
        rows = self._db.execute(
            f"SELECT {_SUBAGENT_COLUMNS} FROM subagents"
            f" WHERE rank < ? AND state IN ({placeholders}) ORDER BY since",
            (_ENDED_RANK, *LIVE_STATES),
        )
        agents = map(_parse_subagent_row, rows.fetchall())
        return [self._load_inbox(agent) for agent in agents if agent.run.is_live]

    def list_subagents(
        self, directory: str | None, state: State | None, group: str | None, limit: int, offset: int
    ) -> tuple[list[Subagent], int, float]:
        """Return one page of matching subagents, and the count and total cost of all matches.

        Subagents that need input come first, then live ones, then ended ones; newest first within
        each rank. `directory` matches projects in or below it, and that working directory.
        """
        parameters = {
            "limit": limit,
            "offset": offset,
            "state": state,
            "dir": directory,
            "group": group,
        }
        conditions = ["group_name = :group"] if group else []
        if state:
            conditions.append(f"rank = {_RANK_BY_STATE.get(state, _ENDED_RANK)} AND state = :state")
        if directory and directory != "/":
            conditions.append("(instr(origin || '/', :dir || '/') = 1 OR dir = :dir)")
        from_clause = "FROM subagents" + (
            f" WHERE {' AND '.join(conditions)}" if conditions else ""
        )
        total_count, cost_usd = self._db.execute(
            f"SELECT count(*), total(cost_usd) {from_clause}", parameters
        ).fetchone()
        rows = self._db.execute(
            f"SELECT {_SUBAGENT_COLUMNS} {from_clause} ORDER BY rank, since DESC, name"
            " LIMIT :limit OFFSET :offset",
            parameters,
        )
        return list(map(_parse_subagent_row, rows)), total_count, cost_usd

    def count_by_state(self) -> dict[State, int]:
        return dict(self._db.execute("SELECT state, count(*) FROM subagents GROUP BY state"))

    def read_log(self, session_id: str, cursor: int, *, forward: bool) -> Generator[Entry]:
        """Yield the entries of `session_id` after `cursor` if `forward`, else before it.

        The entry nearest to `cursor` comes first. The caller must close the generator.
        """
        range_clause = "seq > ? ORDER BY seq" if forward else "seq < ? ORDER BY seq DESC"
        query = f"{_SELECT_LOG_ENTRY} WHERE session_id = ? AND {range_clause}"
        with closing(self._db.execute(query, (session_id, cursor))) as rows:
            yield from map(_parse_log_row, rows)

    def list_prompts(self, session_id: str, *, is_withdrawn: bool) -> list[str]:
        """Return the parent's prompts that were withdrawn, or else the others, oldest first."""
        query = f"{_SELECT_LOG_ENTRY} WHERE session_id = ? AND kind = 'prompt' ORDER BY seq"
        prompts = [""]
        for entry in map(_parse_log_row, self._db.execute(query, (session_id,))):
            if entry.get("withdrawn", False) == is_withdrawn:
                prompts[-1] += entry["text"]
                prompts += [] if entry.get("continues") else [""]
        return prompts[:-1]

    def list_events(
        self, after_seq: int, *, for_receiver: bool = False, limit: int = 100
    ) -> list[Entry]:
        """Return up to `limit` entries after `after_seq`; only state changes if `for_receiver`."""
        kind_filter = "AND kind = 'state'" if for_receiver else ""
        rows = self._db.execute(
            f"{_SELECT_LOG_ENTRY} WHERE seq > ? {kind_filter} ORDER BY seq LIMIT ?",
            (after_seq, limit),
        )
        return [_parse_log_row(row, for_receiver) for row in rows]

    def was_removed(self, session_id: str) -> bool:
        query = "SELECT 1 FROM log WHERE session_id = ? AND kind = 'removed'"
        return self._db.execute(query, (session_id,)).fetchone() is not None

    def get_last_seq(self) -> int:
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'log'").fetchone()
        return int(row[0]) if row else 0

    def get_meta(self, key: str) -> int | None:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return int(row[0]) if row else None

    def set_meta(self, key: str, value: int | None) -> None:
        with self._open_transaction() as db:
            db.execute("DELETE FROM meta WHERE key = ?", (key,))
            if value is not None:
                db.execute("INSERT INTO meta VALUES (?, ?)", (key, value))

    def list_expired_subagents(self, cutoff: float, max_count: int) -> list[str]:
        """Return the names of subagents that ended before `cutoff`, or exceed `max_count`.

        A subagent with a worktree is considered only if it is merged or `read_only`.
        """
        rows = self._db.execute(
            "SELECT name FROM (SELECT name, since, row_number() OVER (ORDER BY since DESC) AS age"
            " FROM subagents WHERE rank = ? AND (dir = origin OR state = 'merged' OR"
            " CASE WHEN json_valid(record) THEN json_extract(record, '$.options.read_only') END))"
            " WHERE since < ? OR age > ?",
            (_ENDED_RANK, cutoff, max_count),
        )
        return [name for (name,) in rows]

    def trim_log(self, cutoff: float, max_bytes: int) -> bool:
        """Delete one batch of the oldest entries, and return whether any were deleted.

        Entries are deleted if they are older than `cutoff`, or the database exceeds `max_bytes`.
        """
        page_count, free_page_count, page_size = (
            self._db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        max_deleted_seq = 0
        if (page_count - free_page_count) * page_size > max_bytes:
            # Always keep the newest entries. Otherwise large records could displace the whole log.
            max_deleted_seq = self.get_last_seq() - max_bytes // (4 * MAX_ENTRY_LENGTH)
        with self._open_transaction() as db:
            oldest_query = "SELECT seq FROM log ORDER BY seq LIMIT 50"
            result = db.execute(
                f"DELETE FROM log WHERE seq IN ({oldest_query}) AND (at < ? OR seq <= ?)",
                (cutoff, max_deleted_seq),
            )
        return result.rowcount > 0

    def _save_inbox(self, agent: Subagent) -> None:
        db, name, inbox = self._db, agent.name, agent.run.inbox
        rows = db.execute("SELECT id FROM inbox WHERE name = ?", (name,))
        saved_ids = {message_id for (message_id,) in rows}
        for message_id in saved_ids - {message.id for message in inbox}:
            db.execute("DELETE FROM inbox WHERE id = ?", (message_id,))
        for message in inbox:
            if message.id not in saved_ids:
                db.execute("INSERT INTO inbox VALUES (?, ?, ?)", (message.id, name, message.text))

    def _append_log_lines(
        self, agent: Subagent, timestamp: float, lines: Iterable[LogLine]
    ) -> None:
        self._db.executemany(
            "INSERT INTO log (session_id, name, at, kind, text, data) VALUES (?, ?, ?, ?, ?, ?)",
            (
                (
                    agent.session_id,
                    agent.name,
                    timestamp,
                    line.kind,
                    line.text,
                    to_json(line.data).decode(),
                )
                for line in lines
            ),
        )

    def _mark_withdrawn(self, session_id: str, prompt_count: int) -> None:
        """Mark the latest `prompt_count` prompts as withdrawn. One may span several entries."""
        query = (
            "SELECT seq, data FROM log WHERE session_id = ? AND kind = 'prompt' ORDER BY seq DESC"
        )
        for seq, data in self._db.execute(query, (session_id,)).fetchall():
            prompt_count -= not from_json(data).get("continues")
            if prompt_count < 0:
                return
            self._db.execute(
                "UPDATE log SET data = json_set(data, '$.withdrawn', json('true')) WHERE seq = ?",
                (seq,),
            )

    def _load_inbox(self, agent: Subagent) -> Subagent:
        if not agent.run.inbox:
            return agent
        texts = dict(self._db.execute("SELECT id, text FROM inbox WHERE name = ?", (agent.name,)))
        inbox = tuple(
            replace(message, text=texts.get(message.id, "")) for message in agent.run.inbox
        )
        return replace(agent, run=replace(agent.run, inbox=inbox))

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._wal_lock, self._db:
                yield self._db
        except sqlite3.OperationalError as error:
            reason = "the disk is full" if disk.is_full(self.directory) else error
            raise UnavailableError(
                f"the journal cannot be written ({reason}), so nothing was changed."
                " Free some disk space, then try again."
            ) from error


def _parse_subagent_row(row: tuple[Any, ...]) -> Subagent:
    """Parse `row`. An unreadable record becomes a failed subagent, so it affects no other."""
    record, name, session_id, project_directory, working_directory, since, cost_usd = row
    try:
        return _RECORD_ADAPTER.validate_json(record)
    except ValueError, TypeError:
        log.error("record.unreadable", name=name)
        outcome = Failed("internal", "its record in the journal cannot be read")
        run = Run(1, since, Ended(outcome, since))
        location = WorkLocation(project_directory, working_directory, "unavailable")
        return Subagent(
            name,
            session_id,
            location,
            run,
            since,
            cost_usd=cost_usd,
            is_setup_done=True,
            is_recovered=True,
        )


def _parse_log_row(row: tuple[Any, ...], for_receiver: bool = False) -> Entry:
    seq, name, timestamp, kind, text, data = row
    fields = {
        "seq": seq,
        "name": name,
        "at": format_timestamp(timestamp),
        "kind": kind,
        "text": text,
    }
    fields |= from_json(data)
    if (unredacted_view := fields.pop("owed", None)) and for_receiver:
        fields["view"] = unredacted_view
    return cast("Entry", fields)
