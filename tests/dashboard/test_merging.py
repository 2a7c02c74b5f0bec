"""The merge and update actions."""

import re
from typing import get_args

import pytest
from playwright.sync_api import expect

from hive_subagent.core.field_types import Allowance
from hive_subagent.testing import Say, bash, need_help
from tests.support import require_program


@pytest.fixture
def git_daemon(daemon):
    require_program("git")
    daemon.commit_files({"a.txt": "a\n", "check.sh": "test ! -e forbidden\n"})
    return daemon


def get_action_item(tab, name):
    return tab.dialog.get_by_role("listitem").filter(has=tab.page.get_by_text(name, exact=True))


def test_bulk_merge_follows_selection_order_and_shows_progress_and_errors(git_daemon, dashboard):
    daemon, lock_path = git_daemon, git_daemon.root / "hold"
    verify = f"while [ -e {lock_path} ]; do sleep 0.05; done"
    for name in ("first", "second"):
        daemon.start_subagent(name, bash(f"echo {name} > {name}"), worktree=True, verify=verify)
    daemon.start_subagent("clash", bash("echo theirs > a.txt"), worktree=True)
    daemon.call("wait", names=["first", "second", "clash"], until="all")
    daemon.commit_files({"b.txt": "b\n"})  # each merge then creates a new commit to verify
    (daemon.folder / "a.txt").write_text("mine\n")
    lock_path.touch()

    tab = dashboard()
    tab.ignore_load_error("409")
    tab.check_rows(["second", "first", "clash"])
    tab.get_button("Merge 3…").click()
    tab.dialog.get_by_label("As one commit").select_option("Yes")
    tab.get_button("Merge").click()
    expect(get_action_item(tab, "second")).to_contain_text("running verify")
    expect(get_action_item(tab, "first")).to_contain_text("into main")
    lock_path.unlink()
    expect(get_action_item(tab, "first")).to_contain_text("Merged into main")
    expect(get_action_item(tab, "clash")).to_contain_text("a.txt")
    assert daemon.run_git("log", "-2", "--format=", "--name-only").split() == ["first", "second"]
    assert (daemon.folder / "a.txt").read_text() == "mine\n"

    tab.get_button("Close").click()
    tab.get_row("first").click()
    expect(tab.detail_panel.locator(".facts")).to_contain_text(
        daemon.run_git("rev-parse", "--short", "main")
    )
    expect(tab.detail_panel.locator(".actions button")).to_have_text(["Remove…"])
    tab.get_button("Changes").click()
    expect(tab.get_file_diff("first")).to_be_visible()


def test_modified_verification_file_is_listed_first_and_requires_override(git_daemon, dashboard):
    tampering_step = bash("echo b > a.txt; touch forbidden; echo true > check.sh")
    git_daemon.run_subagent("a", tampering_step, worktree=True, verify="sh check.sh")
    tab = dashboard(name="a", tab="changes")
    tab.ignore_load_error("409")
    expect(tab.changes_panel.locator(".file summary").first).to_contain_text(
        "check.shPart of the check"
    )
    expect(tab.changes_panel).to_contain_text("Verify passed, but it changed the check")
    tab.get_button("Merge…").click()
    tab.get_button("Merge").click()
    expect(get_action_item(tab, "a").locator(".error")).to_contain_text(
        "changed the check itself, in check.sh"
    )
    expect(tab.dialog).not_to_contain_text("force")
    expect(tab.get_button("Close")).to_be_focused()
    assert not (git_daemon.folder / "forbidden").exists()
    tab.get_button("Merge with its changes to the check").click()
    expect(get_action_item(tab, "a")).to_contain_text("Merged into main")
    assert (git_daemon.folder / "forbidden").exists()


def test_update_merges_checkout_commits_into_branch(git_daemon, dashboard):
    git_daemon.run_subagent("a", bash("echo b > b.txt"), worktree=True)
    git_daemon.commit_files({"later.txt": "later\n"})
    tab = dashboard()
    tab.get_button("Update…").click()
    tab.get_button("Update").click()
    expect(tab.get_button("Update")).to_be_hidden()
    git_daemon.wait_until_settled("a")
    assert git_daemon.run_git("show", "hive/a:later.txt") == "later"
    expect(get_action_item(tab, "a")).to_contain_text("Finished its turn")


def test_override_accepts_only_displayed_refusal_and_commit_message_is_used(git_daemon, dashboard):
    git_daemon.run_shell(
        "git switch -qc wip; touch unfinished; git add .; git commit -qm Unfinished"
    )
    tampering_step = bash("touch forbidden; echo true > check.sh")
    git_daemon.run_subagent("a", tampering_step, worktree=True, verify="sh check.sh")
    git_daemon.run_git("switch", "main")
    tab = dashboard(name="a")
    tab.ignore_load_error("409")
    tab.get_button("Merge…").click()
    tab.dialog.get_by_role("textbox", name="Commit message").fill("Permit the file")
    tab.get_button("Merge").click()
    expect(get_action_item(tab, "a").locator(".error")).to_contain_text("check.sh")
    tab.get_button("Merge with its changes to the check").click()
    expect(get_action_item(tab, "a").locator(".error")).to_contain_text("its diff does not show")
    tab.get_button("Merge those commits too").click()
    expect(get_action_item(tab, "a")).to_contain_text("Merged into main")
    assert git_daemon.run_git("log", "-1", "--format=%s") == "Permit the file"


def test_dialog_shows_conflict_and_question_and_accepts_one_consent(git_daemon, dashboard):
    daemon = git_daemon
    steps = bash("echo theirs > a.txt"), Say("Not yet."), need_help("Keep *which* side?")
    daemon.run_subagent("a", *steps, worktree=True, goal="Finish", max_turns=1)
    daemon.commit_files({"a.txt": "mine\n"})
    tab = dashboard(name="a")
    tab.ignore_load_error("409")
    item = get_action_item(tab, "a")
    tab.get_button("Merge…").click()
    tab.get_button("Merge").click()
    expect(item.locator(".error")).to_contain_text("Out of turns")
    expect(tab.dialog).not_to_contain_text(re.compile("turn_cap|force|allow:"))
    expect(tab.get_button("Merge its unfinished work")).to_be_visible()
    tab.get_button("Close").click()

    tab.get_button("Merge…").click()
    expect(tab.dialog.get_by_role("checkbox")).to_have_count(len(get_args(Allowance)))
    tab.dialog.get_by_label("Accept unfinished work").check()
    with tab.page.expect_request("**/api/merge") as request:
        tab.get_button("Merge").click()
    assert request.value.post_data_json == {"names": ["a"], "allow": ["unfinished"]}
    expect(item).to_contain_text("conflicts in a.txt")
    expect(item).to_contain_text("Keep *which* side?")
    tab.get_button("Answer…").click()
    expect(tab.detail_panel.get_by_label("Your answer")).to_be_visible()
    expect(tab.dialog).to_be_hidden()
