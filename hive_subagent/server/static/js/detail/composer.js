// The form for an answer, a follow-up or a message to a live run, with the options of `continue`.

import { CONTINUE_ROUTE, sendMessage } from "../data/messages.js";
import { setText } from "../dom.js";
import { persistDraft } from "../forms/drafts.js";
import { revealField } from "../forms/errors.js";
import { addFields, addValue, getFormValues } from "../forms/fields.js";
import { handleSubmit } from "../forms/submit.js";
import { isLive } from "../states.js";

export function initComposer(panel, subagent) {
  const form = panel.querySelector(".composer");
  const [promptInput, button] = [form.elements.prompt, form.querySelector("button")];
  const clearCheckboxes = [...form.querySelectorAll("[data-clears]")];
  addFields(form, CONTINUE_ROUTE, ["group"]);
  const clearDraft = persistDraft(form, `continue:${subagent.session_id}`);
  handleSubmit(form, async () => {
    const clearedOptions = clearCheckboxes
      .filter((checkbox) => checkbox.checked)
      .map((checkbox) => [checkbox.dataset.clears, ""]);
    await sendMessage(subagent, { ...Object.fromEntries(clearedOptions), ...getFormValues(form) });
    clearDraft();
    form.querySelector("details").open = false;
  });
  panel.addEventListener("unblock", ({ detail: { what: resource, option, value } }) => {
    addValue(form.elements[option], value);
    revealField(form.elements[option]);
    const sentence = `This is no longer blocked: ${resource}. Try again.`;
    if (!promptInput.value.includes(sentence))
      promptInput.value = `${promptInput.value}\n${sentence}`.trimStart();
    promptInput.dispatchEvent(new Event("input", { bubbles: true })); // so that the draft is saved
  });
  return (view) => {
    form.hidden = !view && !promptInput.value;
    if (!view) return;
    const [buttonLabel, placeholder] = getLabels(view);
    setText(button, buttonLabel);
    button.classList.toggle("primary", Boolean(view.question));
    promptInput.placeholder = promptInput.ariaLabel = placeholder;
    for (const checkbox of clearCheckboxes)
      checkbox.parentNode.hidden = !view.options?.[checkbox.dataset.clears];
  };
}

function getLabels(view) {
  if (view.question) return ["Answer", "Your answer"];
  if (view.approval) return ["Send", "Refuse with a message"];
  if (isLive(view)) return ["Send", "Send a message to this run"];
  return ["Continue", "Continue the conversation"];
}
