"""A substitute for a repository's common directory, with another config file.

Git has no option that skips a repository's config, and an override cannot unset a key. But git
reads that file from $GIT_COMMON_DIR. An overlay is a directory for that variable: it holds the
allowlisted config, and symbolic links to the repository's data. So git never opens a config file
that anyone but the daemon can write, even one that changes between two calls.
"""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.git.config import allowlist
from hive_subagent.git.config.snapshot import Snapshot
from hive_subagent.home import Home

_LINKED_NAMES = (
    *("objects", "refs", "packed-refs", "reftable", "logs", "HEAD"),
    *("info", "shallow", "worktrees", "modules", "git-crypt"),
)
_HOME_VARIABLES = ("HIVE_SUBAGENT_HOME", "XDG_STATE_HOME", "HOME")
_FORMAT_KEY = re.compile(r"core\.repositoryformatversion|extensions\..+")

_lock = threading.Lock()


def prepare_overlay(snapshot: Snapshot) -> dict[str, str]:
    """Create or update the overlay for `snapshot`, and return the variables that select it.

    Overlays outlive the daemon, since a merge may too. Raises OSError.
    """
    if not snapshot.directories or _was_rejected(snapshot):
        return {"GIT_COMMON_DIR": os.devnull}  # git then recognizes no repository
    config_text, variables = _render_config(snapshot)
    overlay = _locate_overlay(snapshot, *map(os.environ.get, _HOME_VARIABLES))
    if text_files.read_regular_file(f"{overlay}/config") != config_text:
        with _lock:
            if not (config_path := overlay / "config").exists():
                _create_overlay(overlay, snapshot.directories.common_dir)
            text_files.write_atomically(config_path, config_text)
    return variables | {"GIT_COMMON_DIR": str(overlay)}


def format_git_config(entries: Iterable[tuple[str, str]]) -> str:
    """Return `entries` in the syntax of a git config file."""

    def quote_value(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value in entries:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        header = f"{section} {quote_value(subsection)}" if dot else section
        lines.append(f"[{header}]\n\t{name} = {quote_value(value)}\n")
    return "".join(lines)


def is_true(value: str) -> bool:
    """Return whether the git config value `value` means true."""
    return value.lower() in ("true", "yes", "on", "1")


def _was_rejected(snapshot: Snapshot) -> bool:
    """Return whether git ignored the repository, because of its owner or an unknown format."""
    assert snapshot.directories
    if any(entry.scope == "local" for entry in snapshot.entries):
        return False
    return "=" in snapshot.file_contents[snapshot.directories.common_dir / "config"]


@lru_cache(maxsize=256)
def _locate_overlay(snapshot: Snapshot, *_home_values: str | None) -> Path:
    """`_home_values`, those of _HOME_VARIABLES, are only part of the cache key."""
    assert snapshot.directories
    digest = hashlib.sha256(b"\0".join(map(os.fsencode, snapshot.directories))).hexdigest()
    return Home.from_environment().path.joinpath("git-overlays", digest[:32])


@lru_cache(maxsize=256)
def _render_config(snapshot: Snapshot) -> tuple[str, dict[str, str]]:
    """Return the overlay's config text, and variables for the keys that git ignores there."""
    assert snapshot.directories
    git_dir, common_dir = snapshot.directories
    entries = [(key, value) for _, key, value in snapshot.entries if not _FORMAT_KEY.fullmatch(key)]
    repository_format = [
        (key, value)
        for scope, key, value in snapshot.entries
        if scope == "local" and _FORMAT_KEY.fullmatch(key) and key != "extensions.worktreeconfig"
    ]
    lfs_storage = ("lfs.storage", str(common_dir / dict(entries).get("lfs.storage", "lfs")))
    config_text = format_git_config(
        [*repository_format, *allowlist.select_entries(entries), lfs_storage]
    )

    # A linked worktree takes core.bare and core.worktree only from its own config.worktree.
    scopes = ("local", "worktree") if git_dir == common_dir else ("worktree",)
    layout = {key: value for scope, key, value in snapshot.entries if scope in scopes}
    variables = {"GIT_OBJECT_DIRECTORY": str(common_dir / "objects")}
    if is_true(layout.get("core.bare", "")):
        variables |= {"GIT_DIR": str(git_dir), "GIT_IMPLICIT_WORK_TREE": "0"}
    elif work_tree := layout.get("core.worktree"):
        variables["GIT_WORK_TREE"] = str(git_dir / work_tree)
    return config_text, variables


def _create_overlay(overlay: Path, common_dir: Path) -> None:
    """Create `overlay`, and delete the overlays of repositories that no longer exist."""
    overlay.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    overlay.parent.mkdir(mode=0o700, exist_ok=True)
    for existing_overlay in overlay.parent.iterdir():
        if existing_overlay == overlay or not (existing_overlay / "objects").exists():
            shutil.rmtree(existing_overlay, ignore_errors=True)
    overlay.mkdir()
    for name in _LINKED_NAMES:
        (overlay / name).symlink_to(common_dir / name)
