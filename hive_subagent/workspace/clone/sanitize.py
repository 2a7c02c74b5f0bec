"""Makes a clone's `.git` safe for the daemon's git, whatever the subagent wrote there."""

from pathlib import Path

from hive_subagent.fs import files, text_files
from hive_subagent.workspace.clone.model import Clone

# Each of these files redirects git to another config or another history.
_REDIRECT_FILES = ("commondir", "config.worktree", "info/grafts", "objects/info/http-alternates")


def sanitize_git_dir(clone: Clone) -> None:
    """Delete symlinks, special files, locks and redirects in `.git`, and rewrite its config."""
    git_dir, metadata = clone.git_dir, clone.metadata
    index_lock = git_dir / "index.lock"
    # This lock is empty while git updates the working tree, so git was killed during an update.
    if index_lock.is_file() and not index_lock.stat().st_size:
        metadata.git_was_killed = True
        clone.save_metadata()
    for entry in files.walk_directory(git_dir, should_descend=lambda entry: entry.name != "hooks"):
        is_file = entry.is_file(follow_symlinks=False)
        # Git would write through a symlink, block on a FIFO, and fail on a stale lock.
        if entry.name.endswith(".lock") if is_file else not entry.is_dir(follow_symlinks=False):
            Path(entry).unlink()
    for name in _REDIRECT_FILES:
        files.delete_path(git_dir / name)
    for name in ("refs", "hooks"):
        (git_dir / name).mkdir(exist_ok=True)
    text_files.write_atomically(git_dir / "config", metadata.git_config)
    text_files.write_atomically(git_dir / "objects/info/alternates", f"{clone.object_store}\n")
    if metadata.shallow_commits:
        text_files.write_atomically(git_dir / "shallow", metadata.shallow_commits)
    else:
        files.delete_path(git_dir / "shallow")
    if not text_files.read_regular_file(git_dir / "HEAD"):
        text_files.write_atomically(git_dir / "HEAD", f"ref: {clone.ref}\n")
