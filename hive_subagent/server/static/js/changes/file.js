// One file of a diff. Its lines are rendered when it is first expanded.

import { fetchJson } from "../data/api.js";
import { createFinding } from "../detail/review.js";
import { createCode, createPath, escapeInvisible } from "../detail/text.js";
import { createElement, isWritable, renderIfChanged } from "../dom.js";
import * as format from "../format.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { LineComments } from "./comments.js";

const ROWS_PER_BATCH = 3000;
const LARGE_DIFF_LINES = 500;
const LARGE_DIFF_BYTES = 50_000;
const OMISSION_MESSAGES = {
  binary: "A binary file is not shown.",
  large: "It is too large to compare here. Use git diff.",
  ignored: "Git ignores it, so it may hold secrets and is not shown.",
};
const MODE_LABELS = { 100644: "file", 100755: "executable", 120000: "link", 160000: "submodule" };
const LINE_KINDS = { "+": "added", "-": "deleted", " ": "context" };

export const createLineCounts = ({ insertions, deletions }) => [
  createElement("span.good", `+${format.formatNumber(insertions)}`),
  " ",
  createElement("span.bad", `−${format.formatNumber(deletions)}`),
];

const isLarge = ({ insertions, deletions, patch = "" }) =>
  insertions + deletions > LARGE_DIFF_LINES || patch.length > LARGE_DIFF_BYTES;

/** Git counts no lines of a binary file, or of one that is too large to compare. */
const isCounted = ({ omitted, insertions, deletions }) => !omitted || insertions + deletions > 0;

