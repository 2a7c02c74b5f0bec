// The virtualized list of subagents: only rows near the viewport are in the DOM.

import { cloneTemplate, getElement, reconcile, setText } from "../dom.js";
import * as format from "../format.js";
import { getProjectLabels } from "../paths.js";
import { renderBadge } from "../states.js";
import { urlState } from "../url-state.js";
import * as viewText from "../view-text.js";
import { Timeline } from "./timeline.js";

const OVERSCAN_ROWS = 6;
const TOP_POSITION = "-"; // not a valid name

export class SubagentList {
  #viewport = getElement("list");
  #rows = getElement("rows");
  #views = [];
  #selectedName = null;
  #now = 0;
  #projectLabels;
  #selection;
  #renderedRowHeight;

  /**
   * `onSelect(name)` is called for navigation keys, and `onOpen(name, isKeyboard)` for a click or
   * Enter. `onScroll()` is called when `position` may have changed.
   */
  constructor({ onSelect, onOpen, onScroll, selection }) {
    this.#selection = selection;
    this.#viewport.addEventListener("scroll", () => {
      this.#renderRows();
      onScroll();
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.#renderRows())).observe(
      this.#viewport,
    );
    this.#viewport.addEventListener("click", ({ target }) => {
      const name = target.closest(".row")?.dataset.name;
      if (target.matches(".row-checkbox")) selection.toggle(name);
      else if (name) onOpen(name, false);
    });
    this.#viewport.addEventListener("keydown", (event) => {
      const view = this.#views[this.#getIndexForKey(event.key)];
      if (!view) return;
      event.preventDefault();
      if (event.key === "Enter") onOpen(view.name, true);
      else if (event.key === " ") selection.toggle(view.name);
      else onSelect(view.name);
    });
  }

  /** `allViews` includes those that the filters exclude from `views`. */
  render(views, allViews, selectedName, now) {
    this.#projectLabels = getProjectLabels(allViews);
    const hasSelectionChanged = selectedName !== this.#selectedName;
    // Rows are taller in a narrow list. Scale the offset to keep the same rows visible.
    const scale = this.#rowHeight / (this.#renderedRowHeight ?? this.#rowHeight);
    const scrollTop =
      this.#viewport.scrollTop * scale + this.#getMedianShift(views) * this.#rowHeight;
    this.#renderedRowHeight = this.#rowHeight;
    [this.#views, this.#selectedName, this.#now] = [views, selectedName, now];
    this.#viewport.hidden = !views.length;
    this.#rows.style.height = `${views.length * this.#rowHeight}px`;
    // Assigning an unchanged `scrollTop` would cancel a smooth scroll.
    if (scrollTop !== this.#viewport.scrollTop) this.#viewport.scrollTop = scrollTop;
    if (hasSelectionChanged) this.#scrollToSelected();
    this.#renderRows();
  }

  get isVisible() {
    return this.#viewport.checkVisibility();
  }

  /** The argument of `scrollTo` that restores the scroll offset: the first visible row's name. */
  get position() {
    const topIndex = Math.round(this.#viewport.scrollTop / this.#rowHeight);
    if (topIndex) return this.#views[topIndex]?.name ?? "";
    return this.#selectedIndex + 1 < this.#visibleRange[1] ? "" : TOP_POSITION;
  }

  /** Scroll to `position`. If it is "" or its row does not exist, scroll to the selected row. */
  scrollTo(position) {
    const index = this.#views.findIndex((view) => view.name === position);
    this.#viewport.scrollTop = Math.max(index, 0) * this.#rowHeight;
    if (index < 0 && position !== TOP_POSITION) this.#scrollToSelected();
    this.#renderRows();
  }

  /** Focus the list and dispatch a `keydown` event for `key`. */
  pressKey(key) {
    this.focus();
    this.#viewport.dispatchEvent(new KeyboardEvent("keydown", { key }));
  }

  focus() {
    this.#viewport.focus();
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#viewport).getPropertyValue("--row-height"));
  }

  get #selectedIndex() {
    return this.#views.findIndex((view) => view.name === this.#selectedName);
  }

  #getIndexForKey(key) {
    const [currentIndex, lastIndex] = [this.#selectedIndex, this.#views.length - 1];
    const rowsPerPage = Math.floor(this.#viewport.clientHeight / this.#rowHeight);
    const targets = {
      Enter: currentIndex,
      " ": currentIndex,
      ArrowDown: currentIndex + 1,
      ArrowUp: currentIndex - 1,
      PageDown: currentIndex + rowsPerPage,
      PageUp: currentIndex - rowsPerPage,
      Home: 0,
      End: lastIndex,
    };
    return key in targets ? Math.min(Math.max(targets[key], 0), lastIndex) : -1;
  }

  /** The half-open index range of the visible rows. */
  get #visibleRange() {
    const [{ scrollTop, clientHeight }, height] = [this.#viewport, this.#rowHeight];
    return [Math.floor(scrollTop / height), Math.ceil((scrollTop + clientHeight) / height)];
  }

  /**
   * Return the median index shift of the visible rows in `views`; 0 at the top, to show new rows.
   */
  #getMedianShift(views) {
    if (!this.#viewport.scrollTop) return 0;
    const [topIndex, endIndex] = this.#visibleRange;
    const previousIndexes = new Map(
      this.#views.slice(topIndex, endIndex).map(({ name }, index) => [name, topIndex + index]),
    );
    const shifts = views.flatMap(({ name }, index) =>
      previousIndexes.has(name) ? index - previousIndexes.get(name) : [],
    );
    return shifts.sort((first, second) => first - second)[shifts.length >> 1] ?? 0;
  }

  #scrollToSelected() {
    const [viewport, height] = [this.#viewport, this.#rowHeight];
    const rowTop = this.#selectedIndex * height;
    if (rowTop < 0) return;
    viewport.scrollTop = Math.min(
      Math.max(viewport.scrollTop, rowTop + height - viewport.clientHeight),
      rowTop,
    );
  }

  #renderRows() {
    const [viewport, height, views] = [this.#viewport, this.#rowHeight, this.#views];
    const [topIndex, endIndex] = this.#visibleRange;
    const startIndex = Math.max(topIndex - OVERSCAN_ROWS, 0);
    const renderedViews = views.slice(startIndex, endIndex + OVERSCAN_ROWS);
    const timeline = new Timeline(
      views.slice(topIndex, endIndex),
      (Number(urlState.span) || 0) * 1000,
      this.#now,
    );
    timeline.renderAxis(getElement("axis"), this.#rows);
    this.#rows.style.paddingTop = `${startIndex * height}px`;
    reconcile(this.#rows, renderedViews, {
      key: (view) => view.name,
      create: () => cloneTemplate("row"),
      update: (row, view, index) => {
        row.setAttribute("aria-selected", view.name === this.#selectedName);
        row.setAttribute("aria-posinset", startIndex + index + 1);
        row.setAttribute("aria-setsize", views.length);
        row.setAttribute("aria-checked", this.#selection.has(view.name));
        updateRow(row, view, this.#projectLabels.get(view.project), timeline);
      },
    });
    const activeRow = this.#rows.querySelector("[aria-selected=true]");
    if (activeRow) viewport.setAttribute("aria-activedescendant", activeRow.id);
    else viewport.removeAttribute("aria-activedescendant");
  }
}

function updateRow(row, view, projectLabel, timeline) {
  row.id = `row-${view.name}`;
  row.dataset.name = view.name;
  const texts = {
    ".name": view.name,
    ".project": format.joinParts(projectLabel, view.group),
    ".task": view.task ?? "",
    ".activity-text": viewText.formatActivity(view),
    ".turn": viewText.formatTurn(view),
    ".cost": format.formatViewCost(view),
    ".duration": format.formatDuration(view, timeline.now),
  };
  for (const [selector, text] of Object.entries(texts)) setText(row.querySelector(selector), text);
  renderBadge(row.querySelector(".badge"), view.state);
  timeline.renderRuns(row.querySelector(".track"), view.runs);
}
