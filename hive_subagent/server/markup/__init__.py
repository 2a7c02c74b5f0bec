"""Markdown and source code as element trees, from which the dashboard builds DOM nodes.

No HTML is generated, so none has to be sanitized.
"""

from typing import Any

# A text, or [tag, attributes, *children].
type Node = str | list[Any]
