"""The subagent list: order, filters, keyboard navigation, URL state and API requests."""

import re
from typing import get_args

from playwright.sync_api import expect

from hive_subagent.core.states import State
from hive_subagent.journal import database
from hive_subagent.testing import Stall, bash, need_help
from hive_subagent.testing.history import seed_journal
from tests.dashboard.seeding import seed_subagent


def test_live_updates_preserve_api_order_and_category_counts(rig, dashboard):
    seed_journal(rig, 2)
    daemon = rig.serve(sandbox="off", max_running=2)
    tab = dashboard()
    expect(tab.rows).to_have_count(2)
    daemon.run_subagent("curious", need_help("Why?"))
    announcer = tab.page.locator("#announcer")
    expect(announcer).to_have_text("curious: Has a question")
    daemon.run_subagent("careful", bash("touch x"), permission_mode="default")
    daemon.start_subagent("busy", Stall())
    daemon.start_subagent("late")
    names = [view["name"] for view in daemon.call("status")["subagents"]]
    assert names[:2] == ["careful", "curious"]
    expect(tab.row_names).to_have_text(names)
    expect(tab.get_row("late")).to_contain_text("waiting for a free slot")
    expect(announcer).to_have_text("careful: Needs approval")
    expected_counts = ["All 6", "Needs you 2", "Live 2", "Finished 2", "Stopped 0"]
    expect(tab.page.locator("#categories label")).to_have_text(expected_counts)

    tab.page.get_by_role("radio", name="Needs you").check()
    expect(tab.row_names).to_have_text(["careful", "curious"])
    tab.filter_input.fill("QUESTION cur")
    expect(tab.row_names).to_have_text(["curious"])
    tab.filter_input.fill("busy")
    expect(tab.page.get_by_text("No subagent matches.")).to_be_visible()
    expect(tab.get_button("Approve")).to_be_hidden()


def test_each_state_has_label_icon_and_listing_rank(daemon, dashboard):
    states = daemon.send_request("GET", "/api/page/states").json()["states"]
    assert len({traits["label"] for traits in states.values()}) == len(get_args(State))
    page = dashboard().page
    for state, traits in states.items():
        assert page.locator(f"#i-{traits['icon']}").count() == 1
        assert traits["rank"] == database._RANK_BY_STATE.get(state, database._ENDED_RANK)


def test_long_list_is_virtualized_and_fetched_once(rig, dashboard):
    seed_journal(rig, 1200)
    daemon = rig.serve(sandbox="external")
    tab = dashboard()
    expect(tab.page.locator("#totals")).to_contain_text("$300.00 by 1,200 subagents")
    assert tab.rows.count() < 40
    tab.subagent_list.press("End")
    expect(tab.get_row("job-1199")).to_be_in_viewport()
    expect(tab.get_row("job-1199")).to_have_attribute("aria-posinset", "1200")
    expect(tab.detail_panel).to_contain_text("Did job 1199.")

    tab.requests.clear()
    tab.filter_input.fill("fresh")
    daemon.run_subagent("fresh")
    expect(tab.get_row("fresh")).to_contain_text("Done")
    listings = [request.url for request in tab.requests if "/subagents?" in request.url]
    assert [url for url in listings if "detail=full&limit" in url] == []


def test_idle_run_is_polled_with_etag(daemon, dashboard):
    daemon.start_subagent("a", Stall())
    tab = dashboard()
    expect(tab.get_row("a")).to_contain_text("thinking")
    tab.page.wait_for_event(
        "response", lambda response: "state=running" in response.url and response.status == 304
    )


