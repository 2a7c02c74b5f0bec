// One subagent's log: the newest page, all that follows it, and older pages on request.

import { fetchJson } from "../data/api.js";
import { reconcile } from "../dom.js";
import { runWithErrorDisplay } from "../forms/errors.js";
import { throttle } from "../timers.js";
import { buildBlocks } from "./blocks.js";
import { createEntry, updateEntry } from "./entry.js";

const PAGE_SIZE = 200;
const MAX_FOLLOWED_ENTRIES = 3000;
const NEAR_END_PX = 24;

export class Log {
  #view;
  #signal;
  #onLoad;
  #elements;
  #entries = [];
  #cursor = null;
  #olderCursor = null;
  #isFollowing = true;
  #previousScrollTop = 0;

  /** Fetch new entries. */
  refresh = throttle(250, () =>
    runWithErrorDisplay(this.#elements.error, () => this.#fetchNewer()),
  );

  constructor(root, view, signal, onLoad) {
    [this.#view, this.#signal, this.#onLoad] = [view, signal, onLoad];
    const [scroller, list, older, olderError, latest, error] = [
      ".scroller",
      "ol",
      ".older",
      ".older + .error",
      ".latest",
      "h3 + .error",
    ].map((selector) => root.querySelector(selector));
    this.#elements = { scroller, list, older, latest, error };

    older.addEventListener(
      "click",
      throttle(0, () => runWithErrorDisplay(olderError, () => this.#fetchOlder())),
    );
    latest.addEventListener("click", () => {
      this.#setFollowing(true);
      this.#scrollToEndIfFollowing();
      scroller.focus();
    });
    scroller.addEventListener("scroll", () => this.#updateFollowing());
    // Stop following when an expanded <details> would otherwise scroll out of view.
    list.addEventListener("toggle", () => this.#setFollowing(this.#distanceToEnd < NEAR_END_PX), {
      capture: true,
    });
    const resizeObserver = new ResizeObserver(() => {
      this.#updateFollowing();
      this.#scrollToEndIfFollowing();
    });
    resizeObserver.observe(scroller);
    signal.addEventListener("abort", () => resizeObserver.disconnect());
  }

  /** The latest loaded entry of kind `verify`. */
  get latestVerifyEntry() {
    return this.#entries.findLast((entry) => entry.kind === "verify");
  }

  get #distanceToEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#elements.scroller;
    return scrollHeight - scrollTop - clientHeight;
  }

  async #fetchPage(cursor) {
    const query = `limit=${PAGE_SIZE}${cursor === null ? "" : `&cursor=${cursor}`}`;
    const path = `page/subagents/${this.#view.name}/log?${query}`;
    const { data: page } = await fetchJson(path, { signal: this.#signal });
    for (const entry of page.entries) entry.markup = page.markup[entry.seq];
    return page;
  }

  async #fetchNewer() {
    // Reset after `MAX_FOLLOWED_ENTRIES`, to bound the size of the DOM.
    const shouldReset =
      this.#cursor === null || (this.#isFollowing && this.#entries.length > MAX_FOLLOWED_ENTRIES);
    const page = await this.#fetchPage(shouldReset ? null : this.#cursor);
    if (shouldReset) [this.#entries, this.#olderCursor] = [[], page.older];
    this.#entries.push(...page.entries);
    // A withdrawal modifies prompts that are already loaded, so they are fetched again.
    const isOutdated = !shouldReset && page.entries.some((entry) => entry.withdraws);
    this.#cursor = isOutdated ? null : page.cursor;
    this.#updateFollowing();
    this.#render();
    this.#scrollToEndIfFollowing();
    this.#onLoad();
    if (page.more || isOutdated) this.refresh();
  }

  async #fetchOlder() {
    const { scroller } = this.#elements;
    const cursor = this.#olderCursor;
    if (!cursor) return;
    const page = await this.#fetchPage(cursor);
    if (cursor !== this.#olderCursor) return; // the log was reset during the request
    const offsetFromEnd = scroller.scrollHeight - scroller.scrollTop;
    this.#entries.unshift(...page.entries);
    this.#olderCursor = page.older;
    if (!page.older) scroller.focus(); // the focused button is about to be hidden
    this.#render();
    scroller.scrollTop = scroller.scrollHeight - offsetFromEnd;
  }

  #render() {
    this.#elements.older.hidden = !this.#olderCursor;
    reconcile(this.#elements.list, buildBlocks(this.#entries), {
      key: (block) => `${block.seq} ${block.text.length} ${block.withdrawn}`,
      create: (block) => createEntry(block, this.#view.dir),
      update: updateEntry,
    });
  }

  /**
   * Stop following after an upward scroll, and resume at the end. The scroll event comes a frame
   * late, so call this before an automatic scroll too, or that would undo the user's.
   */
  #updateFollowing() {
    const { scrollTop } = this.#elements.scroller;
    if (this.#distanceToEnd < NEAR_END_PX) this.#setFollowing(true);
    else if (scrollTop < this.#previousScrollTop) this.#setFollowing(false);
    this.#previousScrollTop = scrollTop;
  }

  #setFollowing(isFollowing) {
    this.#isFollowing = isFollowing;
    this.#elements.latest.hidden = isFollowing;
  }

  #scrollToEndIfFollowing() {
    const { scroller } = this.#elements;
    if (!this.#isFollowing) return;
    scroller.scrollTop = scroller.scrollHeight;
    this.#previousScrollTop = scroller.scrollTop;
  }
}
