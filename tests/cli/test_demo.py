"""The demo creates its own rig. The `rig` fixture represents the user's environment."""

import re
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.cli.support import get_stdout
from tests.support import require_program

OVERVIEW_OUTPUT = [
    "The model is scripted",
    "changelog  waits for",
    "asks: Is the next release",
    "answers changelog",
    "on each commit that main has been at",
    "Landed: 5.",
    "of $5.00",
]
VERIFY_RETRY_OUTPUT = ["FAIL slug", "Edit: slug.sh", "slug       merged into main"]
CONFLICT_OUTPUT = ["conflicts in README.md", "Conflicts resolved: `README.md`"]
REVIEW_OUTPUT = ["A short post takes 0 minutes.", "Edit: minutes.sh", "Review: approved"]
UNSANDBOXED_DEMO_PROGRAM = """
from hive_subagent.testing import Rig
serve = Rig.serve
Rig.serve = lambda rig: serve(rig, sandbox="off")
import hive_subagent.__main__
"""


@pytest.fixture(autouse=True)
def assert_clean_exit(rig):
    require_program("git")
    (temp_directory := rig.root / "tmp").mkdir()
    rig.env["TMPDIR"] = str(temp_directory)
    yield
    for directory in (temp_directory, rig.user_home, rig.home.path, rig.folder):
        assert not list(directory.iterdir())
    assert not rig.api.requests
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            assert not process.environ().get("HOME", "").startswith(str(temp_directory))


def contains_in_order(text, parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_demo_runs_scenario_and_exits(rig):
    stdout = get_stdout(rig.run_cli("demo", "--pace", "0"))
    for expected_parts in (
        OVERVIEW_OUTPUT,
        VERIFY_RETRY_OUTPUT,
        CONFLICT_OUTPUT,
        REVIEW_OUTPUT,
    ):
        assert contains_in_order(stdout, expected_parts), stdout


def test_parent_approves_command_without_sandbox(rig):
    stdout = get_stdout(
        rig.run_command([sys.executable, "-c", UNSANDBOXED_DEMO_PROGRAM, "demo", "--pace", "0"])
    )
    assert contains_in_order(stdout, ["Bash: sh check.sh", "allows that", OVERVIEW_OUTPUT[-1]]), (
        stdout
    )


def test_dashboard_stays_up_on_terminal_until_sigint(rig, open_terminal):
    terminal = open_terminal("demo", "--pace", "0")
    terminal.wait_for_text("press Ctrl-C")
    url, token = re.search(r"(http://\S+)/#token=(\w+)", terminal.read_text()).groups()
    listing = rig.http.get(f"{url}/api/subagents", headers={"authorization": f"Bearer {token}"})
    assert [view["state"] for view in listing.json()["subagents"]] == ["merged"] * 5
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize("trigger_text", ["Dashboard:", "starts changelog"])
def test_sigterm_during_scenario_exits_cleanly(spawn_cli, trigger_text):
    process = spawn_cli("demo", "--pace", "60")
    assert any(trigger_text in line for line in process.stdout)
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM
    assert process.stderr.read() == ""
