"""Syntax highlighting of source code and patches."""

from functools import lru_cache
from itertools import groupby
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

from hive_subagent.server.markup import Node

_MAX_PATCH_LENGTH = 100_000
_CSS_CLASS_BY_TOKEN = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Tag: "keyword",
    Token.Generic.Heading: "keyword",
    Token.Generic.Subheading: "keyword",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Name.Function: "definition",
    Token.Name.Class: "definition",
    Token.Name.Decorator: "definition",
    Token.Generic.Inserted: "good",
    Token.Generic.Deleted: "bad",
}


def highlight_code(code: str, language: str) -> list[Node]:
    """Return `code` as highlighted nodes, or as plain text if `language` is unknown."""
    try:
        return _tokenize_to_nodes(code, find_lexer_class_by_name(language)())
    except ClassNotFound:
        return [code]


def highlight_patch(patch: str, path: str) -> list[list[Node]] | None:
    """Return the nodes of each line of the unified diff `patch`, without the line's sign.

    Return None if `path` implies no language, or if `patch` is too long.
    """
    file = PurePosixPath(path)
    lexer = _find_lexer(f"any{file.suffix}" if file.suffix else file.name)
    if not lexer or len(patch) > _MAX_PATCH_LENGTH:
        return None
    lines = patch.split("\n")
    nodes_by_line: list[list[Node]] = [[] for _ in lines]
    for _, group in groupby(range(len(lines)), lambda index: lines[index].startswith("@@")):
        hunk_indexes = list(group)
        # Lex the old and new sides separately: interleaved, they could open a string twice.
        for sign in "-+":
            if any(lines[index].startswith(sign) for index in hunk_indexes):
                side_indexes = [
                    index for index in hunk_indexes if lines[index].startswith((sign, " "))
                ]
                code = "".join(f"{lines[index][1:]}\n" for index in side_indexes)
                side_nodes = _split_nodes_by_line(_tokenize_to_nodes(code, lexer))
                for index, nodes in zip(side_indexes, side_nodes, strict=False):
                    nodes_by_line[index] = nodes
    return nodes_by_line


@lru_cache(maxsize=1000)
def _find_lexer(name: str) -> Lexer | None:
    lexer_class = find_lexer_class_for_filename(name)
    return lexer_class() if lexer_class else None


def _split_nodes_by_line(nodes: list[Node]) -> list[list[Node]]:
    lines: list[list[Node]] = [[]]
    for node in nodes:
        for index, text in enumerate((node if isinstance(node, str) else node[-1]).split("\n")):
            if index:
                lines.append([])
            if text:
                lines[-1].append(text if isinstance(node, str) else [*node[:-1], text])
    return lines


def _tokenize_to_nodes(code: str, lexer: Lexer) -> list[Node]:
    nodes: list[Node] = []
    token_texts = []
    # get_tokens() would normalize the line endings of `code`.
    for _, token, text in lexer.get_tokens_unprocessed(code):
        token_texts.append(text)
        if token_type := next(filter(_CSS_CLASS_BY_TOKEN.get, reversed(token.split())), None):
            nodes.append(["span", {"class": _CSS_CLASS_BY_TOKEN[token_type]}, text])
        elif nodes and isinstance(nodes[-1], str):
            nodes[-1] += text
        else:
            nodes.append(text)
    return nodes if "".join(token_texts) == code else [code]  # some lexers drop or add text
