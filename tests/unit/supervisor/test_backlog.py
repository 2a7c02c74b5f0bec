"""Dependencies, reviews, the base check and usage limits, over a fake host."""

import time
from functools import partial

import pytest

from hive_subagent.api import requests
from hive_subagent.core import events, reviews
from hive_subagent.core.errors import ConflictError, InvalidInputError, NotFoundError
from hive_subagent.supervisor import base_check
from hive_subagent.supervisor.groups import GroupOperations

QUESTION = requests.NeedHelp(question="Which one?")


def wait_for(harness, **arguments):
    return harness.call(harness.supervisor.queries.wait_for_subagents, requests.Wait(**arguments))


def remove_task(harness, name, **options):
    return harness.call(harness.supervisor.remove_subagent, requests.Remove(name=name, **options))


def get_reviewer_name(harness, name):
    return reviews.get_reviewer_name(harness.store.get_subagent(name))


def give_verdict(harness, name, approved, *findings):
    output = {"approved": approved, "findings": list(findings)}
    signal = requests.GoalReached(summary="Reviewed.", output=output)
    harness.finish_turn_of(get_reviewer_name(harness, name), signal)


@pytest.mark.parametrize("auto_merge", [True, False])
def test_diamond_starts_from_its_dependencies_work_with_their_reports(harness, auto_merge):
    for name, after in {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"]}.items():
        harness.start_task(name, name, after=after, auto_merge=auto_merge)
    assert harness.get_states("abcd") == ["running", "waiting", "waiting", "waiting"]
    assert harness.supervisor.slots.acquired_count == 1
    harness.finish_turns("a", "b")
    assert harness.get_view("d")["waiting_for"] == ["c"]
    harness.finish_turn_of("c")
    assert harness.host.commits[harness.store.get_subagent("d").base_commit] >= set("abc")
    prompt = harness.host.received_prompts[-1]
    assert "claims" in prompt
    assert prompt.index("> Report of b.") < prompt.index("> Report of c.") < prompt.index("<d>")


def test_question_stalls_only_its_dependents_until_it_is_answered(harness):
    for name, after in {"a": [], "b": ["a"], "c": ["b"], "other": []}.items():
        harness.start_task(name, after=after)
    harness.finish_turn_of("a", QUESTION)
    harness.finish_turn_of("other")
    harness.stop_daemon()
    harness.start_daemon()
    views = wait_for(harness, group="night", until="idle")["settled"]
    assert [view["state"] for view in views] == ["need_help", "waiting", "waiting", "merged"]
    assert "a, which is need_help" in views[1]["summary"]
    harness.continue_task("a")
    assert wait_for(harness, names=["c"], timeout_s=0)["pending"] == ["c"]
    harness.finish_turns("a", "b", "c")
    assert harness.get_states("abc") == ["merged"] * 3


def test_invalid_dependencies_are_refused(harness):
    for name in ("unknown", "b"):
        with pytest.raises(NotFoundError, match=name):
            harness.start_task("b", after=[name])
    harness.start_task("a", auto_merge=False)
    with pytest.raises(InvalidInputError, match="worktree"):
        harness.start_task("b", after=["a"], worktree=False, auto_merge=False)


def test_removing_a_dependency_names_its_dependents(harness):
    harness.start_task("a")
    harness.start_task("b", after=["a"])
    harness.finish_turn_of("a", QUESTION)
    with pytest.raises(ConflictError, match="b will start after 'a'"):
        remove_task(harness, "a")
    assert remove_task(harness, "a", force=True)["dependents"] == ["b"]
    assert "a, which was removed" in harness.get_view("b")["summary"]
    with pytest.raises(InvalidInputError, match="itself waits"):
        harness.start_task("a", after=["b"])
    harness.start_task("a")
    harness.finish_turns("a", "b")
    assert harness.get_view("b")["state"] == "merged"


def test_interrupted_dependent_waits_again_when_continued(harness):
    harness.start_task("a")
    harness.start_task("b", after=["a"])
    harness.call(harness.supervisor.interrupt_subagents, requests.Interrupt(name="b"))
    request = requests.Continue(group="night", prompt="Go on.")
    harness.call(GroupOperations(harness.supervisor).continue_group, request)
    assert harness.get_view("b")["state"] == "waiting"
    harness.finish_turn_of("a")
    assert harness.host.received_prompts[-1].endswith("<b>\n\nGo on.")


def test_repeated_group_continue_prompts_no_other_member(harness):
    for name in "ab":
        harness.start_task(name, auto_merge=False)
    harness.finish_turn_of("a")
    harness.finish_turn_of("b", QUESTION)
    continue_group = partial(
        GroupOperations(harness.supervisor).continue_group, idempotency_key="k"
    )
    request = requests.Continue(group="night", prompt="Go on.")
    harness.call(continue_group, request)
    harness.finish_turn_of("b")
    (view,) = harness.call(continue_group, request)["subagents"]
    assert view["name"] == "b"
    assert harness.get_states("ab") == ["goal_reached"] * 2
    with pytest.raises(ConflictError, match="another request"):
        harness.call(continue_group, requests.Continue(group="night", prompt="Stop."))


@pytest.mark.parametrize("shape", ["chain", "independent"])
def test_event_count_is_proportional_to_task_count(harness, shape):
    def count_events(prefix, task_count):
        agents = []
        harness.store.add_observer(agents.append)
        names = [f"{prefix}-{index}" for index in range(task_count)]
        for index, name in enumerate(names):
            harness.start_task(name, after=names[index - 1 : index] if shape == "chain" else [])
        harness.finish_turns(*names)
        return len(agents)

    assert count_events("large", 100) <= 11 * count_events("small", 10)


def test_findings_go_to_the_author_and_the_next_round_sees_the_new_commit(harness):
    harness.start_task("a", "check.sh", review="Be strict.")
    harness.finish_turn_of("a")
    assert harness.get_view("a")["state"] == "in_review"
    assert harness.supervisor.slots.acquired_count == 1  # the reviewer's
    assert all(
        text in harness.host.received_prompts[-1] for text in ("<a>", "+patch", "Be strict.")
    )
    give_verdict(
        harness, "a", False, {"message": "Off by one.", "path": "a.py", "line": 3}, "No test."
    )
    assert "> - a.py:3: Off by one.\n> - No test." in harness.host.received_prompts[-1]
    view = harness.get_view("a")
    assert (view["turn"], view["review"]["approved"]) == (2, False)
    harness.host.work["a"].add("fix")
    harness.finish_turn_of("a")
    reviewer = harness.store.get_subagent(get_reviewer_name(harness, "a"))
    assert "fix" in harness.host.commits[reviewer.options.base]
    harness.stop_daemon()
    harness.start_daemon()
    give_verdict(harness, "a", True)
    assert harness.get_view("a")["state"] == "merged"  # the approval is consent to check.sh
    assert harness.journal.count_by_state() == {"merged": 1}


def test_approval_is_for_one_commit(harness):
    harness.start_task("a", "CHANGELOG:a", review="Be strict.")
    harness.finish_turn_of("a")
    harness.host.commit_to_main({"CHANGELOG:user"})
    give_verdict(harness, "a", True)
    harness.finish_turn_of("a")
    assert harness.get_view("a")["state"] == "in_review"


def test_review_rounds_count_against_max_turns(harness):
    harness.start_task("a", review="Be strict.", max_turns=1)
    harness.finish_turn_of("a")
    give_verdict(harness, "a", False)
    view = harness.get_view("a")
    assert (view["state"], view["result"]) == ("turn_cap", "Report of a.")
    assert view["review"]["findings"] == [{"message": "Reviewed."}]


def test_no_verdict_is_no_approval(harness):
    harness.start_task("a", review="Be strict.")
    harness.finish_turn_of("a")
    while harness.get_view("a")["state"] == "in_review":
        harness.run_in_loop(
            harness.get_process(get_reviewer_name(harness, "a")).finish_turn, "idle"
        )
    assert harness.journal.count_by_state() == {"turn_cap": 1}
    assert harness.host.main_history == ["root"]


@pytest.mark.parametrize("limit", ["max_cost_usd", "group_budget_usd"])
def test_reviewer_spends_from_its_authors_limits(harness, limit):
    view = harness.start_task("a", review="Be strict.", **{limit: 1})
    assert view.get("group_budget_usd") == (1 if limit == "group_budget_usd" else None)
    harness.finish_turn_of("a")
    process = harness.get_process(get_reviewer_name(harness, "a"))
    harness.run_in_loop(process.on_report, events.CostIncurred(2))
    harness.run_in_loop(process.on_report, events.ProcessPaused("request", after_tools=True))
    view = harness.get_view("a")
    assert (view["state"], view["cost_usd"]) == ("over_budget", 2)


def test_review_goes_on_after_a_restart(harness):
    harness.start_task("a", review="Be strict.")
    harness.finish_turn_of("a")
    harness.stop_daemon()
    harness.start_daemon()
    give_verdict(harness, "a", True)
    assert harness.get_view("a")["state"] == "merged"


def test_interrupt_ends_the_reviewer_too(harness):
    harness.start_task("a", review="Be strict.")
    harness.finish_turn_of("a")
    harness.call(harness.supervisor.interrupt_subagents, requests.Interrupt(name="a"))
    assert (harness.journal.count_by_state(), harness.host.live_processes) == (
        {"interrupted": 1},
        [],
    )


def test_reader_of_a_branch_gets_its_new_commits_when_continued(harness):
    harness.start_task("a", auto_merge=False)
    harness.finish_turn_of("a")
    harness.start_task("reader", base="hive/a", read_only=True, auto_merge=False, verify="")
    harness.finish_turn_of("reader")
    harness.host.work["a"].add("second round")
    harness.continue_task("a")
    harness.finish_turn_of("a")
    harness.continue_task("reader")
    assert "second round" in harness.host.work["reader"]
    assert "hive/a has been merged into your clone" in harness.host.received_prompts[-1]


def test_failing_base_is_checked_once_and_reported_to_the_model_and_the_view(harness, monkeypatch):
    monkeypatch.setattr(base_check, "BACKGROUND_DELAY_S", 0)
    harness.host.commit_to_main({"bad"})
    for name in "ab":
        harness.start_task(name)
        view = harness.get_view(name)
        assert (view["state"], "fails on its base" in view["notes"][0]) == ("running", True)
        assert "output of check" in harness.get_process(name).contexts[0]
    assert len(harness.host.check_runs) == 1


def test_base_check_lasts_until_no_run_waits_for_it(harness, monkeypatch):
    monkeypatch.setattr(base_check, "BACKGROUND_DELAY_S", 0)
    harness.host.blocks_checks = True
    for name in "ab":
        harness.start_task(name)
    harness.finish_turn_of("a", question := requests.NeedHelp(question="Which?"))
    assert (len(harness.host.resume_events), harness.host.running_check_count) == (1, 1)
    harness.finish_turn_of("b", question)
    assert (len(harness.host.resume_events), harness.host.running_check_count) == (1, 0)


def test_base_check_gives_way_to_another_check(harness, monkeypatch):
    monkeypatch.setattr(base_check, "BACKGROUND_DELAY_S", 0)
    harness.host.blocks_checks = True
    for name in "ab":
        harness.start_task(name, max_parallel_checks=1)
    harness.finish_turn_of("a")
    harness.run_in_loop(harness.host.resume_events.pop().set)
    assert harness.get_view("a")["state"] == "merged"
    assert harness.host.max_running_check_count == 1


def test_usage_limit_pauses_its_account_and_uses_no_run_time(harness):
    harness.start_task("a", timeout_s=40)
    limit = events.ErrorOccurred("rate_limit", "limit", True, reset_at=time.time() + 7 * 86_400)
    harness.run_in_loop(harness.get_process("a").on_report, limit)
    harness.start_task("b")
    harness.start_task("c", env={"ANTHROPIC_API_KEY": "another"})
    harness.stop_daemon()
    harness.start_daemon()
    assert harness.get_states("abc") == ["backing_off", "queued", "running"]
    assert "usage limit resets" in harness.get_view("b")["summary"]
    assert not harness.store.get_subagent("a").run.counts_toward_timeout
    harness.continue_task("a")
    assert harness.get_states("ab") == ["running", "running"]
