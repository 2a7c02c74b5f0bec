"""Writes ended subagents directly into a journal, for tests that need many of them."""

import time
import uuid
from collections.abc import Sequence
from contextlib import closing

from hive_subagent.api.log import LogLine, build_log_lines
from hive_subagent.core import events
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.records import Limits, Subagent, WorkLocation
from hive_subagent.core.transitions import apply_event, create_subagent
from hive_subagent.journal import Journal
from hive_subagent.testing.rig import Rig


def seed_journal(
    rig: Rig, count: int, log_events: Sequence[events.OutputLogged] = (), padding: str = ""
) -> None:
    """Add `count` ended subagents to the journal of `rig`. Call it before `rig.serve()`.

    They are named job-0 (the newest), job-1 and so on. Each has `log_events` in its log, and
    `padding` appended to its prompt and its result.
    """
    location, now = WorkLocation(str(rig.folder), str(rig.folder), "external"), time.time()
    with closing(Journal(rig.home.journal_path)) as journal:
        for index in range(count):
            started_at = now - 600 - 60 * index
            agent = create_subagent(
                f"job-{index}", str(uuid.uuid4()), location, SubagentOptions(), started_at
            )
            log_lines: list[LogLine] = []
            start_events: list[events.Event] = [
                events.PromptSubmitted(f"Do job {index}.{padding}", RunOptions()),
                events.RunAdmitted(),
                events.WorkspacePrepared("external"),
            ]
            agent = _apply_events(agent, start_events, started_at, log_lines)
            message_ids = frozenset(message.id for message in agent.run.inbox)
            end_events: list[events.Event] = [
                *log_events,
                events.CostIncurred(0.25),
                events.MessagesAnswered(message_ids, f"Did job {index}.{padding}"),
                events.TurnEnded(),
                events.RunFinished(),
            ]
            agent = _apply_events(agent, end_events, started_at + 150, log_lines)
            journal.save_subagent(agent, log_lines)


def _apply_events(
    agent: Subagent, run_events: Sequence[events.Event], timestamp: float, log_lines: list[LogLine]
) -> Subagent:
    """Return `agent` after `run_events`, and append their log lines to `log_lines`."""
    for event in run_events:
        before, agent = agent, apply_event(agent, event, timestamp, Limits())
        log_lines += build_log_lines(before, event, agent)
    return agent
