"""A cost based on an estimated price is marked wherever it is displayed."""

from playwright.sync_api import expect


def test_estimated_cost_is_marked_in_list_and_panel(daemon, dashboard):
    daemon.run_subagent("a", model="unpriced-model")
    tab = dashboard()
    expect(tab.get_row("a")).to_contain_text("~$0.01")
    tab.get_row("a").click()
    expect(tab.detail_panel).to_contain_text("~$0.01")
    expect(tab.detail_panel).to_contain_text("cost_usd is a guess")
