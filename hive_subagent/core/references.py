"""Mentions of people and references to issues, as a forge finds them in a commit message.

A forge reads a commit message as plain text. Markdown has more ways to write a reference, which
forges/sanitize.py covers.
"""

import re

WORD_JOINER = "\N{WORD JOINER}"  # invisible, and part of no name or number
# The keywords that close an issue are configurable, so it is the reference that is matched.
_REFERENCE_PATTERN = re.compile(
    r"(?<![a-z0-9])@(?=\w)"  # a mention, but no mail address
    r"|[#!](?=\d)|(?<![a-z0-9])gh(?=-\d)"  # #1, !1 on Gitea, GH-1
    r"|/(?=(?:issues|pulls?)/\d)",  # the URL of an issue
    re.IGNORECASE | re.ASCII,
)


def has_references(message: str) -> bool:
    return bool(_REFERENCE_PATTERN.search(message))


def neutralize_references(message: str) -> str:
    """Return text that looks like `message`, but mentions nobody and refers to no issue."""
    return _REFERENCE_PATTERN.sub(rf"\g<0>{WORD_JOINER}", message)
