"""A group's report, from records to Markdown."""

import shlex
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from hive_subagent.api.reports import MAX_LISTED_DEPENDENTS, build_report
from hive_subagent.api.views import build_view
from hive_subagent.cli.render.cards import render_card
from hive_subagent.cli.render.report import format_report
from hive_subagent.cli.render.table import render_table
from hive_subagent.core import outcomes
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import Budget, Changes, Subagent, WorkLocation, Worktree
from hive_subagent.core.run import (
    Approval,
    Conversing,
    Ended,
    MergeSpec,
    MergeTarget,
    Merging,
    Queued,
    Run,
    ToolCall,
    VerificationResult,
    Waiting,
    WorkTimes,
)

MERGE = MergeSpec(MergeTarget("it's", "/my project", "/git"), (0, 0), work=WorkTimes(0, 75, 1))
MERGED = outcomes.Merged("main", "c" * 40, "d" * 40, ("log",))
SECTIONS = ("needs_you", "landed", "not_landed", "in_progress")


def create_agent(phase, name="a", **run_fields):
    phase = Ended(phase, 100) if hasattr(phase, "state") else phase
    location = WorkLocation("/p", "/w", "on", Worktree("/w", "/git", "/p", f"hive/{name}", "b"))
    run = Run(1, 100, phase, **run_fields)
    return Subagent(name, "id", location, run, 100, changes=Changes("b", 1, 1, 2, 0, ("f",)))


@pytest.mark.parametrize(
    ("agent", "expected_section", "expected_command"),
    [
        (create_agent(Conversing()), "in_progress", ""),
        (create_agent(Waiting(("b",))), "in_progress", ""),
        (create_agent(Waiting(("b",)), is_stalled=True), "not_landed", ""),
        (create_agent(MERGED, merge=MERGE), "landed", ""),
        (replace(create_agent(outcomes.Done()), changes=Changes()), "landed", ""),
        (create_agent(outcomes.Done()), "needs_you", "hive-subagent merge a"),
        (
            create_agent(outcomes.Done(), checks_changed=("check.sh",)),
            "needs_you",
            "hive-subagent merge a --allow check_changes",
        ),
        (
            create_agent(
                outcomes.Failed("merge", "", allowance="base_commits"),
                merge=replace(MERGE, allow=("unfinished",), squash=True),
            ),
            "needs_you",
            'hive-subagent merge a "--into=it\'s" --squash --allow base_commits --allow unfinished',
        ),
        (
            replace(
                create_agent(outcomes.Failed("merge", ""), merge=MERGE),
                options=SubagentOptions(pull_request=True),
                merge_target=MERGE.target,
            ),
            "not_landed",
            "hive-subagent merge a --no-pull-request",
        ),
        (
            create_agent(Conversing((Approval("r; 1", ToolCall("t", "Bash", {}), ""),))),
            "needs_you",
            "hive-subagent approve a 'r; 1' --allow",
        ),
        (
            create_agent(Queued(Merging()), merge=MERGE, is_stalled=True),
            "needs_you",
            "git -C '/my project' status",
        ),
        (create_agent(outcomes.TurnCap("verify")), "not_landed", "hive-subagent continue a PROMPT"),
        (
            create_agent(outcomes.OverBudget("group_budget_usd", 2)),
            "not_landed",
            "hive-subagent continue a PROMPT --group-budget-usd USD",
        ),
    ],
)
def test_task_is_in_one_section_with_its_command(agent, expected_section, expected_command):
    report = build_report("g", [agent], Budget())
    assert [section for section in SECTIONS if report[section]] == [expected_section]
    command = report[expected_section][0].get("command", "")
    assert shlex.split(command) == shlex.split(expected_command)
    assert ("ended_at" in report) == (expected_section != "in_progress")
    assert command in format_report(report)


def test_question_lists_nearest_transitive_dependents():
    chain = [
        create_agent(Waiting((f"t{index}",)), f"t{index + 1}", is_stalled=True)
        for index in range(100)
    ]
    report = build_report("g", [create_agent(outcomes.NeedHelp("?"), "t0"), *chain], Budget())
    expected_names = [agent.name for agent in chain[:MAX_LISTED_DEPENDENTS]]
    assert report["needs_you"][0]["holds_up"] == expected_names


def test_landed_task_shows_commit_size_conflicts_checks_and_flakes():
    agent = create_agent(MERGED, merge=replace(MERGE, work_report="Add f.", report="Resolved."))
    agent = replace(agent, check_files=("test_f.py",), flaky_checks=("make test",))
    markdown = format_report(build_report("g", [agent], Budget(1.5, 20)))
    for expected_text in (
        "cccccccccccc on `main`, 1 file +2 -0, 1m15s",
        "Its summary: `Add f.`",
        "Conflicts resolved: `log`",
        "Checks changed: `test_f.py`",
        "retry:\n\n- `make test`",
        "Cost: $1.50 of $20.00.",
    ):
        assert expected_text in markdown


@pytest.mark.parametrize(
    "text",
    [
        "` <img src=x> [a](http://b) @c",
        "a\n```\n# d\n\n\t````\n<script>\n- e",
        "a\r# b\x1b[2J\u2028# c",
        "~~~\n![a](b)\\",
    ],
)
def test_subagent_text_renders_as_code(text):
    def list_token_types(value):
        agent = replace(create_agent(outcomes.NeedHelp(value)), check_files=(value,), task=value)
        markdown = format_report(build_report("g", [agent], Budget()))
        assert "\x1b" not in markdown
        tokens = MarkdownIt().parse(markdown)
        return [item.type for token in tokens for item in token.children or [token]]

    assert list_token_types(text) == list_token_types("a\nb" if "\n" in text else "a")


def test_card_suggests_no_merge_into_another_target():
    failure = outcomes.Failed("merge", "", allowance="check_changes")
    view = build_view(create_agent(failure, merge=MERGE, checks_changed=("check.sh",)))
    card = "\n".join(line.plain for line in render_card(view))
    assert "repeat its merge with --allow check_changes" in card
    assert "$ hive-subagent merge" not in card


def test_table_shows_missing_consent_and_duration_of_merged_work():
    passed = VerificationResult(True)
    agents = [
        create_agent(outcomes.Done(), checks_changed=("check.sh",), verification=passed),
        create_agent(MERGED, merge=MERGE, verification=passed),
    ]
    _, consent_row, merged_row = render_table(list(map(build_view, agents)), 120)
    assert "needs consent" in consent_row.plain
    assert "verified" not in consent_row.plain
    assert "1m15s" in merged_row.plain
