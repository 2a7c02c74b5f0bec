"""Cost limits. Every scripted reply costs the same, so cost is proportional to request count."""

import time

import pytest

from hive_subagent.testing import Say, Stall, bash, goal_reached, need_help, wait_until
from tests.oauth_server import OAuthServer

NOOP_CALL = bash("true")
PLAN_WINDOW = {
    "status": "allowed",
    "representative-claim": "five_hour",
    "reset": str(int(time.time()) + 3600),
}
EXTRA_USAGE = PLAN_WINDOW | {"status": "rejected", "overage-status": "allowed"}


@pytest.fixture
def log_in(rig):
    """A function that stores credentials for `plan`, and returns the `env` that uses them."""
    with OAuthServer(rig, delay_s=0) as server:

        def store_credentials(plan):
            server.write_credentials(subscription_type=plan)
            return server.env

        yield store_credentials


def set_rate_limit_headers(api, headers):
    prefix = "anthropic-ratelimit-unified-"
    api.response_headers = {prefix + name: value for name, value in headers.items()}


def get_daily_cost(daemon):
    return daemon.send_request("GET", "/api/totals").json()["daily"]["cost_usd"]


def measure_reply_cost(daemon, **options):
    return daemon.run_subagent("baseline", **options)["cost_usd"]


def test_limits_persist_across_runs_that_reuse_the_warm_process(daemon):
    reply_cost = measure_reply_cost(daemon)
    limits = {"max_cost_usd": 2.5 * reply_cost, "timeout_s": 500}
    assert daemon.run_subagent("a", need_help("?"), **limits)["state"] == "need_help"
    warm_processes = set(daemon.list_claude_processes())
    script = daemon.add_script("go", stall := Stall(NOOP_CALL), then=NOOP_CALL)
    daemon.call("continue", name="a", prompt="<go>")
    wait_until(stall.reached.is_set)
    assert set(daemon.list_claude_processes()) == warm_processes
    stall.release()
    assert daemon.wait_until_settled("a")["state"] == "over_budget"
    assert len(script.requests) == 3
    assert limits.items() <= daemon.get_status("a", detail="full")["options"].items()


def test_max_cost_usd_can_change_during_a_run(daemon):
    reply_cost = measure_reply_cost(daemon)
    daemon.start_subagent(
        "a", stall := Stall(NOOP_CALL), then=NOOP_CALL, max_cost_usd=1.5 * reply_cost
    )
    wait_until(stall.reached.is_set)
    daemon.call("continue", name="a", prompt="Spend more.", max_cost_usd=4.5 * reply_cost)
    stall.release()
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["cost_usd"]) == ("over_budget", pytest.approx(5 * reply_cost))


def test_goal_reached_in_the_request_that_exceeds_the_limit_is_kept(daemon):
    view = daemon.run_subagent(
        "a", goal_reached("Did it."), goal="g", verify="true", max_cost_usd=1e-4
    )
    assert (view["state"], view["verified"], daemon.api.reply_count) == ("goal_reached", True, 1)


def test_truncated_reply_is_not_retried_over_the_limit(daemon):
    daemon.start_subagent("a", Say("half", "max_tokens"), then=Stall(), max_cost_usd=1e-4)
    assert daemon.wait_until_settled("a")["state"] == "over_budget"


def test_group_budget_applies_across_members_removals_and_restarts(daemon):
    reply_cost, names = measure_reply_cost(daemon), ["a", "b", "c"]
    for name in names:
        daemon.start_subagent(
            name, then=NOOP_CALL, group="night", group_budget_usd=9.5 * reply_cost
        )
    views = daemon.call("wait", group="night", until="all")["settled"]
    expected = [(name, "over_budget") for name in names]
    assert [(view["name"], view["state"]) for view in views] == expected
    assert "the group night has spent its group_budget_usd" in views[0]["summary"]
    spent_usd = daemon.call("status", group="night")["cost_usd"]
    assert 10 <= round(spent_usd / reply_cost) == daemon.api.reply_count - 1 <= 9 + len(names)

    for name in names:
        daemon.call("remove", name=name)
    daemon.kill_daemon()
    daemon.serve()
    script = daemon.start_subagent("d", group="night")
    assert (daemon.wait_until_settled("d")["state"], script.requests) == ("over_budget", [])
    assert daemon.call("status", group="night")["budget_left_usd"] == 0
    (total,) = daemon.send_request("GET", "/api/totals").json()["groups"]
    assert (total["subagents"], total["cost_usd"]) == (1, pytest.approx(spent_usd))
    assert 'hive_group_cost_usd{group="night"}' in daemon.send_request("GET", "/metrics").text

    assert daemon.continue_subagent("d", "more", group_budget_usd=50)["state"] == "done"
    assert "<d>" in daemon.api.requests[-1].text


