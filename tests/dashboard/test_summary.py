"""The summary pane: a group's report, its dependency graph, and the merge queue."""

import random
from itertools import combinations

from playwright.sync_api import expect

from hive_subagent.core.events import SignalReceived
from hive_subagent.testing import write_file
from tests.dashboard.browser import DESKTOP_VIEWPORT, PHONE_VIEWPORT
from tests.dashboard.seeding import seed_subagent
from tests.dashboard.test_sizes import FIND_OVERFLOWS_SCRIPT
from tests.support import require_program

NODE_BOXES_SCRIPT = """nodes => Object.fromEntries(
    nodes.map(node => [node.dataset.opens, node.getBoundingClientRect().toJSON()])
)"""
LIST_TRUNCATED_SCRIPT = """nodes => nodes
    .filter(node => node.scrollHeight > node.clientHeight || node.scrollWidth > node.clientWidth)
    .map(node => node.textContent)"""


def is_left_of(first, second):
    return first["right"] <= second["left"]


def is_above(first, second):
    return first["bottom"] <= second["top"]


def test_page_opens_on_report_of_what_needs_user_and_what_is_held_up(rig, dashboard, new_tab):
    seed_subagent(rig, "lexer", group="night")
    seed_subagent(rig, "parser", SignalReceived(question="Which <b>grammar</b>?"), group="night")
    daemon = rig.serve(sandbox="external")
    daemon.start_subagent("docs", group="night", after=["parser"])
    daemon.start_subagent("release", group="night", after=["lexer", "docs"])

    phone_tab = new_tab(viewport=PHONE_VIEWPORT).open_dashboard(daemon.home.read_token)
    for tab in (phone_tab, dashboard()):
        card = tab.page.get_by_role("region", name="Needs you").get_by_role("listitem")
        expect(tab.detail_title).to_have_text("night")
        expect(card).to_contain_text("Which <b>grammar</b>?")
        expect(card.locator(".dependents button")).to_have_text(["docs", "release"])
        expect(card).to_be_in_viewport(ratio=1)
        expect(tab.page.get_by_role("region", name="Landed", exact=True)).to_contain_text("lexer")
        expect(tab.page.locator(".section-counts b")).to_have_text(["1", "2", "0", "1", "0"])
        assert tab.page.evaluate(FIND_OVERFLOWS_SCRIPT) == []

    phone_tab.get_button("Graph").click()
    node = phone_tab.page.locator(".node[data-opens=release]")
    expect(node).to_contain_text("Waiting")
    tab.get_button("docs").click()
    expect(tab.detail_panel.locator(".fact", has_text="Waits for")).to_contain_text("parser")
    tab.page.go_back()
    daemon.call("interrupt", name="release")
    expect(node).to_contain_text("Interrupted")
    expect(card.locator(".dependents button")).to_have_text(["docs"])


def test_graph_of_100_tasks_has_no_overlap_and_follows_dependencies(rig, new_tab):
    generator, dependencies = random.Random(1), {}
    for index in range(100):
        earlier_names = list(dependencies)[: index // 20 * 20]
        after = generator.sample(earlier_names, min(len(earlier_names), generator.randrange(3)))
        dependencies[f"migrate-schema-{index}"] = after
        seed_subagent(rig, f"migrate-schema-{index}", group="night", after=after)
    daemon = rig.serve()
    for viewport, precedes in [(DESKTOP_VIEWPORT, is_left_of), (PHONE_VIEWPORT, is_above)]:
        tab = new_tab(viewport=viewport)
        tab.open_dashboard(daemon.home.token, pane="graph", report="night")
        nodes = tab.page.locator(".node")
        expect(nodes).to_have_count(100)
        boxes = nodes.evaluate_all(NODE_BOXES_SCRIPT)
        for name, after in dependencies.items():
            assert all(precedes(boxes[source], boxes[name]) for source in after), name
        for pair in combinations(boxes.values(), 2):
            assert any(test(*pair) or test(*pair[::-1]) for test in (is_left_of, is_above)), pair
        assert nodes.locator("b").evaluate_all(LIST_TRUNCATED_SCRIPT) == []
        assert min(box["width"] for box in boxes.values()) >= 120
        assert tab.page.evaluate(FIND_OVERFLOWS_SCRIPT) == []
    nodes.filter(has_text="migrate-schema-99").first.click()
    expect(tab.detail_title).to_have_text("migrate-schema-99")


def test_merge_queue_shows_order_batch_and_flaky_check(daemon, dashboard):
    require_program("git")
    gate, flake = daemon.root / "gate", daemon.root / "flake"
    # The paths are in a script, since a long command is truncated in the list of flaky checks.
    script = f"while [ -e {gate} ]; do sleep 0.05; done; ! (test -e third && rm {flake})"
    daemon.commit_files({"check.sh": script})
    verify = "sh check.sh"
    names = ["first", "second", "third"]
    for name in names:
        daemon.start_subagent(name, write_file(name, name), worktree=True, verify=verify)
    daemon.call("wait", names=names, until="all")
    daemon.commit_files({"b.txt": "b\n"})
    tab = dashboard()
    tab.get_button("Merge queue").click()
    expect(tab.detail_panel).to_contain_text("Nothing is waiting to merge.")
    gate.touch()
    flake.touch()
    daemon.call("merge", names=["second", "first", "third"], batch_size=2)
    entries = tab.detail_panel.get_by_role("listitem")
    expect(entries.get_by_role("button")).to_have_text(["second", "first", "third"])
    expect(entries.first).to_contain_text("Being checked")
    expect(entries.first).to_contain_text("In one batch with first")
    gate.unlink()
    expect(tab.detail_panel).to_contain_text("Nothing is waiting to merge.")
    expect(tab.detail_panel.locator(".flakes code")).to_have_text(verify)
    tab.detail_panel.get_by_role("button", name="third").click()
    expect(tab.detail_panel.locator(".fact", has_text="Failed once")).to_contain_text(verify)
    expect(tab.detail_panel.locator(".facts")).not_to_contain_text("is flaky")
