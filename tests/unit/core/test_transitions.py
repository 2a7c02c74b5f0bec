"""The transitions, and the invariants that hold after any sequence of events.

FUZZ_EXAMPLES sets the number of random sequences.
"""

from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from hive_subagent.api.views import build_view
from hive_subagent.core import events, outcomes
from hive_subagent.core.options import RunOptions, SubagentOptions
from hive_subagent.core.prompts import CLARIFICATION_PROMPT
from hive_subagent.core.records import Changes, Limits, Review, Subagent, WorkLocation, Worktree
from hive_subagent.core.run import (
    AccessDenial,
    Approval,
    Candidate,
    Committing,
    MergeTarget,
    OntoRef,
    Phase,
    ToolCall,
    Verifying,
)
from hive_subagent.core.states import SUCCESS_STATES, State
from hive_subagent.core.transitions import (
    Action,
    IllegalTransitionError,
    apply_event,
    create_subagent,
    get_next_action,
)
from tests.unit.core.fuzzing import configure_fuzzing

REQUEST_APPROVAL = events.ApprovalRequested(Approval("r", ToolCall("t", "Bash", {}), "grant"))
REPORT_SUCCESS = events.SignalReceived(outcomes.GoalReached("s"))
ASK_QUESTION = events.SignalReceived(question="q")
COMMIT = events.CommitAttempted(commit="tip")
PASS = events.CommandEnded("verify", 0, "")
CANDIDATE = Candidate("commit", "parent", "tree", {"a": "tip"})
LOCATION = WorkLocation("/d", "/w", "on", Worktree("/w", "/d/.git", "/d", "hive/a", "base"))
GOAL_OPTIONS = RunOptions(goal="g", max_turns=2, max_cost_usd=1, timeout_s=1)
VERIFY_PROMPT = events.PromptSubmitted("p", RunOptions(verify="v"))
ANSWER_ALL = "answer all"  # a placeholder that apply_next_event replaces with MessagesAnswered
STARTUP = [
    events.RunAdmitted(),
    events.WorkspacePrepared("on"),
    events.CommandEnded("setup", 0, ""),
]
END_TURN = [ANSWER_ALL, events.TurnEnded()]
FINISH = events.RunFinished()
SUCCESSFUL_RUN = [*STARTUP, REPORT_SUCCESS, *END_TURN, events.CommitAttempted(), FINISH]
REQUEST_MERGE = events.MergeRequested(MergeTarget("main", "/d", "/d/.git"), 0, 0)
ONTO_PROMPT = events.PromptSubmitted("p", RunOptions(), onto=OntoRef("main", "tip"))
RECORD_ADAPTER = TypeAdapter(Subagent)

