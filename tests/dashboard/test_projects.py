"""The project and group filters, and their cost totals."""

from playwright.sync_api import expect

from hive_subagent.core.events import BillingDetected, CostIncurred
from hive_subagent.testing import bash
from tests.dashboard.seeding import seed_subagent
from tests.support import require_program


def test_project_and_group_filters_update_costs_and_panel(rig, dashboard):
    require_program("git")
    daemon = rig.serve(sandbox="off")
    daemon.commit_files({"a.txt": "a\n"})
    (other_directory := daemon.root / "other").mkdir()
    prompt = "Fix the rounding\nof <tree>"
    daemon.run_subagent("tree", prompt=prompt, worktree=True, group="night", group_budget_usd=20)
    daemon.run_subagent("plain")
    daemon.run_subagent(
        "asks", bash("touch x"), dir=other_directory, group="night", permission_mode="default"
    )
    tab = dashboard(name="asks")
    expect(tab.get_row("tree")).to_contain_text("project · night Fix the rounding")
    expect(tab.get_button("Approve")).to_be_visible()

    tab.filter_input.fill(f"{daemon.folder}/")
    expect(tab.row_names).to_have_text(["plain", "tree"])
    expect(tab.page.locator("#matches")).to_have_text("2 of 3 match")
    expect(tab.detail_title).to_have_text("plain")
    expect(tab.get_button("Approve")).to_be_hidden()

    tab.filter_input.fill("")
    tab.page.get_by_role("combobox", name="Group").select_option("night")
    expect(tab.row_names).to_have_text(["asks", "tree"])
    group_cost = daemon.call("status", group="night")["cost_usd"]
    expect(tab.page.locator("#costs")).to_have_text(f"The group: ${group_cost:.2f} of $20.00")
    tab.page.get_by_role("combobox", name="Project").select_option("other")
    expect(tab.row_names).to_have_text(["asks"])
    expect(tab.page.locator("#costs")).to_contain_text("The project: ")

    # The decision removes the subagent from the category, but its selected row remains.
    tab.page.get_by_role("radio", name="Needs you").check()
    tab.get_button("Refuse").click()
    expect(tab.page.locator("#matches")).to_have_text("0 of 3 match")
    expect(tab.get_row("asks")).to_contain_text("Done")


def test_projects_have_unique_labels_and_include_subdirectories(rig, dashboard):
    paths = ["code/blog", "code/blog/src", "code/blog2", "shop/api", "billing/api"]
    for index, path in enumerate(paths):
        seed_subagent(rig, f"p{index}", CostIncurred(1), directory=rig.user_home / path)
    rig.serve()
    tab = dashboard()
    expected_labels = ["billing/api", "shop/api", "blog2", "blog/src", "blog"]
    expect(tab.rows.locator(".project")).to_have_text(expected_labels)
    tab.filter_input.fill("~/code/blog")
    expect(tab.row_names).to_have_text(["p1", "p0"])
    tab.filter_input.fill("")
    tab.page.get_by_role("combobox", name="Project").select_option(label="blog")
    expect(tab.row_names).to_have_text(["p1", "p0"])
    expect(tab.page.locator("#costs")).to_contain_text("The project: $2.00")


def test_daily_cost_names_removed_subagents_and_follows_budget(rig, dashboard):
    for name in "ab":
        seed_subagent(rig, name, BillingDetected("api_key"), CostIncurred(1))
    rig.home.config_path.write_text("max_daily_usd = 10")
    daemon = rig.serve()
    tab = dashboard(name="a")
    costs = tab.page.locator("#costs")
    expect(costs).to_have_text("In 24 hours: $2.00 of $10.00")
    daemon.call("remove", name="b")
    expect(tab.page.locator("#totals")).to_contain_text("$1.00 by 1 subagent")
    expect(costs).to_have_text("In 24 hours, with removed subagents: $2.00 of $10.00")
    daemon.home.config_path.write_text("max_daily_usd = 2")
    daemon.send_request("POST", "/api/daemon/reload")
    expect(costs).to_contain_text("$2.00 of $2.00")
    is_in_worst_region = "({optimum, low, high, value}) => optimum < low && value > high"
    assert costs.locator("meter").evaluate(is_in_worst_region)