export class FileDiff {
  #summary = createElement("summary");
  #lines = createElement("div.lines");
  #error = createElement("p.error");
  root = createElement("details.file", this.#summary, this.#lines, this.#error);
  #diff;
  #subagent;
  #findings = [];
  #comments;
  #rowLimit = ROWS_PER_BATCH;
  /** The patch of a large file, once requested, and the `#version` that it belongs to. */
  #fullPatch = {};
  #renderedKey = null;

  /** `subagent` is the view of the subagent that changed the file. */
  constructor(diff, subagent, isWithinLineBudget) {
    [this.#diff, this.#subagent] = [diff, subagent];
    const isRelevant = diff.check || (isWithinLineBudget && diff.status !== "deleted");
    this.isAutoExpanded = Boolean(diff.patch && isRelevant && !isLarge(diff));
    this.#comments = new LineComments(this.#lines, diff.path, () => this.#subagent);
    this.root.open = this.isAutoExpanded || this.hasOpenComment;
    this.root.addEventListener("toggle", () => this.#renderLines());
  }

  get hasOpenComment() {
    return this.#comments.hasOpenForm;
  }

  update(subagent, diff = this.#diff) {
    [this.#diff, this.#subagent] = [diff, subagent];
    const findings = subagent.review?.findings.filter(({ path }) => path === diff.path) ?? [];
    if (findings.length && !this.#findings.length) this.root.open = true;
    this.#findings = findings;
    const { patch, markup, ...metadata } = diff;
    this.root.classList.toggle("check-file", Boolean(diff.check));
    renderIfChanged(this.#summary, [metadata, findings.length], () =>
      createHeading(diff, findings.length),
    );
    this.#renderLines();
  }

  get #version() {
    return `${this.#diff.insertions} ${this.#diff.deletions} ${this.#subagent.ended_at}`;
  }

  #renderLines() {
    const { version, patch: fullPatch } = this.#fullPatch;
    const patch = this.#diff.patch ?? (version === this.#version ? fullPatch : undefined);
    const key = [patch, this.#diff.omitted, this.#rowLimit, JSON.stringify(this.#findings)];
    if (!this.root.open || this.#renderedKey?.every((part, index) => part === key[index])) return;
    this.#renderedKey = key;
    const focusedInput = this.#lines.querySelector("textarea:focus");
    this.#lines.replaceChildren(...(patch ? this.#createRows(patch) : [this.#createPlaceholder()]));
    this.#lines.style.setProperty("--lines", this.#lines.childElementCount);
    for (const finding of this.#findings.toReversed()) {
      const row = this.#lines.querySelector(`[data-line="${Number(finding.line)}"]`);
      if (row) row.after(createFinding({ message: finding.message }));
      else this.#lines.prepend(createFinding(finding));
    }
    this.#comments.attachForms();
    focusedInput?.focus({ preventScroll: true });
  }

  #createRows(patch) {
    const lines = patch.replace(/\n$/, "").split("\n", this.#rowLimit + 1);
    const rows = [...createRows(lines.slice(0, this.#rowLimit), this.#diff.markup)];
    if (lines.length <= this.#rowLimit) return rows;
    const moreButton = createButton("Show more lines", () => {
      this.#rowLimit += ROWS_PER_BATCH;
      this.#renderLines();
    });
    const saveButton = createButton("Download the patch", () => downloadPatch(this.#diff, patch));
    return [...rows, createElement("p", moreButton, " ", saveButton)];
  }

  #createPlaceholder() {
    const { omitted } = this.#diff;
    if (omitted !== "large" || !isCounted(this.#diff))
      return createElement("p.hint", OMISSION_MESSAGES[omitted] ?? "No line has changed.");
    const load = () => runWithErrorDisplay(this.#error, () => this.#fetchFullPatch());
    return createElement("p", createButton("Load this large diff", load));
  }

  async #fetchFullPatch() {
    const [{ path }, version] = [this.#diff, this.#version];
    const query = new URLSearchParams({ path, full: true });
    const reply = await fetchJson(`subagents/${this.#subagent.name}/diff?${query}`, { slow: true });
    const patch = reply.data.files.find((file) => file.path === path)?.patch;
    this.#fullPatch = { version, patch };
    this.#renderLines();
  }
}

const createButton = (label, onclick) => Object.assign(createElement("button", label), { onclick });

function downloadPatch({ path }, patch) {
  const href = URL.createObjectURL(new Blob([patch], { type: "text/plain" }));
  Object.assign(createElement("a"), { href, download: `${path.split("/").at(-1)}.diff` }).click();
  URL.revokeObjectURL(href);
}

function createHeading(diff, findingCount) {
  const { path, old_path, status, old_mode, mode, omitted, check } = diff;
  const modeLabels = [...new Set([old_mode, mode])]
    .map((fileMode) => MODE_LABELS[fileMode])
    .filter(Boolean);
  const metadata = format.joinParts(
    status !== "modified" && status,
    modeLabels.join(" → "),
    omitted ?? (isLarge(diff) && "large"),
  );
  return createElement(
    "span.heading",
    createElement("code", old_path && [createPath(old_path), " → "], createPath(path)),
    check && createElement("span.tag.ask", "Part of the check"),
    findingCount && createElement("span.tag.ask", format.formatCount(findingCount, "finding")),
    createElement("span.hint", metadata),
    createElement("span.counts", isCounted(diff) && createLineCounts(diff)),
  );
}

function* createRows(lines, markup) {
  const canComment = isWritable();
  let [oldLineNumber, newLineNumber] = [0, 0];
  for (const [index, line] of lines.entries()) {
    const kind = LINE_KINDS[line[0]];
    if (!kind) {
      const hunkMatch = line.match(/^@@ -(\d+)\S* \+(\d+)/);
      if (hunkMatch) [oldLineNumber, newLineNumber] = hunkMatch.slice(1).map(Number);
      if (line) yield createElement("div.hunk", escapeInvisible(line));
      continue;
    }
    const lineNumber = kind === "deleted" ? oldLineNumber : newLineNumber;
    if (kind !== "added") oldLineNumber++;
    if (kind !== "deleted") newLineNumber++;
    const gutter = createElement(canComment ? "button.gutter" : "span.gutter", String(lineNumber));
    if (canComment) gutter.tabIndex = -1;
    const row = createElement(
      `div.${kind}`,
      gutter,
      createCode(markup?.[index] ?? [line.slice(1)]),
    );
    row.dataset.line = kind === "deleted" ? -lineNumber : lineNumber;
    yield row;
  }
}
