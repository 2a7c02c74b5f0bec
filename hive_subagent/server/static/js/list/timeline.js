// The time axis that the rows share, and each row's runs as bars on it.

import { createElement, reconcile } from "../dom.js";
import * as format from "../format.js";
import { getStateTraits } from "../states.js";

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TICK_INTERVALS_MS = [
  ...[5, 10, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 4, 7, 14, 30, 90, 365].map((count) => count * DAY),
];
const LABEL_PX = 60;
const DATED_LABEL_PX = 84;

const formatPercent = (fraction) => `${(fraction * 100).toFixed(2)}%`;

function getTickFormatter(step, includesDate) {
  if (step >= DAY) return format.formatDate;
  if (includesDate) return format.formatDateTime;
  return step >= MINUTE ? format.formatTime : format.formatTimeWithSeconds;
}

export class Timeline {
  /** Cover the last `spanMs` milliseconds, or all runs of `views` if `spanMs` is 0. */
  constructor(views, spanMs, now) {
    const times = views
      .flatMap((view) => view.runs)
      .flatMap((run) => format.getRunInterval(run, now));
    const fitsRuns = !spanMs && times.length > 0;
    this.now = now;
    this.endTime = fitsRuns ? Math.max(...times) : now;
    this.durationMs = Math.max(fitsRuns ? this.endTime - Math.min(...times) : spanMs, 10 * SECOND);
    this.startTime = this.endTime - this.durationMs;
  }

  #getFraction(time) {
    return Math.min(Math.max((time - this.startTime) / this.durationMs, 0), 1);
  }

  /** Render the tick labels in `axis`, and set the grid's CSS properties on `gridElement`. */
  renderAxis(axis, gridElement) {
    const includesDate = this.now - this.startTime > DAY;
    const maxTickCount = Math.max(axis.clientWidth / (includesDate ? DATED_LABEL_PX : LABEL_PX), 1);
    const step =
      TICK_INTERVALS_MS.find((durationMs) => this.durationMs / durationMs <= maxTickCount) ??
      this.durationMs;
    const formatTick = getTickFormatter(step, includesDate);
    const timezoneOffsetMs = new Date(this.startTime).getTimezoneOffset() * MINUTE;
    const firstTick =
      Math.ceil((this.startTime - timezoneOffsetMs) / step) * step + timezoneOffsetMs;
    const ticks = [];
    for (let time = firstTick; time <= this.endTime; time += step) ticks.push(time);
    reconcile(axis, ticks, {
      key: (time) => `${time} ${formatTick(time)}`,
      create: (time) => createElement("span", formatTick(time)),
      update: (node, time) => (node.style.left = formatPercent(this.#getFraction(time))),
    });
    const formatPixels = (durationMs) => `${(durationMs / this.durationMs) * axis.clientWidth}px`;
    gridElement.style.setProperty("--tick-first", formatPixels(firstTick - this.startTime));
    gridElement.style.setProperty("--tick-step", formatPixels(step));
  }

  renderRuns(track, runs) {
    const visibleRuns = runs.filter(
      (run) => format.getRunInterval(run, this.now)[1] >= this.startTime,
    );
    reconcile(track, visibleRuns, {
      key: (run) => run.started_at,
      create: () => createElement("i"),
      update: (bar, run) => {
        const [startTime, endTime] = format.getRunInterval(run, this.now);
        const { label, tone } = getStateTraits(run.state);
        bar.className = `bar ${tone} ${run.ended_at ? "ended" : "open"}`;
        bar.title = format.joinParts(
          label,
          format.formatTimestamp(startTime),
          format.formatDuration(run, this.now),
        );
        bar.style.left = formatPercent(this.#getFraction(startTime));
        bar.style.width = formatPercent(this.#getFraction(endTime) - this.#getFraction(startTime));
      },
    });
  }
}
