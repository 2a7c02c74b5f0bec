// Formatters for numbers, costs and times.

const createDateFormatter = (options) => new Intl.DateTimeFormat(undefined, options).format;
const TIME_OPTIONS = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE_OPTIONS = { month: "short", day: "numeric" };

export const formatTime = createDateFormatter(TIME_OPTIONS);
export const formatTimeWithSeconds = createDateFormatter({ ...TIME_OPTIONS, second: "2-digit" });
export const formatDate = createDateFormatter(DATE_OPTIONS);
export const formatDateTime = createDateFormatter({ ...DATE_OPTIONS, ...TIME_OPTIONS });
export const formatTimestamp = createDateFormatter({
  ...DATE_OPTIONS,
  ...TIME_OPTIONS,
  second: "2-digit",
});
export const formatNumber = new Intl.NumberFormat().format;

const formatDollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;

export const formatCost = (usd = 0) => (usd > 0 && usd < 0.005 ? "<$0.01" : formatDollars(usd));

/** Format `view.cost_usd`, prefixed with `~` if a model's price is an estimate. */
export const formatViewCost = (view) =>
  (view.cost_basis === "unknown" ? "~" : "") + formatCost(view.cost_usd);

export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/** Return the start and end time of a run or of a view's latest run. A live run ends at `now`. */
export function getRunInterval(run, now) {
  const startTime = Date.parse(run.started_at);
  return [startTime, run.ended_at ? Date.parse(run.ended_at) : Math.max(startTime, now)];
}

export function formatDuration(run, now) {
  const [startTime, endTime] = getRunInterval(run, now);
  const seconds = Math.round((endTime - startTime) / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
}
