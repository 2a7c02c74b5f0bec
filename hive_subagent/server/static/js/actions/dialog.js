// Confirms an action, applies it to each subagent sequentially, and shows each result.
//
// Dispatches `acted` on the window for each subagent on which the action succeeded.

import { CONSENTS } from "../consents.js";
import { ApiError } from "../data/api.js";
import { createProse, createSubagentLink } from "../detail/text.js";
import { cloneTemplate, createElement, openDialog, renderIfChanged, setText } from "../dom.js";
import * as format from "../format.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { addFields, getFormValues } from "../forms/fields.js";
import { handleSubmit } from "../forms/submit.js";
import { getStateTraits, isLive, renderBadge } from "../states.js";
import { throttle } from "../timers.js";
import * as viewText from "../view-text.js";

const PREVIEW_INTERVAL_MS = 500;

let store;
let activeItems = [];

/** Update the open dialog, if any. Call this whenever the store changes. */
export function updateActionDialog(currentStore) {
  store = currentStore;
  for (const item of activeItems) item.update();
}

/** Pass a log `entry` of the event stream to the open dialog, if any. */
export function notifyActionDialog(entry) {
  activeItems.find((item) => item.view.name === entry.name)?.handleEntry(entry);
}

export function confirmAction(action, views) {
  const dialog = openDialog("action");
  const form = dialog.querySelector("form");
  const [closeButton, confirmButton] = form.querySelectorAll("footer button");
  const sortedViews = action.order ? views.toSorted(action.order) : views;
  const items = sortedViews.map((view) => new ActionItem(action, view));
  const targetLabel =
    views.length === 1 ? views[0].name : format.formatCount(views.length, "subagent");
  const title = action.formatTitle?.(targetLabel) ?? `${action.verb} ${targetLabel}`;
  const optionsElement = cloneTemplate(action.template ?? action.verb.toLowerCase());
  setText(form.querySelector("h2"), `${title}?`);
  setText(confirmButton, action.verb);
  confirmButton.className = action.removes ? "danger" : "primary";
  form.querySelector("h2").after(optionsElement);
  form.querySelector("ol").append(...items.map((item) => item.root));
  if (action.route) addFields(form, action.route, action.except);
  for (const name of views.length > 1 ? (action.singleTargetFields ?? []) : []) {
    form.elements[name].closest("label").remove();
  }
  activeItems = items;
  dialog.addEventListener("close", () => {
    if (activeItems === items) activeItems = [];
  });
  updateActionDialog(store);
  if (action.preview) {
    const loadPreviews = throttle(PREVIEW_INTERVAL_MS, async () => {
      for (const item of items) if (dialog.open) await item.loadPreview(form);
    });
    form.addEventListener("input", loadPreviews);
    loadPreviews();
  }

  handleSubmit(form, async (button) => {
    const forcedItem = items.find((item) => item.root.contains(button));
    const requestOptions = { ...getFormValues(form), ...forcedItem?.overrides };
    setText(closeButton, "Stop"); // closing skips the remaining items
    for (const item of forcedItem ? [forcedItem] : items.filter((item) => item.isPending)) {
      if (dialog.open) await item.send(requestOptions);
    }
    setText(closeButton, "Close");
    (forcedItem ?? items[0]).root.scrollIntoView({ block: "nearest" });
    const isAllDone = items.every((item) => item.isDone);
    confirmButton.hidden = !items.some((item) => item.isPending);
    optionsElement.hidden = isAllDone;
    // A second Enter must not discard work.
    if (confirmButton.hidden || forcedItem) closeButton.focus();
    if (isAllDone) setText(form.querySelector("h2"), title);
    if (isAllDone && action.removes) dialog.close();
    for (const { view } of items.filter((item) => item.isDone)) {
      const detail = { name: view.name, removes: action.removes };
      dispatchEvent(new CustomEvent("acted", { detail }));
    }
  });
}

class ActionItem {
  root = cloneTemplate("action-item");
  isDone = false;
  /** The arguments that override the refusals displayed so far. */
  overrides = {};
  #action;
  #resultMessage = null;
  #renderedView;
  #sentConsents = [];
  /** What blocked the merge or update that `send` began, such as a conflict. */
  #blockReason = "";
  #previewElement = this.root.querySelector(".action-preview");
  #forceButton = this.root.querySelector("button.danger");
  #errorElement = this.root.querySelector(".error");

