// Renders one log block.

import { createElement, renderIfChanged } from "../dom.js";
import * as format from "../format.js";
import { createBadge } from "../states.js";
import {
  formatSentence,
  formatToolName,
  relativizePaths,
  summarizeToolInput,
  truncateToLine,
} from "../view-text.js";
import { createDefinitionList, createProse } from "./text.js";

const MAX_INLINE_PROMPT_LENGTH = 1500;
const LABELS = {
  prompt: "Parent",
  daemon: "Daemon",
  result: "Result",
  setup: "Setup",
  verify: "Verify",
  approval: "Request",
};

export function createEntry(block, directory) {
  const timestamp = Date.parse(block.at);
  const time = Object.assign(createElement("time", format.formatTimeWithSeconds(timestamp)), {
    dateTime: block.at,
    title: format.formatTimestamp(timestamp),
  });
  const item = createElement(`li.${block.kind}-entry`, time, createContent(block, directory));
  item.classList.toggle("nested", Boolean(block.nested));
  return item;
}

/** Add the `result` of a tool call to `item` in place, so that an open <details> stays open. */
export function updateEntry(item, { kind, result }) {
  if (kind !== "tool") return;
  renderIfChanged(item.querySelector(".tool-result"), result?.seq, () =>
    result ? createElement("pre", result.text || "(nothing)") : createElement("span"),
  );
  item.querySelector(".failed").hidden = !result?.error;
}

function createContent(block, directory) {
  const { kind, text, markup, error } = block;
  const label = block.withdrawn ? "Parent (withdrawn)" : LABELS[kind];
  switch (kind) {
    case "text":
      return createProse(text, markup);
    case "state":
      return createElement(
        "p",
        createBadge(block.state),
        block.state === "failed" && ` ${formatSentence(text)}`,
      );
    case "tool":
      return createToolCall(block, directory);
    case "prompt":
      if (text.length <= MAX_INLINE_PROMPT_LENGTH)
        return createElement("div.prompt", createElement("b", label), createProse(text, markup));
      return createDetails(label, truncateToLine(text), error, createProse(text, markup));
    case "daemon":
    case "result":
      return createDetails(label, truncateToLine(text), error, createElement("pre", text));
    case "setup":
    case "verify":
      return createDetails(label, summarizeOutput(text), error, createElement("pre", text));
    default:
      return createElement(
        error ? "p.bad" : "p.hint",
        label && createElement("b", `${label} `),
        text,
      );
  }
}

/** Join the first line of `text` (the exit status) and its last line (often the cause). */
function summarizeOutput(text) {
  const [firstLine, ...otherLines] = text.split("\n");
  return format.joinParts(firstLine, truncateToLine(otherLines.at(-1) ?? ""));
}

function createToolCall({ tool, text }, directory) {
  const input = tryParseJson(text);
  const summary = relativizePaths(
    input ? summarizeToolInput(input) : truncateToLine(text),
    directory,
  );
  const inputElement = input ? createDefinitionList(input) : createElement("pre", text);
  return createDetails(
    formatToolName(tool),
    summary,
    false,
    inputElement,
    createElement("div.tool-result"),
  );
}

function createDetails(label, summary, isFailed, ...children) {
  const failureLabel = Object.assign(createElement("span.failed.bad", "failed"), {
    hidden: !isFailed,
  });
  const summaryElement = createElement(
    "summary",
    createElement("b", label),
    " ",
    createElement("span.excerpt", summary),
    " ",
    failureLabel,
  );
  return createElement("details", summaryElement, createElement("div.details-body", ...children));
}

function tryParseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null; // the daemon truncated a long input
  }
}
