// The view state is stored in the URL fragment, so a reload, Back or a link restores it.

import { throttle } from "./timers.js";

const STATE_KEYS = [
  "name", // the selected subagent
  "tab",
  "pane", // with no `name`: the tab of the summary pane
  "report", // the group that the summary pane shows
  "show", // a state category
  "project",
  "group",
  "filter",
  "span",
  "top", // the list's scroll position
];
const HISTORY_WRITE_INTERVAL_MS = 200; // browsers rate-limit the History API

/** Every value is a string, "" by default. Modify it with `pushUrlState` or `replaceUrlState`. */
export const urlState = {};

function writeHistory(method) {
  const fragment = String(
    new URLSearchParams(Object.entries(urlState).filter(([, value]) => value)),
  );
  history[method](null, "", location.pathname + (fragment && `#${fragment}`));
}

const scheduleHistoryWrite = throttle(HISTORY_WRITE_INTERVAL_MS, () =>
  writeHistory("replaceState"),
);

/**
 * Load `urlState` from the URL. Return the `token` parameter, if any, and remove it from the URL.
 */
export function readUrlState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const key of STATE_KEYS) urlState[key] = parameters.get(key) ?? "";
  if (!/^[a-z0-9][a-z0-9_-]*$/.test(urlState.name)) urlState.name = "";
  writeHistory("replaceState");
  return parameters.get("token");
}

export function clearUrlState() {
  for (const key of STATE_KEYS) urlState[key] = "";
  writeHistory("replaceState");
}

const hasChanges = (changes) =>
  Object.entries(changes).some(([key, value]) => urlState[key] !== value);

/** Apply `changes` in a new history entry. */
export function pushUrlState(changes) {
  if (!hasChanges(changes)) return;
  writeHistory("replaceState");
  Object.assign(urlState, changes);
  writeHistory("pushState");
}

/** Apply `changes` without a new history entry, as for a keystroke. */
export function replaceUrlState(changes) {
  if (!hasChanges(changes)) return;
  Object.assign(urlState, changes);
  scheduleHistoryWrite();
}
