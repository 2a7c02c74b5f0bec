"""Generate docs/dashboard.png from real runs on a scripted model.

Run it as `python -m scripts.screenshot`.
"""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from hive_subagent.testing import Say, ScriptedAPI, Stall, bash, goal_reached, need_help, write_file
from tests.dashboard.browser import Tab, launch_chromium
from tests.support import DaemonRig

OUTPUT_PATH = Path(__file__).parents[1] / "docs/dashboard.png"
VIEWPORT = {"width": 1400, "height": 800}
REPOSITORY_FILES = {
    ".gitignore": "__pycache__\n",
    "shop/money.py": "def total(cents, rate):\n    return int(cents * (1 + rate))\n",
    "test_money.py": (
        "import unittest\nfrom shop.money import total\n\n\n"
        "class Totals(unittest.TestCase):\n"
        "    def test_adds_tax(self):\n        self.assertEqual(total(100, 0.5), 150)\n"
    ),
}
DEFAULT_OPTIONS = {
    "group": "overnight",
    "group_budget_usd": 1,
    "worktree": True,
    "verify": "python3 -m unittest -q",
    "auto_merge": True,
}
FINDING = {"path": "shop/money.py", "line": 2, "message": "round() rounds half to even."}


def run_backlog(daemon):
    """Run tasks until some have landed, some need the user and others are held up behind those."""

    def start_task(name, prompt, *steps, **options):
        steps = steps or (write_file(f"shop/{name}.md", prompt), goal_reached(prompt))
        daemon.api.script(prompt, *steps)
        daemon.call(
            "start", name=name, prompt=prompt, dir=daemon.folder, **DEFAULT_OPTIONS | options
        )

    daemon.commit_files(REPOSITORY_FILES)
    start_task("cart", "Add a shopping cart.")
    start_task("search", "Index the catalogue for search.")
    start_task("coupons", "Apply coupons at checkout.", after=["cart"])
    start_task("wish-list", "Save items for later.", after=["cart", "search"])
    question = need_help("Should a partial refund also return the shipping fee?")
    start_task("refunds", "Support partial refunds.", question, after=["cart"])
    start_task("credit-notes", "Issue a credit note for each refund.", after=["refunds"])
    start_task("api-reference", "Document the new routes.", after=["coupons", "refunds"])
    verdict = goal_reached("Not yet.", output={"approved": False, "findings": [FINDING]})
    daemon.api.script("Check the arithmetic.", verdict)
    start_task(
        "fix-rounding",
        "Invoice totals are a cent short.",
        bash("sed -i s/int/round/ shop/money.py"),
        goal_reached("Round totals"),
        review="Check the arithmetic.",
        max_turns=1,
    )
    start_task("invoices", "Send invoices as PDF.", after=["fix-rounding"])
    start_task("release", "Write the release notes.", after=["api-reference", "invoices"])
    start_task("type-hints", "Add type hints.", bash("ls"), Stall(Say("Done.")), after=["search"])
    for name in ("refunds", "fix-rounding", "coupons", "wish-list"):
        daemon.wait_until_settled(name)


def main():
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedAPI() as api,
        DaemonRig(Path(root), api) as daemon,
        launch_chromium() as browser,
    ):
        run_backlog(daemon.serve(sandbox="external"))
        tab = Tab(browser, daemon, viewport=VIEWPORT, device_scale_factor=1.25)
        tab.open_dashboard(daemon.home.token)
        expect(tab.detail_panel).to_contain_text("Holds up")
        assert root not in tab.page.locator("body").inner_text()
        tab.page.screenshot(path=OUTPUT_PATH)


if __name__ == "__main__":
    main()
