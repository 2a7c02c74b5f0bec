"""Finds a subagent whose record the journal has lost."""

import time
from dataclasses import replace

from hive_subagent.core import transitions
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import Subagent
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.store import Store


async def get_or_recover_subagent(store: Store, host: Host, name: str) -> Subagent:
    """Return the record of `name`. If the journal has none, rebuild it from the transcript."""
    if agent := store.find_subagent(name):
        return agent
    session = await host.find_subagent(name)
    # A node that was offline when the subagent was removed still has its session title.
    if not session or store.journal.was_removed(session[0]):
        return store.get_subagent(name)  # raises NotFoundError
    options = SubagentOptions(permission_mode="default")
    agent = transitions.create_subagent(name, *session, options, time.time())
    return replace(agent, is_recovered=True, has_model_output=True, needs_transcript=True)
