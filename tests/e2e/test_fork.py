"""`fork`: a subagent that starts from another's conversation and branch."""

import json
import uuid

import pytest

from hive_subagent.testing import Say, bash, goal_reached


def test_forks_inherit_the_conversation_and_leave_the_source_unchanged(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"code": "the heron module"})
    steps = bash("cat code; echo plan > notes"), goal_reached("Read it.")
    source_view = daemon.run_subagent(
        "source", *steps, worktree=True, model="haiku", max_cost_usd=9
    )
    for name in ("one", "two"):
        steps = bash(f"cat notes; echo {name} > variant"), goal_reached(name)
        script = daemon.start_subagent(name, *steps, fork="source", worktree=True)
        view = daemon.wait_until_settled(name)
        first_request = script.requests[0]
        assert "the heron module" in first_request.text
        assert f"Your working directory is now {view['dir']}" in first_request.text
        assert "haiku" in first_request.body["model"]
        assert "plan" in script.requests[1].results[-1]
        assert (view["state"], view["result"]) == ("goal_reached", name)
        assert view["cost_usd"] == pytest.approx(source_view["cost_usd"])
        assert view["session_id"] != source_view["session_id"]
        assert "max_cost_usd" not in daemon.get_status(name, detail="full")["options"]
        assert daemon.run_git("show", f"hive/{name}:variant") == name
    source_transcript = daemon.get_transcript_path(source_view).read_text()
    assert "<one>" not in daemon.api.requests[-1].text + source_transcript
    assert daemon.get_status("source").items() >= source_view.items()
    assert daemon.run_git("ls-tree", "--name-only", "hive/source").split() == ["code", "notes"]

    daemon.call("remove", name="source", force=True)
    daemon.stop_daemon()
    daemon.serve().continue_subagent("two", "more")
    assert "the heron module" in daemon.api.requests[-1].text


def test_fork_of_a_user_session_can_signal_and_is_recovered_in_its_directory(daemon):
    daemon.add_script("person", Say("I have read the heron module."))
    result = daemon.run_claude("-p", "<person>", "--output-format=json")
    session_id = json.loads(result.stdout)["session_id"]
    (subdirectory := daemon.folder / "subdirectory").mkdir()
    script = daemon.start_subagent("a", goal_reached("Done."), fork=session_id, dir=subdirectory)
    assert daemon.wait_until_settled("a")["state"] == "goal_reached"
    assert "heron module" in json.dumps(script.requests[0].body["messages"])
    assert "call goal_reached" in script.requests[0].text

    daemon.stop_daemon()
    for file in daemon.home.path.glob("journal.db*"):
        file.unlink()
    assert daemon.serve().continue_subagent("a", "again")["dir"] == str(subdirectory)


def test_unknown_fork_source_is_rejected(daemon):
    for source in ("nobody", str(uuid.uuid4())):
        error = daemon.expect_tool_error(
            "start", name="a", prompt="p", dir=daemon.folder, fork=source
        )
        assert error.startswith("not_found: fork:")
