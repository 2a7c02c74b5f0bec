// The API token, stored per tab in `sessionStorage`.

const STORAGE_KEY = "token";

class Token extends EventTarget {
  /** Whether the last token was cleared because the daemon rejected it. */
  isRejected = false;

  get value() {
    return sessionStorage.getItem(STORAGE_KEY);
  }

  /** `input` is a token, or a URL with a `token` parameter in its fragment. */
  set(input) {
    const value = input.match(/#(?:.*&)?token=([^&\s]*)/)?.[1] ?? input.trim();
    this.isRejected = false;
    sessionStorage.setItem(STORAGE_KEY, value);
    // An invalid header value makes `fetch` throw, which would be reported as a connection failure.
    if (/^[!-~]+$/.test(value)) this.dispatchEvent(new Event("change"));
    else this.reject(value);
  }

  reject(value) {
    if (value !== this.value) return; // a late reply to an earlier token
    this.isRejected = true;
    this.clear();
  }

  clear() {
    sessionStorage.removeItem(STORAGE_KEY);
    this.dispatchEvent(new Event("change"));
  }
}

export const token = new Token();
