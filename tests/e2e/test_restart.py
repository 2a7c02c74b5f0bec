"""However the daemon exits, no process outlives it and no acknowledged call is lost."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_subagent.api.summaries import format_timestamp
from hive_subagent.testing import Say, Stall, bash, goal_reached, wait_until, write_file
from tests.e2e.test_stopping import DETACH_COMMAND


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_daemon_exit_ends_every_process_and_continue_resumes_the_session(daemon, signal_number):
    ended_view = daemon.run_subagent("ended", goal_reached("early"), bash("true"))
    log = daemon.read_log("ended")
    options = {"model": "claude-sonnet-4-6", "env": {"COLOUR": "ochre"}, "goal": "g"}
    daemon.start_subagent(
        "active",
        bash(f"{DETACH_COMMAND} sleep 6003"),
        write_file(daemon.folder / "late", "x"),
        **options,
    )
    wait_until(
        lambda: all(daemon.find_processes(argument) for argument in ("6001", "6002", "6003"))
    )
    daemon.stop_daemon(signal_number)
    wait_until(lambda: not daemon.list_subagent_processes())
    assert not (daemon.folder / "late").exists()
    stopped_at = format_timestamp(time.time())

    daemon.serve()
    assert (daemon.wait_until_settled("ended"), daemon.read_log("ended")) == (ended_view, log)
    view = daemon.wait_until_settled("active")
    assert (view["state"], view["cause"]) == ("interrupted", "restart")
    assert view["ended_at"] <= stopped_at
    view = daemon.continue_subagent(
        "active", "go on", bash("echo $COLOUR; pwd"), goal_reached("met")
    )
    assert view["state"] == "goal_reached"
    request = daemon.api.requests[-1]
    assert request.body["model"] == "claude-sonnet-4-6"
    assert f"ochre\n{daemon.folder}" in request.text
    assert request.text.count("<active>") == 1


def test_queue_and_undelivered_messages_survive_sigkill(rig):
    daemon = rig.serve(sandbox="off", max_running=1)
    daemon.start_subagent("active", stall := Stall())
    daemon.start_subagent("queued", Say("Served."))
    assert stall.reached.wait(30)
    daemon.call("continue", name="active", prompt="never delivered")
    daemon.kill_daemon()
    assert daemon.serve().wait_until_settled("queued")["result"] == "Served."
    assert daemon.continue_subagent("active", "go on")["state"] == "done"
    assert daemon.api.requests[-1].text.count("never delivered") == 1


def test_resume_keeps_the_goal_and_turn_count(rig):
    daemon = rig.serve(sandbox="off", on_restart="resume")
    daemon.start_subagent(
        "a", Say("Not yet."), stall := Stall(), goal_reached("met"), goal="g", max_turns=3
    )
    assert stall.reached.wait(30)
    daemon.kill_daemon()
    view = daemon.serve().wait_until_settled("a")
    assert (view["state"], view["turn"], view["max_turns"]) == ("goal_reached", 2, 3)
    assert len(daemon.get_status("a", detail="full")["runs"]) == 1


def test_resume_count_is_limited(rig):
    daemon = rig.serve(sandbox="off", on_restart="resume")
    daemon.start_subagent("a", *(stalls := [Stall() for _ in range(4)]))
    for stall in stalls:
        assert stall.reached.wait(30)
        daemon.kill_daemon()
        daemon.serve()
    assert daemon.wait_until_settled("a")["cause"] == "restart"


def test_subagent_is_recovered_by_name_without_the_journal(daemon):
    first_view = daemon.run_subagent("a", Say("The word is heron."))
    daemon.run_subagent("removed")
    daemon.call("remove", name="removed")
    daemon.stop_daemon()
    for file in daemon.home.path.glob("journal.db*"):
        file.unlink()
    daemon.serve()
    assert daemon.expect_tool_error("continue", name="removed", prompt="p").startswith("not_found")
    view = daemon.continue_subagent(
        "a", "which word?", write_file(daemon.folder / "f", "x"), bash("touch g")
    )
    assert (view["session_id"], view["dir"]) == (first_view["session_id"], first_view["dir"])
    assert "heron." in str(daemon.api.requests[-1].body["messages"])
    for tool in ("Write", "Bash"):
        assert view["approval"]["tool"] == tool
        view = daemon.decide_approval(view, True)
    assert view["state"] == "done"


def test_pending_wait_returns_and_does_not_block_shutdown(daemon):
    daemon.start_subagent("a", stall := Stall())
    assert stall.reached.wait(30)
    headers = {"authorization": f"Bearer {daemon.home.token}"}
    with (
        ThreadPoolExecutor() as pool,
        daemon.http.stream("GET", f"{daemon.url}/api/events", headers=headers),
    ):
        pending_call = pool.submit(daemon.call, "continue", name="a", prompt="more", wait_s=3600)
        wait_until(lambda: any(entry["text"] == "more" for entry in daemon.read_log("a")))
        daemon.stop_daemon()
        assert pending_call.result()["state"] == "running"
    assert not daemon.home.daemon_json_path.exists()
