"""The operations of `Host` on a target branch that is on this machine."""

from collections.abc import Sequence
from functools import partial

import anyio

from hive_subagent.core import events
from hive_subagent.core.merge_transitions import get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Candidate
from hive_subagent.execution.errors import reraise_as_unavailable
from hive_subagent.host.interface import CandidatePlan
from hive_subagent.merge import candidates, landing, targets
from hive_subagent.processes.children import ProcessManager


class MergeOperations:
    """They need no worktree, so they also serve a subagent on a Ray node, through `run_hook`."""

    def __init__(self, processes: ProcessManager, run_hook: candidates.MessageHookCallback) -> None:
        self.processes = processes
        self._run_hook = run_hook

    async def get_target_tip(self, agent: Subagent) -> str:
        target = get_merge_spec(agent).target
        with reraise_as_unavailable():
            return await self.processes.run_job(partial(targets.get_target_tip, target))

    async def build_candidate(self, agents: Sequence[Subagent], parent: str) -> CandidatePlan:
        result = await candidates.build_candidate(self.processes, agents, parent, self._run_hook)
        return CandidatePlan(*result)

    async def land_candidate(
        self, agents: Sequence[Subagent], candidate: Candidate
    ) -> dict[str, events.MergeCompleted] | events.MergeBlocked | None:
        return await self.processes.run_job(partial(landing.land_candidate, agents, candidate))

    async def is_candidate_outdated(self, agents: Sequence[Subagent], candidate: Candidate) -> bool:
        return await self.processes.run_job(
            partial(landing.is_candidate_outdated, agents, candidate)
        )

    async def discard_candidate(self, agent: Subagent) -> None:
        with anyio.CancelScope(shield=True):
            await self.processes.run_job(partial(landing.discard_candidate, agent))

    async def is_checkout_blocked(self, agent: Subagent) -> bool:
        return await self.processes.run_job(partial(landing.is_checkout_blocked, agent))

    async def recover_completed_merge(self, agent: Subagent) -> events.MergeCompleted | None:
        """Return the event of a landing that the finishing run of `agent` has not recorded."""
        if not agent.run.merge:
            return None
        return await self.processes.run_job(partial(landing.recover_completed_merge, agent))
