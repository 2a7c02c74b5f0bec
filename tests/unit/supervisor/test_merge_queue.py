"""The merge queue's decisions, over a fake repository."""

import math
import random

import pytest

from hive_subagent.api import requests
from hive_subagent.core.validation import Request
from hive_subagent.supervisor.groups import GroupOperations
from hive_subagent.supervisor.merge_queue import queue, registry
from tests.unit.supervisor.fake_repository import passes_default_check


def prepare_branches(harness, changes_by_name, **options):
    """Run a subagent for each name, and leave its work unmerged and unchecked."""
    for name, changes in changes_by_name.items():
        harness.start_task(name, *changes, auto_merge=False, **options)
        harness.finish_turn_of(name)


def merge_branches(harness, names, **options):
    return harness.call(
        harness.supervisor.submissions.merge_subagents, requests.Merge(names=names, **options)
    )


def list_queue_steps(harness):
    response = harness.call(harness.supervisor.merge_queues.get_queues, Request())
    return [
        (entry["name"], entry["step"]) for queue in response["queues"] for entry in queue["entries"]
    ]


def finish_checks(harness):
    harness.host.blocks_checks = False
    harness.resume_all_steps()


def assert_main_was_always_green(harness):
    host = harness.host
    checked_changes = [changes for _, changes in host.check_runs]
    for commit in host.main_history[1:]:
        assert passes_default_check(host.commits[commit])
        assert host.commits[commit] in checked_changes


def test_checks_run_at_once_and_candidates_land_in_order(harness):
    prepare_branches(harness, dict.fromkeys("abcde", ()), max_parallel_checks=3)
    harness.host.blocks_checks = True
    merge_branches(harness, list("abcde"))
    assert harness.host.running_check_count == 3
    assert harness.supervisor.slots.acquired_count == 0
    harness.run_in_loop(harness.host.resume_events.pop(1).set)
    assert list_queue_steps(harness)[:2] == [("a", "checking"), ("b", "checked")]
    assert harness.host.main_history == ["root"]
    finish_checks(harness)
    commits = [harness.get_view(name)["merged"]["commit"] for name in "abcde"]
    assert harness.host.main_history[1:] == commits
    assert (len(harness.host.check_runs), harness.host.max_running_check_count) == (5, 3)
    assert_main_was_always_green(harness)


def test_local_ports_limit_checks_to_one(harness):
    prepare_branches(harness, dict.fromkeys("abc", ()), local_ports=[5432])
    harness.host.blocks_checks = True
    merge_branches(harness, list("abc"))
    finish_checks(harness)
    assert harness.host.max_running_check_count == 1


def test_failure_restarts_only_those_behind_it(harness):
    prepare_branches(harness, {"a": ["a"], "b": ["bad"], "c": ["c"]}, max_parallel_checks=3)
    harness.host.blocks_checks = True
    merge_branches(harness, list("abc"))
    finish_checks(harness)
    assert harness.get_states("abc") == ["merged", "running", "merged"]
    assert "output of check" in harness.host.received_prompts[-1]
    harness.host.work["b"].remove("bad")
    harness.finish_turn_of("b")
    assert harness.get_view("b")["state"] == "merged"
    assert_main_was_always_green(harness)


def test_batch_is_checked_once_and_lands_as_one_commit(harness):
    prepare_branches(harness, dict.fromkeys("abcdef", ()))
    merge_branches(harness, list("abcdef"), batch_size=12)
    assert harness.get_states("abcdef") == ["merged"] * 6
    assert (len(harness.host.main_history), len(harness.host.check_runs)) == (2, 1)


@pytest.fixture
def unlimited_batch_delay(monkeypatch):
    monkeypatch.setattr(queue, "BATCH_DELAY_S", math.inf)


@pytest.mark.usefixtures("unlimited_batch_delay")
def test_incomplete_batch_waits_for_running_tasks_that_could_join_it(harness):
    for name in "abc":
        harness.start_task(name, batch_size=12)
    harness.start_task("dependent", batch_size=12, after=["c"])
    harness.start_task("unbatched")
    harness.finish_turns("a", "b")
    assert not harness.host.check_runs
    harness.finish_turn_of("c", requests.NeedHelp(question="Which?"))
    assert harness.get_states("ab") == ["merged"] * 2
    assert (len(harness.host.main_history), len(harness.host.check_runs)) == (2, 1)


def test_incomplete_batch_starts_after_the_delay(harness, monkeypatch):
    monkeypatch.setattr(queue, "BATCH_DELAY_S", 0.01)
    for name in "ab":
        harness.start_task(name, batch_size=12)
    harness.finish_turn_of("a")
    while harness.get_view("a")["state"] != "merged":
        harness.run_until_idle()
    assert harness.get_view("b")["state"] == "running"


