// Entry point: creates the components and connects their events.

import { notifyActionDialog, updateActionDialog } from "./actions/dialog.js";
import { Board } from "./board.js";
import { Synchronizer } from "./data/sync.js";
import { token } from "./data/token.js";
import { getElement, isWritable, setText } from "./dom.js";
import { clearDrafts } from "./forms/drafts.js";
import { clearErrors } from "./forms/errors.js";
import { ignoreRepeatedPresses } from "./forms/submit.js";
import { renderHealth } from "./health.js";
import { Notifier } from "./notifier.js";
import { openStartDialog } from "./start-dialog.js";
import { throttle } from "./timers.js";
import { clearUrlState, readUrlState } from "./url-state.js";

const RENDER_INTERVAL_MS = 100;

const sync = new Synchronizer();
const board = new Board(sync);
const notifier = new Notifier((name) => board.open(name));
const signInForm = getElement("sign-in");

const showStartDialog = () => openStartDialog(sync.store, (name) => board.open(name));

function render() {
  const isSignedOut = sync.status === "signed-out";
  signInForm.hidden = !isSignedOut;
  setText(
    signInForm.querySelector(".error"),
    token.isRejected ? "The daemon does not know that token." : "",
  );
  if (isSignedOut) document.querySelector("dialog[open]")?.close();
  renderHealth(sync);
  notifier.render(sync);
  board.render();
  updateActionDialog(sync.store);
}

function loadUrlState() {
  const urlToken = readUrlState();
  if (urlToken && urlToken !== token.value) token.set(urlToken);
}

function handleShortcut(event) {
  const { key, target } = event;
  const isEditing = target.closest("textarea, select, dialog, input:not([type=radio])");
  if (isEditing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "/") board.filter.focus();
  else if (key === "n" && isWritable()) showStartDialog();
  else if (["ArrowDown", "ArrowUp"].includes(key) && target === document.body) {
    if (!board.list.isVisible) return;
    board.list.pressKey(key);
  } else return;
  event.preventDefault();
}

signInForm.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(getElement("token").value);
  signInForm.reset();
});
getElement("sign-out").addEventListener("click", () => {
  clearDrafts();
  token.clear();
  clearUrlState();
});
for (const button of document.querySelectorAll("[data-starts]")) {
  button.addEventListener("click", showStartDialog);
}
sync.addEventListener("change", throttle(RENDER_INTERVAL_MS, render));
sync.addEventListener("entry", ({ detail: entry }) => notifyActionDialog(entry));
sync.addEventListener("connected", () => clearErrors(document, "unreachable", "unavailable"));
addEventListener("keydown", handleShortcut);
addEventListener("popstate", () => {
  loadUrlState();
  board.applyUrlState();
});
ignoreRepeatedPresses();
loadUrlState();
sync.start();
