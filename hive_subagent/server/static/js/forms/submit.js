// Form submission, protected against accidental repeats.

import { expandDetails, setText } from "../dom.js";
import { clearErrors, runWithErrorDisplay } from "./errors.js";
import { getFields } from "./fields.js";

/** Call `send(button)` on submit, one at a time. Ctrl+Enter presses the `[data-default]` button. */
export function handleSubmit(form, send) {
  const errorElement = form.querySelector(":scope > .error, footer .error");
  // `readOnly`, because `disabled` drops the focus. Text typed during the request would be lost.
  const setBusy = (isBusy) => {
    form.setAttribute("aria-busy", isBusy);
    for (const field of getFields(form)) field.readOnly = isBusy;
  };
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true" || event.submitter?.ariaDisabled === "true") return;
    setBusy(true);
    setText(errorElement, "");
    await runWithErrorDisplay(errorElement, () => send(event.submitter)).finally(() =>
      setBusy(false),
    );
    if (errorElement.textContent) errorElement.scrollIntoView({ block: "nearest" });
  });
  form.addEventListener("keydown", (event) => {
    const button = form.querySelector("[data-default]:not([hidden])");
    if (event.key !== "Enter") return;
    if (event.ctrlKey || event.metaKey) {
      if (button && !event.repeat) form.requestSubmit(button);
    } else if (event.target.matches("input")) {
      // By default, the browser would submit with the form's first button, whatever its action.
      event.preventDefault();
      if (event.target.type === "checkbox") event.target.click();
      else if (button) form.requestSubmit(button);
    }
  });
  form.addEventListener("input", () => clearErrors(form, "invalid"));
  // The browser cannot report a validation error inside a closed <details>.
  form.addEventListener("invalid", ({ target }) => expandDetails(target), { capture: true });
  form.querySelector("[data-closes]")?.addEventListener("click", () => {
    form.closest("dialog").close();
  });
}

/** Ignore double clicks and key repeats: the first may move another button under the second. */
export function ignoreRepeatedPresses() {
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.matches("form button")) event.preventDefault();
  });
  const handleKeydown = (event) => {
    if (!event.repeat || event.key !== "Enter" || event.target.matches("textarea")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("keydown", handleKeydown, { capture: true });
}
