"""A Chromium tab that records console errors, cross-origin requests and token leaks."""

import re
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright

from tests.support import require_program

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-smooth-scrolling",
]
DESKTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 320, "height": 640}
_GET_BOXES_SCRIPT = """selector =>
    [...document.querySelectorAll(selector)].map(node => node.getBoundingClientRect().toJSON())"""
# A headless browser never hides a tab.
_SET_HIDDEN_SCRIPT = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@contextmanager
def launch_chromium():
    program = require_program("chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


class Tab:
    def __init__(self, browser, daemon, **options):
        self.daemon, self.url = daemon, daemon.url
        self.context = browser.new_context(
            **{"viewport": DESKTOP_VIEWPORT, "locale": "en-US", **options}
        )
        page = self.page = self.context.new_page()
        self.requests, self._errors, self._ignored_error_patterns = [], [], []
        # Chromium reports a CSP violation as a console error too.
        page.on("console", self._record_console_error)
        page.on("pageerror", lambda error: self._errors.append(f"{error} {error.stack}"))
        page.on("request", lambda request: self.requests.append(request))
        self.subagent_list = page.get_by_role("listbox")
        self.rows = self.subagent_list.get_by_role("option")
        self.detail_panel = page.get_by_role("region", name="Details")
        self.detail_title = self.detail_panel.locator("header h2")
        self.log_panel = page.get_by_role("group", name="Log")
        self.dialog = page.get_by_role("dialog")
        self.changes_panel = page.get_by_role("region", name="Changes")
        self.filter_input = page.get_by_role("searchbox")
        self.row_names = self.rows.locator(".name")
        self.connection_status = page.locator("#connection")

    def _record_console_error(self, message):
        # Any removal can overtake one of the page's own requests for that subagent.
        is_removed = "status of 404" in message.text and "/subagents/" in message.location["url"]
        if message.type == "error" and not is_removed:
            self._errors.append(message.text)

    def open_dashboard(self, token, **url_state):
        self.page.goto(f"{self.url}/#{urlencode({'token': token, **url_state})}")
        return self

    def get_row(self, name):
        return self.page.locator(f"#row-{name}")

    def check_rows(self, names):
        for name in names:
            self.get_row(name).locator(".row-checkbox").click()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_file_diff(self, path):
        return self.changes_panel.locator(".file").filter(
            has=self.page.get_by_text(path, exact=True)
        )

    def get_boxes(self, selector):
        """Measure all matches in one step, since a render can replace them between two calls."""
        return self.page.evaluate(_GET_BOXES_SCRIPT, selector)

    def set_hidden(self, hidden):
        self.page.evaluate(_SET_HIDDEN_SCRIPT, hidden)

    def ignore_load_error(self, pattern):
        """Ignore load errors matching `pattern`. Chromium logs even those that the page handles."""
        self._ignored_error_patterns.append(f"Failed to load resource: .*{pattern}")

    def list_errors(self):
        urls = [request.url for request in self.requests]
        return [
            *(
                error
                for error in self._errors
                if not any(re.match(pattern, error) for pattern in self._ignored_error_patterns)
            ),
            *(url for url in urls if not url.startswith(f"{self.url}/")),
            *(url for url in urls if self.daemon.home.token in url.partition("#")[0]),
        ]
