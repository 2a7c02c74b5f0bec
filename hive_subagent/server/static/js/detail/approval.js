// The pending approval request. Each request gets a new card, so that neither a draft nor the focus
// carries over to the next one.

import { sendJson } from "../data/api.js";
import { cloneTemplate, reconcile, setText } from "../dom.js";
import { persistDraft } from "../forms/drafts.js";
import { handleSubmit } from "../forms/submit.js";
import { createDefinitionList } from "./text.js";

const CLICK_GUARD_MS = 600; // a click this soon after a replacement targeted the previous card

export function initApproval(panel) {
  const container = panel.querySelector(".approvals");
  let replacedAt = -Infinity;
  return (view) => {
    const previousCard = container.firstElementChild;
    reconcile(container, view?.approval ? [view] : [], {
      key: ({ approval }) => approval.request,
      create: createCard,
    });
    const card = container.firstElementChild;
    if (card === previousCard) return;
    if (previousCard) replacedAt = performance.now();
    if (!card) return;
    disableButtons(card, replacedAt + CLICK_GUARD_MS - performance.now());
    card.querySelector("h3").scrollIntoView({ block: "nearest" }); // show the start of the request
  };
}

function createCard({ name, session_id, approval: { request, tool, input } }) {
  const card = cloneTemplate("approval");
  const form = card.querySelector("form");
  setText(card.querySelector("h3"), `Allow ${tool}?`);
  card.querySelector(".input").append(createDefinitionList(input));
  const clearDraft = persistDraft(form, `approve:${session_id}:${request}`);
  handleSubmit(form, async (button) => {
    const { reason, remember } = form.elements;
    const allow = button.value === "allow";
    const decision = { request, allow, reason: reason.value, remember: allow && remember.checked };
    await sendJson("POST", `subagents/${name}/approve`, decision);
    clearDraft();
  });
  return card;
}

function disableButtons(card, durationMs) {
  if (durationMs <= 0) return;
  for (const button of card.querySelectorAll("button")) {
    button.ariaDisabled = "true";
    setTimeout(() => (button.ariaDisabled = null), durationMs);
  }
}