  constructor(action, view) {
    [this.#action, this.view] = [action, view];
    setText(this.root.querySelector("b"), view.name);
  }

  get isPending() {
    return !this.isDone && this.#forceButton.hidden;
  }

  /** The subagent's latest view, or null if it was removed or its name was reused. */
  get #currentView() {
    const view = store.get(this.view.name);
    return view?.session_id === this.view.session_id ? view : null;
  }

  async loadPreview(form) {
    if (this.isDone) return;
    try {
      const nodes = await this.#action.preview(this.view, getFormValues(form));
      this.#previewElement.replaceChildren(...nodes);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      const reason = viewText.formatSentence(error.details.at_stake ?? error.message);
      this.#previewElement.replaceChildren(createElement("p", reason));
    }
  }

  handleEntry({ kind, text, error }) {
    const conflictText = kind === "notice" && text.match(/^merge: (conflicts in .*)/)?.[1];
    if (conflictText) this.#blockReason = `It has ${conflictText}.`;
    else if (kind === "verify" && error) this.#blockReason = "Verify failed.";
    else return;
    this.#render();
  }

  async send(options) {
    this.#sentConsents = options.allow ?? [];
    this.#forceButton.hidden = true;
    this.isDone = false;
    await runWithErrorDisplay(this.#errorElement, async () => {
      const view = this.#currentView;
      if (!view) throw new ApiError("not_found", "It has been removed.");
      if (isLive(view)) throw new ApiError("live", "It is at work again. Try when it has ended.");
      try {
        this.#resultMessage = await this.#action.send(view, options);
        [this.view, this.isDone] = [view, true];
      } catch (error) {
        this.#forceButton.hidden = !error.details?.needs_force;
        const { allow, at_stake_id } = error.details ?? {};
        if (allow) this.#offerConsent(allow[0]);
        else this.#offerOverride(this.#action.force ?? "", { force: true, at_stake_id });
        this.view = view;
        throw error;
      }
    });
    this.#render();
  }

  update() {
    if (this.#currentView !== this.#renderedView) this.#render();
  }

  #offerOverride(label, overrides) {
    setText(this.#forceButton, label);
    this.overrides = overrides;
  }

  #offerConsent(consent) {
    this.#offerOverride(CONSENTS[consent].override, { allow: [...this.#sentConsents, consent] });
  }

  #render() {
    const view = this.#currentView;
    this.#renderedView = view;
    // The list of work that `force` would discard is valid only for the refused run.
    const hasNewRun = view?.started_at !== this.view.started_at && !this.#forceButton.hidden;
    if (hasNewRun || (this.#errorElement.dataset.kind === "live" && view && !isLive(view))) {
      this.#forceButton.hidden = true;
      this.root.closest("form").querySelector("[data-default]").hidden = false;
      setText(this.#errorElement, "");
    }
    // The queue can find that a merge needs consent after it has accepted the request.
    if (this.isDone && this.#action.route === "merge") {
      this.#forceButton.hidden = !view?.missing_consent;
      if (view?.missing_consent) this.#offerConsent(view.missing_consent);
    }
    this.root.querySelector(".badge").hidden = !view;
    if (view) renderBadge(this.root.querySelector(".badge"), view.state);
    const progress =
      view && (isLive(view) ? viewText.formatActivity(view) : viewText.formatHeadline(view));
    const outcomeText = this.isDone
      ? (this.#resultMessage ?? progress)
      : view && viewText.formatWorkSummary(view);
    setText(this.root.querySelector(".outcome"), outcomeText ?? "");
    this.#previewElement.hidden = this.isDone || !this.#forceButton.hidden;
    const isUnresolved = this.isDone && view && getStateTraits(view.state).category !== "finished";
    setText(this.root.querySelector(".warning"), isUnresolved ? this.#blockReason : "");
    const { name, question, approval } = isUnresolved ? view : {};
    renderIfChanged(this.root.querySelector(".request"), [question, approval], () =>
      createElement(
        "div",
        question && createProse(question),
        (question || approval) && createSubagentLink(name, "Answer…"),
      ),
    );
  }
}
