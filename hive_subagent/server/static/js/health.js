// The header and banners that show the status of the daemon and of the connection.

import { createElement, getElement, reconcile, setText } from "./dom.js";
import * as format from "./format.js";

const CONNECTION_LABELS = { connecting: "Connecting", live: "Live", lost: "Disconnected" };

export function renderHealth(sync) {
  const { status, access, daemon } = sync;
  const isSignedIn = status !== "signed-out" && daemon;
  document.body.dataset.status = status;
  document.body.dataset.access = isSignedIn ? access : "none";
  setText(getElement("connection"), CONNECTION_LABELS[status] ?? "");
  setText(getElement("totals"), isSignedIn ? formatTotals(sync) : "");
  getElement("sign-out").hidden = status === "signed-out";
  getElement("read-only").hidden = !isSignedIn || access !== "read";
  reconcile(getElement("banners"), getBanners(sync), {
    key: String,
    create: ([tone, title, text]) =>
      createElement(`p.banner.${tone}`, createElement("b", title), " ", text),
  });
}

function formatTotals({ daemon, store, isComplete }) {
  const totalCost = store.ordered.reduce((sum, view) => sum + (view.cost_usd ?? 0), 0);
  return format.joinParts(
    `${daemon.slots.held} of ${format.formatCount(daemon.max_running, "slot")} in use`,
    isComplete
      ? `${format.formatCost(totalCost)} by ${format.formatCount(store.size, "subagent")}`
      : "loading…",
  );
}

function getBanners({ status, daemon, syncedAt }) {
  if (status === "lost") {
    const staleWarning = syncedAt
      ? `What you see is stale, from ${format.formatTimestamp(syncedAt)}. `
      : "";
    return [
      ["bad", "The daemon does not answer.", `${staleWarning}The page reconnects by itself.`],
    ];
  }
  if (status !== "live") return [];
  const { held: usedSlotCount, asking: approvalSlotCount } = daemon.slots;
  const verb = approvalSlotCount === 1 ? "waits" : "wait";
  return [
    usedSlotCount >= daemon.max_running &&
      approvalSlotCount > 0 && [
        "ask",
        "The slots are full.",
        `${approvalSlotCount} of ${usedSlotCount} ${verb} for an approval.` +
          " New runs queue until one ends.",
      ],
    daemon.status === "draining" && [
      "ask",
      "The daemon is stopping.",
      "Running work may finish and the queue is kept, but no new run starts.",
    ],
    !daemon.config.valid && [
      "ask",
      "The config file does not load; the last good one is in force.",
      daemon.config.error,
    ],
  ].filter(Boolean);
}
