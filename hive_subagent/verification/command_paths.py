"""Redirects the absolute paths in a command to the directory of a check."""

import os
import re
import shlex
from pathlib import Path

_HOME_PATTERN = re.compile(r"(?<![\w/])~|\$HOME\b|\$\{HOME\}")


def rewrite_command_paths(command: str, source_roots: list[Path], target_root: Path) -> str:
    """Return `command` with each path under one of `source_roots` redirected to `target_root`.

    A path that exists only under a source root, such as a tool installed there, is unchanged.
    """

    def rewrite_path(match: re.Match[str]) -> str:
        text = _HOME_PATTERN.sub(lambda _: str(Path.home()), match[0].replace("\\ ", " "))
        path = Path(text)
        # Resolve the shortest prefix only, since .venv/bin/python is a symlink out of the root.
        for root in (*reversed(path.parents), path):
            if Path(os.path.realpath(root)) in source_roots:
                relative_path = path.relative_to(root)
                if os.path.lexists(target_root / relative_path) or not os.path.lexists(path):
                    suffix = f"/{relative_path}" if relative_path.parts else ""
                    suffix += "/" * text.endswith("/")
                    return _quote_path(command[: match.start()], str(target_root)) + suffix
        return match[0]

    # A path ends at a space, unless that is in the name of a source root.
    root_spellings = (
        text for root in source_roots for text in (str(root), str(root).replace(" ", "\\ "))
    )
    prefix_pattern = "|".join(
        [*map(re.escape, root_spellings), f"(?:{_HOME_PATTERN.pattern})/", "/"]
    )
    return re.sub(
        rf"""(?<![\w./~}})-])(?:{prefix_pattern})[^\s'"`;&|()<>:$]*""", rewrite_path, command
    )


def _quote_path(preceding_text: str, path: str) -> str:
    """Return `path` quoted for the shell after `preceding_text`, which may leave a quote open."""
    if (quoted := shlex.quote(path)) == path:
        return path
    unquoted_text = re.sub(
        r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"]).*""", r"\1", preceding_text, flags=re.DOTALL
    )
    open_quote = unquoted_text[-1:] if unquoted_text[-1:] in "'\"" else ""
    return open_quote + quoted + open_quote
