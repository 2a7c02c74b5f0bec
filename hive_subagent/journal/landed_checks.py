"""The checks of the work that has been merged into each branch."""

import sqlite3
from dataclasses import dataclass

from pydantic import TypeAdapter

from hive_subagent.core.checks import Check
from hive_subagent.core.outcomes import Merged
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Ended, Finishing, MergeTarget

MAX_JOINED_CHECKS = 50

_CHECK_ADAPTER = TypeAdapter(Check)
_HAS_OWNER = "EXISTS (SELECT 1 FROM subagents WHERE name = owner AND session_id = owner_session_id)"


@dataclass(frozen=True)
class LandedCheckTable:
    """Writes run in the caller's transaction."""

    db: sqlite3.Connection

    def save_check(self, agent: Subagent) -> None:
        """If the run of `agent` has merged, replace its check on that branch."""
        run = agent.run
        if not (run.merge and isinstance(run.phase, Finishing | Ended)):
            return
        if isinstance(run.phase.outcome, Merged) and run.spec.verify:
            check, target = Check.from_subagent(agent), run.merge.target
            record = _CHECK_ADAPTER.dump_json(check).decode()
            values = agent.session_id, agent.name, check.key, agent.updated_at, record
            self.db.execute(
                "INSERT OR REPLACE INTO landed_checks VALUES (?, ?, ?, ?, ?, ?, ?)",
                (target.common_dir, target.branch, *values),
            )

    def list_checks(self, target: MergeTarget, since: float) -> list[Check]:
        """Return the latest distinct checks on `target`.

        The check of a removed subagent counts only if it landed after the time `since`.
        """
        rows = self.db.execute(
            "SELECT record, max(landed_at) FROM landed_checks WHERE repository = ? AND branch = ?"
            f" AND (landed_at > ? OR {_HAS_OWNER}) GROUP BY key ORDER BY 2 DESC LIMIT ?",
            (target.common_dir, target.branch, since, MAX_JOINED_CHECKS),
        )
        return [_CHECK_ADAPTER.validate_json(record) for record, _ in rows]

    def delete_unneeded_checks(self) -> None:
        """Delete the checks of removed subagents, except those that unmerged work is held to."""
        self.db.execute(
            f"DELETE FROM landed_checks WHERE NOT {_HAS_OWNER} AND NOT EXISTS"
            " (SELECT 1 FROM subagents AS other WHERE state != 'merged' AND dir != origin AND"
            " CASE WHEN json_valid(other.record) THEN"
            " coalesce(json_extract(other.record, '$.created_at'), 0) < landed_at END)"
        )
