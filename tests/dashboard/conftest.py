"""Fixtures that run the dashboard in a real Chromium against a real daemon."""

import pytest

from tests.dashboard.browser import Tab, launch_chromium


# Not session-scoped: Playwright keeps an event loop running, which would break async tests.
@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser, rig):
    """Return a factory of blank tabs. A console error or cross-origin request fails the test."""
    tabs = []

    def create_tab(**options):
        tabs.append(Tab(browser, rig, **options))
        return tabs[-1]

    yield create_tab
    for tab in tabs:
        tab.context.close()
    assert [error for tab in tabs for error in tab.list_errors()] == []


@pytest.fixture
def dashboard(new_tab, rig):
    """Return a function that opens the page as `hive-subagent dashboard` does."""
    return lambda **url_state: new_tab().open_dashboard(rig.home.token, **url_state)
