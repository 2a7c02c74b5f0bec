// A reviewer's findings, and the status of a pull request.

import { createElement } from "../dom.js";
import { createPath, createProse, createUrl } from "./text.js";

const PULL_REQUEST_TONES = { open: "live", merged: "good", closed: "bad" };
const CHECKS_STYLES = {
  none: ["hint", "no checks"],
  pending: ["ask", "checks are running"],
  passed: ["good", "checks passed"],
  failed: ["bad", "checks failed"],
};

export const createReviewVerdict = ({ approved }) =>
  approved
    ? createElement("span.good", "The reviewer approved")
    : createElement("span.ask", "The reviewer asked for changes");

export function createFinding({ message, path, line }) {
  const location = path && createElement("code", createPath(line ? `${path}:${line}` : path));
  return createElement(
    "aside.finding",
    createElement("b", "Reviewer "),
    location,
    createProse(message),
  );
}

export function createPullRequestStatus({ number, state, checks }) {
  const [checksTone, checksText] = CHECKS_STYLES[checks];
  return createElement(
    "p.pull-request",
    createElement(`span.${PULL_REQUEST_TONES[state]}`, `#${number} ${state}`),
    ", ",
    createElement(`span.${checksTone}`, checksText),
  );
}

export const createPullRequest = (pullRequest) => [
  createPullRequestStatus(pullRequest),
  createUrl(pullRequest.url),
];