# The shortest event sequence that reaches each state, after a first prompt with a goal. A
# leading dictionary has more options for the subagent.
PATH_BY_STATE = {
    "waiting": [{"after": ("b",)}],
    "in_review": [{"review": "r"}, *STARTUP, REPORT_SUCCESS, *END_TURN, COMMIT],
    "queued": [],
    "running": STARTUP,
    "needs_approval": [*STARTUP, REQUEST_APPROVAL],
    "backing_off": [*STARTUP, events.ErrorOccurred("api", "down", is_transient=True)],
    "done": [
        events.PromptSubmitted("p", RunOptions(goal="")),
        *STARTUP,
        *END_TURN,
        events.CommitAttempted(),
        FINISH,
    ],
    "goal_reached": SUCCESSFUL_RUN,
    "merged": [
        *SUCCESSFUL_RUN,
        REQUEST_MERGE,
        events.CandidateStarted(),
        events.CandidateBuilt(CANDIDATE),
        events.CandidatePassed(),
        events.MergeCompleted("commit", "tip"),
        FINISH,
    ],
    "need_help": [*STARTUP, events.SignalReceived(question="q"), *END_TURN, FINISH],
    "turn_cap": [*STARTUP, *END_TURN, *END_TURN, FINISH],
    "over_budget": [
        *STARTUP,
        events.CostIncurred(1),
        events.StopRequested(outcomes.OverBudget()),
        FINISH,
    ],
    "timed_out": [events.StopRequested(outcomes.TimedOut()), FINISH],
    "interrupted": [events.StopRequested(outcomes.Interrupted()), FINISH],
    "failed": [events.ErrorOccurred("auth", "no"), FINISH],
}
# The same for each next action.
PATH_BY_ACTION = {
    Action.ADMIT: [],
    Action.PREPARE: STARTUP[:1],
    Action.SET_UP: STARTUP[:2],
    Action.CONVERSE: STARTUP,
    Action.UPDATE: [*SUCCESSFUL_RUN, ONTO_PROMPT, *STARTUP[:2]],
    Action.VERIFY: [
        VERIFY_PROMPT,
        *STARTUP,
        REPORT_SUCCESS,
        *END_TURN,
        events.CommitAttempted(commit="tip"),
    ],
    Action.AWAIT_DEPENDENCIES: PATH_BY_STATE["waiting"],
    Action.REVIEW: PATH_BY_STATE["in_review"],
    Action.FOLLOW_PULL_REQUEST: [*SUCCESSFUL_RUN, replace(REQUEST_MERGE, pull_request=True)],
    Action.MERGE: [*SUCCESSFUL_RUN, REQUEST_MERGE, events.CandidateStarted()],
    Action.COMMIT: [*STARTUP, REPORT_SUCCESS, *END_TURN],
    Action.AWAIT_APPROVAL: [
        *STARTUP[:2],
        events.CommandApprovalRequested(REQUEST_APPROVAL.approval),
    ],
    Action.BACK_OFF: PATH_BY_STATE["backing_off"],
    Action.FINISH: PATH_BY_STATE["need_help"][:-1],
    Action.STOP_AND_FINISH: PATH_BY_STATE["interrupted"][:-1],
    Action.IDLE: PATH_BY_STATE["done"],
}
LIVE_ACTIONS = set(Action) - {Action.IDLE}
# Each of these events is legal only while the next action is one of those listed.
RESTRICTED_EVENTS = [
    (events.RunAdmitted(), {Action.ADMIT}),
    (events.BackoffElapsed(), {Action.BACK_OFF}),
    (events.ProcessLaunching(frozenset()), {Action.CONVERSE}),
    (events.TurnEnded(), set()),  # its prompt is still unanswered
    (events.ApprovalDecided("r", True), set()),  # no approval is pending
    (events.DaemonRestarted(resume=True), LIVE_ACTIONS),
    (VERIFY_PROMPT, set(Action) - {Action.STOP_AND_FINISH, Action.MERGE}),
    (ONTO_PROMPT, {Action.IDLE}),
    (REQUEST_MERGE, {Action.IDLE}),
]
SAMPLE_EVENTS = [
    events.DirectoryRestored("Restored.", None),
    *(event for path in PATH_BY_STATE.values() for event in path if not isinstance(event, dict)),
    *(event for event, _ in RESTRICTED_EVENTS),
    *(
        events.CommitAttempted(commit_error=outcomes.CommitFailure(kind, "x"))
        for kind in get_args(outcomes.CommitFailureKind)
    ),
    events.ApprovalDecided("r", True, "reason"),
    events.ApprovalDecided("r", False),
    events.ApprovalCancelled("r"),
    events.QueueReasonChanged("reason"),
    events.CommandEnded("setup", 1, ""),
    events.CommandEnded("verify", 0, ""),
    events.CommandEnded("verify", None, ""),
    events.CommandEnded("verify", 127, "", "missing"),
    events.WorkspaceUpdated(("a",)),
    events.DependenciesChanged(("b",), (), "reason", is_stalled=True),
    events.DependenciesMet(LOCATION, "preamble"),
    events.BaseCheckFailed(events.CommandEnded("verify", 1, "")),
    events.ReviewEnded(Review("tip", approved=True)),
    events.ReviewEnded(Review("tip", approved=False)),
    events.ReviewEnded(outcomes.TurnCap("review")),
    events.PullRequestUpdated(None, prompt="p"),
    events.MergeRequeued("reason", batch_size=1),
    events.MergeBlocked("tip"),
    events.MergeBlocked("tip", events.CommandEnded("verify", 1, "")),
    events.MergeBlocked(merge_error="x"),
    events.DaemonRestarted(resume=False),
    events.MessageDelivered("other"),
    events.OutputLogged("text", "t"),
    events.NoteAdded("n"),
    events.BillingDetected("login"),
    events.CommandApprovalRequested(REQUEST_APPROVAL.approval),
    events.AccessDenied((AccessDenial("a port", "local_ports", 5432),)),
]


