// The merge queues: the order of each, what is being checked, batches and flaky checks.

import { createCodeText, createCommitId, createSubagentLink } from "../detail/text.js";
import { createElement, reconcile } from "../dom.js";
import { joinParts } from "../format.js";
import { getProjectLabels } from "../paths.js";
import { renderFlakes } from "./flakes.js";

const STEP_STYLES = {
  queued: ["idle", "Queued"],
  checking: ["live", "Being checked"],
  checked: ["good", "Checked"],
  handed_back: ["ask", "Handed back"],
};

export function renderQueues(parent, { queues }, store) {
  const projectLabels = getProjectLabels(store.ordered);
  if (!parent.firstChild) parent.append(createElement("div.queues"), createElement("div.flakes"));
  renderFlakes(parent.lastChild, store.ordered);
  reconcile(parent.firstChild, queues.length ? queues : [null], {
    key: (queue) => queue && JSON.stringify([queue.project, queue.into]),
    create: (queue) => {
      if (!queue) return createElement("p.hint", "Nothing is waiting to merge.");
      const title = joinParts(
        projectLabels.get(queue.project) ?? queue.project,
        `into ${queue.into}`,
      );
      return createElement("section", createElement("h3", title), createElement("ol"));
    },
    update: (section, queue) =>
      queue &&
      reconcile(section.lastChild, queue.entries, {
        key: (entry) => JSON.stringify(entry),
        create: createEntry,
      }),
  });
}

function createEntry({ name, step, activity, commit, batch = [], flaky_checks = [] }) {
  const [tone, label] = STEP_STYLES[step];
  const otherNames = batch.filter((member) => member !== name);
  return createElement(
    otherNames.length ? "li.batched" : "li",
    createElement(
      "p.line",
      createSubagentLink(name),
      createElement(`span.state.${tone}`, label),
      commit && createCommitId(commit),
    ),
    createElement("p.hint", activity),
    otherNames.length && createElement("p.hint", `In one batch with ${otherNames.join(", ")}`),
    flaky_checks.map((command) =>
      createElement("p.warning", "Failed once, then passed: ", createCodeText(command)),
    ),
  );
}
