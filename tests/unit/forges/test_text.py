import html
import random
import re

import pytest
from markdown_it import MarkdownIt

from hive_subagent.forges.description import fill_template
from hive_subagent.forges.sanitize import neutralize_markdown, quote_text
from hive_subagent.supervisor.pull_request_follower import get_poll_interval_s

FRAGMENTS = [
    *(
        "@",
        "#",
        "!",
        "12",
        "user",
        " ",
        "\n",
        "\\",
        "*",
        "**",
        "_",
        "`",
        "fixes ",
        "a/b",
        "GH",
        "-",
    ),
    *(
        "&#64;",
        "&#x23;",
        "&commat;",
        "&num;",
        "<!---->",
        "<b>",
        "</b>",
        "\x00",
        "\x1b[0m",
        "[",
        "](x)",
    ),
    *("https://host/a/b", "/issues/", "/pull/"),
]
REFERENCE_PATTERN = re.compile(r"(?<![a-z0-9])@\w|[#!]\d|gh-\d|/(issues|pull)/\d", re.IGNORECASE)


def test_rendered_text_has_no_mention_or_reference():
    generator, markdown, dangerous_count = random.Random(0), MarkdownIt(), 0

    def has_reference(text):
        rendered = re.sub(r"<!--.*?-->", "", markdown.render(text))
        text_nodes = map(html.unescape, re.split(r"<[^>]*>", rendered))
        return any(map(REFERENCE_PATTERN.search, [text, *text_nodes]))

    for _ in range(2000):
        text = "".join(generator.choices(FRAGMENTS, k=generator.randint(2, 8)))
        dangerous_count += has_reference(text)
        assert not has_reference(neutralize_markdown(text)), text
    assert dangerous_count > 200


def test_ordinary_markdown_is_unchanged():
    text = "## Result\n\n- Mail a@example.org, if a < b && c! See ![plot](https://host/plot.png)."
    assert neutralize_markdown(text) == text


@pytest.mark.parametrize("line_break", ["\n", "\r", "\r\n", "\x0b", "\x0c", "\u2028", "\u2029"])
def test_no_line_escapes_a_quote(line_break):
    assert quote_text(f"one{line_break}\x1b[1mtwo") == "> one\n> two"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("", "REPORT\n\n## What was checked\n\nCHECKS"),
        ("- [ ] Docs\n", "REPORT\n\n## What was checked\n\nCHECKS\n\n- [ ] Docs"),
        (
            "\ufeff---\r\nname: x\r\n---\r\n# Description\r\n<!--\r\n# Test\r\n-->\r\n"
            "# How was it tested?\r\n# Checklist\r\n- [ ] Docs\r\n",
            "# Description\n<!--\n# Test\n-->\n\nREPORT\n\n# How was it tested?\n\nCHECKS\n\n"
            "# Checklist\n- [ ] Docs",
        ),
    ],
)
def test_fill_template(template, expected):
    assert fill_template(template, "REPORT", "CHECKS") == expected


def test_poll_interval_grows_while_idle():
    assert list(map(get_poll_interval_s, (0, 10, 100, 86_400))) == [2, 2, 10, 60]