def test_daily_limit_applies_only_to_token_billed_usage(rig, log_in):
    daemon = rig.serve(sandbox="external", max_daily_usd=0.02)
    view = daemon.run_subagent("a", then=NOOP_CALL)
    assert "max_daily_usd of $0.02" in view["summary"]
    assert view["cost_usd"] * (1 - 1 / daemon.api.reply_count) < 0.02 <= view["cost_usd"]
    daemon.call("remove", name="a")
    daemon.stop_daemon()
    script = daemon.serve().start_subagent("b")
    assert (daemon.wait_until_settled("b")["state"], script.requests) == ("over_budget", [])
    assert daemon.run_subagent("subscriber", NOOP_CALL, env=log_in("max"))["state"] == "done"

    daemon.stop_daemon()
    assert daemon.serve(max_daily_usd=1).continue_subagent("b", "again")["state"] == "done"
    assert daemon.api.requests[-1].text.count("<b>") == 1


@pytest.mark.parametrize(
    ("plan", "headers", "expected_billing"),
    [
        ("max", EXTRA_USAGE, "login (extra usage)"),
        ("enterprise", {}, "login (no flat rate confirmed)"),
    ],
)
def test_daily_limit_stops_a_login_that_is_not_flat_rate(
    rig, log_in, plan, headers, expected_billing
):
    daemon = rig.serve(sandbox="external", max_daily_usd=0.01)
    set_rate_limit_headers(rig.api, headers)
    view = daemon.run_subagent("a", then=NOOP_CALL, env=log_in(plan))
    assert "max_daily_usd of $0.01" in view["summary"]
    assert view["cost_usd"] * (1 - 1 / rig.api.reply_count) < 0.01
    assert get_daily_cost(daemon) == pytest.approx(view["cost_usd"])
    assert daemon.get_status("a", detail="full")["billing"] == expected_billing


def test_only_requests_on_extra_usage_count_for_a_flat_rate_seat(daemon, log_in):
    def with_headers(headers, step):
        return lambda _: set_rate_limit_headers(daemon.api, headers) or step

    steps = (
        with_headers(PLAN_WINDOW, NOOP_CALL),
        with_headers(EXTRA_USAGE, NOOP_CALL),
        with_headers(PLAN_WINDOW, Say("ok")),
    )
    view = daemon.run_subagent("a", *steps, env=log_in("enterprise"))
    assert get_daily_cost(daemon) == pytest.approx(view["cost_usd"] / 3)


def test_estimated_cost_is_flagged_after_a_forced_interrupt(daemon):
    assert "cost_basis" not in daemon.run_subagent("priced")
    daemon.start_subagent("a", NOOP_CALL, stall := Stall(), model="unpriced-model")
    assert stall.reached.wait(30)
    view = daemon.call("interrupt", name="a", force=True)
    assert view["cost_basis"] == "unknown"
    output = daemon.run_cli("status", "a").stdout
    assert "~$0.01" in output
    assert "cost_usd is a guess" in output


def test_forced_interrupt_keeps_the_cost_of_a_subscription_run(daemon, log_in):
    reply_cost = measure_reply_cost(daemon, env=(env := log_in("max")))
    daemon.start_subagent("a", NOOP_CALL, bash("sleep 6031"), env=env)
    wait_until(lambda: daemon.get_status("a")["cost_usd"] == pytest.approx(2 * reply_cost))
    view = daemon.call("interrupt", name="a", force=True)
    assert view["cost_usd"] == pytest.approx(2 * reply_cost)
    assert daemon.get_status("a", detail="full")["billing"] == "login"


def test_status_and_interrupt_apply_to_a_whole_group(rig):
    daemon = rig.serve(sandbox="external", max_running=1)
    for name in "ab":
        daemon.start_subagent(name, Stall(), group="g", prompt=f"\n  Fix <{name}>.\nIn detail: ...")
    daemon.start_subagent("other")
    views = daemon.call("status", group="g")["subagents"]
    assert {(view["task"], view["group"], view["project"]) for view in views} == {
        (f"Fix <{name}>.", "g", str(daemon.folder)) for name in "ab"
    }
    stopped_views = daemon.call("interrupt", group="g")["settled"]
    assert [view["state"] for view in stopped_views] == ["interrupted"] * 2
    assert daemon.wait_until_settled("other")["state"] == "done"
    assert daemon.expect_tool_error("wait", group="none").startswith("not_found")
    error = daemon.expect_tool_error("continue", name="other", prompt="p", group_budget_usd=1)
    assert "in no group" in error


def test_name_conflict_with_another_project_does_not_suggest_continue(daemon):
    daemon.run_subagent("tests")
    (other_directory := daemon.root / "other").mkdir()
    error = daemon.expect_tool_error("start", name="tests", prompt="p", dir=daemon.folder)
    assert "Continue it" in error
    error = daemon.expect_tool_error("start", name="tests", prompt="p", dir=other_directory)
    assert "ontinue" not in error
    assert f"another project, {daemon.folder}. Start as 'tests-2'" in error
