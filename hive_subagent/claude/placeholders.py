"""The placeholder files that Claude Code's sandbox creates in a working directory.

To prevent a command from creating a file such as `.bashrc`, the sandbox creates an empty read-only
file of that name and mounts over it. Those files remain if `claude` is killed, and some empty
directories always remain.
"""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hive_subagent.fs import text_files

EXCLUDE_LABEL = "placeholders of a sandbox at work"
_MAX_EXCLUDE_FILE_BYTES = 1 << 20

PLACEHOLDER_NAMES = (
    ".bash_profile",
    ".bashrc",
    ".gitconfig",
    ".gitmodules",
    ".idea",
    ".mcp.json",
    ".profile",
    ".ripgreprc",
    ".vscode",
    ".zprofile",
    ".zshrc",
    ".claude/agents",
    ".claude/commands",
    ".claude/hooks",
    ".claude/launch.json",
    ".claude/loop.md",
    ".claude/output-styles",
    ".claude/routines",
    ".claude/scheduled_tasks.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/skills",
    ".claude/workflows",
)
# If one of these exists, the sandbox makes it read-only instead, in subdirectories too.
PROTECTED_PATTERNS = tuple(f"**/{name}" for name in PLACEHOLDER_NAMES)
_PROTECTED_PATH_PATTERN = re.compile(f"(^|/)({'|'.join(map(re.escape, PLACEHOLDER_NAMES))})(/|$)")
# The daemon obeys this file in the user's checkout, so it has the sandbox protect it there too.
PROJECT_CONFIG_NAME = ".hive-subagent.toml"
_ALL_NAMES = (*PLACEHOLDER_NAMES, PROJECT_CONFIG_NAME)
_PLACEHOLDER_DIRECTORIES = (".claude/.cc-writes", ".claude")

_PINNED_GIT_DIRECTORIES = ("info", "objects/info", "objects/info/commit-graphs", "lfs/tmp", "lfs")
_GIT_PLACEHOLDER_FILES = ("config.worktree", "objects/info/alternates")
_GIT_PLACEHOLDER_DIRECTORIES = (
    *(f"{directory}/.claude-sandbox-noreplace" for directory in _PINNED_GIT_DIRECTORIES),
    "NOTES_MERGE_WORKTREE",
    "glab-cli",
    "lfs/tmp",
    "lfs",
    "objects/info/commit-graphs",
    "remotes",
)


@dataclass(frozen=True)
class PlaceholderScope:
    """The directories in which one sandbox creates placeholders."""

    work_directory: Path
    repository_root: Path  # of the checkout that contains `work_directory`
    git_dirs: tuple[Path, ...]  # the common directory comes first
    is_in_place: bool  # the user may run git there concurrently
    hook_paths: tuple[Path, ...] = ()  # read-only, so a missing one gets a placeholder

    @property
    def all_directories(self) -> list[Path]:
        """The paths to pass to `remove_placeholders`."""
        return [*{self.work_directory, self.repository_root, *self.git_dirs, *self.hook_paths}]

    def list_placeholder_paths(self) -> list[Path]:
        """Return each path in the working tree at which a command would see a placeholder."""
        names = _ALL_NAMES if self.is_in_place else PLACEHOLDER_NAMES
        directories = dict.fromkeys((self.work_directory, self.repository_root))
        paths = (
            *(directory / name for directory in directories for name in names),
            *(path for path in self.hook_paths if path.is_relative_to(self.repository_root)),
        )
        return [path for path in paths if not path.exists() or is_placeholder(path)]

    def build_ignore_patterns(self) -> list[str]:
        """Return a gitignore pattern for each placeholder name that is not a real file."""
        root_depth = len(self.repository_root.parts)
        return [
            text_files.format_ignore_pattern("/".join(path.parts[root_depth:]))
            for path in self.list_placeholder_paths()
        ]

    def add_git_excludes(self) -> None:
        """Exclude placeholders from the user's `git add -A`, until `remove_placeholders`."""
        if self.is_in_place and self.git_dirs:
            _update_exclude_file(self.git_dirs[0], self.build_ignore_patterns())


def is_protected_path(path: str) -> bool:
    # Each name is hidden. This runs for every tracked file, and the pattern is slow.
    return "/." in f"/{path}" and _PROTECTED_PATH_PATTERN.search(path) is not None


def has_placeholder_name(path: str) -> bool:
    return is_protected_path(path) or path.rpartition("/")[2] == PROJECT_CONFIG_NAME


def is_placeholder_mentioned(output: str, directory: Path) -> bool:
    """Return whether `output`, of a command in the user's `directory`, names a placeholder."""
    scope = PlaceholderScope(directory, directory, (), is_in_place=True)
    names = (str(path.relative_to(directory)) for path in scope.list_placeholder_paths())
    return any(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", output) for name in names)


def is_placeholder(path: Path) -> bool:
    return _is_empty_file(path) and not path.lstat().st_mode & 0o222


def remove_placeholders(directory: Path) -> None:
    """Remove the empty placeholders from `directory`, a working directory or a git directory.

    `directory` may also be a placeholder itself.
    """
    if (directory / "HEAD").exists() and (directory / "objects").exists():
        _update_exclude_file(directory, [])
        # While config.lock exists, the user's `git config` fails.
        files = [*filter(is_placeholder, [directory / "config.lock"])]
        files += filter(_is_empty_file, (directory / name for name in _GIT_PLACEHOLDER_FILES))
        subdirectories: tuple[str, ...] = _GIT_PLACEHOLDER_DIRECTORIES
    else:
        # This runs after each turn, and most names are missing, so test that without a `Path`.
        names = (name for name in _ALL_NAMES if os.path.lexists(f"{directory}/{name}"))
        files = [*filter(is_placeholder, (directory, *(directory / name for name in names)))]
        subdirectories = _PLACEHOLDER_DIRECTORIES
    for file in files:
        with suppress(OSError):
            file.unlink()
    for name in subdirectories:
        with suppress(OSError):
            (directory / name).rmdir()


def _update_exclude_file(git_dir: Path, patterns: list[str]) -> None:
    """Merge `patterns` with those of other sandboxes. If `patterns` is empty, remove them all."""
    file = git_dir / "info/exclude"
    with suppress(OSError):
        # This runs on the event loop, so skip a file that would be slow to read.
        is_too_large = file.exists() and file.stat().st_size > _MAX_EXCLUDE_FILE_BYTES
        if is_too_large or file.parent.is_symlink() or file.is_symlink():
            return
        old_text = text_files.read_regular_file(file)
        if patterns:
            patterns = sorted({*text_files.get_managed_block(old_text, EXCLUDE_LABEL), *patterns})
        new_text = text_files.replace_managed_block(old_text, EXCLUDE_LABEL, patterns)
        if new_text != old_text:
            text_files.write_atomically(file, new_text) if new_text else file.unlink()


def _is_empty_file(path: Path) -> bool:
    try:
        stat_result = path.lstat()
    except OSError:
        return False
    return stat.S_ISREG(stat_result.st_mode) and not stat_result.st_size
