"""Prometheus metrics, read from the supervisor at each scrape."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from hive_subagent.core.states import LIVE_STATES, State
from hive_subagent.supervisor.operations import Supervisor


class MetricsCollector(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def handle_scrape(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    def collect(self) -> Iterator[Metric]:
        store = self._supervisor.store
        count_by_state = store.journal.count_by_state()
        subagent_gauge = GaugeMetricFamily(
            "hive_subagents", "Subagents on record", labels=["state"]
        )
        run_counter = CounterMetricFamily(
            "hive_runs", "Runs ended since the start", labels=["state"]
        )
        for state in get_args(State):
            subagent_gauge.add_metric([state], count_by_state.get(state, 0))
            if state not in LIVE_STATES:
                run_counter.add_metric([state], store.outcome_counts[state])
        yield subagent_gauge
        yield run_counter
        yield GaugeMetricFamily(
            "hive_slots_taken", "Live or warm", self._supervisor.slots.acquired_count
        )
        yield CounterMetricFamily("hive_cost_usd", "Estimated since the start", store.spent_usd)
        yield from self._collect_cost_metrics()

    def _collect_cost_metrics(self) -> Iterator[Metric]:
        totals = self._supervisor.budgets.get_totals()
        group_costs = GaugeMetricFamily("hive_group_cost_usd", "Spent by a group", labels=["group"])
        group_budgets = GaugeMetricFamily(
            "hive_group_budget_usd", "A group's cap", labels=["group"]
        )
        for group in totals["groups"]:
            group_costs.add_metric([group["group"]], group["cost_usd"])
            if "budget_usd" in group:
                group_budgets.add_metric([group["group"]], group["budget_usd"])
        project_costs = GaugeMetricFamily("hive_project_cost_usd", "On record", labels=["project"])
        for project in totals["projects"]:
            project_costs.add_metric([project["project"]], project["cost_usd"])
        yield from (group_costs, group_budgets, project_costs)
        daily = totals["daily"]
        yield GaugeMetricFamily("hive_daily_cost_usd", "Billed in 24 hours", daily["cost_usd"])
        yield GaugeMetricFamily("hive_daily_budget_usd", "max_daily_usd", daily["budget_usd"])
