"""The SQLite database of subagent records, unanswered messages and log entries."""

from hive_subagent.journal.database import Journal
from hive_subagent.journal.formats import MIGRATIONS

__all__ = ["MIGRATIONS", "Journal"]
