"""Makes untrusted text inert: a subagent's on a forge, and a forge's in a prompt."""

import re

from hive_subagent.core import prompts
from hive_subagent.core.references import WORD_JOINER

_TERMINAL_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
# The start of each construct that can refer to a person or an issue, or hide the text after it.
# The keywords that close an issue are configurable, so it is the reference that is broken.
_TRIGGER_PATTERN = re.compile(
    r"(?<![a-z0-9])@(?!\s)"  # a mention, but no mail address
    r"|\#(?![\s\#])|!(?=[\d<*_~`\\&])|gh(?=\\?-)"  # #1, !1 on Gitea, GH-1
    r"|/(?=issues|pull)"  # the URL of an issue
    r"|&(?=\w+;)"  # an entity, such as &commat;
    r"|<(?=[!?/a-z])",  # an HTML tag or comment
    re.IGNORECASE | re.ASCII,
)


def neutralize_markdown(text: str) -> str:
    """Return Markdown that looks like `text`, but mentions nobody and refers to no issue."""
    return _TRIGGER_PATTERN.sub(rf"\g<0>{WORD_JOINER}", _strip_control_characters(text))


def quote_text(text: str) -> str:
    """Return `text` as a block quote, from which no line break can escape."""
    return prompts.quote_text("\n".join(_strip_control_characters(text).splitlines()))


def _strip_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER_PATTERN.sub("", _TERMINAL_ESCAPE_PATTERN.sub("", text))
