// The checked rows, and the toolbar for bulk actions on them.

import { renderActionButtons } from "../actions/actions.js";
import { getElement, isWritable, setText } from "../dom.js";
import * as format from "../format.js";

export class BulkSelection {
  #toolbar = getElement("bulk-toolbar");
  #selectAllCheckbox = getElement("select-all");
  /** The checked subagents, in selection order. */
  #sessionIdsByName = new Map();
  #listedViews = [];
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#selectAllCheckbox.addEventListener("change", () => {
      const views = this.#selectAllCheckbox.checked ? this.#listedViews : [];
      this.#sessionIdsByName = new Map(views.map((view) => [view.name, view.session_id]));
      onChange();
    });
  }

  has(name) {
    return this.#sessionIdsByName.has(name);
  }

  toggle(name) {
    if (!isWritable()) return;
    const view = this.#listedViews.find((candidate) => candidate.name === name);
    if (!this.#sessionIdsByName.delete(name) && view)
      this.#sessionIdsByName.set(name, view.session_id);
    this.#onChange();
  }

  /**
   * Deselect rows that are not in `listedViews`, so that no action applies to a filtered-out row.
   */
  render(listedViews) {
    this.#listedViews = listedViews;
    const selectedViews = listedViews.filter(
      (view) => this.#sessionIdsByName.get(view.name) === view.session_id,
    );
    const viewsByName = new Map(selectedViews.map((view) => [view.name, view]));
    for (const name of this.#sessionIdsByName.keys())
      if (!viewsByName.has(name)) this.#sessionIdsByName.delete(name);
    const views = [...this.#sessionIdsByName.keys()].map((name) => viewsByName.get(name));
    this.#selectAllCheckbox.checked = views.length > 0;
    this.#selectAllCheckbox.indeterminate = views.length > 0 && views.length < listedViews.length;
    this.#toolbar.hidden = !views.length;
    setText(this.#toolbar.querySelector("p"), `${format.formatNumber(views.length)} selected`);
    renderActionButtons(this.#toolbar.querySelector(".actions"), views);
  }
}
