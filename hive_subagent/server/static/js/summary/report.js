// A group's report: what needs the user, what is held up behind that, and what has landed.

import { createPullRequestStatus } from "../detail/review.js";
import {
  createCommitId,
  createProse,
  createSubagentLink,
  createSubagentLinks,
} from "../detail/text.js";
import { createElement, reconcile, renderIfChanged, setText } from "../dom.js";
import { formatNumber } from "../format.js";
import { createBadge, getStateTraits } from "../states.js";
import { formatActivity } from "../view-text.js";
import { renderFlakes } from "./flakes.js";

const MAX_QUESTION_LENGTH = 400;
const SECTIONS = {
  needs_you: { title: "Needs you", tone: "ask", limit: 6, create: createCard },
  held_up: { title: "Held up", tone: "idle", limit: 4, create: createRow },
  not_landed: { title: "Not landed", tone: "bad", limit: 4, create: createCard },
  landed: { title: "Landed", tone: "good", limit: 10, create: createRow },
  in_progress: { title: "In progress", tone: "live", limit: 5, create: createRow },
};
const COLUMNS = [
  ["needs_you", "not_landed", "held_up"],
  ["landed", "in_progress"],
];

export const listTasks = (report) => Object.keys(SECTIONS).flatMap((key) => report[key] ?? []);

/** Return the tasks of each section. Those that another task holds up get a section of their own. */
function groupTasks(report, dependentNames) {
  const isHeldUp = (task) =>
    task.state === "waiting" && (dependentNames.has(task.name) || report.not_landed.includes(task));
  return Object.fromEntries(
    Object.keys(SECTIONS).map((key) => [
      key,
      report[key]?.filter((task) => !isHeldUp(task)) ?? listTasks(report).filter(isHeldUp),
    ]),
  );
}

export function renderReport(parent, report, store) {
  const dependentNames = new Set(listTasks(report).flatMap((task) => task.holds_up ?? []));
  const tasksBySection = groupTasks(report, dependentNames);
  if (!parent.firstChild) {
    parent.className = "report";
    const columns = COLUMNS.map((keys) => createElement("div.column", keys.map(createSection)));
    parent.append(createElement("div.section-counts"), ...columns, createElement("div.flakes"));
  }
  const counts = Object.entries(tasksBySection).map(([key, tasks]) => [key, tasks.length]);
  renderIfChanged(parent.querySelector(".section-counts"), counts, createCounts);
  for (const section of parent.querySelectorAll("[data-section]")) {
    // A dependent is listed only on the card of the task that holds it up.
    const tasks = tasksBySection[section.dataset.section];
    renderSection(
      section,
      tasks.filter((task) => !dependentNames.has(task.name)),
      store,
    );
  }
  renderFlakes(parent.querySelector(".flakes"), listTasks(report));
}

function createCounts(counts) {
  const items = counts.map(([key, count]) => {
    const { title, tone } = SECTIONS[key];
    return createElement(
      `li.${count ? tone : "none"}`,
      createElement("b", formatNumber(count)),
      ` ${title}`,
    );
  });
  return createElement("ul", items);
}

function createSection(key) {
  const { title, limit } = SECTIONS[key];
  const section = createElement(
    "section",
    createElement("h3", title),
    createElement("ul"),
    createElement("button.link.show-all"),
  );
  Object.assign(section.dataset, { section: key, limit });
  section.ariaLabel = title;
  return section;
}

function renderSection(section, tasks, store) {
  const [, list, showAllButton] = section.children;
  const limit = Number(section.dataset.limit);
  section.hidden = !tasks.length;
  const items = tasks.slice(0, limit).map((task) => {
    const view = store.get(task.name);
    // A live task's activity changes more often than the report is fetched.
    const status = view ? formatActivity(view) : task.summary;
    return { ...task, status, pullRequest: view?.pull_request };
  });
  reconcile(list, items, {
    key: (item) => JSON.stringify(item),
    create: SECTIONS[section.dataset.section].create,
  });
  showAllButton.hidden = tasks.length <= limit;
  setText(showAllButton, `Show all ${formatNumber(tasks.length)}`);
  showAllButton.onclick = () => {
    section.dataset.limit = Infinity;
    renderSection(section, tasks, store);
  };
}

function createCard({ name, state, task, status, question, holds_up, pullRequest }) {
  const text =
    question?.length > MAX_QUESTION_LENGTH
      ? `${question.slice(0, MAX_QUESTION_LENGTH)}…`
      : question;
  return createElement(
    "li.card",
    createElement("p.line", createSubagentLink(name), createBadge(state)),
    createElement("p.hint.one-line", task),
    createProse(text || status),
    getStateTraits(state).category === "finished" &&
      createElement("p", "Its branch is not merged."),
    pullRequest && createPullRequestStatus(pullRequest),
    holds_up &&
      createElement(
        "p.links.dependents",
        createElement("span", "Holds up:"),
        createSubagentLinks(holds_up),
      ),
  );
}

function createRow({ name, state, task, status, commit, pullRequest }) {
  const line = createElement(
    "p.line",
    createSubagentLink(name),
    createElement("span.hint.one-line", commit ? task : status),
    commit ? createCommitId(commit) : createBadge(state),
  );
  return createElement("li.task-row", line, pullRequest && createPullRequestStatus(pullRequest));
}
