"""The rendering of a subagent's log and results."""

from datetime import datetime, timedelta, timezone

from playwright.sync_api import expect

from hive_subagent.core.events import OutputLogged, SignalReceived
from hive_subagent.testing import Call, Fail, Say, Stall, bash, goal_reached, need_help
from hive_subagent.testing.history import seed_journal
from tests.dashboard.seeding import seed_subagent

MARKUP = '<img src="/nowhere" onerror="document.title=1"><a href="/x">link</a>'


def test_log_follows_run_and_expanded_call_receives_result(daemon, dashboard):
    command = "until [ -e go ]; do sleep 0.05; done; echo $((6 * 7)); false"
    daemon.start_subagent(
        "a", stall := Stall(Call("Bash", {"command": command}, say="Waiting.")), Stall()
    )
    tab = dashboard()
    expect(tab.log_panel).to_contain_text("<a>")
    stall.release()
    expect(tab.get_row("a")).to_contain_text("Bash: until")
    call = tab.log_panel.locator("details")
    expect(call.locator("dd")).to_be_hidden()
    call.locator("summary").click()

    (daemon.folder / "go").touch()
    expect(call.locator(".tool-result")).to_contain_text("42")
    expect(call.locator(".tool-result")).to_be_visible()
    expect(call.get_by_text("failed")).to_be_visible()


def test_result_is_paired_with_call_only_when_unambiguous(rig, dashboard):
    def create_tool_event(path):
        return OutputLogged("tool", f'{{"file_path": "{path}"}}', "Read")

    parallel_events = (
        create_tool_event("a"),
        create_tool_event("b"),
        OutputLogged("result", "of b"),
        OutputLogged("result", "of a"),
    )
    seed_journal(rig, 1, (*parallel_events, create_tool_event("c"), OutputLogged("result", "of c")))
    rig.serve()
    log = dashboard().log_panel
    expect(log.locator(".tool-result")).to_have_text(["", "", "of c"])
    expect(log.locator(".result-entry pre")).to_have_text(["of b", "of a"])


def test_parallel_calls_and_nested_agent_are_logged(daemon, dashboard):
    daemon.add_script("nested", bash("echo inner-$((1 + 2))"), Say("Nested report."))
    agent_input = {"description": "Explore", "prompt": "<nested>", "run_in_background": False}
    daemon.run_subagent(
        "a",
        [bash("echo $((1 + 1))"), bash("echo $((2 + 2))")],
        Call("Agent", agent_input),
        Say("Over."),
    )
    log = dashboard().log_panel
    expect(log.locator(".tool-entry summary b")).to_have_text(["Bash", "Bash", "Agent", "Bash"])
    expect(log.locator(".result-entry pre")).to_have_count(2)
    assert sorted(log.locator(".result-entry pre").all_text_contents()) == ["2", "4"]
    expect(log.locator(".tool-entry.nested .tool-result")).to_have_text("inner-3")
    agent_call = log.locator(".tool-entry", has_text="Explore")
    expect(agent_call.locator(".tool-result")).to_contain_text("Nested report.")


def test_question_keeps_every_character_and_has_raw_view(rig, dashboard):
    lines = [r"delete logs/*.log and cache/*.tmp? 2*3*4, ^\d+\.\d+$", "# *p = `date` *q"]
    question = f"{lines[0]}\n\n> {lines[1]}\n\n**Sure?**"
    seed_subagent(rig, "a", SignalReceived(question=question))
    rig.serve()
    tab = dashboard()
    section = tab.detail_panel.locator("section.ask")
    expect(section.locator(".rendered > *")).to_have_text([*lines, "Sure?"])
    expect(tab.get_row("a")).to_contain_text(lines[1])
    section.get_by_role("button", name="Raw").click()
    assert section.locator(".prose").text_content() == question


def test_older_pages_load_and_split_text_is_joined(rig, dashboard):
    long_text = " ".join(f"{number:07}" for number in range(9000))
    seed_journal(rig, 1, (OutputLogged("text", long_text), OutputLogged("text", "The end.")))
    rig.serve()
    tab = dashboard()
    expect(tab.log_panel.get_by_text("The end.")).to_be_in_viewport()
    expect(tab.log_panel).not_to_contain_text("Do job 0.")
    tab.ignore_load_error("net::ERR_")
    # Only a request for an older page has a negative cursor. The log also refreshes by itself.
    tab.page.route("**/log?*cursor=-*", lambda route: route.abort(), times=1)
    tab.get_button("Load older").click()
    error = tab.log_panel.get_by_text("The daemon does not answer.")
    expect(error).to_be_in_viewport()
    tab.get_button("Load older").click()
    expect(error).to_be_hidden()
    expect(tab.log_panel).to_contain_text("Do job 0.")
    assert tab.log_panel.locator(".prose").all_text_contents() == [
        "Do job 0.",
        long_text,
        "The end.",
    ]
    expect(tab.get_button("Load older")).to_be_hidden()


