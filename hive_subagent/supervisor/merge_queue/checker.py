"""Runs the checks of a candidate, and decides who is to blame if one fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hive_subagent.core import events
from hive_subagent.core.checks import Check
from hive_subagent.core.merge_transitions import get_allowances, get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Candidate
from hive_subagent.core.text import format_single_line
from hive_subagent.host.interface import Host
from hive_subagent.journal import Journal
from hive_subagent.supervisor.check_limiter import CheckLimiter

_PRIVATE_OUTPUT = "[withheld, as that check can read variables or files that you cannot]"


@dataclass(frozen=True)
class _PlannedCheck:
    check: Check
    runner: Subagent  # the record under which it runs
    is_joined: bool  # it belongs to other work on the target, or ahead in the queue


@dataclass(frozen=True)
class CandidateChecker:
    journal: Journal
    host: Host
    limiter: CheckLimiter

    async def check_candidate(
        self,
        agents: Sequence[Subagent],
        candidate: Candidate,
        agents_ahead: Sequence[Subagent],
        on_suspect: Callable[[], None],
    ) -> dict[str, events.CandidatePassed] | events.MergeBlocked:
        """Run the checks of `agents`, and of the work that they join, on `candidate`.

        `on_suspect` is called at a first failure. A batch is not retried, since it is bisected.
        """
        has_consent = all(_may_change_checks(agent, candidate) for agent in agents)
        base, is_batch = None if has_consent else candidate.parent, len(agents) > 1
        results: dict[str, events.CommandEnded] = {}
        flaky_checks: list[str] = []
        notes: list[str] = []
        for planned in self._plan_checks(agents, agents_ahead):
            check, is_target_failing = planned.check, False
            result = await self._run_check(planned.runner, candidate.commit, base)
            if result.exit_code != 0 and not is_batch:
                on_suspect()
                result = await self._run_check(planned.runner, candidate.commit, base)
                flaky_checks += [check.command] if result.exit_code == 0 else []
            if result.exit_code != 0 and (planned.is_joined or not is_batch):
                is_target_failing = await self._is_target_failing(planned, candidate)
            if planned.is_joined and is_target_failing:
                notes.append(
                    f"The check of {check.owner}, `{format_single_line(check.command)}`, fails"
                    f" without this work too. If it is obsolete, remove {check.owner}."
                )
            elif result.exit_code != 0 or result.checks_changed:
                if check.is_output_private(agents[0]):
                    result = replace(result, output_tail=_PRIVATE_OUTPUT, missing_files=())
                return events.MergeBlocked(
                    candidate.parent,
                    result,
                    command=check.command,
                    is_target_failing=is_target_failing,
                )
            results[check.key] = result
        return {
            agent.name: events.CandidatePassed(
                results.get(Check.from_subagent(agent).key), tuple(flaky_checks), tuple(notes)
            )
            for agent in agents
        }

    def _plan_checks(
        self, agents: Sequence[Subagent], agents_ahead: Sequence[Subagent]
    ) -> list[_PlannedCheck]:
        """Return each distinct check once, those of `agents` first."""
        planned_by_key: dict[str, _PlannedCheck] = {}
        for agent in agents:
            check = Check.from_subagent(agent)
            planned_by_key.setdefault(check.key, _PlannedCheck(check, agent, is_joined=False))
        target, created_at = (
            get_merge_spec(agents[0]).target,
            min(agent.created_at for agent in agents),
        )
        # A subagent's earlier merges are left out, as its `verify` has replaced theirs.
        names = {agent.name for agent in agents}
        for check in (
            *map(Check.from_subagent, agents_ahead),
            *self.journal.landed_checks.list_checks(target, created_at),
        ):
            if check.owner not in names and check.key not in planned_by_key:
                runner = check.apply_to(agents[0])
                planned_by_key[check.key] = _PlannedCheck(check, runner, is_joined=True)
        return [planned for planned in planned_by_key.values() if planned.check.command]

    async def _is_target_failing(self, planned: _PlannedCheck, candidate: Candidate) -> bool:
        """Return whether the failure of `planned` on `candidate` is the target's fault."""
        runner = planned.runner
        for _ in range(2):  # the target gets a retry too
            if await self._is_passing(runner, candidate.parent):
                return False
        if planned.is_joined or runner.base_commit == candidate.parent:
            return True
        # If only the branch's own work makes the check pass, the target is expected to fail it.
        is_branch_passing = await self._is_passing(runner, candidate.tips[runner.name])
        return not is_branch_passing or await self._is_passing(runner, runner.base_commit)

    async def _is_passing(self, runner: Subagent, commit: str) -> bool:
        return (await self._run_check(runner, commit, None)).exit_code == 0

    async def _run_check(
        self, runner: Subagent, commit: str, base: str | None
    ) -> events.CommandEnded:
        async with self.limiter.acquire_permit(runner):
            return await self.host.verify_commit(runner, commit, base)


def _may_change_checks(agent: Subagent, candidate: Candidate) -> bool:
    # A review approves one commit, and the user may have added another to the branch.
    agent = replace(agent, commit=candidate.tips[agent.name])
    return "check_changes" in get_allowances(agent, get_merge_spec(agent))
