"""A reviewer's findings, and the status of a pull request."""

from contextlib import closing
from dataclasses import replace

from playwright.sync_api import expect

from hive_subagent.core.pull_requests import PullRequest
from hive_subagent.journal import Journal
from hive_subagent.testing import bash, goal_reached
from tests.support import require_program

FINDINGS = [
    {"path": "a.txt", "line": 2, "message": "Why <i>two</i>?"},
    {"path": "a.txt", "line": 99, "message": "Outside the patch."},
    {"path": "unchanged.txt", "line": 1, "message": "Update this too."},
]


def test_findings_follow_their_lines_and_only_http_pull_request_is_linked(daemon, dashboard):
    require_program("git")
    daemon.commit_files({"a.txt": "1\n"})
    daemon.add_script(
        "review", goal_reached("No.", output={"approved": False, "findings": FINDINGS})
    )
    daemon.run_subagent("a", bash("seq 3 > a.txt"), worktree=True, review="<review>", max_turns=1)
    tab = dashboard(name="a", tab="changes")
    file_diff = tab.get_file_diff("a.txt")
    expect(file_diff.locator("summary")).to_contain_text("2 findings")
    expect(file_diff.locator("[data-line='2'] + .finding")).to_contain_text("Why <i>two</i>?")
    expect(file_diff.locator(".finding").first).to_contain_text("a.txt:99Outside the patch.")
    expect(tab.changes_panel.locator(".review .finding")).to_contain_text(["unchanged.txt:1"])
    tab.get_button("Overview").click()
    expect(tab.detail_panel.locator(".facts .finding")).to_have_count(3)

    for url, link_count in [("javascript:alert(1)", 0), ("https://example.org/pull/7", 1)]:
        tab.page.goto("about:blank")
        daemon.stop_daemon()
        with closing(Journal(daemon.home.journal_path)) as journal:
            pull_request = PullRequest(url, 7, checks="failed")
            journal.save_subagent(
                replace(journal.load_subagent("a"), pull_request=pull_request), []
            )
        daemon.serve()
        tab = dashboard(name="a")
        section = tab.detail_panel.locator(".fact", has_text="Pull request")
        expect(section).to_contain_text(f"#7 open, checks failed{url}")
        expect(section.get_by_role("link")).to_have_count(link_count)
