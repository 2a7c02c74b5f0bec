"""The public names of states, and their groups.

Standard library only, so that the command line can import it and still start quickly.
"""

from typing import Literal

State = Literal[
    "waiting",
    "queued",
    "running",
    "backing_off",
    "needs_approval",
    "in_review",
    "done",
    "goal_reached",
    "merged",
    "need_help",
    "turn_cap",
    "over_budget",
    "timed_out",
    "interrupted",
    "failed",
]

# A parent that waits is not woken for these, unless the run is stalled.
UNSETTLED_STATES: frozenset[State] = frozenset(
    {"waiting", "queued", "running", "backing_off", "in_review"}
)
LIVE_STATES: frozenset[State] = UNSETTLED_STATES | {"needs_approval"}
INPUT_REQUIRED_STATES: frozenset[State] = frozenset({"need_help", "needs_approval"})
SUCCESS_STATES: frozenset[State] = frozenset({"done", "goal_reached", "merged"})
