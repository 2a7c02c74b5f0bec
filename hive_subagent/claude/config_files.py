"""Locates and reads Claude Code's configuration files, including its list of trusted projects."""

import json
import os
import sys
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from hive_subagent.fs import text_files

TRUST_HINT = "The user can trust it by opening it in Claude Code, or with the setting trusted_dirs."


@cache
def get_claude_config_directory() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").resolve()


@cache
def get_claude_state_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json").resolve()


@cache
def list_claude_private_paths() -> list[Path]:
    """Return the paths that hold credentials or other conversations, signal URLs included."""
    cache_directories = [
        Path.home() / ".cache",
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"),
    ]
    if sys.platform == "darwin":
        cache_directories.append(Path.home() / "Library" / "Caches")
    private_names = (
        ".credentials.json",
        "backups",
        "debug",
        "history.jsonl",
        "projects",
        "sessions",
        "settings.json",
    )
    return [
        get_claude_state_file(),
        *(get_claude_config_directory() / name for name in private_names),
        *{directory.resolve() / "claude-cli-nodejs" for directory in cache_directories},
    ]


def find_repository_root(directory: Path) -> Path | None:
    return next(
        (path for path in (directory, *directory.parents) if (path / ".git").exists()), None
    )


def is_trusted_by_claude(directory: Path) -> bool:
    """Return whether the user accepted Claude Code's trust dialog in `directory` or an ancestor.

    As in Claude Code, trust is not inherited from above a repository's root, and a linked worktree
    inherits the trust of its main checkout.
    """
    root, state = find_repository_root(directory), read_json(get_claude_state_file())
    candidates = [
        path for path in (directory, *directory.parents) if not root or path.is_relative_to(root)
    ]
    return any(
        get_nested_value(state, "projects", str(path), "hasTrustDialogAccepted") is True
        for path in (*candidates, *([find_main_checkout(root)] if root else []))
    )


def find_main_checkout(root: Path) -> Path:
    """Return the main checkout of the linked worktree `root`, or else `root` itself.

    Any directory can have a `.git` file, so the repository's `gitdir` file must point back to it.
    """
    git_dir_text = text_files.read_regular_file(root / ".git").removeprefix("gitdir: ").strip()
    git_dir = (root / git_dir_text).resolve()
    back_link = git_dir / text_files.read_regular_file(git_dir / "gitdir").strip()
    points_back = back_link.resolve() == root / ".git"
    if not (git_dir_text and points_back and git_dir.parent.name == "worktrees"):
        return root
    common_dir = git_dir.parent.parent
    return common_dir.parent if common_dir.name == ".git" else common_dir


def get_nested_value(value: Any, *keys: str) -> Any:
    """Return the item of `value` at the path `keys`. Like `claude`, ignore unexpected shapes."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in `path`. Like `claude`, treat a missing or invalid file as empty."""
    try:
        stat_result = path.stat()
        return (
            _parse_json_file(path, stat_result.st_mtime_ns, stat_result.st_size)
            if path.is_file()
            else {}
        )
    except OSError, ValueError, RecursionError:
        return {}


@lru_cache(maxsize=16)
def _parse_json_file(path: Path, *_version: int) -> dict[str, Any]:
    value = json.loads(path.read_bytes())
    return value if isinstance(value, dict) else {}
