"""The lifecycle of a subagent: its prompt, the goal loop, signals and follow-ups."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_subagent.testing import (
    Call,
    Say,
    Stall,
    bash,
    goal_reached,
    need_help,
    wait_until,
    write_file,
)

SIGNAL_TOOLS = {"mcp__hive__goal_reached", "mcp__hive__need_help"}


def test_start_with_wait_returns_outcome(daemon):
    daemon.add_script("a", Say("Four."))
    view = daemon.call("start", name="a", prompt="<a> 2+2?", dir=daemon.folder, wait_s=60)
    assert (view["state"], view["result"], view["turn"]) == ("done", "Four.", 1)
    assert view["cost_usd"] > 0
    assert view["started_at"] < view["ended_at"]
    assert daemon.get_transcript_path(view).exists()
    assert None not in view.values()
    assert daemon.wait_until_settled("a") == view


def test_start_returns_immediately_by_default(daemon):
    daemon.add_script("a", stall := Stall())
    view = daemon.call("start", name="a", prompt="<a>", dir=daemon.folder, goal="g")
    assert view["state"] == "running"
    assert "Turn 1 of 5" in view["summary"]
    assert daemon.call("wait", names=["a"], timeout_s=0) == {"settled": [], "pending": ["a"]}
    stall.release()


def test_prompts_reach_model_verbatim(daemon):
    (daemon.folder / "secret.txt").write_text("pulled in")
    prompts = [
        "/clear the cache",
        "- fix it",
        "--version",
        "see @secret.txt",
        "é\0 " * 100_000 + ".",
    ]
    for index, prompt in enumerate(prompts):
        view = daemon.call("start", name=f"p{index}", prompt=prompt, dir=daemon.folder, wait_s=60)
        assert (view["state"], view["result"]) == ("done", "ok")
        assert prompt in daemon.api.requests[-1].prompts
        assert "pulled in" not in daemon.api.requests[-1].text


def test_goal_is_restated_until_turn_cap(daemon):
    script = daemon.start_subagent("a", goal="all green", max_turns=3)
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["turn"], view["max_turns"]) == ("turn_cap", 3, 3)
    assert "Turn 3 of 3" in view["summary"]
    assert [request.text.count("all green") for request in script.requests] == [1, 2, 3]


def test_continue_keeps_unmet_goal_and_clears_met_goal(daemon):
    assert daemon.run_subagent("a", goal="g", max_turns=2)["state"] == "turn_cap"
    view = daemon.continue_subagent("a", "again", Say("not yet"), goal_reached("met"))
    assert (view["state"], view["turn"], view["result"]) == ("goal_reached", 2, "met")
    assert daemon.continue_subagent("a", "thanks")["state"] == "done"
    assert daemon.continue_subagent("a", "new", goal="h", max_turns=1)["state"] == "turn_cap"
    assert daemon.continue_subagent("a", "cleared", goal="")["state"] == "done"
    runs = daemon.get_status("a", detail="full")["runs"]
    expected_states = ["turn_cap", "goal_reached", "done", "turn_cap", "done"]
    assert [run["state"] for run in runs] == expected_states


def test_question_overrides_reported_success_and_continue_answers_it(daemon):
    view = daemon.run_subagent("a", [need_help("Which port?"), goal_reached("done")], goal="g")
    assert (view["state"], view["question"]) == ("need_help", "Which port?")
    assert "Turn" not in view["summary"]
    view = daemon.continue_subagent("a", "8080", goal_reached("on 8080"))
    assert (view["state"], view["result"]) == ("goal_reached", "on 8080")
    assert "question" not in view
    assert "<a>" in daemon.api.requests[-1].prompts


def test_ask_user_question_becomes_need_help(daemon):
    options = [{"label": label, "description": label} for label in ("tabs", "spaces")]
    question = {"question": "Indent?", "header": "Style", "multiSelect": False, "options": options}
    view = daemon.run_subagent("a", Call("AskUserQuestion", {"questions": [question]}))
    assert (view["state"], view["question"]) == ("need_help", "Indent? (tabs / spaces)")
    assert "denied" not in view


def test_message_joins_live_run(daemon):
    script = daemon.start_subagent("a", stall := Stall(bash("true")), Say("both done"))
    assert stall.reached.wait(30)
    assert daemon.call("continue", name="a", prompt="and the docs")["state"] == "running"
    stall.release()
    assert daemon.wait_until_settled("a")["state"] == "done"
    assert "and the docs" in script.requests[-1].text
    assert len(daemon.get_status("a", detail="full")["runs"]) == 1


@pytest.mark.parametrize("is_signal_first", [True, False])
def test_message_invalidates_success_reported_before_delivery(daemon, is_signal_first):
    report = goal_reached("too early")
    steps = [report, stall := Stall()] if is_signal_first else [stall := Stall(report)]
    daemon.start_subagent("a", *steps, goal="g", max_turns=1)
    assert stall.reached.wait(30)
    daemon.call("continue", name="a", prompt="one more thing")
    stall.release()
    assert daemon.wait_until_settled("a")["state"] == "turn_cap"
    assert "one more thing" in daemon.api.requests[-1].text


def test_concurrent_continues_reach_one_process(rig):
    daemon = rig.serve(sandbox="external", linger_s=0)
    daemon.run_subagent("a")
    for round_index in range(3):
        prompts = [f"message {round_index}.{index}" for index in range(3)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda prompt: daemon.call("continue", name="a", prompt=prompt), prompts))
        assert len(daemon.list_claude_processes()) <= 1
        assert daemon.wait_until_settled("a")["state"] == "done"
        assert [daemon.api.requests[-1].text.count(prompt) for prompt in prompts] == [1, 1, 1]


def test_process_is_reused_across_turns_and_runs(daemon):
    daemon.run_subagent("a", goal="g", max_turns=2)
    (process,) = daemon.list_claude_processes()
    daemon.continue_subagent("a", "more", goal_reached("met"))
    assert daemon.list_claude_processes() == [process]


def test_session_resumes_with_context_after_process_exit(rig):
    daemon = rig.serve(sandbox="external", linger_s=0.1)
    first_view = daemon.run_subagent("a", Say("The word is heron."))
    wait_until(lambda: not daemon.list_subagent_processes())
    view = daemon.continue_subagent("a", "which word?", goal_reached("heron"))
    assert (view["state"], view["session_id"]) == ("goal_reached", first_view["session_id"])
    assert "heron." in str(daemon.api.requests[-1].body["messages"])


def test_nested_agent_cannot_signal(daemon):
    nested_script = daemon.add_script("nested", goal_reached("from below"))
    agent_call = Call(
        "Agent", {"description": "d", "prompt": "<nested>", "run_in_background": False}
    )
    assert daemon.run_subagent("a", agent_call, goal="g", max_turns=1)["state"] == "turn_cap"
    assert "Only the main agent" in nested_script.requests[1].results[-1]


@pytest.mark.parametrize("mode", ["acceptEdits", "default", "manual", "plan", "dontAsk", "auto"])
def test_signals_work_in_every_permission_mode(daemon, mode):
    script = daemon.start_subagent("a", goal_reached("fine"), permission_mode=mode)
    assert daemon.wait_until_settled("a")["state"] == "goal_reached"
    assert {
        tool for tool in script.requests[0].tool_names if tool.startswith("mcp__")
    } == SIGNAL_TOOLS


def test_messaging_and_scheduling_tools_are_unavailable(daemon):
    search_call = Call("ToolSearch", {"query": "select:SendMessage,CronCreate,EnterWorktree"})
    script = daemon.start_subagent("a", search_call)
    daemon.wait_until_settled("a")
    assert not {"ListAgents", "SendMessage", "ScheduleWakeup"} & set(script.requests[0].tool_names)
    assert "No matching" in script.requests[1].results[0]


def test_options_reach_claude(daemon):
    (daemon.folder / "CLAUDE.md").write_text("House rule 17.")
    options = {"model": "claude-sonnet-4-6", "effort": "low", "instructions": "Speak like a heron."}
    script = daemon.start_subagent(
        "a", bash("echo $COLOUR"), env={"COLOUR": "ochre"}, disallowed_tools=["Write"], **options
    )
    daemon.wait_until_settled("a")
    first_request, second_request = script.requests
    assert first_request.body["model"] == "claude-sonnet-4-6"
    assert first_request.body["output_config"]["effort"] == "low"
    assert "Speak like a heron." in first_request.system_prompt
    assert len(first_request.system_prompt) > 2000  # Claude Code's own prompt is still there
    assert "House rule 17." in first_request.text
    assert "Write" not in first_request.tool_names
    assert second_request.results[0].startswith("ochre")
    full_view = daemon.get_status("a", detail="full")
    assert full_view["options"]["env"] == ["COLOUR"]
    assert "ochre" not in str(full_view)
    assert full_view["billing"] == "API key (ANTHROPIC_API_KEY)"


def test_long_answer_is_truncated_in_view_and_complete_in_log(daemon):
    answer = "".join(f"{index:09} " for index in range(300_000)) + "end"
    view = daemon.run_subagent("a", Say(answer))
    assert (view["state"], view["result"], view["truncated"]) == ("done", answer[:4000], True)
    assert daemon.get_status("a", detail="full")["answer"] == answer[:40_000]
    text_entries = [entry for entry in daemon.read_log("a") if entry["kind"] == "text"]
    assert "".join(entry["text"] for entry in text_entries) == answer
    assert len(str(daemon.call("log", name="a"))) < 60_000


def test_lone_surrogate_in_answer_is_replaced(daemon):
    view = daemon.run_subagent("a", Say("broken \ud83d, whole \U0001f41d, literal \\ud83d"))
    assert view["result"] == "broken \ufffd, whole \U0001f41d, literal \\ud83d"


def test_log_paginates_in_both_directions(daemon):
    daemon.run_subagent("a", write_file(daemon.folder / "f", "x"), Say("Written."))
    entries = daemon.read_log("a")
    kinds = [entry["kind"] for entry in entries if entry["kind"] != "state"]
    assert kinds == ["prompt", "tool", "result", "text"]
    page, newer_entries = daemon.call("log", name="a", limit=2), []
    assert page["cursor"] == entries[-1]["seq"]
    while "older" in page:
        newer_entries = page["entries"] + newer_entries
        page = daemon.call("log", name="a", limit=2, cursor=page["older"])
    assert page["entries"] + newer_entries == entries


def test_output_is_validated_and_can_be_corrected(daemon):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    steps = goal_reached("none"), goal_reached("bad", output={"n": "x"}), Say("hm")
    script = daemon.start_subagent(
        "a", *steps, goal_reached("good", output={"n": 3}), output_schema=schema
    )
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["output"], view["turn"]) == ("goal_reached", {"n": 3}, 2)
    assert '"required": ["n"]' in script.requests[0].text
    assert "invalid: output does not fit at $.n" in script.requests[2].results[-1]


def test_missing_or_too_deep_output_is_rejected(daemon):
    deep_output = json.loads("[" * 150 + "]" * 150)
    steps = goal_reached("none"), goal_reached("deep", output=deep_output)
    view = daemon.run_subagent("a", *steps, output_schema={"required": ["n"]}, max_turns=1)
    assert view["state"] == "turn_cap"
    missing_error, depth_error = daemon.api.requests[-1].results
    assert "output is missing" in missing_error
    assert "levels deep" in depth_error


def test_false_is_valid_output(daemon):
    view = daemon.run_subagent(
        "a", goal_reached("no", output=False), output_schema={"type": "boolean"}
    )
    assert view["output"] is False
