"""A smoke test in Firefox. All other dashboard tests use Chromium."""

from hive_subagent.testing import Say, write_file
from tests.dashboard.firefox import launch_firefox
from tests.support import require_program


def test_start_approve_view_diff_and_comment(daemon):
    require_program("git")
    steps = (
        write_file(daemon.root / "outside", "x"),
        write_file(daemon.folder / "a.py", "import os\n"),
    )
    script = daemon.add_script("task", *steps, Say("It is **written**."))
    with launch_firefox(daemon.root / "firefox") as tab:
        tab.navigate(f"{daemon.url}/#token={daemon.home.token}")
        tab.click("button", "Start one from here")
        for name, text in {"name": "a", "prompt": "<task>", "dir": str(daemon.folder)}.items():
            tab.click(f"dialog [name={name}]")
            tab.type_text(text)
        tab.click("dialog button", "Start")
        tab.click("button", "Approve")
        tab.wait_for_element("#row-a", "Done")
        tab.wait_for_element(".facts strong", "written")

        tab.click("nav button", "Changes")
        tab.wait_for_element(".added .keyword", "import")
        tab.click(".added button")
        tab.type_text("Unused.")
        tab.click("button", "Send comment")
        tab.wait_for_element(".sent", "Unused.")
        assert tab.errors == []
    daemon.wait_until_settled("a")
    assert "On line 1 of a.py" in script.requests[-1].text
