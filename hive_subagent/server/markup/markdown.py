"""Markdown parsing with markdown-it, which preserves all of the text."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from hive_subagent.core.text import MAX_JSON_DEPTH
from hive_subagent.server.markup import Node, highlighter

# With these rules disabled, HTML, entities, backslashes and link definitions stay text, and an
# image is a link.
_DISABLED_RULES = ["html_block", "html_inline", "entity", "escape", "reference", "image"]
_PARSER = MarkdownIt("js-default").disable(_DISABLED_RULES)


def parse_markdown(text: str) -> list[Node] | None:
    """Return the nodes of `text`, or None if they would omit words or nest too deeply.

    For example, Markdown drops the cells of a table row that exceed the header's.
    """
    tokens, lines = _PARSER.parse(text), re.split(r"\r\n?|\n", text)
    for token in tokens:
        if token.type == "blockquote_open" and token.map:
            token.meta["lines"] = lines[slice(*token.map)]
    depths = (token.level + child.level for token in tokens for child in token.children or ())
    if max(depths, default=0) > MAX_JSON_DEPTH:
        return None
    nodes = _convert_children(SyntaxTreeNode(tokens))
    return nodes if sum(map(_count_alphanumerics, nodes)) >= _count_alphanumerics(text) else None


def _count_alphanumerics(node: Node) -> int:
    if isinstance(node, str):
        return sum(map(str.isalnum, node))
    _, attributes, *children = node
    return sum(map(_count_alphanumerics, [attributes.get("value", ""), *children]))


def _convert_children(parent: SyntaxTreeNode) -> list[Node]:
    return [node for child in parent.children for node in _convert_node(child)]


def _convert_node(node: SyntaxTreeNode) -> Iterator[Node]:
    match node.type:
        case "text":
            yield node.content
        case "softbreak" | "hardbreak":
            yield "\n"
        case "inline":
            yield from _convert_children(node)
        case "code_inline":
            yield ["code", {}, node.content]
        case "fence" | "code_block":
            info = node.info.strip()
            caption = [["figcaption", {}, info]] if info else []
            code = highlighter.highlight_code(node.content, info.partition(" ")[0])
            yield ["figure", {}, *caption, ["pre", {}, *code]]
        case "link":
            yield from _convert_link(node)
        case "em" | "strong" | "s":
            yield from _convert_emphasis(node)
        case "blockquote":  # often quoted code, so it is not parsed
            quotation = "\n".join(re.sub(r"^ *> ?", "", line) for line in node.meta["lines"])
            yield ["blockquote", {}, quotation]
        case "heading":
            yield ["h4", {"class": node.tag}, *_convert_children(node)]
        case "list_item" if node.info:
            yield ["li", {"value": node.info}, *_convert_children(node)]
        case "th" | "td" if node.attrs:
            alignment = str(node.attrs["style"]).removeprefix("text-align:")
            yield [node.tag, {"class": alignment}, *_convert_children(node)]
        case _:
            yield [node.tag, {}, *_convert_children(node)]


def _convert_emphasis(node: SyntaxTreeNode) -> Iterator[Node]:
    """Yield the nodes of an emphasis. Only doubled `*` or `~` around whole words are hidden.

    Any other delimiter may be part of a glob, a product or a name such as __init__.py.
    """
    children = _convert_children(node)
    before, after = (
        sibling.content if sibling and sibling.type == "text" else ""
        for sibling in (node.previous_sibling, node.next_sibling)
    )
    encloses_words = (
        re.fullmatch(r"[\s(]?", before[-1:])
        and re.match(r"[).,:;!?]*(\s|$)", after)
        and not (isinstance(children[0], str) and children[0].startswith(("/", ".")))
    )
    if "_" in node.markup or not encloses_words:
        yield from (node.markup, *children, node.markup)
    elif node.type == "em":
        yield from (node.markup, ["em", {}, *children], node.markup)
    else:
        yield [node.tag, {}, *children]


def _convert_link(node: SyntaxTreeNode) -> Iterator[Node]:
    """Yield the nodes of a link. Only the URL is clickable, so that a label cannot disguise it."""
    href, label = str(node.attrs["href"]), _convert_children(node)
    is_http = href.lower().startswith(("http://", "https://"))
    url_node: Node = ["a", {"href": href}, href] if is_http else _PARSER.normalizeLinkText(href)
    title = f" “{node.attrs['title']}”" if "title" in node.attrs else ""
    if label == [href] and not title:
        yield url_node
    else:
        yield from (*label, " (", url_node, f"{title})")