def test_stale_listing_does_not_overwrite_events(rig, dashboard):
    seed_journal(rig, 2)
    daemon = rig.serve(sandbox="external")
    stale_views = daemon.call("status", detail="full")["subagents"]
    daemon.call("continue", name="job-1", prompt="again")
    events = [
        {"kind": "removed", "name": "job-0"},
        {
            "kind": "state",
            "name": "job-1",
            "view": (latest_view := daemon.wait_until_settled("job-1")),
        },
    ]
    (stored_view,) = dashboard().page.evaluate(
        """async ([events, staleViews]) => {
            const store = new (await import("/static/js/data/store.js")).SubagentStore();
            for (const entry of events) store.applyEntry(entry);
            store.applyListing(staleViews);
            store.applyProgress(staleViews);
            store.prune();
            return store.ordered;
        }""",
        [events, stale_views],
    )
    assert (stored_view["name"], stored_view["started_at"]) == ("job-1", latest_view["started_at"])
    assert len(stored_view["runs"]) == 2


def test_hidden_tab_closes_stream_and_resyncs_when_visible(rig, dashboard):
    seed_journal(rig, 2)
    daemon = rig.serve()
    tab = dashboard()
    page = tab.page
    expect(tab.log_panel).to_contain_text("Do job 0.")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
        tab.set_hidden(True)
    with page.expect_response(lambda response: "/subagents?" in response.url) as listing:
        tab.set_hidden(False)
    assert listing.value.status == 304

    tab.set_hidden(True)
    daemon.call("remove", name="job-1")
    tab.set_hidden(False)
    expect(tab.row_names).to_have_text(["job-0"])


def test_timeline_positions_runs_by_time(rig, dashboard):
    seed_journal(rig, 2)
    rig.serve()
    tab = dashboard()
    expect(tab.subagent_list.locator(".bar")).to_have_count(2)
    newer_bar, older_bar = tab.get_boxes(".bar")
    # Each run lasted 150 s, and they started 60 s apart.
    assert round((newer_bar["x"] - older_bar["x"]) / older_bar["width"], 1) == 0.4
    tab.page.get_by_label("Timeline span").select_option("Last 5 minutes")
    expect(tab.subagent_list.locator(".bar")).to_have_count(0)


def test_keyboard_navigates_filter_list_panel_and_dialog(rig, dashboard):
    seed_journal(rig, 12)
    rig.serve()
    tab = dashboard()
    keyboard = tab.page.keyboard
    expect(tab.detail_title).to_have_text("job-0")
    keyboard.press("/")
    keyboard.type("job-1")
    for key in ("Tab", "Tab", "Tab", "ArrowDown", "Enter"):
        keyboard.press(key)
    expect(tab.detail_title).to_have_text("job-10")
    expect(tab.detail_title).to_be_focused()
    keyboard.press("Escape")
    expect(tab.subagent_list).to_be_focused()
    expect(tab.subagent_list).to_have_attribute("aria-activedescendant", "row-job-10")
    keyboard.press("n")
    expect(tab.dialog.get_by_label("Name", exact=True)).to_be_focused()
    keyboard.press("Escape")
    expect(tab.subagent_list).to_be_focused()


def test_navigation_keys_work_after_load_and_from_filter(rig, dashboard):
    seed_journal(rig, 12)
    rig.serve()
    tab = dashboard()
    expect(tab.detail_title).to_have_text("job-0")
    tab.page.keyboard.press("ArrowDown")
    expect(tab.detail_title).to_have_text("job-1")
    tab.filter_input.fill("job-7")
    tab.filter_input.press("Enter")
    expect(tab.detail_title).to_have_text("job-7")
    expect(tab.detail_title).to_be_focused()
    tab.filter_input.fill("job-1")
    tab.filter_input.press("ArrowDown")
    expect(tab.subagent_list).to_be_focused()
    expect(tab.detail_title).to_have_text("job-1")


