// The Changes tab: a subagent's diff by file, and its verification result.

import { fetchJson } from "../data/api.js";
import { createFinding, createReviewVerdict } from "../detail/review.js";
import { createElement, reconcile, renderIfChanged, setText } from "../dom.js";
import * as format from "../format.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { isLive } from "../states.js";
import { throttle } from "../timers.js";
import { createLineCounts, FileDiff } from "./file.js";

const FIRST_PAGE_SIZE = 20; // small, so that the first files render quickly
const PAGE_SIZE = 200;
const REFRESH_INTERVAL_MS = 1500;
const MAX_EXPANDED_LINES = 10_000;

export class ChangesTab {
  #root;
  #view;
  #signal;
  #files = new Map();
  #pageLimit = 2;
  #isOutdated = true;

  constructor(root, view, signal) {
    [this.#root, this.#view, this.#signal] = [root, view, signal];
    this.#getElement(".more-files").addEventListener("click", () => {
      this.#pageLimit++;
      this.refresh();
    });
    this.#getElement(".collapse-all").addEventListener("click", ({ target }) => {
      const shouldCollapse = target.textContent === "Collapse all";
      for (const file of this.#files.values())
        file.root.open = !shouldCollapse && file.isAutoExpanded;
      setText(target, shouldCollapse ? "Expand" : "Collapse all");
    });
  }

  /** `verifyEntry` is the latest log entry of kind `verify`, if any. */
  render(view, verifyEntry) {
    this.#view = view;
    for (const file of this.#files.values()) file.update(view);
    this.#renderReview();
    const output = verifyEntry?.text ?? view.verify_output;
    const failed = verifyEntry ? Boolean(verifyEntry.error) : !view.verified;
    const isEarlier = Boolean(verifyEntry && verifyEntry.at < view.started_at);
    const verification = { output, failed, isEarlier, changed: view.checks_changed?.length };
    renderIfChanged(
      this.#getElement(".verification"),
      { ...verification, command: view.options?.verify },
      createVerificationResult,
    );
    // A command changes files before it returns, so no event announces the change.
    if (this.#isOutdated || (view.state === "running" && !document.hidden)) this.refresh();
  }

  /** Fetch the diff, or defer that until the tab is visible. */
  refresh() {
    this.#isOutdated = this.#root.hidden;
    if (!this.#isOutdated) this.#scheduleFetch();
  }

  #getElement(selector) {
    return this.#root.querySelector(selector);
  }

  /** Render the verdict, with the findings that are not shown in a file. */
  #renderReview() {
    const { review } = this.#view;
    const findings = review?.findings.filter(({ path }) => !this.#files.has(path));
    const element = this.#getElement(".review");
    element.hidden = !review;
    if (!review) return;
    renderIfChanged(element, [review.approved, findings], () =>
      createElement("div", createReviewVerdict(review), findings.map(createFinding)),
    );
  }

  #scheduleFetch = throttle(REFRESH_INTERVAL_MS, () =>
    runWithErrorDisplay(this.#getElement("header .error"), () => this.#fetchDiff()),
  );

  async #fetchDiff() {
    const files = new Map();
    const isFirstLoad = !this.#files.size;
    let page = { cursor: 0 };
    for (let pageIndex = 0; pageIndex < this.#pageLimit && "cursor" in page; pageIndex++) {
      const query = `cursor=${page.cursor}&limit=${pageIndex ? PAGE_SIZE : FIRST_PAGE_SIZE}`;
      const path = `page/subagents/${this.#view.name}/diff?${query}`;
      page = (await fetchJson(path, { signal: this.#signal, slow: true })).data;
      const markup = new Map(Object.entries(page.markup));
      for (const file of page.files)
        files.set(file.path, { ...file, markup: markup.get(file.path) });
      if (isFirstLoad) this.#renderFiles(page, files);
    }
    if (!isFirstLoad) this.#renderFiles(page, files);
    const moreButton = this.#getElement(".more-files");
    moreButton.hidden = !("cursor" in page);
    setText(moreButton, `Show more (${format.formatCount(page.total - files.size, "file")} left)`);
  }

  #renderFiles(page, diffs) {
    const [files, previousFiles] = [new Map(), this.#files];
    let remainingLines = MAX_EXPANDED_LINES;
    for (const [path, diff] of diffs) {
      const file = previousFiles.get(path) ?? new FileDiff(diff, this.#view, remainingLines > 0);
      if (file.isAutoExpanded) remainingLines -= diff.insertions + diff.deletions;
      file.update(this.#view, diff);
      files.set(path, file);
    }
    for (const [path, file] of previousFiles) {
      if (files.has(path) || !file.hasOpenComment) continue;
      file.update(this.#view, { path, status: "modified", insertions: 0, deletions: 0 });
      files.set(path, file);
    }
    this.#files = files;
    this.#renderReview();
    reconcile(this.#getElement(".files"), [...files.values()], {
      key: (file) => file,
      create: (file) => file.root,
    });
    this.#getElement(".collapse-all").hidden = files.size < 2;
    const { total, insertions, deletions } = page;
    renderIfChanged(
      this.#getElement(".size"),
      [total, insertions, deletions, describeScope(this.#view)],
      () =>
        total
          ? createElement(
              "p",
              `${format.formatCount(total, "file")} `,
              createLineCounts(page),
              ` ${describeScope(this.#view)}`,
            )
          : createElement("p", `No changes ${describeScope(this.#view)}`),
    );
  }
}

function describeScope(view) {
  if (isLive(view)) return "so far";
  if (view.branch) return `on ${view.branch}`;
  return view.states?.length ? "left in its directory" : "in its directory";
}

function createVerificationResult({ output, failed, isEarlier, changed, command }) {
  if (!output)
    return createElement(
      "p.hint",
      command ? "Verify has not run yet." : "It has no verify command.",
    );
  const [tone, title] = failed
    ? ["bad", "Verify failed"]
    : changed
      ? ["ask", "Verify passed, but it changed the check"]
      : ["good", "Verify passed"];
  const summary = createElement(
    "summary",
    createElement(`span.${tone}`, title, isEarlier && " in an earlier run"),
  );
  const details = createElement(
    "details",
    summary,
    command && createElement("pre.hint", `$ ${command}`),
    createElement("div.tail", createElement("pre", output)),
  );
  return Object.assign(details, { open: failed });
}
