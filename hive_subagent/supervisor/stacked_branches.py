"""Subagents whose worktree builds on the branch of another subagent."""

from contextlib import suppress

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import OntoRef
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.store import Store


def get_live_base_notes(
    store: Store, agent: Subagent, onto: OntoRef | None = None
) -> tuple[str, ...]:
    """Return a note if `onto`, or the base of a new `agent`, is the branch of a live subagent."""
    worktree = agent.location.worktree
    if not worktree or agent.needs_dependencies or (agent.run.number and not onto):
        return ()
    branch = (onto.name if onto else worktree.base_ref).removeprefix("refs/heads/")
    base_agent = store.live_subagents.get(branch.removeprefix("hive/"))
    if not base_agent or base_agent.options.read_only or base_agent.run.is_merge_pending:
        return ()
    if not base_agent.location.worktree or base_agent.location.worktree.branch != branch:
        return ()
    return (
        f"{base_agent.name!r} was still working when this run began, so {branch} lacked its latest"
        f" work. To get that, wait for {base_agent.name!r}, then continue {agent.name!r} with"
        f" onto: {branch}. A start with `after` waits by itself.",
    )


async def find_moved_base(host: Host, agent: Subagent) -> OntoRef | None:
    """Return the new tip of the branch that an idle, read-only `agent` was started to read."""
    worktree, options = agent.location.worktree, agent.options
    if not (worktree and worktree.base_ref and options.read_only and options.base):
        return None
    if not (agent.run.is_live or agent.needs_dependencies):
        with suppress(InvalidInputError):  # the branch is gone
            commit = await host.resolve_ref(agent, worktree.base_ref)
            return OntoRef(options.base, commit) if commit != agent.base_commit else None
    return None
