// The actions on one or more ended subagents. Each requires confirmation.

import { sendJson } from "../data/api.js";
import { CONTINUE_ROUTE, sendMessage } from "../data/messages.js";
import { createElement, reconcile, setText } from "../dom.js";
import { isLive } from "../states.js";
import { confirmAction } from "./dialog.js";
import { RESTORE, UNDO_RESTORE } from "./restore.js";

const hasUnmergedWork = (view) => view.branch && view.changes?.commits && !view.merged;

// `send(view, options)` may return a result message; otherwise the dialog shows the subagent's
// progress. `route` provides the option schemas, and `force` labels the button that overrides a
// refusal. `preview(view, options)` returns nodes that describe what `send` would change.
const ACTIONS = [
  {
    verb: "Merge",
    applies: hasUnmergedWork,
    route: "merge",
    except: ["names", "group", "force"],
    singleTargetFields: ["message"],
    force: "Merge it anyway",
    send: async ({ name }, options) => {
      await sendJson("POST", "merge", { ...options, names: [name] });
    },
  },
  {
    verb: "Update",
    applies: (view) => view.branch && !view.merged && !view.question,
    route: CONTINUE_ROUTE,
    except: ["group"],
    send: async (view, options) => {
      await sendMessage(view, options);
    },
  },
  RESTORE,
  UNDO_RESTORE,
  {
    verb: "Remove",
    applies: () => true,
    force: "Discard its work and remove",
    removes: true,
    send: async ({ name }, options) => {
      await sendJson("DELETE", `subagents/${name}`, options);
      return "Removed.";
    },
  },
];

/** Fill `parent` with a button for each action that applies to any of `views`. */
export function renderActionButtons(parent, views) {
  const endedViews = views.filter((view) => !isLive(view));
  const candidates = ACTIONS.map((action) => ({
    action,
    targets: endedViews.filter(action.applies),
  }));
  reconcile(
    parent,
    candidates.filter(({ targets }) => targets.length),
    {
      key: ({ action }) => action,
      create: () => createElement("button"),
      update: (button, { action, targets }) => {
        setText(button, `${action.verb}${views.length > 1 ? ` ${targets.length}` : ""}…`);
        button.onclick = () => confirmAction(action, targets);
      },
    },
  );
}
