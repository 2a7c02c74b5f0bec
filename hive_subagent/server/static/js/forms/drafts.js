// Persists form input across selection changes, closed dialogs and reloads.

import { expandDetails } from "../dom.js";
import { getFields } from "./fields.js";

const memoryFallback = new Map();

export const loadValue = (key) =>
  memoryFallback.get(key) ?? JSON.parse(sessionStorage.getItem(key)) ?? {};

function deleteValue(key) {
  memoryFallback.delete(key);
  sessionStorage.removeItem(key);
}

export function saveValue(key, value) {
  deleteValue(key);
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    memoryFallback.set(key, value); // the storage is full
  }
}

export function clearDrafts() {
  memoryFallback.clear();
  sessionStorage.clear();
}

/** Return the remainder of each draft's `scopeId` that starts with `prefix`. */
export function listDraftIds(prefix) {
  const keyPrefix = `draft:${prefix}`;
  const keys = [...Object.keys(sessionStorage), ...memoryFallback.keys()];
  return keys.filter((key) => key.startsWith(keyPrefix)).map((key) => key.slice(keyPrefix.length));
}

/**
 * Restore `form` from its draft and save the draft on input. Return a function that clears both.
 * `scopeId` identifies a subagent by session id, because names can be reused.
 */
export function persistDraft(form, scopeId) {
  const key = `draft:${scopeId}`;
  const getValueProperty = (field) => (field.type === "checkbox" ? "checked" : "value");
  const draft = loadValue(key);
  for (const field of getFields(form)) {
    if (!draft[field.name]) continue;
    field[getValueProperty(field)] = draft[field.name];
    expandDetails(field);
  }
  form.addEventListener("input", () => {
    saveValue(
      key,
      Object.fromEntries(
        getFields(form).map((field) => [field.name, field[getValueProperty(field)]]),
      ),
    );
  });
  return () => {
    form.reset();
    deleteValue(key);
  };
}

/** Call `send(id)`. Until it succeeds, the same `message` and `scopeId` reuse the same `id`. */
export async function withIdempotencyKey(scopeId, message, send) {
  const [key, text] = [`unanswered:${scopeId}`, JSON.stringify(message)];
  const previousAttempt = loadValue(key);
  // `crypto.randomUUID` is unavailable outside a secure context.
  const id =
    previousAttempt.text === text
      ? previousAttempt.id
      : crypto.getRandomValues(new Uint32Array(4)).join("-");
  saveValue(key, { text, id });
  const reply = await send(id);
  deleteValue(key);
  return reply;
}
