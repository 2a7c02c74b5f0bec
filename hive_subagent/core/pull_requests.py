"""The stored state of a subagent's pull request."""

from dataclasses import dataclass
from typing import Literal

PullRequestState = Literal["open", "merged", "closed"]
ChecksState = Literal["none", "pending", "passed", "failed"]


@dataclass(frozen=True, slots=True)
class PullRequest:
    url: str
    number: int
    state: PullRequestState = "open"
    checks: ChecksState = "none"
    # The ids of the comments and failed checks on which the model has finished a fix.
    handled_feedback: tuple[str, ...] = ()
    # Those that were last sent to it, in run `sent_in_run`. They are handled once that run returns
    # to the pull request. If it ends first, a later run sends them again.
    sent_feedback: tuple[str, ...] = ()
    sent_in_run: int = 0
