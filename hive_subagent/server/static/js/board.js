// The list, and the detail panel or the summary pane: side by side, or one at a time on a narrow screen.

import { Panel } from "./detail/panel.js";
import { getElement } from "./dom.js";
import { renderCosts } from "./list/costs.js";
import { Filter, filterViews } from "./list/filter.js";
import { SubagentList } from "./list/list.js";
import { BulkSelection } from "./list/selection.js";
import { findLatestGroup, SummaryPane } from "./summary/pane.js";
import { pushUrlState, replaceUrlState, urlState } from "./url-state.js";

const narrowScreen = matchMedia("(width < 60rem)"); // as in the style sheets

export class Board {
  #sync;
  #panel = null;
  #summaryPane = null;
  /** Whether no subagent has been rendered yet. */
  #isFirstRender = true;
  /** The name of the row with the keyboard cursor. On a narrow screen its panel may be closed. */
  #cursorName = "";
  /** Whether the list must still be scrolled to `urlState.top`. */
  #isScrollPending = true;
  #selection = new BulkSelection(() => this.render());
  list = new SubagentList({
    selection: this.#selection,
    onSelect: (name) => {
      this.#cursorName = name;
      if (!narrowScreen.matches) replaceUrlState({ name, pane: "", report: "" });
      this.render();
    },
    onOpen: (name, isKeyboard) => this.open(name, isKeyboard || narrowScreen.matches),
    onScroll: () => this.#saveScroll(),
  });
  filter = new Filter((changes, isTextInput) => {
    (isTextInput ? replaceUrlState : pushUrlState)({ ...changes, top: "" });
    this.#cursorName = "";
    if (!filterViews(this.#sync.store.ordered).some((view) => view.name === urlState.name)) {
      replaceUrlState({ name: "" });
    }
    if (urlState.pane && changes.group) replaceUrlState({ report: changes.group });
    else if (isTextInput) replaceUrlState({ pane: "", report: "" });
    this.applyUrlState();
  });

  constructor(sync) {
    this.#sync = sync;
    sync.addEventListener("entry", ({ detail: entry }) => {
      if (entry.name === this.#panel?.name && entry.kind !== "removed")
        this.#panel.handleEntry(entry);
    });
    // Fetch the changes that were missed while the event stream was closed.
    sync.addEventListener("connected", () => (this.#panel ?? this.#summaryPane)?.refresh());
    narrowScreen.addEventListener("change", () => this.render());
    getElement("span").addEventListener("change", ({ target }) =>
      this.#navigate({ span: target.value }),
    );
    getElement("filter").addEventListener("keydown", (event) => {
      if (!["Enter", "ArrowDown"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      const exactMatch = sync.store.get(urlState.filter.trim().toLowerCase());
      if (event.key === "Enter" && exactMatch) this.open(exactMatch.name);
      else this.list.pressKey(event.key === "Enter" ? "Enter" : "Home");
    });
    addEventListener("click", ({ target }) => {
      const { opens, pane } = target.closest("[data-opens], [data-pane]")?.dataset ?? {};
      if (opens) {
        target.closest("dialog")?.close();
        this.open(opens);
      } else if (pane) {
        this.#openSummary(pane);
      }
    });

    const detail = getElement("detail");
    detail.addEventListener("click", ({ target }) => {
      if (target.matches(".back")) this.#returnToList();
      const tab = target.closest("[data-tab]")?.dataset.tab;
      if (tab !== undefined) this.#navigate({ tab });
    });
    detail.addEventListener("keydown", (event) => event.key === "Escape" && this.#returnToList());
    addEventListener("acted", ({ detail: { name, removes } }) => {
      if (name !== urlState.name) return;
      if (!removes) return this.#panel?.refresh();
      replaceUrlState({ name: "" });
      this.render();
      this.list.focus();
    });
  }

  open(name, shouldFocus = true) {
    this.#navigate({ name, pane: "", report: "" });
    if (shouldFocus) this.#panel?.focus();
  }

  applyUrlState() {
    this.#isScrollPending = true;
    this.render();
  }

  render() {
    const { store, status, isComplete, syncedAt } = this.#sync;
    const now = status === "live" ? Date.now() : syncedAt; // freeze durations while offline
    const matches = this.filter.render(store.ordered);
    this.#selectDefault(matches);
    renderCosts(matches, this.#sync);
    this.#cursorName = urlState.name || (urlState.pane ? "" : this.#cursorName);

    const board = getElement("board");
    board.hidden = !store.size && !(isComplete && urlState.name);
    board.classList.toggle("opened", Boolean(urlState.name || urlState.pane));
    board.classList.toggle("reviewing", urlState.tab === "changes" || Boolean(urlState.pane));
    getElement("open-report").hidden = !store.ordered.some((view) => view.group);
    getElement("open-queue").hidden = !store.ordered.some((view) => view.branch);
    getElement("empty").hidden = !board.hidden || !isComplete;
    getElement("no-match").hidden = matches.length > 0 || !isComplete;
    if (getElement("span").value !== urlState.span) getElement("span").value = urlState.span;

    // The selected subagent keeps its row when a state change excludes it from the filter.
    const selectedView = store.get(urlState.name);
    const listedViews = new Set(
      selectedView && !matches.includes(selectedView) ? [...matches, selectedView] : [],
    );
    const rows = listedViews.size ? store.ordered.filter((view) => listedViews.has(view)) : matches;
    this.#selection.render(rows);
    this.list.render(rows, store.ordered, this.#cursorName, now);
    this.#restoreScroll(isComplete);
    this.#saveScroll();
    this.#renderSummary(!board.hidden && !urlState.name && urlState.pane);
    this.#renderPanel(board.hidden ? "" : urlState.name, selectedView, now, isComplete);
  }

  /** A page with no URL state opens on the latest report. A wide screen always shows two panes. */
  #selectDefault(matches) {
    const { store, isComplete } = this.#sync;
    if (this.#isFirstRender && (store.size || isComplete)) {
      this.#isFirstRender = false;
      const { group, ...otherState } = urlState;
      const report = group || findLatestGroup(store.ordered);
      if (report && !Object.values(otherState).some(Boolean))
        replaceUrlState({ pane: "report", report });
    }
    if (!narrowScreen.matches && !urlState.name && !urlState.pane)
      replaceUrlState({ name: matches[0]?.name ?? "" });
  }

  #openSummary(pane) {
    const { store } = this.#sync;
    const report =
      urlState.report ||
      urlState.group ||
      store.get(urlState.name)?.group ||
      findLatestGroup(store.ordered.filter((view) => view.group));
    const wasOpen = Boolean(this.#summaryPane);
    this.#navigate({ name: "", tab: "", pane, report });
    if (!wasOpen) this.#summaryPane?.focus();
  }

  #renderSummary(isVisible) {
    if (!isVisible) {
      this.#summaryPane?.close();
      this.#summaryPane = null;
      return;
    }
    if (!this.#summaryPane) {
      this.#summaryPane = new SummaryPane((report) => this.#navigate({ report }));
      getElement("detail").append(this.#summaryPane.root);
    }
    this.#summaryPane.render(this.#sync.store);
  }

  #saveScroll() {
    if (!this.#isScrollPending && this.list.isVisible) replaceUrlState({ top: this.list.position });
  }

  #restoreScroll(isComplete) {
    if (!this.list.isVisible) {
      this.#isScrollPending = true; // a hidden list has no position
    } else if (this.#isScrollPending && (isComplete || !urlState.top)) {
      this.#isScrollPending = false;
      this.list.scrollTo(urlState.top);
    }
  }

  #renderPanel(name, view, now, isComplete) {
    if (this.#panel?.name !== name || this.#panel.isSupersededBy(view)) {
      this.#panel?.close();
      this.#panel = name ? new Panel(name) : null;
      if (name) getElement("detail").append(this.#panel.root);
    }
    this.#panel?.render(view, now, isComplete);
  }

  #navigate(changes) {
    pushUrlState(changes);
    this.render();
  }

  #returnToList() {
    if (narrowScreen.matches) this.#navigate({ name: "", pane: "", report: "" });
    this.list.focus();
  }
}
