"""Distinguishes a hung process from one that is working without output."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from hive_subagent.claude.retries import MAX_RETRY_DELAY_S
from hive_subagent.core.events import ProcessState

# `claude` reports an API timeout after ten minutes. This multiple of `stall_s` is longer.
MAX_INACTIVE_PERIODS = 15
# If the exit of a background command starts a turn, it does so within milliseconds.
FOLLOW_UP_TIMEOUT_S = 5

type WatchdogResult = Literal["ping", "stalled", "background_timeout"]


@dataclass
class Watchdog:
    stall_timeout_s: float
    background_timeout_s: float
    last_frame_at: float = 0  # any frame
    last_activity_at: float = 0  # any frame except a control response
    last_background_activity_at: float = 0  # any frame about a background task
    last_ping_at: float = -math.inf
    last_check_at: float = 0

    @property
    def interval_s(self) -> float:
        return min(self.stall_timeout_s, self.background_timeout_s, FOLLOW_UP_TIMEOUT_S) / 2

    def reset_timers(self, now: float) -> None:
        self.last_frame_at = self.last_check_at = now
        self.last_activity_at = self.last_background_activity_at = now

    def record_frame(self, frame: Any, now: float) -> None:
        self.last_frame_at = now
        match frame:
            case {"type": "control_response"}:
                pass
            case {"subtype": "api_retry", "retry_delay_ms": int(delay_ms) | float(delay_ms)}:
                self.last_activity_at = now + min(delay_ms, 1000 * MAX_RETRY_DELAY_S) / 1000
            case {"subtype": "background_tasks_changed"} | {"parent_tool_use_id": str()}:
                self.last_activity_at = self.last_background_activity_at = now
            case _:
                self.last_activity_at = now

    def check_timeouts(
        self, now: float, state: ProcessState, *, has_pending_call: bool, has_background_tasks: bool
    ) -> WatchdogResult | None:
        """Return the action or the timeout that is due at `now`, if any.

        `has_pending_call` is true while a tool runs, or a request waits for the parent.
        """
        self._adjust_for_suspend(now)
        if state in ("idle", "not_reusable"):
            return None
        if self.last_ping_at > self.last_frame_at:
            return "stalled" if now - self.last_ping_at > self.stall_timeout_s else None
        if state == "waiting":
            timeout_s = self.background_timeout_s if has_background_tasks else FOLLOW_UP_TIMEOUT_S
            if not has_pending_call and now - self.last_background_activity_at > timeout_s:
                return "background_timeout"
        elif (
            not has_pending_call
            and now - self.last_activity_at > MAX_INACTIVE_PERIODS * self.stall_timeout_s
        ):
            return "stalled"
        if now - self.last_frame_at > self.stall_timeout_s:
            self.last_ping_at = now
            return "ping"
        return None

    def _adjust_for_suspend(self, now: float) -> None:
        """Discount the time by which this check is late: the whole machine was suspended."""
        suspended_s = now - self.last_check_at - 2 * self.interval_s
        self.last_check_at = now
        if suspended_s <= 0:
            return

        def shift_timestamp(timestamp: float) -> float:
            return min(now, timestamp + suspended_s)

        self.last_frame_at = shift_timestamp(self.last_frame_at)
        self.last_activity_at = shift_timestamp(self.last_activity_at)
        self.last_background_activity_at = shift_timestamp(self.last_background_activity_at)
        self.last_ping_at = shift_timestamp(self.last_ping_at)