def apply_next_event(agent, event):
    if event == ANSWER_ALL:
        message_ids = frozenset(message.id for message in agent.run.inbox)
        event = events.MessagesAnswered(message_ids, "text")
    return apply_event(agent, event, agent.updated_at + 1, Limits())


def replay_events(path):
    options, *path = path if path and isinstance(path[0], dict) else [{}, *path]
    options = SubagentOptions(worktree=True, setup="s", **options)
    agent = create_subagent("a", "id", LOCATION, options, 0)
    for event in [events.PromptSubmitted("p", GOAL_OPTIONS), *path]:
        agent = apply_next_event(agent, event)
    return agent


def test_every_state_is_reachable_and_has_distinct_summary():
    views = {state: build_view(replay_events(PATH_BY_STATE[state])) for state in get_args(State)}
    assert all(view["state"] == state for state, view in views.items())
    assert len({view["summary"] for view in views.values()}) == len(views)
    states_with_turn_count = {state for state in views if "Turn " in views[state]["summary"]}
    assert states_with_turn_count == {"running", "turn_cap"}


def test_every_phase_is_reachable_and_maps_to_action():
    for action in Action:
        assert get_next_action(replay_events(PATH_BY_ACTION[action])) == action
    phases = {type(replay_events(path).run.phase) for path in PATH_BY_ACTION.values()}
    assert phases == set(get_args(get_args(Phase)[0]))


@pytest.mark.parametrize(
    ("event", "legal_actions"), RESTRICTED_EVENTS, ids=lambda value: type(value).__name__
)
def test_event_in_wrong_phase_raises(event, legal_actions):
    for action, path in PATH_BY_ACTION.items():
        agent = replay_events(path)
        if action in legal_actions:
            apply_next_event(agent, event)
        else:
            with pytest.raises(IllegalTransitionError):
                apply_next_event(agent, event)


def test_every_failure_cause_has_distinct_hint():
    causes = get_args(outcomes.FailureCause)
    views = [
        build_view(replay_events([events.ErrorOccurred(cause, "x"), FINISH])) for cause in causes
    ]
    hints = {view["summary"].split(";")[1] for view in views}
    assert len(hints) == len(causes)


@pytest.mark.parametrize(
    ("kind", "turn_count", "expected_state", "expected_cause"),
    [
        ("hook", 2, "turn_cap", None),
        ("worktree", 2, "failed", "commit"),
        ("repository", 1, "failed", "commit"),
    ],
)
def test_commit_failure_is_retried_and_never_succeeds(
    kind, turn_count, expected_state, expected_cause
):
    attempt = [
        REPORT_SUCCESS,
        *END_TURN,
        events.CommitAttempted(commit_error=outcomes.CommitFailure(kind, "x")),
    ]
    view = build_view(replay_events([*STARTUP, *attempt * turn_count, FINISH]))
    assert (view["state"], view.get("cause")) == (expected_state, expected_cause)
    assert view["turn"] == turn_count
    assert view["result"] == "s"


def test_daemon_downtime_does_not_count_as_run_time():
    agent = replay_events(STARTUP)
    interrupted_at = agent.updated_at + 2
    restart = events.DaemonRestarted(False, interrupted_at)
    agent = apply_event(agent, restart, interrupted_at + 3600, Limits())
    assert apply_next_event(agent, FINISH).run.ended_at == interrupted_at
    assert agent.run.usage.elapsed_s == 4


def test_sample_events_cover_every_event_type():
    event_types = {type(event) for event in SAMPLE_EVENTS} - {str} | {events.MessagesAnswered}
    assert event_types == set(get_args(events.Event))


