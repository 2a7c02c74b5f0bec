// Formats the fields of a view, which are written for an agent, for display to a user.

import { CONSENTS } from "./consents.js";
import { catalog } from "./data/catalog.js";
import { formatCount, formatTimestamp, joinParts } from "./format.js";

const UTC_TIME_PATTERN = /\d{4}-\d\d-\d\dT[\d:.]+Z/g;
const SUMMARY_KEYS = ["command", "file_path", "pattern", "url", "query", "description"];

/** Return "" before the first turn, as in a merge that needs no model. */
export function formatTurn({ state, turn, max_turns }) {
  if (!turn || state === "waiting") return "";
  return max_turns ? `Turn ${turn} of ${max_turns}` : `Turn ${turn}`;
}

export const formatToolName = (tool) => tool.replace(/^mcp__hive__/, "");

/** Return a one-line summary of a tool call's `input`. */
export function summarizeToolInput(input) {
  const values = [...SUMMARY_KEYS.map((key) => input[key]), ...Object.values(input)];
  return truncateToLine(values.find((value) => typeof value === "string") ?? "");
}

export const truncateToLine = (text) => text.slice(0, 300).replace(/\s+/g, " ").trim();

/** Remove the `directory` prefix from the paths in `text`. */
export const relativizePaths = (text, directory) => text.replaceAll(`${directory}/`, "");

/** Replace each "is STATE" in the daemon's `text` with the state's label. */
const labelStates = (text) =>
  text.replace(/(, which|') is (\w+)/g, (match, subject, state) => {
    if (!Object.hasOwn(catalog.states, state)) return match;
    const { label } = catalog.states[state];
    return subject === "'" ? `' is “${label}”` : ` (${label.toLowerCase()})`;
  });

/** Format the daemon's `text` as a sentence, with local times and the page's labels. */
export const formatSentence = (text) =>
  labelStates(text)
    .replace(UTC_TIME_PATTERN, (time) => formatTimestamp(Date.parse(time)))
    .replace(/allow: \["(\w+)"\]( to accept that)?/, (match, consent) =>
      CONSENTS[consent] ? `“${CONSENTS[consent].label}”` : match,
    )
    .replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/[^.?!]$/, "$&.");

export function formatHeadline({ headline, retry_at }) {
  return (
    (retry_at ? `Next try at ${formatTimestamp(Date.parse(retry_at))}. ` : "") +
    formatSentence(headline)
  );
}

/** Return one line with the pending approval, question, activity or headline of `view`. */
export function formatActivity(view) {
  const { approval, question, activity, retry_at, dir } = view;
  if (approval)
    return relativizePaths(
      `${formatToolName(approval.tool)}: ${summarizeToolInput(approval.input)}`,
      dir,
    );
  if (question) return truncateToLine(question);
  const line = activity && !retry_at ? activity : formatHeadline(view).replaceAll("`", "");
  return truncateToLine(relativizePaths(view.waiting_for ? labelStates(line) : line, dir));
}

/** Summarize the changed file count and the verification result. */
export function formatWorkSummary({ changes, verified, checks_changed }) {
  const passedText = checks_changed ? "verify passed, but it changed the check" : "verify passed";
  return joinParts(
    changes?.files && `${formatCount(changes.files, "file")} changed`,
    verified !== undefined && (verified ? passedText : "verify failed"),
  );
}
