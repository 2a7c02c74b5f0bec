// The detail panel of the selected subagent. It is updated in place, which preserves user input.

import { renderActionButtons } from "../actions/actions.js";
import { ChangesTab } from "../changes/changes.js";
import { fetchJson } from "../data/api.js";
import { hasSameState } from "../data/store.js";
import { cloneTemplate, setText } from "../dom.js";
import * as format from "../format.js";
import { clearErrors, runWithErrorDisplay } from "../forms/errors.js";
import { getStateTraits, renderBadge } from "../states.js";
import { throttle } from "../timers.js";
import { urlState } from "../url-state.js";
import * as viewText from "../view-text.js";
import { initApproval } from "./approval.js";
import { initComposer } from "./composer.js";
import { initInterrupt } from "./interrupt.js";
import { Log } from "./log.js";
import { renderOverview } from "./overview.js";

// Each initializes a control for one subagent and returns its `render(view)`. No control renders
// the result of its request: that arrives as an event, like a change by any other client.
const CONTROL_INITIALIZERS = [initApproval, initComposer, initInterrupt];

export class Panel {
  root = cloneTemplate("panel");
  #abortController = new AbortController();
  #sessionId = null;
  #controlRenderers = [];
  #log = null;
  #changes = null;
  #view = null;
  #fullView = null;
  #savedStates = [];
  #now = 0;

  constructor(name) {
    this.name = name;
    setText(this.#getElement("h2"), name);
  }

  /** Without `view`, the subagent was removed or, unless `isStoreComplete`, is not loaded yet. */
  render(view, now, isStoreComplete) {
    const hasStateChanged = view && !(this.#view && hasSameState(view, this.#view));
    [this.#view, this.#now] = [view, now];
    if (!view)
      this.#setSummary(
        isStoreComplete ? "There is no subagent of this name now." : "Looking for it…",
      );
    else if (!this.#sessionId) this.#initialize(view);
    if (hasStateChanged) {
      clearErrors(this.root, "conflict");
      this.refresh();
    }
    this.#renderContent();
  }

  /** Return whether `view` belongs to a different subagent that reuses this name. */
  isSupersededBy(view) {
    return Boolean(view && this.#sessionId && view.session_id !== this.#sessionId);
  }

  refresh() {
    if (!this.#view) return;
    this.#log.refresh();
    this.#changes.refresh();
    this.#fetchFullView();
    if (!this.#view.branch) this.#fetchSavedStates();
  }

  /** Refresh the data that the new log `entry` invalidates. */
  handleEntry(entry) {
    if (!this.#view) return;
    this.#log.refresh();
    if (entry.kind === "prompt") this.#fetchFullView(); // a message to a live run may set options
    if (entry.kind === "result") this.#changes.refresh();
    if (entry.restored) this.refresh();
  }

  focus() {
    this.#getElement("h2").focus();
  }

  close() {
    this.#abortController.abort();
    this.root.remove();
  }

  #initialize(view) {
    this.#sessionId = view.session_id;
    this.#controlRenderers = CONTROL_INITIALIZERS.map((initControl) =>
      initControl(this.root, view),
    );
    const { signal } = this.#abortController;
    this.#log = new Log(this.#getElement(".log"), view, signal, () => this.#renderContent());
    this.#changes = new ChangesTab(this.#getElement(".changes"), view, signal);
  }

  #getElement(selector) {
    return this.root.querySelector(selector);
  }

  #setSummary(text) {
    this.#getElement(".summary").hidden = !text;
    setText(this.#getElement(".summary"), text);
  }

  #fetchFullView = throttle(250, () =>
    runWithErrorDisplay(this.#getElement(".overview > .error"), async () => {
      const reply = await fetchJson(`page/subagents/${this.name}`, {
        signal: this.#abortController.signal,
      });
      this.#fullView = reply.data;
      this.#renderContent();
    }),
  );

  #fetchSavedStates = throttle(250, () =>
    runWithErrorDisplay(this.#getElement(".overview > .error"), async () => {
      const options = { signal: this.#abortController.signal, slow: true };
      this.#savedStates = (await fetchJson(`subagents/${this.name}/states`, options)).data.states;
      this.#renderContent();
    }),
  );

  /** The store's view, plus the result from `#fullView` if both have the same state key. */
  get #mergedView() {
    const [view, fullView] = [this.#view, this.#fullView];
    const { options, sandbox, billing, runs = [] } = fullView ?? {};
    const extraFields =
      fullView && hasSameState(fullView, view) ? fullView : { options, sandbox, billing };
    // A listing omits the findings of `review` and the patch of `merged`.
    const { review = view.review, merged = view.merged } = extraFields;
    return { ...extraFields, ...view, review, merged, runs, states: this.#savedStates };
  }

  #renderContent() {
    const view = this.#view && this.#mergedView;
    const focusedElement = this.root.contains(document.activeElement) && document.activeElement;
    this.root.classList.toggle("absent", !view);
    for (const render of this.#controlRenderers) render(view);
    renderActionButtons(this.#getElement(".actions"), view ? [view] : []);
    this.#renderTabs(view);
    if (view) {
      this.#changes.render(view, this.#log.latestVerifyEntry);
      renderBadge(this.#getElement(".badge"), view.state);
      setText(this.#getElement(".status-line"), formatStatusLine(view, this.#now));
      const duplicatesBadge = view.headline === `${getStateTraits(view.state).label}.`;
      this.#setSummary(duplicatesBadge ? "" : viewText.formatHeadline(view));
      renderOverview(this.#getElement(".facts"), view);
    }
    if (focusedElement && !focusedElement.checkVisibility()) this.focus();
  }

  #renderTabs(view) {
    const isChangesTab = Boolean(view) && urlState.tab === "changes";
    const [overviewTab, changesTab] = this.root.querySelectorAll("nav [data-tab]");
    [overviewTab.ariaCurrent, changesTab.ariaCurrent] = [!isChangesTab, isChangesTab];
    [this.#getElement(".activity").hidden, this.#getElement(".changes").hidden] = [
      isChangesTab,
      !isChangesTab,
    ];
  }
}

function formatStatusLine(view, now) {
  return format.joinParts(
    viewText.formatTurn(view),
    format.formatDuration(view, now),
    format.formatViewCost(view),
    viewText.formatWorkSummary(view),
    view.state === "running" && view.activity && viewText.formatActivity(view),
  );
}
