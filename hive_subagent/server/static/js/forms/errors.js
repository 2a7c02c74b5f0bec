// Displays an API error next to its control until the error no longer applies.

import { ApiError } from "../data/api.js";
import { expandDetails, setText } from "../dom.js";
import { formatSentence } from "../view-text.js";
import { formatLabel, getFields } from "./fields.js";

/** Run `operation`, and display an `ApiError` in `errorElement`. Other errors propagate. */
export async function runWithErrorDisplay(errorElement, operation) {
  try {
    await operation();
    setText(errorElement, "");
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    errorElement.dataset.kind = error.kind;
    setText(errorElement, formatError(error, errorElement.closest("form")));
  }
}

/** Clear the errors under `root` whose kind is in `kinds`. */
export function clearErrors(root, ...kinds) {
  for (const errorElement of root.querySelectorAll(".error[data-kind]")) {
    if (kinds.includes(errorElement.dataset.kind)) setText(errorElement, "");
  }
}

export function revealField(field) {
  expandDetails(field);
  field.focus();
}

function formatError({ message, details: { faults: validationErrors, at_stake } }, form) {
  if (!validationErrors?.length) return formatSentence(at_stake ?? message);
  const findField = (argument) => form && getFields(form).find((field) => field.name === argument);
  const firstField = findField(validationErrors[0].argument);
  if (firstField) revealField(firstField);
  return validationErrors
    .map(({ argument, message }) => {
      const label =
        findField(argument)?.labels?.[0]?.firstChild.textContent.trim() || formatLabel(argument);
      return label ? `${label}: ${formatSentence(message)}` : formatSentence(message);
    })
    .join(" ");
}
