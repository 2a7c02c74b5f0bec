"""The parent can read a subagent's complete reports and questions, and the log is accurate."""

import json

import pytest

from hive_subagent.testing import Call, Say, Stall, bash, goal_reached, need_help, write_file

FINDINGS = "Line 40 of login.py builds its SQL from the request."


def read_tool_inputs(daemon, name):
    """Return the input of each tool call in the log of `name`, joining split entries."""
    tool_inputs, text = [], ""
    for entry in daemon.read_log(name):
        if entry["kind"] == "tool":
            text += entry["text"]
            if not entry.get("continues"):
                tool_inputs.append(json.loads(text))
                text = ""
    return tool_inputs


def test_answer_split_by_token_limit_is_complete(daemon):
    steps = Call("Bash", {"command": "true"}, say="Looking."), Say("One hal", "max_tokens")
    view = daemon.run_subagent("a", *steps, Say("f, and the other."))
    assert view["result"] == "One half, and the other."


@pytest.mark.parametrize(
    "steps",
    [
        [goal_reached("See the rest."), Say(FINDINGS)],
        [Call("mcp__hive__goal_reached", {"summary": "See the rest."}, say=FINDINGS), Say("ok")],
    ],
    ids=["after", "before"],
)
def test_result_includes_text_adjacent_to_report(daemon, steps):
    assert daemon.run_subagent("a", *steps)["result"].startswith(f"See the rest.\n\n{FINDINGS}")


def test_long_report_and_question_are_readable_in_full(daemon):
    report = "".join(f"Finding {number}. " for number in range(2000))
    question = "".join(
        f"Is line {number} right, or should it be another?\n" for number in range(120)
    )
    assert daemon.run_subagent("a", need_help(question))["question"] == question
    assert daemon.continue_subagent("a", "yes", goal_reached(report))["truncated"]
    assert daemon.get_status("a", detail="full")["result"] == report
    assert read_tool_inputs(daemon, "a") == [{"question": question}, {"summary": report}]


def test_ask_user_question_is_logged_as_question(daemon):
    options = [{"label": label, "description": label} for label in ("tabs", "spaces")]
    question = {"question": "Indent?", "header": "Style", "multiSelect": False, "options": options}
    daemon.run_subagent("a", Call("AskUserQuestion", {"questions": [question]}))
    assert read_tool_inputs(daemon, "a") == [{"question": "Indent? (tabs / spaces)"}]
    assert not any(entry.get("error") for entry in daemon.read_log("a"))


def test_run_instructions_are_repeated_after_compaction(daemon):
    options = {
        "goal": "the lights are green",
        "verify": "true --check",
        "output_schema": {"const": 7},
    }
    daemon.start_subagent(
        "a", Say("Long.", input_tokens=990_000), Say("A summary."), max_turns=2, **options
    )
    daemon.wait_until_settled("a")
    request_text = daemon.api.requests[-1].text
    assert "<a>" not in request_text
    for expected_text in ("the lights are green", "true --check", '{"const": 7}'):
        assert expected_text in request_text


def test_approval_reason_reaches_model(daemon):
    script = daemon.start_subagent("a", write_file(daemon.root / "outside", "x"))
    view = daemon.wait_until_settled("a")
    assert daemon.decide_approval(view, True, reason="Only this once.")["state"] == "done"
    assert "Only this once." in script.requests[-1].text


def test_withdrawn_message_is_marked_in_log(daemon):
    daemon.start_subagent("a", stall := Stall())
    assert stall.reached.wait(30)
    for prompt in ("short", "long" * 5000):
        daemon.call("continue", name="a", prompt=prompt)
    daemon.call("interrupt", name="a")
    prompts = [entry for entry in daemon.read_log("a") if entry["kind"] == "prompt"]
    assert [entry.get("withdrawn", False) for entry in prompts] == [False, True, True, True]
    assert any(
        "Withdrawn before the model saw it: 2" in entry["text"] for entry in daemon.read_log("a")
    )


def test_view_contains_tail_of_failed_verify_output(daemon):
    view = daemon.run_subagent("a", verify="seq 9999; echo 3 tests failed; false", max_turns=2)
    assert (view["state"], view["verify_output"][-20:]) == ("turn_cap", "9999\n3 tests failed\n")
    assert "verify_output" not in daemon.continue_subagent("a", "more", verify="true")


def test_missing_verify_program_fails_on_first_turn(daemon):
    for name, verify in [
        ("a", "no-such-tool --all"),
        ("b", "cd . && X=1 /no/such-tool | tail; exit 127"),
    ]:
        view = daemon.run_subagent(name, verify=verify)
        assert (view["state"], view["cause"], view["turn"]) == ("failed", "verify", 1)
        assert "such-tool" in view["summary"]
    create_script = bash("echo 'exit 0' > check; chmod +x check")
    assert (
        daemon.run_subagent("c", Say("Done."), create_script, verify="./check")["verified"] is True
    )


def test_remove_deletes_subagent_text_from_event_stream(daemon):
    daemon.run_subagent("a", need_help("secret one"), Say("secret two"))
    daemon.continue_subagent("a", "secret three", goal_reached("secret four"))
    daemon.call("remove", name="a")
    headers = {"authorization": f"Bearer {daemon.home.token}"}
    with daemon.http.stream("GET", f"{daemon.url}/api/events?after=0", headers=headers) as response:
        for line in response.iter_lines():
            assert "secret" not in line
            if '"removed"' in line:
                break


def test_billing_reports_bearer_token(daemon):
    daemon.run_subagent("a", env={"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": "dummy"})
    assert daemon.get_status("a", detail="full")["billing"] == "bearer token (ANTHROPIC_AUTH_TOKEN)"


def test_superseded_text_is_omitted_from_result(daemon):
    # `claude` drops a response that announces a tool call and contains none.
    view = daemon.run_subagent("a", Say("Retracted.", "tool_use"), Say("Kept."))
    assert view["result"] == "Kept."
