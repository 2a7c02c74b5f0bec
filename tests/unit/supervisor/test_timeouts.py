"""What counts toward `timeout_s`, on a simulated clock."""

import time
from contextlib import closing

from hive_subagent.api import requests
from hive_subagent.core import events
from hive_subagent.core.run import Approval, ToolCall
from tests.unit.supervisor.harness import SupervisorHarness


def test_timeout_excludes_queue_and_approval_time(monkeypatch):
    def report_event(name, event):
        harness.run_in_loop(harness.get_process(name).on_report, event)

    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    with closing(SupervisorHarness(max_running=1)) as harness:
        for name in ("asks", "queued"):
            harness.start_task(name, timeout_s=10, auto_merge=False)
        approval = Approval("request", ToolCall("call", "Bash", {}), "grant")
        report_event("asks", events.ApprovalRequested(approval))
        now += 100
        decision = requests.Approve(name="asks", request="request", allow=True)
        harness.call(harness.supervisor.decide_approval, decision)
        harness.finish_turn_of("asks")
        assert harness.get_states(["asks", "queued"]) == ["goal_reached", "running"]

        for elapsed_s, expected_state in ((9, "running"), (2, "timed_out")):
            now += elapsed_s
            report_event("queued", events.OutputLogged("text", "Working."))  # wakes the timer
            assert harness.get_view("queued")["state"] == expected_state