@configure_fuzzing(default_examples=100)
@given(
    st.sampled_from([*PATH_BY_STATE.values(), *PATH_BY_ACTION.values()]),
    st.lists(st.sampled_from(SAMPLE_EVENTS), min_size=15, max_size=50),
)
def test_invariants_hold_for_any_event_sequence(path, event_sequence):
    agent = replay_events(path)
    for event in event_sequence:
        previous_run = agent.run
        try:
            agent = apply_next_event(agent, event)
        except IllegalTransitionError:
            continue
        run, outcome = agent.run, getattr(agent.run.phase, "outcome", None)
        if previous_run.is_stopping:
            assert outcome == previous_run.phase.outcome
        starts_run = isinstance(event, events.PromptSubmitted | events.MergeRequested)
        if not previous_run.is_live and not starts_run:
            assert run.phase == previous_run.phase
        if run.merge:
            assert not isinstance(outcome, outcomes.SuccessOutcome)
        elif outcome and outcome.state in SUCCESS_STATES:
            assert not run.inbox
            assert not run.spec.verify or run.verification.passed
            assert isinstance(outcome, outcomes.GoalReached) or not run.spec.goal
            assert agent.is_approved or not agent.options.review
            if not hasattr(previous_run.phase, "outcome") and not agent.options.review:
                assert type(previous_run.phase) is (Verifying if run.spec.verify else Committing)
        assert run.usage.turn <= run.spec.max_turns
        reloaded = RECORD_ADAPTER.validate_json(RECORD_ADAPTER.dump_json(agent))
        assert build_view(reloaded, "full") == build_view(agent, "full")


@pytest.mark.parametrize(
    ("signals", "expected_state"),
    [([], "done"), ([REPORT_SUCCESS], "goal_reached"), ([ASK_QUESTION], "need_help")],
)
def test_model_is_asked_once_what_a_turn_without_signal_means(signals, expected_state):
    answer = "Why did it fail? The fixture was stale."
    agent = replay_events([events.PromptSubmitted("p", RunOptions(goal="", verify="v")), *STARTUP])
    message_ids = frozenset(message.id for message in agent.run.inbox)
    agent = apply_next_event(agent, events.MessagesAnswered(message_ids, answer))
    agent = apply_next_event(agent, events.TurnEnded())
    assert [message.text for message in agent.run.inbox] == [CLARIFICATION_PROMPT]
    for event in [*signals, *END_TURN, COMMIT, events.CommandEnded("verify", 0, ""), FINISH]:
        agent = apply_next_event(agent, event)
    view = build_view(agent)
    assert (view["state"], view["turn"], answer in view["result"]) == (expected_state, 1, True)


@pytest.mark.parametrize(
    ("follow_up", "remaining_paths", "expected_paths"),
    [
        ([ASK_QUESTION, *END_TURN], ("check.sh",), ("check.sh",)),
        ([REPORT_SUCCESS, *END_TURN, COMMIT, PASS], ("check.sh",), ("check.sh",)),
        ([REPORT_SUCCESS, *END_TURN, COMMIT, PASS], ("app.py",), ()),
    ],
)
def test_changed_check_stays_flagged_until_the_change_is_undone(
    follow_up, remaining_paths, expected_paths
):
    flagged = events.CommandEnded("verify", 0, "", checks_changed=("check.sh",))
    finish = events.RunFinished(Changes(file_count=1, paths=remaining_paths))
    first_run = [*PATH_BY_ACTION[Action.VERIFY], flagged, FINISH]
    agent = replay_events([*first_run, VERIFY_PROMPT, *STARTUP[:2], *follow_up, finish])
    assert (agent.run.is_live, agent.run.checks_changed) == (False, expected_paths)


def test_blocked_merge_retries_are_limited_by_max_turns():
    attempt = [
        events.CandidateStarted(),
        events.MergeBlocked("tip"),
        *STARTUP[:2],
        events.WorkspaceUpdated(),
        REPORT_SUCCESS,
        *END_TURN,
        events.CommitAttempted(),
    ]
    path = [*SUCCESSFUL_RUN, REQUEST_MERGE, *attempt * 2, *attempt[:2], FINISH]
    view = build_view(replay_events(path))
    assert (view["state"], view["turn"]) == ("turn_cap", 1)
    assert view["summary"].startswith("Not merged into main. Turn 2 of 2 ended with conflicts")


def test_late_interrupt_does_not_hide_completed_merge():
    late_event = events.RunFinished(completed_merge=events.MergeCompleted("commit", "tip"))
    interrupt = events.StopRequested(outcomes.Interrupted())
    view = build_view(replay_events([*PATH_BY_ACTION[Action.MERGE], interrupt, late_event]))
    assert (view["merged"]["commit"], view["result"]) == ("commit", "s")
