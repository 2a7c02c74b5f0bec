// Comments on diff lines, which are sent to the subagent as messages.
//
// A comment is anchored to the text of its line, so it follows that line when the diff changes.

import { sendMessage } from "../data/messages.js";
import { cloneTemplate, createElement, setText } from "../dom.js";
import { listDraftIds, persistDraft } from "../forms/drafts.js";
import { handleSubmit } from "../forms/submit.js";

const KEY_OFFSETS = { ArrowUp: -1, ArrowDown: 1 };
const MAX_QUOTED_LENGTH = 300;

const getLineText = (row) => row?.lastElementChild.textContent.slice(0, MAX_QUOTED_LENGTH) ?? "";

/** `line` is the line number, negated for a deleted line. `context` is the text around it. */
const createAnchor = (rows, index) => ({
  line: Number(rows[index].dataset.line),
  text: getLineText(rows[index]),
  context: [getLineText(rows[index - 1]), getLineText(rows[index + 1])],
});

/** Return the row with the text of `anchor` that has the most similar context, then number. */
function findAnchoredRow(rows, anchor) {
  const candidates = rows
    .map((row, index) => ({ row, ...createAnchor(rows, index) }))
    .filter(({ line, text }) => text === anchor.text && line * anchor.line > 0);
  const countMismatches = ({ context }) =>
    context.filter((text, index) => text !== anchor.context[index]).length;
  const getDistance = ({ line }) => Math.abs(line - anchor.line);
  return candidates.sort(
    (first, second) =>
      countMismatches(first) - countMismatches(second) || getDistance(first) - getDistance(second),
  )[0]?.row;
}

const formatLineLabel = (line) => (line < 0 ? `deleted line ${-line}` : `line ${line}`);

/** Makes the line numbers in `linesElement` open a comment form. */
export class LineComments {
  #linesElement;
  #path;
  #getSubagent;
  #draftPrefix;
  /** The open forms by anchor, in JSON. */
  #forms = new Map();

  /** `getSubagent()` returns the latest view. */
  constructor(linesElement, path, getSubagent) {
    [this.#linesElement, this.#path, this.#getSubagent] = [linesElement, path, getSubagent];
    this.#draftPrefix = `comment:${getSubagent().session_id}:${JSON.stringify(path)}:`;
    for (const anchorId of listDraftIds(this.#draftPrefix)) this.#createForm(anchorId);
    linesElement.addEventListener("click", ({ target }) => {
      if (target.matches("button.gutter")) this.#openForm(target.parentNode);
    });
    // Each file has one tab stop; the arrow keys move between its lines.
    linesElement.addEventListener("keydown", (event) => {
      if (!KEY_OFFSETS[event.key] || !event.target.matches(".gutter")) return;
      event.preventDefault();
      const buttons = [...linesElement.querySelectorAll("button.gutter")];
      buttons[buttons.indexOf(event.target) + KEY_OFFSETS[event.key]]?.focus();
    });
  }

  get hasOpenForm() {
    return this.#forms.size > 0;
  }

  /** Insert each open form below its line. Call this after rendering the lines. */
  attachForms() {
    this.#linesElement.querySelector("button.gutter")?.setAttribute("tabindex", 0);
    for (const [anchorId, form] of this.#forms) {
      const anchor = JSON.parse(anchorId);
      this.#attachForm(form, anchor, findAnchoredRow(this.#rows, anchor));
    }
  }

  get #rows() {
    return [...this.#linesElement.querySelectorAll("[data-line]")];
  }

  #openForm(row) {
    let form = row.nextElementSibling;
    if (!form?.matches("form")) {
      const anchor = createAnchor(this.#rows, this.#rows.indexOf(row));
      form = this.#createForm(JSON.stringify(anchor));
      this.#attachForm(form, anchor, row);
    }
    form.elements.comment.focus();
    form.scrollIntoView({ block: "nearest" });
  }

  /** Without `row`, the line is no longer in the diff. */
  #attachForm(form, anchor, row) {
    const lineLabel = row ? formatLineLabel(Number(row.dataset.line)) : "an earlier version";
    const commentInput = form.elements.comment;
    commentInput.placeholder = commentInput.ariaLabel = `Comment on ${lineLabel}`;
    form.dataset.quotation = `On ${lineLabel} of ${this.#path}:\n\n> ${anchor.text}`;
    const warning = `Its line is no longer in the diff. The comment still quotes: ${anchor.text}`;
    setText(form.querySelector(".warning"), row ? "" : warning);
    if (row) row.after(form);
    else this.#linesElement.prepend(form);
  }

  #createForm(anchorId) {
    const form = cloneTemplate("comment-form");
    const commentInput = form.elements.comment;
    const clearDraft = persistDraft(form, this.#draftPrefix + anchorId);
    const closeForm = (...replacementNodes) => {
      clearDraft();
      this.#forms.delete(anchorId);
      form.previousElementSibling?.querySelector(".gutter")?.focus();
      form.replaceWith(...replacementNodes);
    };
    if (this.#getSubagent().approval)
      setText(form.querySelector(".hint"), "This refuses its open request.");
    form.querySelector("[data-cancels]").addEventListener("click", () => closeForm());
    form.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || commentInput.value) return;
      event.stopPropagation();
      closeForm();
    });
    handleSubmit(form, async () => {
      const prompt = `${form.dataset.quotation}\n\n${commentInput.value}`;
      await sendMessage(this.#getSubagent(), { prompt });
      closeForm(createElement("p.sent.prose", createElement("b", "Sent "), commentInput.value));
    });
    this.#forms.set(anchorId, form);
    return form;
  }
}
