"""The Changes tab: the diff, the verification result and line comments."""

import pytest
from playwright.sync_api import expect

from hive_subagent.testing import Say, Stall, bash
from tests.support import require_program

SOURCE_CODE = "".join(f"x{number} = {number}\n" for number in range(1, 21))


@pytest.fixture(autouse=True)
def _require_git():
    require_program("git")


def test_diff_renders_each_file_type(daemon, dashboard, new_tab):
    daemon.commit_files(
        {"a.py": SOURCE_CODE, "old.txt": "moved\n", "gone.txt": "bye\n", "run.sh": "true\n"}
    )
    daemon.run_subagent(
        "a",
        bash(
            "sed -i 's/^x10 = 10/import os/' a.py; mv old.txt new.txt; rm gone.txt;"
            r" chmod +x run.sh; seq 600 > long.txt; printf '\0' > blob.bin;"
            r" printf '<img src=x>\342\200\256\n' > '<b>.txt'"
        ),
        worktree=True,
        verify="echo 12 passed",
    )
    tab = dashboard()
    tab.detail_panel.get_by_role("button", name="1 commit").click()
    expect(tab.changes_panel).to_contain_text("7 files +602 \N{MINUS SIGN}2 on hive/a")
    expect(tab.get_file_diff("a.py").locator(".deleted")).to_have_text("10x10 = 10")
    expect(tab.get_file_diff("a.py").locator(".added .keyword")).to_have_text("import")
    expect(tab.get_file_diff("<b>.txt").locator(".added code")).to_have_text("<img src=x>U+202E")
    expect(tab.get_file_diff("old.txt → new.txt")).to_contain_text("renamed")
    expect(tab.get_file_diff("run.sh")).to_contain_text("file → executable")
    expect(tab.get_file_diff("blob.bin")).to_contain_text("binary")
    expect(tab.get_file_diff("long.txt").locator(".added")).to_have_count(0)
    tab.get_file_diff("long.txt").locator("summary").click()
    expect(tab.get_file_diff("long.txt").locator(".added")).to_have_count(600)
    tab.changes_panel.get_by_text("Verify passed").click()
    expect(tab.changes_panel.locator(".verdict pre").last).to_contain_text("12 passed")

    read_only_tab = new_tab().open_dashboard(daemon.home.read_token, name="a", tab="changes")
    expect(read_only_tab.get_file_diff("a.py")).to_contain_text("import os")
    expect(read_only_tab.changes_panel.get_by_role("button")).to_have_text(["Collapse all"])


def test_live_diff_updates_and_comment_includes_file_and_line(daemon, dashboard):
    (daemon.folder / "a.py").write_text(SOURCE_CODE)
    second_step = Stall(bash("sed -i '1i first = 0' a.py; touch b.txt"))
    script = daemon.start_subagent(
        "a", bash("sed -i 's/^x10 = 10/x10 = 0/' a.py"), second_step, Say("Over.")
    )
    tab = dashboard(name="a", tab="changes")
    file_diff, comment_input = (
        tab.get_file_diff("a.py"),
        tab.changes_panel.get_by_label("Comment on line 10"),
    )
    expect(tab.changes_panel).to_contain_text("so far")
    file_diff.locator(".added").get_by_role("button").click()
    comment_input.fill("Why zero?")
    tab.page.reload()
    expect(comment_input).to_have_value("Why zero?")

    second_step.release()
    expect(tab.get_file_diff("b.txt")).to_be_visible()
    moved_input = tab.changes_panel.get_by_label("Comment on line 11")
    expect(moved_input).to_have_value("Why zero?")
    daemon.wait_until_settled("a")
    tab.page.reload()
    moved_input.press("Control+Enter")
    expect(moved_input).to_be_hidden()
    daemon.wait_until_settled("a")
    assert "On line 11 of a.py:\n\n> x10 = 0\n\nWhy zero?" in script.requests[-1].text


def test_diff_follows_running_command_and_comment_warns_of_lost_line(daemon, dashboard):
    staged_path = daemon.root / "staged"

    def replace_file(text):
        """Make the command replace `f` atomically, so that no diff finds it empty."""
        (temporary_path := staged_path.with_suffix(".tmp")).write_text(text)
        temporary_path.rename(staged_path)

    daemon.start_subagent("a", bash(f"while sleep 0.05; do mv {staged_path} f 2>/dev/null; done"))
    tab = dashboard(name="a", tab="changes")
    expect(tab.get_row("a")).to_contain_text("Bash: while")
    expect(tab.changes_panel).to_contain_text("No changes so far")
    replace_file("one\n")
    tab.get_file_diff("f").locator(".added").get_by_role("button").click()
    tab.page.keyboard.type("Why")
    replace_file("two\n")
    expect(tab.get_file_diff("f").locator(".added code")).to_have_text("two")
    expect(tab.changes_panel.locator(".warning")).to_contain_text("still quotes: one")
    tab.page.keyboard.type(" one?")
    expect(tab.changes_panel.get_by_role("textbox")).to_have_value("Why one?")


def test_renames_and_large_files_have_git_counts_and_can_be_read(daemon, dashboard):
    old_name, new_name = "\u05d0\u05d1", "\u05d2\u05d3"  # right-to-left
    daemon.commit_files({old_name: SOURCE_CODE})
    daemon.run_subagent(
        "a",
        bash(
            f"mv {old_name} {new_name}; seq -f '%0100g' 50000 > huge; seq -f '%0100g' 5500 > lock"
        ),
        worktree=True,
    )
    tab = dashboard(name="a", tab="changes")
    expect(tab.changes_panel).to_contain_text("3 files +55,500 \N{MINUS SIGN}0")
    expect(tab.detail_panel.locator(".status-line")).to_contain_text("3 files changed")
    old_box, new_box = (
        tab.changes_panel.get_by_text(name, exact=True).bounding_box()
        for name in (old_name, new_name)
    )
    assert old_box["x"] < new_box["x"]
    for path in ("huge", "lock"):
        tab.get_file_diff(path).locator("summary").click()
        tab.get_file_diff(path).get_by_role("button", name="Load this large diff").click()
    with tab.page.expect_download() as download:
        tab.get_file_diff("huge").get_by_text("Download the patch").click()
    assert download.value.path().read_text().endswith("50000\n")
    tab.get_file_diff("lock").get_by_text("Show more lines").click()
    expect(tab.get_file_diff("lock").locator(".added").last).to_contain_text("05500")


def test_large_diff_is_paginated_and_shows_failed_verification(daemon, dashboard):
    create_files = bash("for n in $(seq 230); do echo $n > $n.txt; done")
    daemon.run_subagent("a", create_files, verify="seq 200; echo 3 failed; false", max_turns=1)
    tab = dashboard(name="a", tab="changes")
    expect(tab.changes_panel.locator(".tail")).to_contain_text("3 failed")
    viewport_box, content_box = tab.get_boxes(".tail, .tail pre")
    assert content_box["top"] < viewport_box["top"]
    assert content_box["bottom"] == pytest.approx(viewport_box["bottom"], abs=1)
    tab.get_button("Show more (10 files left)").click()
    expect(tab.changes_panel.locator(".file")).to_have_count(230)
    tab.get_button("Collapse all").click()
    expect(tab.changes_panel.locator(".file[open]")).to_have_count(0)
