"""The three cost limits: per run, per group, and per day for the whole daemon.

A process pauses before each model request until `find_exceeded_limit` has been called. A limit is
therefore exceeded by at most one in-flight request per running subagent.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from hive_subagent.api.responses import GroupTotal, ProjectTotal, Spending, Totals
from hive_subagent.config import Settings
from hive_subagent.core.outcomes import OverBudget
from hive_subagent.core.records import Budget, Subagent
from hive_subagent.supervisor.store import Store


@dataclass(frozen=True)
class BudgetTracker:
    store: Store
    get_settings: Callable[[], Settings]

    def find_exceeded_limit(self, agent: Subagent) -> OverBudget | None:
        """Return the broadest exhausted limit that applies to `agent`, or None.

        The broadest is reported because raising a narrower one would not let the run continue.
        """
        agent = self.store.get_payer(agent)
        run, group = agent.run, agent.options.group
        if agent.is_billed_by_token and (daily := self.get_daily_budget()).is_exhausted:
            return OverBudget("max_daily_usd", daily.limit_usd or 0)
        if group and (group_budget := self.get_group_budget(group)).is_exhausted:
            return OverBudget("group_budget_usd", group_budget.limit_usd or 0)
        if Budget(run.usage.cost_usd, run.spec.max_cost_usd).is_exhausted:
            return OverBudget("max_cost_usd", run.spec.max_cost_usd or 0)
        return None

    def get_group_budget(self, group: str) -> Budget:
        """Return the total cost of `group`, including removed members, and its limit."""
        budget = self.store.journal.spending.get_group_budget(group)
        unsaved_usd = self._sum_unsaved_cost(lambda agent: agent.options.group == group)
        return replace(budget, cost_usd=budget.cost_usd + unsaved_usd)

    def get_daily_budget(self) -> Budget:
        """Return the token-billed cost of the last 24 hours, and `max_daily_usd`."""
        saved_usd = self.store.journal.spending.get_daily_billed_cost(time.time())
        unsaved_usd = self._sum_unsaved_cost(lambda agent: agent.is_billed_by_token)
        return Budget(saved_usd + unsaved_usd, self.get_settings().max_daily_usd)

    def get_totals(self) -> Totals:
        spending = self.store.journal.spending
        groups: list[GroupTotal] = [
            {
                "group": group,
                "subagents": subagent_count,
                **_build_spending_view(self.get_group_budget(group)),
            }
            for group, subagent_count in spending.count_by_group().items()
        ]
        projects = [
            ProjectTotal(project=project, subagents=subagent_count, cost_usd=round(cost_usd, 6))
            for project, subagent_count, cost_usd in spending.list_project_totals()
        ]
        return Totals(
            groups=groups, projects=projects, daily=_build_spending_view(self.get_daily_budget())
        )

    def _sum_unsaved_cost(self, predicate: Callable[[Subagent], bool]) -> float:
        """Return the cost not yet in the journal, for the subagents that match `predicate`.

        It counts toward the limits, so that a full disk does not disable them.
        """
        agents = filter(predicate, self.store.unsaved_subagents)
        return sum(map(self.store.journal.spending.get_unsaved_cost, agents))


def _build_spending_view(budget: Budget) -> Spending:
    view = Spending(cost_usd=round(budget.cost_usd, 6))
    if budget.limit_usd is not None:
        view["budget_usd"] = budget.limit_usd
    return view
