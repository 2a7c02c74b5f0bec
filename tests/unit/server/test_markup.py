"""Markdown parsing and syntax highlighting, without a browser."""

from contextlib import aclosing

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hive_subagent.server.markup import highlighter, markdown
from hive_subagent.server.markup.renderer import MarkupRenderer

ALLOWED_TAGS = {
    "p",
    "h4",
    "ul",
    "ol",
    "li",
    "blockquote",
    "hr",
    "figure",
    "figcaption",
    "pre",
    "code",
}
ALLOWED_TAGS |= {"em", "strong", "s", "a", "span", "table", "thead", "tbody", "tr", "th", "td"}
MARKDOWN_FRAGMENTS = [
    "\n",
    "\n\n",
    " ",
    "a",
    "`",
    "```",
    "*",
    "_",
    "~~",
    "#",
    "-",
    "1.",
    ">",
    "|",
    "|-|",
    "\\",
]
MARKDOWN_FRAGMENTS += [
    "[",
    "](",
    ")",
    "![",
    "<",
    "<img src=x>",
    "http://a.b",
    "javascript:a",
    "data:a",
    "\r",
]


def get_text(nodes):
    return "".join(node if isinstance(node, str) else get_text(node[2:]) for node in nodes)


def walk_elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from walk_elements(node[2:])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("```py title=a.py\nx = 1\n```", "py title=a.pyx = 1\n"),
        ("```\n```\nafter", "after"),
        ("```\nx\n``` \nafter", "x\nafter"),
        ("3. a\n7. b", "ab"),
        ("``a`b``", "a`b"),
        ("__init__.py and a_b_c", "__init__.py and a_b_c"),
        ("> # *p = `a` \\ *q\n> > b", "# *p = `a` \\ *q\n> b"),
        ("**Note:** (**a**), ~~b~~.", "Note: (a), b."),
        ("<b>x</b> &amp; <!-- y -->", "<b>x</b> &amp; <!-- y -->"),
        ("[1]: https://example.org", "[1]: https://example.org"),
        ("[https://good.test](https://bad.test)", "https://good.test (https://bad.test)"),
        ("[a.py](src/a.py 'Title')", "a.py (src/a.py “Title”)"),
        ("[x](javascript:alert(1))", "[x](javascript:alert(1))"),
    ],
)
def test_text_is_preserved(source, expected):
    assert get_text(markdown.parse_markdown(source)) == expected


@pytest.mark.parametrize(
    "source",
    [
        "logs/*.log and cache/*.tmp",
        "2*3*4 and 2**3**4",
        "src/**/a and lib/**/b",
        "**/*.py, **/*.js",
        "match *test* or a~~b~~c",
        "f(*args, **kwargs) and g(**kwargs)",
        r"^\d+\.\d+$ in \\server\*",
    ],
)
def test_globs_operators_and_backslashes_are_verbatim(source):
    assert get_text(markdown.parse_markdown(source)) == source


@pytest.mark.parametrize(
    "source", ["| a |\n|---|\n| b | 42 |", "- " * 200 + " deep", "*" * 420 + "a" + "*" * 420]
)
def test_lossy_or_deeply_nested_markdown_is_not_parsed(source):
    assert markdown.parse_markdown(source) is None


@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS)).map("".join))
def test_markdown_yields_only_allowed_tags_and_undisguised_links(source):
    for tag, attributes, *children in walk_elements(markdown.parse_markdown(source) or []):
        assert tag in ALLOWED_TAGS
        assert attributes.keys() <= {"class", "value", "href"}
        if tag == "a":
            assert children == [attributes["href"]]
            assert attributes["href"].startswith("http")


@pytest.mark.parametrize("path", ["a.py", "src/a.ts", "Makefile", "a.md", "a.rb", "a.yaml"])
def test_highlighting_preserves_every_patch_line(path):
    lines = ['-x = "a\r', "+x = 1  # b", " \tif y:", "+", " '''", "+\x0c\u2028 z"]
    nodes_by_line = highlighter.highlight_patch("\n".join(["@@ -1,3 +1,5 @@", *lines]), path)
    assert [get_text(nodes) for nodes in nodes_by_line[1:]] == [line[1:] for line in lines]


@pytest.mark.anyio
async def test_cpu_timeout_or_child_exit_falls_back_to_plain_text():
    initial_children = set(psutil.Process().children())
    async with aclosing(MarkupRenderer()) as renderer:
        texts = {"quick": "*a*", "endless": "[a](" * 2_000_000}
        assert await renderer.render_markdown(texts) == {
            "quick": markdown.parse_markdown("*a*"),
            "endless": None,
        }
        (child,) = set(psutil.Process().children()) - initial_children
        child.kill()
        assert await renderer.render_markdown({"a": "a"}) == {"a": None}
        assert await renderer.render_markdown({"a": "a"}) == {"a": markdown.parse_markdown("a")}
    assert set(psutil.Process().children()) == initial_children
