"""`claude`'s permission prompts become approval requests to the parent."""

import fnmatch
import os

from hive_subagent.testing import Call, Say, Stall, write_file


def test_allowed_tool_call_runs(daemon):
    path = daemon.root / "outside"
    view = daemon.run_subagent("a", write_file(path, "x"))
    assert view["state"] == "needs_approval"
    assert view["approval"]["input"] == {"file_path": str(path), "content": "x"}
    assert not path.exists()
    assert daemon.decide_approval(view, True)["state"] == "done"
    assert path.read_text() == "x"


def test_denial_reaches_model_and_view_despite_reported_success(daemon):
    script = daemon.start_subagent("a", write_file(daemon.root / "outside", "x"), Say("All done!"))
    view = daemon.wait_until_settled("a")
    view = daemon.decide_approval(view, False, reason="Stay in your directory.")
    assert "Stay in your directory." in script.requests[1].results[0]
    assert (view["state"], view["result"]) == ("done", "All done!")
    assert [call["tool"] for call in view["denied"]] == ["Write"]
    assert "1 tool call was refused" in view["summary"]
    assert "denied" not in daemon.continue_subagent("a", "next")


def test_denial_by_permission_mode_appears_in_view(daemon):
    view = daemon.run_subagent("a", write_file(daemon.folder / "f", "x"), permission_mode="dontAsk")
    assert (view["state"], view["denied"][0]["tool"]) == ("done", "Write")


def test_approvals_are_decided_in_turn_and_stale_id_is_rejected(daemon):
    # These are outside its working directory, but not among the denied paths.
    paths = ["/etc/hosts", "/etc/passwd", "/etc/shells"]
    view = first_view = daemon.run_subagent(
        "a", [Call("Read", {"file_path": path}) for path in paths]
    )
    for _ in paths:
        is_allowed = not view["approval"]["input"]["file_path"].endswith("passwd")
        view = daemon.decide_approval(view, is_allowed)
        error = daemon.expect_tool_error(
            "approve", name="a", request=first_view["approval"]["request"], allow=True
        )
        assert error.startswith("conflict: request")
    assert view["state"] == "done"
    request_text = daemon.api.requests[-1].text
    was_read = [text in request_text for text in ("localhost", ":0:0:", "/bin/sh")]
    assert was_read == [True, False, True]


def test_remembered_grant_is_per_subagent_and_not_written_to_settings(rig):
    daemon = rig.serve(sandbox="off", linger_s=0)
    read_hosts, read_shells = (
        Call("Read", {"file_path": f"/etc/{name}"}) for name in ("hosts", "shells")
    )
    view = daemon.run_subagent("a", read_hosts, read_hosts)
    assert daemon.decide_approval(view, True, remember=True)["state"] == "done"
    assert daemon.continue_subagent("a", "again", read_hosts)["state"] == "done"
    assert daemon.continue_subagent("a", "more", read_shells)["state"] == "needs_approval"
    assert daemon.run_subagent("b", read_hosts)["state"] == "needs_approval"
    # Unlike rglob, os.walk tolerates the lock directories that claude creates and removes.
    names = [name for _, _, files in os.walk(daemon.root) for name in files]
    assert not fnmatch.filter(names, "settings*.json")


def test_parent_message_denies_pending_approval(daemon):
    script = daemon.start_subagent("a", write_file(daemon.root / "outside", "x"))
    daemon.wait_until_settled("a")
    view = daemon.call("continue", name="a", prompt="Write it here instead.", wait_s=60)
    assert (view["state"], len(view["denied"])) == ("done", 1)
    assert "Write it here instead." in script.requests[1].text
    assert not (daemon.root / "outside").exists()


def test_approval_timeout_denies_call_and_frees_slot(rig):
    daemon = rig.serve(sandbox="off", max_running=1, approval_timeout_s=0.2)
    script = daemon.start_subagent("a", write_file(daemon.root / "outside", "x"))
    assert daemon.run_subagent("b")["state"] == "done"
    assert "nobody answered" in script.requests[1].results[0]
    assert len(daemon.get_status("a")["denied"]) == 1


def test_wait_until_all_returns_early_for_approval(daemon):
    daemon.start_subagent("slow", Stall())
    daemon.start_subagent("asks", write_file(daemon.root / "outside", "x"))
    response = daemon.call("wait", names=["slow", "asks"], until="all")
    assert ([view["name"] for view in response["settled"]], response["pending"]) == (
        ["asks"],
        ["slow"],
    )
