// Keeps the store current: one listing per connection, then events and polling.
//
// Dispatches `change` when any public field changes, `entry` for each log entry, and `connected`
// when the listing is complete.

import { filterStates, getStateTraits } from "../states.js";
import { sleep } from "../timers.js";
import { ApiError, fetchJson } from "./api.js";
import { loadCatalog } from "./catalog.js";
import { openEventStream } from "./events.js";
import { SubagentStore } from "./store.js";
import { token } from "./token.js";

const POLL_INTERVAL_MS = 1000;
const HIDDEN_POLL_INTERVAL_MS = 2000;
const RETRY_DELAYS_MS = [250, 500, 1000, 2000];
const LISTING_PATH = "subagents?detail=full";
const FIRST_PAGE_SIZE = 100; // small, so that the first rows render quickly
const PAGE_SIZE = 1000;
const MAX_LISTING_ATTEMPTS = 3;
// The queue can be long, so only its newest members get an updated `activity`.
const MIN_POLL_LIMIT = 100;

const awaitsInput = ({ category }) => category === "asking";

export class Synchronizer extends EventTarget {
  /** `connecting`, `live`, `lost` or `signed-out`. */
  status = "connecting";
  store;
  /** Whether the store holds every subagent. */
  isComplete;
  /** When the store was last known to be current. A hidden tab does not update the store. */
  syncedAt;
  /** The last response of /api/daemon, and the token's access level. */
  daemon;
  access;
  /** The last reply of /api/totals. */
  totals;

  #abortController = new AbortController();
  #failureCount = 0;
  #listingEtag;
  #responseCache;
  #backgroundViews;

  start() {
    token.addEventListener("change", () => this.#reset());
    document.addEventListener("visibilitychange", () => this.#restart());
    this.#reset();
  }

  /** The views of the subagents that await input, or null until they are loaded. */
  get viewsAwaitingInput() {
    if (this.#backgroundViews || !this.isComplete) return this.#backgroundViews;
    return this.store.ordered.filter((view) => awaitsInput(getStateTraits(view.state)));
  }

  /** Discard all data, so that nothing loaded with one token is visible with the next. */
  #reset() {
    this.store = new SubagentStore();
    this.isComplete = false;
    this.#responseCache = new Map();
    this.daemon = this.syncedAt = this.access = this.totals = null;
    this.#listingEtag = this.#backgroundViews = null;
    this.#restart();
  }

  #restart() {
    this.#abortController.abort();
    this.#abortController = new AbortController();
    this.#setStatus(token.value ? "connecting" : "signed-out");
    if (token.value) this.#runReconnectLoop(this.#abortController.signal);
  }

  async #runReconnectLoop(parentSignal) {
    while (!parentSignal.aborted) {
      const connection = new AbortController();
      const signal = AbortSignal.any([parentSignal, connection.signal]);
      try {
        await Promise.all([loadCatalog(signal), this.#fetchDaemonStatus(signal)]);
        await (document.hidden ? this.#pollInBackground(signal) : this.#connect(signal));
      } catch (error) {
        if (!(error instanceof ApiError)) reportError(error);
      }
      connection.abort();
      if (parentSignal.aborted) return;
      this.#setStatus("lost");
      await sleep(RETRY_DELAYS_MS[this.#failureCount++] ?? RETRY_DELAYS_MS.at(-1));
    }
  }

  /** The stream opens before the listing is read, so that no change falls between them. */
  async #connect(signal) {
    const entries = await openEventStream(signal);
    this.store.beginListing();
    await Promise.race([
      this.#consumeEvents(entries),
      this.#fetchListing(signal).then(() => this.#poll(signal)),
    ]);
  }

  async #consumeEvents(entries) {
    for await (const entry of entries) {
      if (entry.view || entry.kind === "removed") {
        this.store.applyEntry(entry);
        this.#setStatus(this.status);
      }
      if (entry.restored) {
        this.store.applyChanges(entry);
        this.#setStatus(this.status);
      }
      this.dispatchEvent(new CustomEvent("entry", { detail: entry }));
    }
  }

  async #fetchListing(signal) {
    // The cursor is an offset, so pagination can skip a subagent. `page.total` detects that.
    for (let attempt = 0; attempt < MAX_LISTING_ATTEMPTS; attempt++) {
      const firstResponse = await fetchJson(`${LISTING_PATH}&limit=${FIRST_PAGE_SIZE}`, {
        etag: this.#listingEtag,
        signal,
      });
      let page = firstResponse.data;
      if (!page) break;
      this.isComplete = false;
      for (;;) {
        this.store.applyListing(page.subagents);
        if (!page.cursor) break;
        this.#setStatus("live");
        page = (
          await fetchJson(`${LISTING_PATH}&limit=${PAGE_SIZE}&cursor=${page.cursor}`, { signal })
        ).data;
      }
      this.store.prune();
      this.#listingEtag = firstResponse.etag;
      if (this.store.size >= page.total) break;
    }
    this.isComplete = true;
    this.#failureCount = 0;
    this.#backgroundViews = null;
    this.#setStatus("live");
    this.dispatchEvent(new Event("connected"));
  }

  /** Activity and cost change with no event, in any live state. */
  async #poll(signal) {
    for (;;) {
      const limit = Math.min(Math.max(this.daemon.max_running, MIN_POLL_LIMIT), PAGE_SIZE);
      const liveStates = filterStates((state) => state.live);
      this.store.applyProgress(await this.#fetchViewsByState(liveStates, limit, signal));
      this.totals = (await fetchJson("totals", { signal })).data;
      this.#setStatus("live");
      await sleep(POLL_INTERVAL_MS);
      await this.#fetchDaemonStatus(signal);
    }
  }

  /** Browsers allow six connections per host across all tabs, so a hidden tab opens no stream. */
  async #pollInBackground(signal) {
    for (;;) {
      this.#backgroundViews = await this.#fetchViewsByState(
        filterStates(awaitsInput),
        PAGE_SIZE,
        signal,
      );
      this.#setStatus("connecting");
      await sleep(HIDDEN_POLL_INTERVAL_MS);
      await this.#fetchDaemonStatus(signal);
    }
  }

  async #fetchViewsByState(states, limit, signal) {
    const views = [];
    for (const state of states.filter((state) => this.daemon.counts[state])) {
      const listing = await this.#fetchCached(
        `${LISTING_PATH}&state=${state}&limit=${limit}`,
        signal,
      );
      views.push(...listing.subagents);
    }
    return views;
  }

  async #fetchCached(path, signal) {
    const reply = await fetchJson(path, { etag: this.#responseCache.get(path)?.etag, signal });
    if (reply.data) this.#responseCache.set(path, reply);
    return this.#responseCache.get(path).data;
  }

  async #fetchDaemonStatus(signal) {
    ({ data: this.daemon, access: this.access } = await fetchJson("daemon", { signal }));
  }

  #setStatus(status) {
    this.status = status;
    if (status === "live") this.syncedAt = Date.now();
    this.dispatchEvent(new Event("change"));
  }
}
