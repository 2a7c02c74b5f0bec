// The line under the filters: the match count, and the costs against their budgets.

import { createElement, getElement, renderIfChanged } from "../dom.js";
import * as format from "../format.js";
import { isUnder } from "../paths.js";
import { urlState } from "../url-state.js";

const HALF_CENT_USD = 0.005;

export function renderCosts(matches, { store, totals }) {
  const { show: category, project, group, filter } = urlState;
  const countText =
    category || project || group || filter.trim()
      ? `${format.formatNumber(matches.length)} of ${format.formatNumber(store.size)} match`
      : format.formatCount(store.size, "subagent");
  // The daily cost includes removed subagents, so it can exceed the sum in the header.
  const includesRemoved =
    totals?.daily.cost_usd - sumProjectCosts(totals?.projects ?? [], "/").cost_usd > HALF_CENT_USD;
  const dailyLabel = includesRemoved ? "In 24 hours, with removed subagents" : "In 24 hours";
  const costTotals = [
    ["The project", project && totals && sumProjectCosts(totals.projects, project)],
    ["The group", group && totals?.groups.find((total) => total.group === group)],
    [dailyLabel, !group && totals?.daily],
  ].filter(([, total]) => total);
  renderIfChanged(getElement("matches"), countText, (text) => createElement("span", text));
  renderIfChanged(getElement("costs"), costTotals, () =>
    createElement("span", costTotals.map(createCostMeter)),
  );
}

const sumProjectCosts = (projects, directory) => ({
  cost_usd: projects
    .filter((total) => isUnder(total.project, directory))
    .reduce((sum, total) => sum + total.cost_usd, 0),
});

export function createCostMeter([label, { cost_usd, budget_usd }]) {
  const text = `${label}: ${format.formatCost(cost_usd)}`;
  if (!budget_usd) return createElement("span.cost-total", text);
  const meter = Object.assign(createElement("meter"), {
    max: budget_usd,
    value: cost_usd,
    // The browser colours the meter green below `low`, and red above `high`.
    low: budget_usd * 0.8,
    high: budget_usd * 0.999,
    optimum: 0,
    ariaHidden: true,
  });
  const tone = cost_usd >= budget_usd ? ".bad" : "";
  return createElement(
    `span.cost-total${tone}`,
    `${text} of ${format.formatCost(budget_usd)}`,
    meter,
  );
}
