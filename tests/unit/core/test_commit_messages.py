"""The text of the daemon's commit messages."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive_subagent.core import commit_messages
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.outcomes import Done, GoalReached
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.references import WORD_JOINER, has_references
from hive_subagent.core.transitions import create_subagent
from hive_subagent.core.updates import update_run
from tests.unit.core.fuzzing import configure_fuzzing

AGENT = replace(
    create_subagent("shop", "id", WorkLocation("/", "/", "on"), SubagentOptions(), 0),
    task="Add a cart",
)


def build_message(report):
    return commit_messages.build_run_message(AGENT, GoalReached(report))


@pytest.mark.parametrize(
    ("report", "expected_subject"),
    [
        ("feat(cart)!: add a cart\n\nIt holds items.", "feat(cart)!: add a cart"),
        ("[SHOP-1] Add a cart. It holds items.", "[SHOP-1] Add a cart"),
        ("## Summary\n\n**Add a cart.**\n- with tests", "Add a cart"),
        ("Done. Accept ids, e.g. UUIDs, in cart.py.", "Accept ids, e.g. UUIDs, in cart.py"),
        (
            "Document is_slug, unslugify and SLUGIFY_SEPARATOR in the README_TEMPLATE.md file",
            "Document is_slug, unslugify and SLUGIFY_SEPARATOR",
        ),
        (
            "Add a cart that keeps its items between sessions, and show its total on each page",
            "Add a cart that keeps its items between sessions",
        ),
        ("添加购物车。" + "说明" * 50, "添加购物车"),
        ("x" * 100, "Apply the work of shop"),
    ],
)
def test_subject_is_first_sentence_in_whole_words(report, expected_subject):
    assert build_message(report).partition("\n")[0] == expected_subject


def test_body_is_wrapped_and_keeps_text_that_subject_omits():
    report = "Add " + "a very long description " * 10 + "\n```\n" + "code " * 20 + "end\n```"
    _, body, trailer = build_message(report).split("\n\n")
    assert (body.split(), trailer) == (report.split(), "Subagent: shop\n")
    assert [line for line in body.split("\n") if len(line) > 72] == ["code " * 20 + "end"]


def test_run_without_report_is_described_by_answer_or_task():
    def get_subject(agent, success):
        return commit_messages.build_run_message(agent, success).partition("\n")[0]

    assert get_subject(update_run(AGENT, answer="feat: add carts"), Done()) == "feat: add carts"
    assert get_subject(update_run(AGENT, answer="All done."), Done()) == "Add a cart"
    truncated_task = replace(AGENT, task="Add a cart with discou…")
    assert get_subject(truncated_task, None) == "WIP: Add a cart with"


@pytest.mark.parametrize(
    "reference",
    [
        "@ada",
        "(@org/team)",
        "#1",
        "a/b#1",
        "!1",
        "GH-1",
        "/issues/1",
        "/pulls/1",
        "#\x011",
        "**#**1",
    ],
)
def test_references_are_broken_only_in_messages_to_be_pushed(reference):
    def build_with_options(**options):
        agent = replace(AGENT, options=SubagentOptions(**options))
        return commit_messages.build_run_message(agent, GoalReached(f"{reference} is fixed"))

    local_message, pushed_message = build_with_options(), build_with_options(pull_request=True)
    assert has_references(local_message)
    assert not has_references(pushed_message)
    assert pushed_message.replace(WORD_JOINER, "") == local_message
    assert build_with_options(pull_request=True, allow=["commit_references"]) == local_message


def test_ordinary_message_has_no_reference():
    message = "feat!: drop #include <a>, high-5 and @ signs\n\nCo-Authored-By: A <a@example.org>"
    assert not has_references(message)


@configure_fuzzing(default_examples=50)
@given(st.text(min_size=1).filter(str.strip))
def test_any_report_gives_subject_body_and_trailer(report):
    subject, separator, *body, trailer = build_message(report).rstrip("\n").split("\n")
    assert 0 < len(subject) <= commit_messages.MAX_SUBJECT_LENGTH
    assert (separator, trailer) == ("", "Subagent: shop")
    assert "".join(body).strip()
    assert "\0" not in "".join([subject, *body])