def test_scroll_position_is_stable_when_rows_above_change(rig, dashboard):
    seed_journal(rig, 60)
    daemon = rig.serve(sandbox="external")
    tab = dashboard(top="job-30")
    expect(tab.get_row("job-33")).to_be_in_viewport()
    row_box = tab.get_row("job-33").bounding_box()
    daemon.run_subagent("fresh")
    expect(tab.get_row("job-33")).to_have_attribute("aria-posinset", "35")
    assert tab.get_row("job-33").bounding_box() == row_box
    daemon.call("remove", name="job-5")
    expect(tab.get_row("job-33")).to_have_attribute("aria-posinset", "34")
    assert tab.get_row("job-33").bounding_box() == row_box
    tab.get_button("Changes").click()  # narrows the list, which makes its rows taller
    expect(tab.get_row("job-30")).to_be_in_viewport(ratio=0.9)
    expect(tab.get_row("job-28")).not_to_be_in_viewport()


def test_url_preserves_view_state_across_reload_and_back(rig, dashboard):
    seed_journal(rig, 150)
    daemon = rig.serve(sandbox="external")
    tab = dashboard()
    page, finished_radio = tab.page, tab.page.get_by_role("radio", name="Finished")
    expect(page).to_have_url(re.compile("name=job-0"))
    daemon.run_subagent("asks", need_help("Why?"))
    page.reload()
    expect(tab.row_names.first).to_have_text("asks")
    expect(tab.detail_title).to_have_text("job-0")

    finished_radio.check()
    tab.filter_input.fill("job-1")
    expect(page.locator("#matches")).to_have_text("61 of 151 match")
    tab.subagent_list.evaluate(
        "list => list.scrollTop = 40 * list.querySelector('.row').offsetHeight"
    )
    expect(page).to_have_url(re.compile("top=job-129"))
    tab.get_row("job-131").click()
    row_box = tab.get_row("job-131").bounding_box()
    page.reload()
    expect(tab.detail_title).to_have_text("job-131")
    expect(tab.get_row("job-131")).to_be_in_viewport()
    assert tab.get_row("job-131").bounding_box() == row_box
    expect(finished_radio).to_be_checked()
    expect(tab.filter_input).to_have_value("job-1")

    page.go_back()
    expect(tab.detail_title).to_have_text("job-1")
    expect(tab.get_row("job-131")).to_be_in_viewport()
    page.go_back()
    expect(finished_radio).not_to_be_checked()
    expect(tab.filter_input).to_have_value("")
    expect(tab.detail_title).to_have_text("job-0")


def test_reload_keeps_scroll_position_when_selection_is_far_or_first_row_moves(rig, dashboard):
    seed_journal(rig, 80)
    daemon = rig.serve(sandbox="external")
    tab = dashboard(name="job-70")
    expect(tab.get_row("job-70")).to_be_in_viewport()
    tab.subagent_list.evaluate("list => list.scrollTop = 0")
    expect(tab.page).to_have_url(re.compile("top=-"))
    tab.page.reload()
    expect(tab.detail_panel).to_contain_text("Did job 70.")
    expect(tab.get_row("job-0")).to_be_in_viewport()

    tab.page.goto(f"{tab.url}/#name=job-52&top=job-50")
    expect(tab.get_row("job-50")).to_be_in_viewport()
    daemon.call("continue", name="job-50", prompt="again", wait_s=60)
    expect(tab.page).to_have_url(re.compile("top=job-49"))
    row_box = tab.get_row("job-53").bounding_box()
    tab.page.reload()
    expect(tab.get_row("job-53")).to_be_in_viewport()
    assert tab.get_row("job-53").bounding_box() == row_box


def test_exact_name_wins_and_slash_replaces_filter_text(rig, dashboard):
    for name in ("shop-1", "shop-18"):
        seed_subagent(rig, name)
    rig.serve()
    tab = dashboard()
    expect(tab.detail_title).to_have_text("shop-18")
    for name in ("shop-1", "shop-18"):
        tab.page.keyboard.press("/")
        tab.page.keyboard.type(name)
        tab.page.keyboard.press("Enter")
        expect(tab.filter_input).to_have_value(name)
        expect(tab.detail_title).to_have_text(name)
