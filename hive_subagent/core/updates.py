"""The primitive record updates that transitions are composed of."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from hive_subagent.core.outcomes import AbortOutcome, GracefulOutcome
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Finishing, Message, Phase

MAX_NOTES = 20


def update_run(agent: Subagent, **fields: Any) -> Subagent:
    return replace(agent, run=replace(agent.run, **fields))


def update_usage(agent: Subagent, **fields: Any) -> Subagent:
    return update_run(agent, usage=replace(agent.run.usage, **fields))


def set_phase(agent: Subagent, phase: Phase, activity: str = "") -> Subagent:
    return update_run(
        agent, phase=phase, activity=activity, is_stalled=False, command_approval=None
    )


def stop_run(agent: Subagent, outcome: AbortOutcome, *, should_save: bool = True) -> Subagent:
    """Stop the run with `outcome`, unless it already has an outcome."""
    phase = agent.run.phase
    if isinstance(phase, Finishing):
        return update_run(agent, phase=replace(phase, is_stopped=True))
    phase = Finishing(outcome, is_stopped=True, should_save=should_save)
    return set_phase(agent, phase, "stopping")


def enter_finishing(
    agent: Subagent, outcome: GracefulOutcome, *, should_save: bool = True
) -> Subagent:
    return set_phase(agent, Finishing(outcome, should_save=should_save), "finishing")


def add_notes(agent: Subagent, notes: Iterable[str]) -> Subagent:
    all_notes = tuple(dict.fromkeys((*agent.run.notes, *notes)))[-MAX_NOTES:]
    return agent if all_notes == agent.run.notes else update_run(agent, notes=all_notes)


def enqueue_message(agent: Subagent, text: str, *, parent_prompt_count: int = 0) -> Subagent:
    """Add `text`, which combines `parent_prompt_count` parent prompts, to the run's inbox."""
    # `claude` skips a duplicate id. The timestamp keeps ids unique if `message_count` is lost.
    seed = f"{agent.session_id} {agent.message_count} {agent.updated_at}"
    message_id = str(uuid.uuid5(uuid.NAMESPACE_OID, seed))
    message = Message(message_id, parent_prompt_count > 0, text, parent_prompt_count)
    agent = replace(agent, message_count=agent.message_count + 1)
    return update_run(agent, inbox=(*agent.run.inbox, message))
