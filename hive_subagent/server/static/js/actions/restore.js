// The actions that restore a directory, and the list of the states that they overwrote.

import { sendJson } from "../data/api.js";
import { createPath, escapeInvisible } from "../detail/text.js";
import { createElement } from "../dom.js";
import * as format from "../format.js";
import { confirmAction } from "./dialog.js";

const MAX_LISTED_NAMES = 5;

/** `target` holds the arguments that select the checkpoint. */
function createAction(verb, template, target) {
  const restore = ({ name }, options) =>
    sendJson("POST", `subagents/${name}/restore`, { ...options, ...target });
  return {
    verb,
    template,
    route: "subagents/{name}/restore",
    except: ["force", "dry_run", "undo", "state", ...(target ? ["run"] : [])],
    force: "Rewind those commits too",
    preview: async (view, options) =>
      createPreview(await restore(view, { ...options, dry_run: true })),
    send: async (view, options) => {
      const { written, deleted, refs, skipped, discarded } = await restore(view, options);
      return [
        `Restored ${format.formatCount(written, "file")} and deleted ${deleted}.`,
        refs.length && `Restored ${refs.join(", ")}.`,
        skipped && `Skipped, as a program has them open: ${skipped.join(", ")}.`,
        discarded && `Discarded for good: ${discarded.join(", ")}.`,
      ]
        .filter(Boolean)
        .join(" ");
    },
  };
}

function createPreview({ written, deleted, paths, deleted_paths = [], refs, skipped = [] }) {
  const writtenPaths = paths.filter((path) => !deleted_paths.includes(path));
  const parts = [
    [`Will restore ${format.formatCount(written, "file")}`, writtenPaths, written],
    [`Will delete ${format.formatCount(deleted, "file")}`, deleted_paths, deleted],
    [`Will move back ${format.formatCount(refs.length, "ref")}`, refs, refs.length],
    ["Will skip, as a program has them open", skipped, skipped.length],
  ].filter(([, , count]) => count);
  if (!parts.length) return [createElement("p", "Nothing would change.")];
  return parts.flatMap(([title, names, count]) => [
    createElement("p", `${title}:`),
    createElement(
      "ul",
      names.map((name) => createElement("li", createElement("code", createPath(name)))),
      count > names.length && createElement("li.hint", `and ${count - names.length} more`),
    ),
  ]);
}

export const RESTORE = {
  ...createAction("Restore", "restore"),
  applies: (view) => !view.branch && (view.changes || view.states?.length),
  // In a shared directory, each checkpoint includes the work of subagents that started earlier.
  order: (first, second) => second.started_at.localeCompare(first.started_at),
};

export const UNDO_RESTORE = {
  ...createAction("Undo restore", "restore-state", { undo: true }),
  formatTitle: (target) => `Undo the restore of ${target}`,
  applies: (view) => view.states?.length,
};

/** One item of the list of saved states. `view` is the subagent's. */
export function createSavedState(view, { state, saved_at, restored_to, files, ...rest }) {
  const { paths = [], refs = [], interrupted } = rest;
  const names = [...refs, ...paths];
  const button = createElement("button.link.requires-write", `Return to state ${state}…`);
  const action = {
    ...createAction(`Return to state ${state}`, "restore-state", { state }),
    formatTitle: (target) => `Return ${target} to state ${state}`,
  };
  button.addEventListener("click", () => confirmAction(action, [view]));
  const origin = format.joinParts(
    format.formatTimestamp(Date.parse(saved_at)),
    restored_to && `before ${interrupted ? "an interrupted" : "a"} restore to ${restored_to}`,
  );
  const contents = format.joinParts(
    files && format.formatCount(files, "file"),
    names.slice(0, MAX_LISTED_NAMES).join(", ") + (names.length > MAX_LISTED_NAMES ? ", …" : ""),
  );
  return [button, createElement("p", origin), createElement("p.hint", escapeInvisible(contents))];
}
