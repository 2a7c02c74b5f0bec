"""The start and continue forms: options, errors and drafts."""

import re

from playwright.sync_api import expect

from hive_subagent.api.requests import Continue, Start
from hive_subagent.core.events import AccessDenied
from hive_subagent.core.run import AccessDenial
from hive_subagent.testing import Say, Stall, bash, goal_reached, need_help, write_file
from hive_subagent.testing.history import seed_journal
from tests.dashboard.seeding import seed_subagent
from tests.support import skip_without_sandbox

FIELD_NAMES_SCRIPT = "fields => fields.map(field => field.name)"


def drop_response(route):
    route.fetch()
    route.abort()


def test_every_option_has_form_field(rig, dashboard):
    seed_journal(rig, 1)
    rig.serve()
    tab = dashboard()
    expect(tab.get_button("Continue")).to_be_visible()
    fields = tab.detail_panel.locator(".composer [name]").evaluate_all(FIELD_NAMES_SCRIPT)
    assert Continue.model_fields.keys() - fields == {"name", "group", "wait_s"}
    tab.get_button("New subagent").click()
    fields = tab.dialog.locator("[name]").evaluate_all(FIELD_NAMES_SCRIPT)
    assert Start.model_fields.keys() - fields == {"dry_run", "wait_s"}
    assert tab.dialog.locator("[name]:visible").count() == 7


def test_start_form_labels_validation_errors_and_sends_each_option_type(daemon, dashboard):
    daemon.add_script("task", goal_reached("All tidy.", output=3))
    tab = dashboard()
    tab.ignore_load_error("400")
    tab.get_button("Start one from here").click()
    tab.dialog.get_by_text("More options").click()
    text_by_label = {
        "Name": "tidy",
        "Directory": f" {daemon.folder} ",
        "Prompt": "<task>",
        "Goal": "It is tidy",
        "Verify command": "true",
        "Max turns": "3",
        "Cost limit": "1.5",
        "Env": "COLOUR=a=b",
        "Allowed tools": "Bash(ls:*)\n\n 5 \n",
        "Output schema": "{",
    }

    def get_field(label):
        return tab.dialog.get_by_label(re.compile(rf"^\s*{label}"))

    for label, text in text_by_label.items():
        get_field(label).fill(text)
    get_field("Effort").select_option("low")
    alert = tab.dialog.get_by_role("alert")
    tab.get_button("Start").click()
    expect(alert).to_have_text(re.compile("^Output schema: "))
    get_field("Output schema").fill('{"type": "integer"}')
    expect(alert).to_be_empty()
    tab.get_button("Start").click()
    expect(alert).to_have_text(re.compile("^Allowed tools: '5' is invalid"))
    expect(get_field("Allowed tools")).to_be_focused()

    tab.page.reload()
    tab.get_button("New subagent").click()
    get_field("Allowed tools").fill("Bash(ls:*)\n\n Read \n")
    tab.get_button("Preview").click()
    expect(tab.dialog.locator(".preview")).to_contain_text("acceptEdits")
    assert daemon.call("status")["total"] == 0
    get_field("Name").press("Enter")
    expect(tab.detail_title).to_be_focused()
    expect(tab.detail_panel.locator(".facts")).to_contain_text("All tidy.")
    expect(tab.get_row("tidy")).to_contain_text("Turn 1 of 3")
    assert daemon.get_status("tidy", detail="full")["options"] == {
        "effort": "low",
        "env": ["COLOUR"],
        "permission_mode": "acceptEdits",
        "allowed_tools": ["Bash(ls:*)", "Read"],
        "output_schema": {"type": "integer"},
        "goal": "It is tidy",
        "verify": "true",
        "max_cost_usd": 1.5,
    }
    tab.get_button("New subagent").click()
    expect(get_field("Prompt")).to_have_value("")


def test_goal_and_verify_command_can_be_cleared(daemon, dashboard):
    daemon.run_subagent("a", need_help("Must I?"), goal="Impossible", verify="false")
    daemon.add_script("no", Say("Relieved."))
    tab = dashboard()
    tab.detail_panel.get_by_text("Options", exact=True).click()
    tab.detail_panel.get_by_label("Clear the goal").check()
    tab.detail_panel.get_by_label("Clear the check").check()
    tab.detail_panel.get_by_label("Your answer").fill("<no>")
    tab.get_button("Answer").click()
    expect(tab.get_row("a")).to_contain_text("Done")
    expect(tab.detail_panel.get_by_label("Clear the goal")).to_be_hidden()
    assert not {"goal", "verify"} & daemon.get_status("a", detail="full")["options"].keys()


