// Announces subagents that await input: in the title, to screen readers and by notification.

import { getStateKey } from "./data/store.js";
import { getElement } from "./dom.js";
import { getStateTraits } from "./states.js";
import { formatActivity } from "./view-text.js";

const BASE_TITLE = document.title;
const STORAGE_KEY = "notify";
const MAX_NOTIFICATIONS_PER_RENDER = 3;

export class Notifier {
  #button = getElement("notify");
  #seenStateKeys = null;
  #onOpen;

  /** `onOpen(name)` is called when a notification is clicked. */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    this.#button.addEventListener("click", () => this.#toggleEnabled());
  }

  render({ viewsAwaitingInput, status }) {
    const countPrefix = viewsAwaitingInput?.length ? `(${viewsAwaitingInput.length}) ` : "";
    document.title = (status === "lost" ? "Disconnected · " : countPrefix) + BASE_TITLE;
    this.#button.hidden = status === "signed-out" || !(isSecureContext && window.Notification);
    this.#button.setAttribute("aria-pressed", this.#isEnabled);
    if (status === "signed-out") {
      this.#seenStateKeys = null;
      getElement("announcer").textContent = "";
    }
    if (!viewsAwaitingInput) return;
    // Subagents that already awaited input at page load trigger no notification.
    const newViews = viewsAwaitingInput.filter(
      (view) => this.#seenStateKeys && !this.#seenStateKeys.has(getStateKey(view)),
    );
    this.#seenStateKeys = new Set(viewsAwaitingInput.map(getStateKey));
    for (const view of newViews.slice(0, MAX_NOTIFICATIONS_PER_RENDER)) this.#notify(view);
  }

  get #isEnabled() {
    return window.Notification?.permission === "granted" && STORAGE_KEY in localStorage;
  }

  async #toggleEnabled() {
    if (this.#isEnabled) localStorage.removeItem(STORAGE_KEY);
    else if ((await Notification.requestPermission()) === "granted")
      localStorage[STORAGE_KEY] = "on";
    this.#button.setAttribute("aria-pressed", this.#isEnabled);
    this.#button.textContent = Notification.permission === "denied" ? "Notify (blocked)" : "Notify";
  }

  #notify(view) {
    const title = `${view.name}: ${getStateTraits(view.state).label}`;
    getElement("announcer").textContent = title;
    if (!this.#isEnabled || (document.hasFocus() && !document.hidden)) return;
    // `tag` deduplicates the notification across tabs.
    const notification = new Notification(title, {
      body: formatActivity(view),
      tag: getStateKey(view),
    });
    notification.addEventListener("click", () => {
      window.focus();
      this.#onOpen(view.name);
      notification.close();
    });
  }
}
