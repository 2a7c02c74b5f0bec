"""Cost accounting. Group and daily totals are kept when a subagent is removed."""

import sqlite3
from dataclasses import dataclass

from hive_subagent.core.records import Budget, Subagent

_MINUTES_PER_DAY = 24 * 60


@dataclass(frozen=True)
class SpendingTables:
    """Queries on the cost tables. Writes run in the caller's transaction."""

    db: sqlite3.Connection

    def get_unsaved_cost(self, agent: Subagent) -> float:
        """Return the cost in USD that `agent` has incurred since its record was last saved."""
        query = "SELECT cost_usd FROM subagents WHERE name = ?"
        (saved_usd,) = self.db.execute(query, (agent.name,)).fetchone() or (0,)
        return float(agent.cost_usd - saved_usd)

    def add_cost(self, agent: Subagent, cost_usd: float) -> None:
        """Add `cost_usd` to the group total of `agent`, and to the daily total if token-billed."""
        upsert = "DO UPDATE SET cost_usd = cost_usd + excluded.cost_usd"
        if group := agent.options.group:
            query = f"INSERT INTO groups (name, cost_usd) VALUES (?, ?) ON CONFLICT (name) {upsert}"
            self.db.execute(query, (group, cost_usd))
        if agent.is_billed_by_token:
            minute = int(agent.updated_at // 60)
            query = f"INSERT INTO billed VALUES (?, ?) ON CONFLICT (minute) {upsert}"
            self.db.execute(query, (minute, cost_usd))
            self.db.execute("DELETE FROM billed WHERE minute < ?", (minute - _MINUTES_PER_DAY,))

    def set_group_limit(self, group: str, limit_usd: float) -> None:
        self.db.execute(
            "INSERT INTO groups (name, limit_usd) VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET limit_usd = excluded.limit_usd",
            (group, limit_usd),
        )

    def get_group_budget(self, group: str) -> Budget:
        query = "SELECT cost_usd, limit_usd FROM groups WHERE name = ?"
        return Budget(*self.db.execute(query, (group,)).fetchone() or ())

    def get_daily_billed_cost(self, now: float) -> float:
        """Return the token-billed cost of the 24 hours before `now`."""
        query = "SELECT total(cost_usd) FROM billed WHERE minute >= ?"
        return float(self.db.execute(query, (now // 60 - _MINUTES_PER_DAY,)).fetchone()[0])

    def count_by_group(self) -> dict[str, int]:
        query = "SELECT group_name, count(*) FROM subagents WHERE group_name NOTNULL GROUP BY 1"
        return dict(self.db.execute(query))

    def list_project_totals(self) -> list[tuple[str, int, float]]:
        """Return (directory, subagent count, cost in USD) per project, highest cost first."""
        query = "SELECT origin, count(*), total(cost_usd) FROM subagents GROUP BY 1 ORDER BY 3 DESC"
        return self.db.execute(query).fetchall()
