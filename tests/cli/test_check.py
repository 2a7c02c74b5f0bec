"""`check` runs the daemon's verification, with no daemon and no model."""

import pytest

from tests.cli.support import get_error_message, get_stdout
from tests.support import require_program, skip_without_sandbox


@pytest.fixture(autouse=True)
def require_sandbox():
    skip_without_sandbox()


def test_check_runs_project_commands_on_the_commit_in_the_sandbox(rig):
    project_file = (
        'setup = "echo installed > deps"\r\nverify = "cat deps value ~/secret; exit 3"\r\n'
    )
    rig.commit_files({"value": "first\n", ".hive-subagent.toml": "\ufeff" + project_file})
    rig.commit_files({"value": "second\n"})
    rig.run_shell("echo uncommitted > value; echo private > ~/secret")
    output = get_stdout(rig.run_cli("check", "HEAD~"), 1)
    assert output.startswith("installed\nfirst\n")
    assert "private" not in output
    assert "verify exited with 3" in output
    assert "Passed" in get_stdout(rig.run_cli("check", "--verify", "grep second value"))
    assert not rig.api.requests
    assert rig.run_git("status", "--short") == "M value"
    assert not list(rig.user_home.rglob("value"))


def test_check_names_what_is_missing(rig):
    assert "git repository" in get_error_message(rig.run_cli("check", "--verify", "true"), 2)
    rig.commit_files({"a": "a"})
    assert "hive-subagent init" in get_error_message(rig.run_cli("check"), 2)
    assert "not a commit" in get_error_message(rig.run_cli("check", "x", "--verify", "true"), 2)


def test_check_explains_missing_program_and_empty_test_run(rig):
    require_program("cmake")
    rig.commit_files({"a": "a"})
    output = get_stdout(rig.run_cli("check", "--verify", "ctest; absent-runner"), 1)
    assert "no program absent-runner" in output
    assert "no test to run" in output
