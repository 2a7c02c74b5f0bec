"""The rules of `after`: when a dependency is done, and the transitions of the Waiting phase."""

from collections.abc import Mapping
from dataclasses import replace

from hive_subagent.core import events
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Queued, Waiting
from hive_subagent.core.states import SUCCESS_STATES
from hive_subagent.core.text import format_truncated_list
from hive_subagent.core.updates import enqueue_message, set_phase, update_run


def assess_dependencies(
    agent: Subagent, dependencies: Mapping[str, Subagent]
) -> events.DependenciesChanged:
    """Return what the waiting `agent` waits for. `dependencies` lacks those that were removed."""
    phase = agent.run.phase
    assert isinstance(phase, Waiting)
    previously_merged, pending_names, merged_names = set(phase.merged_names), [], []
    stall_reason = ""
    for name in dict.fromkeys(agent.options.after):
        dependency = dependencies.get(name)
        is_merged = dependency.run.state == "merged" if dependency else name in previously_merged
        if is_merged:
            merged_names.append(name)
        elif not dependency or dependency.run.state not in SUCCESS_STATES:
            pending_names.append(name)
            stall_reason = stall_reason or _get_stall_reason(name, dependency)
    reason = stall_reason or _format_waiting_reason(pending_names)
    return events.DependenciesChanged(
        tuple(pending_names), tuple(merged_names), reason, is_stalled=bool(stall_reason)
    )


def get_work_ref(dependency: Subagent) -> str | None:
    """Return the commit or branch that has the work of `dependency`, or None if it has none."""
    if dependency.run.state == "merged" and dependency.last_merge:
        return dependency.last_merge.commit
    worktree = dependency.location.worktree
    return worktree.branch if worktree and dependency.has_branch else None


def enter_waiting(agent: Subagent) -> Subagent:
    names = list(dict.fromkeys(agent.options.after))
    return set_phase(agent, Waiting(tuple(names)), _format_waiting_reason(names))


def handle_dependencies_changed(agent: Subagent, event: events.DependenciesChanged) -> Subagent:
    agent = set_phase(agent, Waiting(event.pending_names, event.merged_names), event.reason)
    return update_run(agent, is_stalled=event.is_stalled)


def handle_dependencies_met(agent: Subagent, event: events.DependenciesMet) -> Subagent:
    """Queue the run, with the preamble and the parent's messages as one prompt."""
    inbox = agent.run.inbox
    text = "\n\n".join([event.preamble, *(message.text for message in inbox)])
    prompt_count = sum(message.undelivered_prompt_count for message in inbox)
    agent = replace(agent, location=event.location, needs_dependencies=False)
    agent = update_run(agent, started_at=agent.updated_at, inbox=(), onto=event.onto)
    return set_phase(enqueue_message(agent, text, parent_prompt_count=prompt_count), Queued())


def _format_waiting_reason(names: list[str]) -> str:
    return f"waiting for {format_truncated_list(names)}"


def _get_stall_reason(name: str, dependency: Subagent | None) -> str:
    """Return why `dependency` cannot succeed without the parent, or "" if it can."""
    if not dependency:
        return f"waiting for {name}, which was removed"
    if not dependency.run.is_settled:
        return ""
    state = "stalled" if dependency.run.is_stalled else dependency.run.state
    return f"waiting for {name}, which is {state}"
