"""The watchdog's timeouts, on a simulated clock."""

from hive_subagent.claude.watchdog import Watchdog

PONG = {"type": "control_response"}


def find_first_timeout(
    state="working",
    *,
    answers_pings=True,
    periodic_frame=None,
    has_pending_call=False,
    has_background_tasks=False,
):
    """Return the first timeout within two hours, and its minute. A frame may arrive every 30 s."""
    watchdog = Watchdog(stall_timeout_s=60, background_timeout_s=1800)
    for now in range(1, 7200):
        if periodic_frame and now % 30 == 0:
            watchdog.record_frame(periodic_frame, now)
        result = watchdog.check_timeouts(
            now, state, has_pending_call=has_pending_call, has_background_tasks=has_background_tasks
        )
        if result == "ping" and answers_pings:
            watchdog.record_frame(PONG, now + 0.1)
        elif result and result != "ping":
            return result, now // 60
    return None


def check_working_process(watchdog, now):
    return watchdog.check_timeouts(
        now, "working", has_pending_call=False, has_background_tasks=False
    )


def test_unanswered_ping_is_a_stall_even_during_a_command():
    assert (
        find_first_timeout(answers_pings=False)
        == find_first_timeout(answers_pings=False, has_pending_call=True)
        == ("stalled", 2)
    )


def test_inactive_process_stalls_after_the_api_timeout():
    assert find_first_timeout() == ("stalled", 15)


def test_long_command_long_answer_and_idle_process_do_not_stall():
    assert find_first_timeout(has_pending_call=True) is None
    assert (
        find_first_timeout(periodic_frame={"type": "stream_event", "parent_tool_use_id": None})
        is None
    )
    assert find_first_timeout("idle", answers_pings=False) is None


def test_background_command_times_out_despite_other_frames():
    frame = {"type": "result"}
    assert find_first_timeout("waiting", has_background_tasks=True, periodic_frame=frame) == (
        "background_timeout",
        30,
    )


def test_active_background_agent_does_not_time_out():
    assert (
        find_first_timeout(
            "waiting", has_background_tasks=True, periodic_frame={"parent_tool_use_id": "toolu_1"}
        )
        is None
    )


def test_system_suspend_is_not_a_stall():
    watchdog = Watchdog(stall_timeout_s=60, background_timeout_s=1800)
    assert check_working_process(watchdog, 61) is None
    results = {check_working_process(watchdog, now) for now in (*range(62, 120), 36_000, 36_001)}
    assert results == {None, "ping"}


def test_announced_retry_delay_is_not_a_stall():
    watchdog = Watchdog(stall_timeout_s=2, background_timeout_s=1800)
    watchdog.record_frame({"subtype": "api_retry", "retry_delay_ms": 50_000}, 0)
    for now in range(1, 100):
        watchdog.record_frame(PONG, now)
        is_stalled = check_working_process(watchdog, now) == "stalled"
        assert is_stalled == (now > 50 + 15 * 2)
