"""No element overflows its container in a desktop or a phone viewport."""

from playwright.sync_api import expect

from hive_subagent.testing import Say, bash
from tests.dashboard.browser import DESKTOP_VIEWPORT, PHONE_VIEWPORT
from tests.support import require_program

LONG_NAME = "fix-the-rounding-of-invoice-totals-in-the-european-region-part-2"
FIND_OVERFLOWS_SCRIPT = """() => [
    ...[...document.querySelectorAll(
        "html, main, #detail, .overview, .scroller, .changes, dialog, .line, .badge,"
        + " .cost, .duration"
    )].filter(node => node.clientWidth && node.scrollWidth > node.clientWidth),
    ...[...document.querySelectorAll("html, main")]
        .filter(node => node.scrollHeight > node.clientHeight),
    ...[...document.querySelectorAll(".name")]
        .filter(node => node.offsetHeight > node.parentNode.offsetHeight),
].map(node => node.cloneNode().outerHTML)"""
SET_WIDEST_VALUES_SCRIPT = """() => {
    for (const node of document.querySelectorAll(".cost")) node.textContent = "$1,200.00";
    for (const node of document.querySelectorAll(".duration")) node.textContent = "13m 11s";
}"""


def test_no_screen_overflows_and_phone_shows_one_pane(rig, new_tab):
    require_program("git")
    daemon = rig.serve(sandbox="off")
    long_text = f"{'w' * 300}\n\n| {'wide ' * 9}| {'x' * 90} |\n|-|-|\n\n" + "A line.\n\n" * 80
    daemon.run_subagent(
        LONG_NAME, bash(f"echo {'w' * 300} > {'f' * 90}"), Say(long_text), allowed_tools=["Bash"]
    )
    daemon.run_subagent("asks", bash(f"touch {'w' * 200}"), permission_mode="default")

    for viewport in (DESKTOP_VIEWPORT, PHONE_VIEWPORT):
        tab = new_tab(viewport=viewport, has_touch=viewport == PHONE_VIEWPORT).open_dashboard(
            daemon.home.token
        )
        tab.ignore_load_error("409")  # the preview of Restore, while `asks` uses the directory
        page = tab.page
        expect(tab.get_row("asks")).to_contain_text("Needs approval")
        assert (
            page.evaluate(f"() => (({SET_WIDEST_VALUES_SCRIPT})(), ({FIND_OVERFLOWS_SCRIPT})())")
            == []
        )
        for name, button, text in [
            ("asks", "Overview", "Allow Bash?"),
            (LONG_NAME, "Overview", "A line."),
            (LONG_NAME, "Changes", "f" * 90),
            (LONG_NAME, "Restore…", "goes back"),
        ]:
            page.goto(f"{tab.url}/#name={name}")
            tab.get_button(button).click()
            expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()
            assert page.evaluate(FIND_OVERFLOWS_SCRIPT) == [], (viewport, name, button)

    tab = new_tab(viewport=PHONE_VIEWPORT, has_touch=True).open_dashboard(daemon.home.token)
    tab.get_row(LONG_NAME).tap()
    expect(tab.subagent_list).to_be_hidden()
    tab.page.go_back()
    expect(tab.subagent_list).to_be_visible()
    expect(tab.detail_panel).to_be_hidden()
    tab.get_button("Sign out").click()
    expect(tab.get_button("Sign in")).to_be_visible()
    assert tab.page.evaluate(FIND_OVERFLOWS_SCRIPT) == []
