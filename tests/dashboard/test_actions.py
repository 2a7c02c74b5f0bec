"""The interrupt, restore and remove actions, on one or several subagents."""

from playwright.sync_api import expect

from hive_subagent.testing import Stall, bash, need_help
from hive_subagent.testing.history import seed_journal
from tests.support import require_program


def test_interrupt_then_remove_after_confirmation(daemon, dashboard):
    daemon.start_subagent("a", Stall())
    tab = dashboard()
    tab.get_button("Interrupt").click()
    expect(tab.get_row("a")).to_contain_text("Interrupted")
    tab.get_button("Remove…").click()
    tab.get_button("Close").click()
    assert daemon.get_status("a")["cause"] == "request"
    tab.get_button("Remove…").click()
    tab.get_button("Remove").click()
    expect(tab.page.get_by_text("No subagents yet")).to_be_visible()
    assert daemon.call("status")["total"] == 0


def test_discard_is_offered_only_for_unmerged_work(daemon, dashboard):
    require_program("git")
    daemon.commit_files({"a.txt": "a\n"})
    view = daemon.run_subagent("a", bash("echo b > b.txt"), worktree=True)
    tab = dashboard()
    tab.ignore_load_error("409")
    discard_button = tab.get_button("Discard its work and remove")
    tab.get_button("Remove…").click()
    tab.get_button("Remove").click()
    expect(tab.dialog).to_contain_text("hive/a has 1 unmerged commit")
    expect(tab.dialog).not_to_contain_text("force")
    expect(tab.get_button("Close")).to_be_focused()

    daemon.add_script("more", stall := Stall())
    daemon.call("continue", name="a", prompt="<more>")
    expect(discard_button).to_be_hidden()
    tab.get_button("Remove").click()
    expect(tab.dialog).to_contain_text("It is at work again")
    expect(discard_button).to_be_hidden()

    stall.release()
    expect(tab.dialog).not_to_contain_text("It is at work again")
    tab.get_button("Remove").click()
    discard_button.click()
    expect(tab.rows).to_have_count(0)
    assert daemon.run_git("branch", "--list", view["branch"]) == ""


def test_confirmation_discards_only_displayed_work(daemon, dashboard):
    require_program("git")
    daemon.commit_files({"a.txt": "a\n"})
    commit_script = "for n in 1 2 3 4 5; do touch $n; git add $n; git commit -qm $n; done"
    daemon.run_subagent("a", bash(commit_script), worktree=True)
    view = daemon.run_subagent("b", bash("touch b.txt"), worktree=True, base="hive/a")
    tab = dashboard(name="b")
    tab.ignore_load_error("409")
    discard_button, warning = (
        tab.get_button("Discard its work and remove"),
        tab.dialog.locator("li .error"),
    )
    tab.get_button("Remove…").click()
    tab.get_button("Remove").click()
    expect(warning).to_have_text("hive/b has 6 unmerged commits (5 also on hive/a).")

    daemon.call("remove", name="a")
    discard_button.click()
    expect(warning).to_have_text("hive/b has 6 unmerged commits.")
    daemon.run_shell("touch later.txt", view["dir"])
    discard_button.click()
    expect(warning).to_contain_text("uncommitted files: later.txt")
    assert daemon.run_git("rev-list", "--count", "main..hive/b") == "6"

    discard_button.click()
    expect(tab.rows).to_have_count(0)
    assert daemon.run_git("branch", "--list", "hive/*") == ""


def test_bulk_action_applies_only_to_checked_visible_rows(rig, dashboard):
    seed_journal(rig, 12)
    daemon = rig.serve()
    tab = dashboard()
    expect(tab.page.locator("#matches")).to_have_text("12 subagents")
    tab.page.get_by_label("Select all rows").check()
    expect(tab.get_button("Remove 12…")).to_be_visible()
    tab.filter_input.fill("job-1")
    tab.subagent_list.press(" ")
    expect(tab.get_row("job-1")).not_to_be_checked()
    tab.get_button("Remove 2…").click()
    tab.get_button("Remove").click()
    expect(tab.dialog).to_be_hidden()
    assert {view["name"] for view in daemon.call("status")["subagents"]} == {
        f"job-{number}" for number in range(10)
    }


def test_bulk_restore_in_shared_directory_runs_newest_first_and_can_be_undone(daemon, dashboard):
    require_program("git")
    notes_path = daemon.folder / "notes.txt"
    notes_path.write_text("mine\n")
    for name in "ab":
        daemon.run_subagent(name, bash(f"echo {name} >> notes.txt"))
    tab = dashboard(name="a")
    tab.check_rows("ab")
    tab.get_button("Restore 2…").click()
    tab.get_button("Restore").click()
    expect(tab.dialog.locator(".outcome")).to_have_text(["Restored 1 file and deleted 0."] * 2)
    assert notes_path.read_text() == "mine\n"

    tab.get_button("Close").click()
    tab.get_button("Undo restore…").click()
    tab.get_button("Undo restore").click()
    expect(tab.dialog).to_contain_text("Restored 1 file")
    assert notes_path.read_text() == "mine\na\n"


def test_confirming_removal_of_dependency_does_not_discard_undisplayed_work(daemon, dashboard):
    require_program("git")
    daemon.commit_files({"a.txt": "a\n"})
    daemon.run_subagent("a", bash("touch b.txt"), need_help("Why?"), worktree=True)
    daemon.start_subagent("b", worktree=True, after=["a"])
    tab = dashboard(name="a")
    tab.ignore_load_error("409")
    tab.get_button("Remove…").click()
    tab.get_button("Remove").click()
    expect(tab.dialog).to_contain_text("will start after 'a'")
    tab.get_button("Discard its work and remove").click()
    expect(tab.dialog).to_contain_text("hive/a has 1 unmerged commit")