@pytest.mark.parametrize("bad_index", [0, 5, 11])
def test_failing_batch_is_bisected_and_the_innocent_land(harness, bad_index):
    names = [f"task-{index}" for index in range(12)]
    bad_name = names[bad_index]
    prepare_branches(harness, {name: ["bad"] if name == bad_name else [] for name in names})
    merge_branches(harness, names, batch_size=12)
    assert harness.get_states(names) == [
        "running" if name == bad_name else "merged" for name in names
    ]
    assert len(harness.host.main_history) <= 6
    assert_main_was_always_green(harness)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_flake_is_retried_without_a_turn_and_reported(harness, batch_size):
    prepare_branches(harness, {"a": [], "b": []}, max_parallel_checks=1)
    results = iter([False])
    harness.host.checks["check"] = lambda _: next(results, True)
    prompt_count = len(harness.host.received_prompts)
    merge_branches(harness, ["a", "b"], batch_size=batch_size)
    assert harness.get_states("ab") == ["merged"] * 2
    assert len(harness.host.received_prompts) == prompt_count
    assert [harness.get_view(name).get("flaky_checks") for name in "ab"].count(["check"]) == 1


def test_red_target_spends_no_turn_unless_a_branch_makes_it_green(harness):
    harness.host.checks["check"] = lambda changes: "red" not in changes or "fix" in changes
    prepare_branches(harness, {"a": [], "b": ["fix"]})
    harness.host.commit_to_main({"red"})
    prompt_count = len(harness.host.received_prompts)
    merge_branches(harness, ["a", "b"])
    view = harness.get_view("a")
    assert (view["state"], view["cause"]) == ("failed", "target")
    assert "main fails `check` by itself" in view["summary"]
    assert harness.get_view("b")["state"] == "merged"
    assert len(harness.host.received_prompts) == prompt_count


def test_target_is_not_blamed_for_a_check_that_needs_the_branch(harness):
    harness.host.checks["has a"] = lambda changes: "a" in changes and "other" not in changes
    prepare_branches(harness, {"a": ["a"]}, verify="has a")
    harness.host.commit_to_main({"other"})
    merge_branches(harness, ["a"])
    assert harness.get_view("a")["state"] == "running"


@pytest.mark.parametrize("weaker_verify", ["", "weak"])
@pytest.mark.parametrize(
    "order", ["one call", "batch", "two calls", "after removal", "started later"]
)
def test_candidate_must_pass_the_checks_of_the_work_that_it_joins(harness, order, weaker_verify):
    harness.host.checks["weak"] = lambda _: True
    prepare_branches(harness, {"a": []})
    if order == "started later":
        merge_branches(harness, ["a"])
    prepare_branches(harness, {"b": ["bad"]}, verify=weaker_verify)
    if order in ("two calls", "after removal"):
        merge_branches(harness, ["a"])
    if order == "after removal":
        harness.call(harness.supervisor.remove_subagent, requests.Remove(name="a"))
    names = ["a", "b"] if order in ("one call", "batch") else ["b"]
    merge_branches(harness, names, batch_size=2 if order == "batch" else 1)
    assert harness.get_view("b")["state"] == "running"
    assert "`check` exited 1" in harness.host.received_prompts[-1]
    assert_main_was_always_green(harness)


def test_output_of_a_joined_check_with_secrets_is_withheld(harness):
    prepare_branches(harness, {"a": []}, env={"TOKEN": "secret"})
    prepare_branches(harness, {"b": ["bad"]}, verify="")
    merge_branches(harness, ["a", "b"])
    assert "withheld" in harness.host.received_prompts[-1]
    assert "output of check" not in harness.host.received_prompts[-1]


def test_obsolete_joined_check_blocks_nothing_and_goes_with_its_subagent(harness):
    harness.host.checks["old"] = lambda changes: "rename" not in changes
    prepare_branches(harness, {"a": []}, verify="old")
    merge_branches(harness, ["a"])
    harness.host.commit_to_main(harness.host.main_changes | {"rename"})
    harness.start_task("b")
    harness.finish_turn_of("b")
    view = harness.get_view("b")
    assert (view["state"], "remove a" in view["notes"][0]) == ("merged", True)
    harness.call(harness.supervisor.remove_subagent, requests.Remove(name="a"))
    target = harness.store.get_subagent("b").merge_target
    assert [check.owner for check in harness.journal.landed_checks.list_checks(target, 0)] == ["b"]


def test_conflicting_branches_are_handed_back_in_turn(harness):
    changes = {name: [f"CHANGELOG:{name}"] for name in "abcd"}
    prepare_branches(harness, changes | {"e": []})
    harness.host.received_prompts.clear()
    merge_branches(harness, list("abcde"))
    assert harness.get_states("abcde") == ["merged", "running", "queued", "queued", "merged"]
    assert "b has to land first" in harness.get_view("c")["summary"]
    harness.finish_turns("b", "c", "d")
    assert harness.get_states("abcde") == ["merged"] * 5
    assert len(harness.host.received_prompts) == 3