def test_log_does_not_autoscroll_after_user_scrolls_up(daemon, dashboard):
    long_step = Call("Bash", {"command": "true"}, say="line\n" * 200)
    daemon.start_subagent("a", long_step, stall := Stall(Say("The end.")))
    tab = dashboard()
    expect(tab.log_panel.locator("summary")).to_be_in_viewport()
    tab.log_panel.press("Home")
    expect(tab.log_panel.get_by_text("<a>")).to_be_in_viewport()
    stall.release()
    expect(tab.log_panel).to_contain_text("The end.")
    expect(tab.log_panel.get_by_text("<a>")).to_be_in_viewport()
    tab.get_button("↓ Latest").click()
    expect(tab.log_panel.get_by_text("The end.")).to_be_in_viewport()


def test_subagent_html_is_rendered_as_text(daemon, dashboard):
    daemon.run_subagent("a", bash(f"echo '{MARKUP}'"), need_help(f"{MARKUP} `{MARKUP}`"))
    tab = dashboard()
    for locator in (tab.get_row("a"), tab.detail_panel.locator("section.ask code"), tab.log_panel):
        expect(locator).to_contain_text(MARKUP)
    expect(tab.page.locator("main img, main a")).to_have_count(0)


def test_approval_request_escapes_invisible_characters(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    daemon.run_subagent("a", bash("touch a\N{RIGHT-TO-LEFT OVERRIDE}b"), permission_mode="default")
    expect(dashboard().detail_panel.locator(".approval")).to_contain_text("touch aU+202Eb")


def test_overview_shows_result_output_and_notes(rig, dashboard):
    daemon = rig.serve(sandbox="off")
    daemon.run_subagent("a", goal_reached("No.", output=False), output_schema={"type": "boolean"})
    sections = dashboard().detail_panel.locator(".fact")
    expect(sections.filter(has_text="Result")).to_contain_text("No.")
    expect(sections.locator("pre")).to_have_text("false")
    expect(sections.filter(has_text="Notes")).to_contain_text("The sandbox is off")


def test_markdown_is_rendered_without_external_requests(rig, dashboard):
    hebrew_text = "\u05e9\u05dc\u05d5\u05dd API \u05e2\u05d5\u05dc\u05dd"
    text = (
        "## Found\n\n- **one**\n\n```py title=a.py\nimport os\n``` \n"
        f"[the docs](https://example.org/a) ![chart](https://example.org/b.png)\n\n{hebrew_text}"
    )
    seed_journal(rig, 1, (OutputLogged("text", text),), padding=" It is *so*.")
    rig.serve()
    tab = dashboard()
    expect(tab.detail_panel.locator(".facts em")).to_have_text("so")
    expect(tab.log_panel.get_by_role("heading")).to_have_text("Found")
    expect(tab.log_panel.locator("ul strong")).to_have_text("one")
    expect(tab.log_panel.locator("figure")).to_have_text("py title=a.pyimport os")
    expect(tab.log_panel.locator(".keyword")).to_have_text("import")
    urls = ["https://example.org/a", "https://example.org/b.png"]
    expect(tab.log_panel.get_by_role("link")).to_have_text(urls)
    expect(tab.log_panel.locator("img")).to_have_count(0)
    first_x, last_x = tab.log_panel.get_by_text(hebrew_text).evaluate(
        """({firstChild: text}) => [0, text.length - 1].map(index => {
            const range = new Range();
            range.setStart(text, index);
            range.setEnd(text, index + 1);
            return range.getBoundingClientRect().x;
        })"""
    )
    assert first_x > last_x


def test_times_are_shown_in_browser_timezone(rig, new_tab):
    daemon = rig.serve(sandbox="external", retry_s=600)  # no retry while the page loads
    daemon.start_subagent("a", then=Fail(429, "rate_limit_error", headers={"retry-after": "1"}))
    retry_at = datetime.fromisoformat(daemon.wait_for_state("a", "backing_off")["retry_at"])
    tab = new_tab(timezone_id="Asia/Kolkata").open_dashboard(daemon.home.token)
    local_time = retry_at.astimezone(timezone(timedelta(hours=5, minutes=30)))
    for locator in (tab.get_row("a"), tab.detail_panel.locator(".summary")):
        expect(locator).to_contain_text(f"{local_time:%H:%M:%S}")
