// The summary pane: a group's report, its dependency graph, and the merge queues.

import { fetchJson } from "../data/api.js";
import { getLastChangeTime, getStateKey } from "../data/store.js";
import {
  cloneTemplate,
  createElement,
  reconcile,
  renderIfChanged,
  renderOptions,
  setText,
} from "../dom.js";
import { formatCount } from "../format.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { createCostMeter } from "../list/costs.js";
import { listGroups } from "../list/filter.js";
import { isLive } from "../states.js";
import { throttle } from "../timers.js";
import { urlState } from "../url-state.js";
import { renderGraph } from "./graph.js";
import { renderQueues } from "./queue.js";
import { listTasks, renderReport } from "./report.js";

const REFRESH_INTERVAL_MS = 500;
const GROUP_TAB = {
  getPath: () => `groups/${encodeURIComponent(urlState.report)}/report`,
  getTotal: (report) => [
    formatCount(listTasks(report).length, "task"),
    { cost_usd: report.cost_usd, budget_usd: report.budget_usd },
  ],
};
const QUEUE_TAB = {
  getPath: () => "merge-queue",
  getTotal: ({ queues }) => [formatCount(queues.flatMap(({ entries }) => entries).length, "merge")],
  render: renderQueues,
};
// `getPath()` is the route that a tab shows, and `render(parent, response, store)` shows it.
// `getTotal(response)` returns the label in the header, and the cost if there is one.
const TABS = new Map([
  ["report", { ...GROUP_TAB, render: renderReport }],
  ["graph", { ...GROUP_TAB, render: renderGraph }],
  ["queue", QUEUE_TAB],
]);

const createTotal = ([label, cost]) =>
  cost ? createCostMeter([label, cost]) : createElement("span", label);

/** Return the group of the view that changed last, or "" if it has none. */
export function findLatestGroup(views) {
  const selectLater = (first, second) =>
    getLastChangeTime(second) > getLastChangeTime(first) ? second : first;
  return (views.length && views.reduce(selectLater).group) || "";
}

/** Return a key that changes whenever the report's entry for `view` may have changed. */
const getReportKey = (view) =>
  [getStateKey(view), view.stalled, view.waiting_for, view.cost_usd?.toFixed(2)].join();

export class SummaryPane {
  root = cloneTemplate("summary");
  #abortController = new AbortController();
  #store;
  #requestKey;
  #response = {};

  /** `onGroupChange(group)` is called when the user selects another group. */
  constructor(onGroupChange) {
    this.#getElement("select").addEventListener("change", ({ target }) =>
      onGroupChange(target.value),
    );
  }

  render(store) {
    this.#store = store;
    const views = store.ordered.filter((view) =>
      this.#isQueueTab ? isLive(view) : view.group === urlState.report,
    );
    const requestKey = [this.#tab.getPath(), ...views.map(getReportKey)].join();
    // A queue's steps change while the states of its entries do not.
    if (requestKey !== this.#requestKey || (this.#isQueueTab && views.length)) this.refresh();
    this.#requestKey = requestKey;
    this.#renderContent();
  }

  refresh = throttle(REFRESH_INTERVAL_MS, () =>
    runWithErrorDisplay(this.#getElement(".error"), async () => {
      const [path, { signal }] = [this.#tab.getPath(), this.#abortController];
      if (signal.aborted) return;
      try {
        this.#response = { path, data: (await fetchJson(path, { signal })).data };
      } catch (error) {
        if (error.kind === "not_found") this.#response = {}; // the whole group was removed
        throw error;
      } finally {
        this.#renderContent();
      }
    }),
  );

  focus() {
    this.#getElement("h2").focus();
  }

  close() {
    this.#abortController.abort();
    this.root.remove();
  }

  get #tab() {
    return (urlState.report && TABS.get(urlState.pane)) || QUEUE_TAB;
  }

  get #isQueueTab() {
    return this.#tab === QUEUE_TAB;
  }

  #getElement(selector) {
    return this.root.querySelector(selector);
  }

  #renderContent() {
    const tab = this.#tab;
    const data = this.#response.path === tab.getPath() ? this.#response.data : null;
    this.#renderHeader(data);
    reconcile(this.#getElement(".content"), data ? [data] : [], {
      key: () => `${urlState.pane} ${this.#response.path}`,
      create: () => createElement("div"),
    });
    // Render after the insertion, since the graph measures its container.
    if (data) tab.render(this.#getElement(".content > div"), data, this.#store);
  }

  #renderHeader(data) {
    setText(this.#getElement("h2"), this.#isQueueTab ? "Merge queue" : urlState.report);
    for (const button of this.root.querySelectorAll("nav button")) {
      button.ariaCurrent = TABS.get(button.dataset.pane) === this.#tab;
      button.hidden = !urlState.report;
    }
    const [select, groups] = [this.#getElement("select"), listGroups(this.#store.ordered)];
    const choices = groups.map((group) => [group, group]);
    renderOptions(select, choices, urlState.report);
    select.hidden = this.#isQueueTab || groups.length < 2;
    renderIfChanged(this.#getElement(".status-line"), data && this.#tab.getTotal(data), (total) =>
      total ? createTotal(total) : createElement("span"),
    );
  }
}
