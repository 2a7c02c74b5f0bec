"""Authentication, and the display of the daemon's and the connection's status."""

import signal
from urllib.parse import urlsplit

from playwright.sync_api import expect

from hive_subagent.testing import Stall, bash
from hive_subagent.testing.history import seed_journal


def test_token_is_removed_from_url_and_stored_per_tab(daemon, dashboard):
    tab = dashboard()
    expect(tab.page.get_by_text("No subagents yet")).to_be_visible()
    assert tab.page.url == f"{daemon.url}/"
    tab.page.reload()
    expect(tab.connection_status).to_have_text("Live")
    assert tab.context.storage_state() == {"cookies": [], "origins": []}


def test_sign_in_form_shows_instructions_and_accepts_pasted_token(daemon, new_tab):
    tab = new_tab()
    tab.ignore_load_error("401")
    tab.page.goto(daemon.url)
    expect(tab.page.get_by_text("hive-subagent dashboard")).to_be_visible()
    expect(tab.get_button("New subagent")).to_be_hidden()
    rejection_message = tab.page.get_by_text("does not know that token")
    expect(rejection_message).to_be_hidden()

    text_input = tab.page.get_by_label("Or paste a token")
    for invalid_token in ("wrong", "no header can hold \N{HONEYBEE}"):
        text_input.fill(invalid_token)
        text_input.press("Enter")
        expect(rejection_message).to_be_visible()
    for valid_token in (
        f" {daemon.home.token} ",
        f"{daemon.url}/#token={daemon.home.token}&name=a",
    ):
        text_input.fill(valid_token)
        text_input.press("Enter")
        expect(tab.get_button("New subagent")).to_be_visible()
        expect(text_input).to_be_hidden()
        tab.get_button("Sign out").click()


def test_sign_out_clears_data_and_drafts(rig, dashboard):
    seed_journal(rig, 1)
    daemon = rig.serve()
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")
    tab.detail_panel.get_by_role("textbox").fill("half a thought")
    expect(tab.detail_panel).to_contain_text("Did job 0.")
    tab.get_button("Sign out").click()
    daemon.stop_daemon()
    tab.page.get_by_label("Or paste a token").fill("wrong")
    tab.get_button("Sign in").click()
    expect(tab.connection_status).to_have_text("Disconnected")
    assert "job" not in tab.page.locator("body").text_content()
    assert tab.page.url == f"{tab.url}/"
    assert tab.page.evaluate("Object.keys(sessionStorage)") == ["token"]


def test_open_tab_accepts_token_from_url(daemon, new_tab):
    tab = new_tab()
    tab.ignore_load_error("401")
    expect(tab.open_dashboard("outdated").page.get_by_text("Signed out")).to_be_visible()
    expect(tab.open_dashboard(daemon.home.token).connection_status).to_have_text("Live")
    assert tab.page.url == f"{daemon.url}/"


def test_read_token_shows_data_without_write_controls(rig, new_tab):
    seed_journal(rig, 1)
    daemon = rig.serve(sandbox="off")
    daemon.run_subagent("a", bash("touch made"), permission_mode="default")
    tab = new_tab().open_dashboard(daemon.home.read_token)
    expect(tab.detail_panel.locator(".approval")).to_contain_text("touch made")
    expect(tab.page.get_by_text("Read-only")).to_be_visible()
    tab.page.keyboard.press("n")
    buttons = tab.page.get_by_role("button").filter(has_not_text="Raw")
    expect(buttons).to_have_text(["Notify", "Sign out", "Overview", "Changes"])
    expect(tab.page.get_by_role("textbox")).to_have_count(0)
    tab.get_row("job-0").click()
    tab.subagent_list.press(" ")
    expect(tab.detail_panel).to_contain_text("Did job 0.")
    expect(buttons).to_have_text(["Notify", "Sign out", "Overview", "Changes"])


def test_stale_banner_is_shown_until_daemon_restarts(rig, dashboard):
    seed_journal(rig, 2)
    daemon = rig.serve(sandbox="external")
    daemon.start_subagent("a", stall := Stall())
    assert stall.reached.wait(30)
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")
    text_input = tab.detail_panel.get_by_role("textbox")
    text_input.fill("half a thought")
    expect(tab.connection_status).to_have_text("Live")

    daemon.stop_daemon(signal.SIGKILL)
    stale_banner = tab.page.get_by_text("What you see is stale")
    expect(stale_banner).to_be_visible()
    expect(tab.rows).to_have_count(3)
    tab.get_button("Send").click()
    expect(tab.detail_panel.locator(".composer .error")).to_have_text("The daemon does not answer.")

    daemon.serve()  # on another port, so the page receives no events
    daemon.call("remove", name="job-1")
    daemon.stop_daemon()
    daemon.serve(port=urlsplit(tab.url).port)
    expect(tab.get_row("a")).to_contain_text("Interrupted")
    expect(tab.log_panel).to_contain_text("Interrupted")
    expect(tab.rows).to_have_count(2)
    expect(stale_banner).to_be_hidden()
    expect(tab.detail_panel.locator(".composer .error")).to_be_empty()
    expect(text_input).to_have_value("half a thought")


def test_stale_time_excludes_period_in_hidden_tab(rig, new_tab):
    seed_journal(rig, 1)
    daemon = rig.serve()
    tab = new_tab(timezone_id="UTC")
    tab.ignore_load_error("net::ERR_")
    tab.page.clock.set_fixed_time("2030-01-01T01:00:00Z")
    tab.open_dashboard(daemon.home.token)
    expect(tab.detail_panel).to_contain_text("Did job 0.")
    tab.set_hidden(True)
    tab.page.clock.set_fixed_time("2030-01-01T07:00:00Z")
    for _ in range(2):  # the second poll proves that the first one was processed
        with tab.page.expect_response("**/api/daemon"):
            pass
    daemon.stop_daemon()
    tab.set_hidden(False)
    expect(tab.page.locator("#banners")).to_contain_text("stale, from Jan 1, 01:00:00")


def test_banner_is_shown_while_daemon_drains(daemon, dashboard):
    daemon.start_subagent("a", stall := Stall())
    assert stall.reached.wait(30)
    tab = dashboard()
    daemon.send_request("POST", "/api/daemon/stop", json={"drain_s": 120})
    expect(tab.page.locator("#banners")).to_contain_text("The daemon is stopping")


def test_config_error_is_shown_until_fixed(daemon, dashboard):
    banners = dashboard().page.locator("#banners")
    daemon.home.config_path.write_text("max_runing = 2")
    daemon.send_request("POST", "/api/daemon/reload")
    expect(banners).to_contain_text("unknown key 'max_runing'")
    daemon.home.config_path.write_text("")
    daemon.send_request("POST", "/api/daemon/reload")
    expect(banners).to_be_empty()
