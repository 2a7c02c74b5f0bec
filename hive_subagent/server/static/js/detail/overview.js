// The overview sections: a subagent's question, results, denials and settings.

import { createSavedState } from "../actions/restore.js";
import { createLineCounts } from "../changes/file.js";
import { CONSENTS } from "../consents.js";
import { createElement, reconcile } from "../dom.js";
import * as format from "../format.js";
import { createBadge } from "../states.js";
import { formatToolName, summarizeToolInput } from "../view-text.js";
import { createDenial, listDenials } from "./denials.js";
import { createFinding, createPullRequest, createReviewVerdict } from "./review.js";
import {
  createCodeText,
  createCommitId,
  createDefinitionList,
  createJsonBlock,
  createProse,
  createSubagentLink,
  escapeInvisible,
} from "./text.js";

const createSection = (title, ...content) =>
  createElement("section.fact", createElement("h3", title), createElement("div", ...content));
const createDetails = (title, ...content) =>
  createElement("details", createElement("summary", title), ...content);
const createList = (values, renderItem) =>
  createElement(
    "ul",
    values.map((value) => createElement("li", renderItem(value))),
  );

// Pairs of `[selectData, create]`. A section is omitted if `selectData(view)` is falsy.
const SECTIONS = [
  [(view) => view.question && [view.question, view.markup?.question], createQuestionSection],
  [(view) => view.needs_consent && view.checks_changed, createChecksChangedSection],
  [(view) => !view.needs_consent && CONSENTS[view.missing_consent], createMissingConsentSection],
  [(view) => view.review_of, (name) => createSection("Reviews", createSubagentLink(name))],
  [selectDenials, createBlockedSection],
  [
    (view) => view.waiting_for,
    (names) => createSection("Waits for", createList(names, createSubagentLink)),
  ],
  [
    (view) => view.pull_request,
    (pullRequest) => createSection("Pull request", createPullRequest(pullRequest)),
  ],
  [
    (view) => view.review,
    (review) =>
      createSection("Review", createReviewVerdict(review), review.findings.map(createFinding)),
  ],
  [
    (view) => view.result && [view.result, view.markup?.result, view.truncated],
    createResultSection,
  ],
  [
    (view) => "output" in view && [view.output],
    ([value]) => createSection("Output", createJsonBlock(value)),
  ],
  [(view) => view.denied, (calls) => createSection("Denied", calls.map(createDeniedCall))],
  [selectNotes, (notes) => createSection("Notes", createList(notes, createNote))],
  [
    (view) => view.verify_output,
    (text) => createSection("Verify’s output", createElement("pre", text)),
  ],
  [
    (view) => view.flaky_checks,
    (commands) =>
      createSection("Flaky", "Failed once, then passed:", createList(commands, createCodeText)),
  ],
  [(view) => view.changes && [view.branch, view.changes], createChangesSection],
  [
    ({ name, session_id, states }) => states?.length && [{ name, session_id }, states],
    createSavedStatesSection,
  ],
  [(view) => view.merged, createMergedSection],
  [(view) => view.options?.goal, (goal) => createSection("Goal", createProse(goal))],
  [(view) => [getSettings(view), view.runs.filter((run) => run.ended_at)], createSettingsSection],
];

export function renderOverview(parent, view) {
  const sections = SECTIONS.map(([selectData, create], id) => ({
    id,
    data: selectData(view),
    create,
  }));
  const wasOpen = parent.querySelector(".more")?.open ?? false;
  reconcile(
    parent,
    sections.filter(({ data }) => data),
    {
      key: ({ id, data }) => JSON.stringify([id, data]),
      create: ({ data, create }) => create(data),
    },
  );
  parent.querySelector(".more").open = wasOpen;
}

function createQuestionSection([text, markup]) {
  return createElement("section.ask", createElement("h3", "Question"), createProse(text, markup));
}

function createResultSection([text, markup, truncated]) {
  const truncationNote = truncated && createElement("p.hint", "Cut here; the log has more.");
  return createSection("Result", createProse(text, markup), truncationNote);
}

const createDeniedCall = ({ tool, input }) =>
  createDetails(
    [createElement("b", formatToolName(tool)), " ", summarizeToolInput(input)],
    createDefinitionList(input),
  );

function createChangesSection([branch, changes]) {
  const { commits, files, base } = changes;
  const commitPrefix = branch ? `${format.formatCount(commits, "commit")}, ` : "";
  const sizeText = `${commitPrefix}${format.formatCount(files, "file")} `;
  const link = createElement("button.link", sizeText, createLineCounts(changes));
  link.dataset.tab = "changes";
  return createSection(
    branch ? "Branch" : "Changes",
    branch && createElement("p", createElement("code", branch), " from ", createCommitId(base)),
    commits || files ? link : !changes.refs && createElement("p.hint", "No commits."),
    changes.refs &&
      createElement("p", "Moved or deleted: ", createCodeText(changes.refs.join(", "))),
  );
}

function createSavedStatesSection([view, states]) {
  return createSection(
    "Saved states",
    createList(states, (state) => createSavedState(view, state)),
  );
}

function createMergedSection({ into, commit, at, resolved, resolution }) {
  return createSection(
    "Merged",
    "Into ",
    createElement("code", into),
    " as ",
    createCommitId(commit),
    at && `, ${format.formatTimestamp(Date.parse(at))}`,
    resolved &&
      createDetails(
        ["It resolved conflicts in ", ...escapeInvisible(resolved.join(", "))],
        createElement("pre", escapeInvisible(resolution ?? "")),
      ),
  );
}

function createChecksChangedSection(paths) {
  const title = createElement("h3", "Merging it needs your consent, as it changed the check");
  return createElement("section.ask", title, createList(paths, createCodeText));
}

function createMissingConsentSection({ label, hint }) {
  const title = createElement("h3", "Merging it needs your consent");
  return createElement("section.ask", title, `${hint} To agree, repeat the merge with “${label}”.`);
}

/** A note about a flaky check is omitted, since those have their own section. */
function selectNotes({ notes = [], flaky_checks = [] }) {
  const otherNotes = notes.filter(
    (note) => !flaky_checks.some((command) => note.startsWith(`\`${command}\` is flaky`)),
  );
  return otherNotes.length > 0 && otherNotes;
}

/** Render the text between backticks in `note` as code. */
function createNote(note) {
  return createElement(
    "p.prose",
    note.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createCodeText(part) : part)),
  );
}

function selectDenials(view) {
  const denials = listDenials(view);
  return denials.length > 0 && [denials, view.session_id];
}

function createBlockedSection([denials, sessionId]) {
  return createSection(
    "Blocked",
    createList(denials, (denial) => createDenial(denial, denials, sessionId)),
  );
}

function getSettings({ project, group, dir, host, session_id, sandbox, billing, options }) {
  const settings = {
    project,
    group,
    directory: dir,
    host,
    session: session_id,
    sandbox,
    billing,
    ...options,
  };
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined));
}

function createSettingsSection([settings, runs]) {
  const createRunSummary = (run) => [
    createBadge(run.state),
    " ",
    format.joinParts(
      format.formatTimestamp(Date.parse(run.started_at)),
      format.formatDuration(run),
      format.formatCount(run.turns, "turn"),
      format.formatCost(run.cost_usd),
    ),
  ];
  return createElement(
    "details.more",
    createElement("summary", "Settings and runs"),
    createDefinitionList(settings),
    createList(runs, createRunSummary),
  );
}
