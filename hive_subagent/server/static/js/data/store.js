// The latest view of every subagent, in the API's sort order.
//
// Responses and events can arrive out of order. The event stream has every state change in order,
// so it takes precedence: a response only adds data that the stream has not delivered.

import { getStateTraits, isLive } from "../states.js";

/** Return a key that identifies the subagent, run, state and approval request of `view`. */
export const getStateKey = (view) =>
  [view.session_id, view.started_at, view.state, view.approval?.request].join(" ");

export const hasSameState = (first, second) => getStateKey(first) === getStateKey(second);

const compare = (first, second) => (first < second ? -1 : first > second ? 1 : 0);
export const getLastChangeTime = (view) => view.merged?.at ?? view.ended_at ?? view.started_at;

const compareByUrgency = (first, second) =>
  getStateTraits(first.state).rank - getStateTraits(second.state).rank ||
  compare(getLastChangeTime(second), getLastChangeTime(first)) ||
  compare(first.name, second.name);

export class SubagentStore {
  #views = new Map();
  #sortedViews = null;
  #streamedNames = new Set();
  #listedNames = new Set();

  get size() {
    return this.#views.size;
  }

  get(name) {
    return this.#views.get(name);
  }

  get ordered() {
    this.#sortedViews ??= [...this.#views.values()].sort(compareByUrgency);
    return this.#sortedViews;
  }

  /** Call when a new event stream has opened, before its listing is applied. */
  beginListing() {
    this.#streamedNames.clear();
    this.#listedNames.clear();
  }

  applyListing(views) {
    for (const view of views) {
      const storedView = this.get(view.name);
      this.#listedNames.add(view.name);
      if (!this.#streamedNames.has(view.name)) this.#storeView(view, view.runs);
      else if (storedView?.session_id === view.session_id)
        this.#storeView(storedView, [...view.runs, ...storedView.runs]);
    }
  }

  /** Call after a complete listing, to delete subagents removed while the stream was closed. */
  prune() {
    for (const name of this.#views.keys()) {
      if (!this.#listedNames.has(name) && !this.#streamedNames.has(name)) this.#deleteView(name);
    }
  }

  applyEntry({ kind, name, view, headline }) {
    this.#streamedNames.add(name);
    const storedView = this.get(name);
    if (kind === "removed") this.#deleteView(name);
    else
      this.#storeView(
        { ...view, headline },
        storedView?.session_id === view.session_id ? storedView.runs : [],
      );
  }

  /** A restore changes `changes`, but not the state. */
  applyChanges({ name, changes }) {
    const storedView = this.get(name);
    if (storedView) this.#storeView({ ...storedView, changes }, storedView.runs);
  }

  /** Update activity, turn and cost, which change without an event. */
  applyProgress(views) {
    for (const view of views) {
      const storedView = this.get(view.name);
      if (storedView && hasSameState(storedView, view)) this.#storeView(view, storedView.runs);
    }
  }

  #storeView(view, knownRuns) {
    const { started_at, ended_at, state } = view;
    // A merge is a run too, but the view keeps the times of the work, so nothing else ends it.
    const endRun = (run) =>
      run.ended_at || isLive(view)
        ? run
        : { ...run, state, ended_at: view.merged?.at ?? run.started_at };
    const runsByStartTime = new Map(knownRuns.map((run) => [run.started_at, endRun(run)]));
    runsByStartTime.set(started_at, { started_at, ended_at, state });
    // Omit the large fields to save memory. The panel fetches them for the selected subagent.
    const { result, output, options, ...summaryFields } = view;
    this.#views.set(view.name, { ...summaryFields, runs: [...runsByStartTime.values()] });
    this.#sortedViews = null;
  }

  #deleteView(name) {
    this.#views.delete(name);
    this.#sortedViews = null;
  }
}
