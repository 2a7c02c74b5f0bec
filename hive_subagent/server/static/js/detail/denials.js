// The accesses that the sandbox blocked.
//
// A view lists only those of its latest run, and allowing one starts a new run. The others are
// therefore stored until the subagent's options allow them.

import { createElement } from "../dom.js";
import { loadValue, saveValue } from "../forms/drafts.js";
import { isUnder } from "../paths.js";
import { escapeInvisible } from "./text.js";

const getStorageKey = (sessionId) => `blocked:${sessionId}`;

const isAllowed = ({ option, value }, options) =>
  [options[option] ?? []].flat().some((allowed) => isUnder(String(value), String(allowed)));

export function listDenials({ session_id, blocked = [], options }) {
  const { denials = [] } = options ? loadValue(getStorageKey(session_id)) : {};
  const earlierDenials = denials.filter(
    (denial) => !isAllowed(denial, options) && !blocked.some(({ what }) => what === denial.what),
  );
  return [...blocked, ...earlierDenials];
}

/** The button only fills in the composer's option, so that the user can review the request. */
export function createDenial(detail, denials, sessionId) {
  const allowButton = createElement("button.link.requires-write", "Allow…");
  allowButton.addEventListener("click", () => {
    saveValue(getStorageKey(sessionId), { denials });
    allowButton.dispatchEvent(new CustomEvent("unblock", { bubbles: true, detail }));
  });
  return [...escapeInvisible(detail.what), " ", allowButton];
}
