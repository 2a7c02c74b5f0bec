// The interrupt button. A second click while the first request is pending skips the grace period.

import { sendJson } from "../data/api.js";
import { setText } from "../dom.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { isLive } from "../states.js";

export function initInterrupt(panel, { name }) {
  const form = panel.querySelector(".interrupt");
  const button = form.querySelector("button");
  let isPending = false;
  const setPending = (value) => {
    isPending = value;
    setText(button, isPending ? "Force stop" : "Interrupt");
  };
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const pendingRequest = sendJson("POST", `subagents/${name}/interrupt`, { force: isPending });
    setPending(true);
    await runWithErrorDisplay(form.querySelector(".error"), () => pendingRequest);
    setPending(false);
  });
  return (view) => (form.hidden = !view || !isLive(view));
}
