"""The daemon restarts while the page applies an action to several rows."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from hive_subagent.testing import bash, write_file
from tests.support import require_program


@pytest.fixture(autouse=True)
def _require_git():
    require_program("git")


def test_bulk_merge_continues_after_restart(rig, dashboard):
    daemon, gate = rig.serve(sandbox="external", on_restart="resume"), rig.root / "gate"
    daemon.commit_files({"base": ""})
    verify = f"while [ -e {gate} ]; do sleep 0.05; done"
    for name in "ab":
        daemon.start_subagent(name, write_file(name, name), worktree=True, verify=verify)
    daemon.call("wait", names=["a", "b"], until="all")
    daemon.commit_files({"later": ""})
    gate.touch()
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")
    tab.check_rows("ab")
    tab.get_button("Merge 2…").click()
    tab.get_button("Merge").click()
    expect(tab.get_button("Merge")).to_be_hidden()

    daemon.kill_daemon()
    expect(tab.connection_status).to_have_text("Disconnected")
    gate.unlink()
    daemon.serve(port=urlsplit(tab.url).port)
    expect(tab.dialog.locator(".outcome")).to_have_text([re.compile("Merged into main")] * 2)
    assert daemon.run_git("ls-files").split() == ["a", "b", "base", "later"]


def test_bulk_restore_retries_only_remaining_rows_after_restart(daemon, dashboard):
    notes_path = daemon.folder / "notes.txt"
    notes_path.write_text("mine\n")
    for name in "ab":
        daemon.run_subagent(name, bash(f"echo {name} >> notes.txt"))
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")
    tab.check_rows("ab")
    tab.get_button("Restore 2…").click()
    expect(tab.dialog.locator(".action-preview li")).to_have_text(["notes.txt"] * 2)

    def kill_daemon(route):
        daemon.kill_daemon()
        route.continue_()

    tab.page.route("**/subagents/a/restore", kill_daemon, times=1)
    tab.get_button("Restore").click()
    expect(tab.dialog.locator("li .error")).to_have_text(["", "The daemon does not answer."])
    assert notes_path.read_text() == "mine\na\n"

    daemon.serve(port=urlsplit(tab.url).port)
    expect(tab.connection_status).to_have_text("Live")
    tab.get_button("Restore").click()
    expect(tab.dialog.locator(".outcome")).to_have_text(["Restored 1 file and deleted 0."] * 2)
    assert notes_path.read_text() == "mine\n"