def test_merge_that_asks_a_question_holds_up_no_other(harness):
    prepare_branches(harness, {name: [f"CHANGELOG:{name}"] for name in "abc"})
    merge_branches(harness, list("abc"))
    harness.finish_turn_of("b", requests.NeedHelp(question="Which entry goes first?"))
    harness.finish_turn_of("c")
    assert harness.get_states("abc") == ["merged", "need_help", "merged"]


def test_merge_keeps_the_times_and_result_of_the_work(harness):
    prepare_branches(harness, {"a": []})
    before = harness.get_view("a")
    merge_branches(harness, ["a"])
    after = harness.get_view("a")
    for field in ("started_at", "ended_at", "turn", "result"):
        assert after[field] == before[field]
    assert after["merged"]["at"] >= after["ended_at"]


def test_auto_merge_checks_only_the_merged_commit(harness):
    harness.start_task("a")
    harness.finish_turn_of("a")
    view = harness.get_view("a")
    assert (view["state"], view["verified"], view["result"]) == ("merged", True, "Report of a.")
    assert (len(harness.host.check_runs), harness.host.command_count) == (1, 0)


def test_auto_merge_lands_once_the_users_files_are_out_of_the_way(harness, monkeypatch):
    monkeypatch.setattr(registry, "CHECKOUT_POLL_S", 0.001)
    harness.host.is_checkout_dirty = True
    harness.start_task("a")
    harness.finish_turn_of("a")
    (view,) = harness.call(
        harness.supervisor.queries.wait_for_subagents, requests.Wait(group="night")
    )["settled"]
    assert (view["state"], view["stalled"], "notes.txt" in view["summary"]) == (
        "queued",
        True,
        True,
    )
    harness.host.is_checkout_dirty = False
    wait_until_ended = harness.supervisor.queries.wait_until(
        ["a"], lambda agents: not agents[0].run.is_live, 60
    )
    assert harness.loop.run_until_complete(wait_until_ended)[0].run.state == "merged"


def test_auto_merge_needs_consent_for_a_changed_check(harness):
    harness.start_task("a", "check.sh")
    harness.start_task("b", "check.sh", allow=["check_changes"])
    harness.finish_turn_of("a")
    view = harness.get_view("a")
    assert (view["state"], view["missing_consent"]) == ("failed", "check_changes")
    harness.finish_turn_of("b")
    assert harness.get_view("b")["state"] == "merged"


def test_target_that_moves_during_a_check_is_merged_again(harness):
    harness.host.blocks_checks = True
    harness.start_task("a")
    harness.finish_turn_of("a")
    harness.host.commit_to_main({"user"})
    finish_checks(harness)
    assert harness.get_view("a")["state"] == "merged"
    assert harness.host.check_runs[-1][1] == harness.host.main_changes > {"user"}


def test_group_operations_apply_to_the_members_that_they_can(harness):
    groups = GroupOperations(harness.supervisor)
    prepare_branches(harness, {"a": []})
    harness.start_task("b", auto_merge=False)
    harness.finish_turn_of("b", requests.NeedHelp(question="Which?"))
    response = harness.call(groups.merge_group, requests.Merge(group="night", wait_s=60))
    assert [view["state"] for view in response["settled"]] == ["merged", "need_help"]
    response = harness.call(groups.continue_group, requests.Continue(group="night", prompt="Any."))
    assert [view["name"] for view in response["subagents"]] == ["b"]
    response = harness.call(groups.remove_group, requests.Remove(group="night"))
    assert (response["removed"], list(response["kept"])) == (["a"], ["b"])


@pytest.mark.parametrize("seed", range(25))
def test_no_good_branch_is_dropped_whatever_the_order_of_steps_and_restarts(harness, seed):
    rng, host = random.Random(seed), harness.host
    names = [f"task-{index}" for index in range(8)]
    options = {"batch_size": rng.choice([1, 3, 8]), "max_parallel_checks": rng.randint(1, 4)}
    for name in names:
        change = rng.choice(["good", "good", f"CHANGELOG:{name}", f"bad-{name}"])
        harness.start_task(name, change, max_turns=9, **options)
    good_names = [name for name in names if passes_default_check(host.work[name])]
    host.blocks_steps = True
    for step_index in range(5_000):
        busy_names = [item.name for item in host.live_processes if item.is_in_turn]
        if step_index in (30, 60) and rng.random() < 0.7:
            harness.stop_daemon()
            harness.start_daemon()
            host.blocks_steps = True
        elif host.resume_events and (rng.random() < 0.8 or not busy_names):
            harness.run_in_loop(host.resume_events.pop(rng.randrange(len(host.resume_events))).set)
        elif busy_names:
            harness.finish_turn_of(rng.choice(busy_names))
        else:
            break
    assert harness.get_states(names) == [
        "merged" if name in good_names else "turn_cap" for name in names
    ]
    assert host.max_running_check_count <= options["max_parallel_checks"]
    assert_main_was_always_green(harness)
