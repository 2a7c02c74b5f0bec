"""The transitions of the FollowingPullRequest phase."""

from dataclasses import replace

from hive_subagent.core import events, merge_transitions, outcomes
from hive_subagent.core.records import Subagent
from hive_subagent.core.updates import add_notes, stop_run, update_run

_CLOSED_FAILURE = outcomes.Failed(
    "forge",
    "its pull request was closed without a merge",
    "merge it with pull_request to follow a reopened or a new one, or remove it",
)


def handle_pull_request_updated(agent: Subagent, event: events.PullRequestUpdated) -> Subagent:
    """Store the pull request. End the run if it was closed, or start a turn on its feedback."""
    previous, current = agent.pull_request, event.pull_request
    agent = add_notes(replace(agent, pull_request=current), event.notes)
    if previous and current and (previous.state, current.state) == ("open", "closed"):
        return stop_run(agent, _CLOSED_FAILURE, should_save=False)
    if event.prompt:
        return merge_transitions.hand_back(agent, "pull_request", event.onto, event.prompt)
    return update_run(agent, activity=event.activity, is_stalled=event.is_stalled)