def test_sandbox_denial_can_be_allowed_from_overview(rig, dashboard):
    skip_without_sandbox()
    rig.env["SHOP_MODE"] = "the daemon's"
    daemon, notes_path = rig.serve(), rig.user_home / "notes.txt"
    notes_path.write_text("the user's notes")
    read_step = bash(f"cat {notes_path}; python3 -c 'import os; print(os.environ[\"SHOP_MODE\"])'")
    script = daemon.start_subagent("a", read_step, Say("Blocked."), read_step, Say("Seen."))
    tab = dashboard()
    expect(tab.get_row("a")).to_contain_text("Done")
    for resource in (f"reading {notes_path}", "variable SHOP_MODE"):
        tab.detail_panel.locator(".facts li", has_text=resource).get_by_role("button").click()
    tab.page.keyboard.type("trial")
    tab.get_button("Continue").click()
    expect(tab.detail_panel.locator(".facts")).to_contain_text("Seen.")
    assert "the user's notestrial" in script.requests[-1].results[-1]


def test_retry_after_lost_response_delivers_message_once(daemon, dashboard):
    daemon.run_subagent("a")
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")

    tab.page.route("**/continue", drop_response, times=1)
    prompt_input = tab.detail_panel.locator(".composer [name=prompt]")
    prompt_input.fill("again")
    prompt_input.press("Control+Enter")
    expect(tab.detail_panel.locator(".composer .error")).to_contain_text("does not answer")
    tab.page.reload()
    for _ in range(2):  # a retry, then a new message with a new idempotency key
        prompt_input.fill("again")
        prompt_input.press("Control+Enter")
        expect(prompt_input).to_have_value("")
    assert [entry["text"] for entry in daemon.read_log("a")].count("again") == 2


def test_retry_after_lost_start_response_opens_first_subagent(daemon, dashboard):
    tab = dashboard()
    tab.ignore_load_error("net::ERR_")
    tab.page.route("**/api/subagents", drop_response, times=1)
    tab.get_button("New subagent").click()
    for name, text in {"name": "a", "dir": str(daemon.folder), "prompt": "Once."}.items():
        tab.dialog.locator(f"[name={name}]").fill(text)
    tab.get_button("Start").click()
    expect(tab.dialog).to_contain_text("does not answer")
    tab.get_button("Start").click()
    expect(tab.dialog).to_be_hidden()
    expect(tab.detail_title).to_have_text("a")
    assert [entry["text"] for entry in daemon.read_log("a")].count("Once.") == 1


def test_allowing_one_blocked_file_keeps_other_listed_and_visible(rig, dashboard):
    paths = [rig.root / "first.txt", rig.root / "second.txt"]
    for path in paths:
        path.touch()
    denials = tuple(AccessDenial(f"reading {path}", "read_dirs", str(path)) for path in paths)
    seed_subagent(rig, "a", AccessDenied(denials))
    rig.serve(sandbox="external").api.script("no longer blocked", Say("Read it."))
    tab = dashboard()
    items = tab.detail_panel.locator(".fact", has_text="Blocked").get_by_role("listitem")
    items.first.get_by_role("button").click()
    expect(items.last).to_be_in_viewport(ratio=1)
    tab.get_button("Continue").click()
    expect(tab.detail_panel.locator(".facts")).to_contain_text("Read it.")
    expect(items).to_have_text([f"reading {paths[1]} Allow…"])
    expect(tab.detail_panel.get_by_label("Read dirs")).to_be_hidden()


def test_answering_question_adds_run_to_timeline(daemon, dashboard):
    daemon.run_subagent("a", need_help("Which port?"))
    daemon.add_script("8080", goal_reached("Serving on 8080."))
    tab = dashboard()
    expect(tab.get_row("a")).to_contain_text("Which port?")
    prompt_input = tab.detail_panel.get_by_label("Your answer")
    prompt_input.fill("<8080>")
    prompt_input.press("Control+Enter")
    expect(tab.detail_panel.locator(".facts")).to_contain_text("Serving on 8080.")
    expect(tab.detail_panel.locator(".facts")).not_to_contain_text("Which port?")
    expect(tab.detail_panel.get_by_label("Continue the conversation")).to_have_value("")
    expect(tab.get_row("a").locator(".bar")).to_have_count(2)
    first_bar, second_bar = tab.get_boxes(".bar")
    assert first_bar["x"] < second_bar["x"]


def test_draft_survives_updates_selection_changes_and_removal(rig, dashboard):
    seed_journal(rig, 1)
    daemon = rig.serve(sandbox="external")
    daemon.start_subagent(
        "a", stall := Stall(write_file(daemon.folder / "f", "x")), Say("Written.")
    )
    tab = dashboard()
    prompt_input = tab.detail_panel.get_by_role("textbox")
    prompt_input.fill("half a")
    stall.release()
    expect(tab.detail_panel.locator(".facts")).to_contain_text("Written.")
    tab.page.keyboard.type(" thought")

    tab.get_row("job-0").click()
    expect(prompt_input).to_have_value("")
    tab.get_row("a").click()
    daemon.call("remove", name="a")
    expect(tab.detail_panel).to_contain_text("no subagent of this name")
    expect(prompt_input).to_have_value("half a thought")

    daemon.run_subagent("a", Say("A namesake."))
    expect(tab.log_panel).to_contain_text("A namesake.")
    expect(tab.log_panel).not_to_contain_text("Written.")
    expect(prompt_input).to_have_value("")
