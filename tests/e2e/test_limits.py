"""The queue, cost limits and timeouts."""

import pytest

from hive_subagent.testing import Stall, bash, wait_until


def test_queue_is_fifo_and_bounded(rig):
    daemon = rig.serve(sandbox="off", max_running=1, max_queued=3)
    daemon.start_subagent("a", stall := Stall())
    for name in "bcd":
        daemon.start_subagent(name)
    assert "waiting for a free slot" in daemon.get_status("b")["summary"]
    error = daemon.expect_tool_error("start", name="e", prompt="p", dir=daemon.folder)
    assert error.startswith("unavailable: the queue is full (3)")
    stall.release()
    assert daemon.call("wait", names=list("abcd"), until="all")["pending"] == []
    start_order = [
        name for request in daemon.api.requests for name in "abcd" if f"<{name}>" in request.text
    ]
    assert start_order == list("abcd")


def test_idle_process_is_evicted_at_max_running(rig):
    daemon = rig.serve(sandbox="off", max_running=2)
    for name in "abcd":
        daemon.run_subagent(name)
        assert len(daemon.list_claude_processes()) <= 2
    assert daemon.continue_subagent("a", "again")["state"] == "done"


def test_cost_limit_spans_turns_and_overshoots_by_at_most_one_request(daemon):
    request_cost_usd = daemon.run_subagent("a")["cost_usd"]
    limit_usd = 2.5 * request_cost_usd
    view = daemon.continue_subagent("a", "loop", goal="g", max_turns=50, max_cost_usd=limit_usd)
    assert (view["state"], view["cost_usd"]) == ("over_budget", pytest.approx(4 * request_cost_usd))
    view = daemon.continue_subagent("a", "free", *[bash("true")] * 3, goal="", max_cost_usd=100)
    assert view["state"] == "done"


def test_configured_cost_limit_applies_across_relaunch(rig):
    daemon = rig.serve(sandbox="external", retry_s=0.01)
    request_cost_usd = daemon.run_subagent("price")["cost_usd"]
    daemon.stop_daemon()
    daemon.serve(max_cost_usd=3.5 * request_cost_usd)
    script = daemon.start_subagent("a", bash("true"), bash("sleep 6013"), then=bash("true"))
    wait_until(
        lambda: (
            daemon.find_processes("6013")
            and daemon.get_status("a")["cost_usd"] > 1.5 * request_cost_usd
        )
    )
    daemon.list_claude_processes()[0].kill()
    assert daemon.wait_until_settled("a")["state"] == "over_budget"
    assert len(script.requests) == 4


def test_timeout_stops_all_processes(rig):
    daemon = rig.serve(sandbox="external", timeout_s=1)
    view = daemon.run_subagent("a", bash("sleep 6014"))
    assert view["state"] == "timed_out"
    assert not daemon.list_subagent_processes()
    assert daemon.continue_subagent("a", "more", timeout_s=90)["state"] == "done"
