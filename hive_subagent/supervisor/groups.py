"""`continue`, `merge` and `remove` for a group: each acts on the members to which it applies."""

from contextlib import suppress
from dataclasses import dataclass

from hive_subagent.api import requests
from hive_subagent.api.responses import Continued, GroupRemoval, Waited
from hive_subagent.api.views import build_view
from hive_subagent.core import merge_transitions
from hive_subagent.core.errors import ConflictError, HiveError, NotFoundError
from hive_subagent.core.records import IdempotencyRecord, Subagent
from hive_subagent.core.states import LIVE_STATES, SUCCESS_STATES, State
from hive_subagent.supervisor.idempotency import build_idempotency_record, has_used_key
from hive_subagent.supervisor.operations import Supervisor


@dataclass(frozen=True)
class GroupOperations:
    supervisor: Supervisor

    async def continue_group(
        self, request: requests.Continue, idempotency_key: str = ""
    ) -> Continued:
        """Prompt the members that ended without success or, if all succeeded, the unmerged ones."""
        idempotency = build_idempotency_record(idempotency_key, request)
        members = self._list_members(request.group)
        # A repeated call must select by the states that the first one saw.
        states = {agent.name: _get_state_before_call(agent, idempotency) for agent in members}
        unfinished = [agent for agent in members if states[agent.name] not in SUCCESS_STATES]
        agents = [
            agent
            for agent in unfinished or members
            if states[agent.name] not in {*LIVE_STATES, "merged"}
        ]
        for agent in agents:
            prompt = "\n\n".join([*self._list_unseen_task(agent)[:1], request.prompt])
            fields = {"name": agent.name, "group": None, "prompt": prompt}
            await self.supervisor.submissions.submit_continuation(
                request.model_copy(update=fields), idempotency
            )
        names = [agent.name for agent in agents]
        await self.supervisor.queries.wait_after_call(names, request.wait_s)
        return Continued(
            subagents=[build_view(self.supervisor.store.get_subagent(name)) for name in names]
        )

    async def merge_group(self, request: requests.Merge) -> Waited:
        """Merge the members that can be merged now. The response also has those that need consent.

        A member that still works is left out.
        """
        names, skipped_agents = [], []
        for agent in self._list_members(request.group):
            if not agent.has_branch or agent.run.state == "merged" or agent.run.is_live:
                continue
            try:
                merge_transitions.check_mergeable(agent, request)
                names.append(agent.name)
            except ConflictError:
                skipped_agents.append(agent)
        response = await self.supervisor.submissions.merge_subagents(
            request.model_copy(update={"names": tuple(names)})
        )
        response["settled"] += map(build_view, skipped_agents)
        return response

    async def remove_group(self, request: requests.Remove) -> GroupRemoval:
        """Remove each member that can be, newest first, since dependents are newer."""
        response = GroupRemoval(group=request.group or "", removed=[], kept={})
        for agent in reversed(self._list_members(request.group)):
            try:
                with suppress(NotFoundError):
                    removal = requests.Remove(name=agent.name, force=request.force)
                    await self.supervisor.remove_subagent(removal)
                    response["removed"].insert(0, agent.name)
            except HiveError as error:
                response["kept"][agent.name] = error.message
        return response

    def _list_unseen_task(self, agent: Subagent) -> list[str]:
        """Return the withdrawn prompts of a member that was interrupted before it saw any.

        A prompt for the whole group cannot restate its task.
        """
        journal = self.supervisor.store.journal
        if journal.list_prompts(agent.session_id, is_withdrawn=False):
            return []
        return journal.list_prompts(agent.session_id, is_withdrawn=True)

    def _list_members(self, group: str | None) -> list[Subagent]:
        return self.supervisor.store.load_group_members(group or "")


def _get_state_before_call(agent: Subagent, idempotency: IdempotencyRecord | None) -> State:
    is_prompted = agent.run_history and has_used_key(agent, idempotency)
    return agent.run_history[-1].state if is_prompted else agent.run.state
