"""Writes an ended subagent directly into a journal, which is far cheaper than running `claude`."""

import time
import uuid
from contextlib import closing
from dataclasses import replace

from hive_subagent.api.log import build_log_lines
from hive_subagent.core import events
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.records import Limits, WorkLocation
from hive_subagent.core.transitions import apply_event, create_subagent
from hive_subagent.journal import Journal


def seed_subagent(rig, name, *turn_events, directory=None, **options):
    """Add the subagent `name`, whose only turn had `turn_events`. Call it before `rig.serve()`."""
    directory, log_lines = str(directory or rig.folder), []
    location = WorkLocation(directory, directory, "external")
    agent = create_subagent(name, str(uuid.uuid4()), location, SubagentOptions(), time.time())

    def apply_events(*run_events):
        nonlocal agent
        for event in run_events:
            before, agent = agent, apply_event(agent, event, time.time(), Limits())
            log_lines.extend(build_log_lines(before, event, agent))

    apply_events(
        events.PromptSubmitted(f"Do {name}.", RunOptions()),
        events.RunAdmitted(),
        events.WorkspacePrepared("external"),
    )
    apply_events(
        *turn_events,
        events.MessagesAnswered(frozenset(message.id for message in agent.run.inbox), "Done."),
        events.TurnEnded(),
        events.RunFinished(),
    )
    agent = replace(
        agent, options=SubagentOptions(**options)
    )  # last, so that `after` does not wait
    with closing(Journal(rig.home.journal_path)) as journal:
        journal.save_subagent(agent, log_lines)
