"""After a restore, the page shows the files on disk, lists the saved states and offers Undo."""

from playwright.sync_api import expect

from hive_subagent.testing import bash


def test_restore_updates_changes_lists_states_and_can_be_undone(daemon, dashboard):
    daemon.commit_files({"notes.txt": "mine\n"})
    daemon.run_subagent("a", bash("echo theirs > notes.txt; touch new.txt"))
    tab = dashboard(name="a", tab="changes")
    expect(tab.get_file_diff("notes.txt")).to_be_visible()
    tab.get_button("Restore…").click()
    expect(tab.dialog.locator(".action-preview > *")).to_have_text(
        ["Will restore 1 file:", "notes.txt", "Will delete 1 file:", "new.txt"]
    )
    assert daemon.run_shell("cat notes.txt new.txt") == "theirs"
    tab.get_button("Restore").click()
    expect(tab.dialog).to_contain_text("Restored 1 file")
    tab.get_button("Close").click()
    for _ in range(2):  # before and after a reload
        expect(tab.changes_panel).to_contain_text("No changes")
        expect(tab.get_button("Undo restore…")).to_be_visible()
        expect(tab.detail_panel.locator(".status-line")).not_to_contain_text("changed")
        tab.page.reload()

    tab.get_button("Overview").click()
    expect(tab.log_panel).to_contain_text("Restored 1 file")
    tab.get_button("Undo restore…").click()
    tab.get_button("Undo restore").click()
    expect(tab.dialog).to_contain_text("Restored 2 files")
    assert daemon.run_shell("cat notes.txt") == "theirs"
    tab.get_button("Close").click()
    expect(tab.detail_panel).to_contain_text("before a restore to run 1")
    expect(tab.detail_panel).to_contain_text("2 files · new.txt, notes.txt")
    tab.get_button("Return to state 2…").click()
    expect(tab.dialog.get_by_role("heading")).to_have_text("Return a to state 2?")
    tab.get_button("Return to state 2").click()
    expect(tab.dialog).to_contain_text("Restored 1 file")
    assert daemon.run_shell("cat notes.txt") == "mine"


def test_restore_is_offered_after_deleting_ignored_file_or_branch(daemon, dashboard):
    daemon.commit_files({".gitignore": ".env"})
    daemon.run_shell("echo secret > .env; git branch topic")
    daemon.run_subagent("file", bash("rm .env"))
    daemon.run_subagent("branch", bash("git branch -D topic"), allowed_tools=["Bash"])
    for name, item, expected in [
        ("branch", "refs/heads/topic", "Restored refs/heads/topic"),
        ("file", ".env", "Restored 1 file"),
    ]:
        tab = dashboard(name=name)
        tab.get_button("Restore…").click()
        expect(tab.dialog.locator(".action-preview li")).to_have_text([item])
        tab.get_button("Restore").click()
        expect(tab.dialog).to_contain_text(expected)
    assert daemon.run_shell("cat .env; git branch --list topic") == "secret\n  topic"
