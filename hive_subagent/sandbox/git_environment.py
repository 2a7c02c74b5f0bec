"""What git needs inside the sandbox: the user's public settings, excludes and hooks."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hive_subagent.claude.placeholders import PlaceholderScope
from hive_subagent.claude.sandbox_policy import is_inside
from hive_subagent.core.records import WorkLocation
from hive_subagent.ecosystems.registry import compile_patterns
from hive_subagent.fs import text_files
from hive_subagent.git.command import Git, GitError, build_config_variables
from hive_subagent.git.config.overlay import format_git_config
from hive_subagent.home import get_config_home
from hive_subagent.sandbox.toolchains import iter_directory_symlinks
from hive_subagent.workspace.clone.clone_config import filter_public_config

_PATH_KEYS = ("core.attributesfile", "core.hookspath", "commit.template")
# The global keys that are copied in addition to those that a clone takes from the repository.
_GLOBAL_KEY_PATTERN = re.compile(
    r"(advice|color|fetch|grep|init|safe|stash|status|tag|url)\..*|core\.hookspath"
    r"|http\.(sslcainfo|sslverify|version)"
)
_INTERPRETER_PATTERN = compile_patterns(
    lambda ecosystem: ecosystem.interpreter_patterns, "(ba|da|z)?sh", "perl"
)


class UserGitConfig:
    """The user's git configuration, as it applies in `project_directory`."""

    def __init__(self, project_directory: Path) -> None:
        git = Git(project_directory if project_directory.is_dir() else Path("/"))
        try:
            entries = git.read_config().entries
        except GitError:
            entries = []
        self._global_entries: list[tuple[str, str]] = []
        # These are read from every scope. A relative path starts at the root of the working tree.
        self.excludes_file = ""
        self.hooks_directory: Path | None = None
        self.hook_scripts: list[Path] = []
        self.referenced_paths: list[Path] = []  # absolute, and safe to make readable
        self.included_files: list[Path] = []  # a relative one starts at the git directory
        for scope, key, value in entries:
            if scope == "global":
                self._global_entries.append((key, value))
            if key.startswith("hook.") and key.endswith(".command"):
                self.hook_scripts += _parse_hook_script(value)
            if key.startswith("include") and key.endswith(".path"):
                self.included_files.append(
                    Path("~" if scope == "global" else "").expanduser() / _expand_user(value)
                )
            if key == "core.hookspath":
                self.hooks_directory = Path(_expand_user(value)) if value else None
            if key in _PATH_KEYS and (path := Path(_expand_user(value))).is_absolute():
                self.referenced_paths.append(path)
            if key == "core.excludesfile":
                self.excludes_file = _expand_user(value)
        self.referenced_paths += (
            script for script in self.hook_scripts if script.is_absolute() and script.is_file()
        )

    def format_public_config(self) -> str:
        """Return the text of a global config file with only the public entries."""
        return format_git_config(filter_public_config(self._global_entries, _GLOBAL_KEY_PATTERN))


def prepare_git_env(
    scope: PlaceholderScope,
    output_directory: Path,
    env: Mapping[str, str],
    git_config: UserGitConfig,
) -> dict[str, str]:
    """Write an excludes file into `output_directory`, and return git's config variables.

    The variables extend the GIT_CONFIG_* entries that `env` already has.
    """
    excludes_path = output_directory / "excludes"
    text_files.write_atomically(excludes_path, _build_excludes(scope, git_config.excludes_file))
    overrides = {
        "core.excludesFile": str(excludes_path),
        "gc.auto": "0",
        "maintenance.auto": "false",
        "commit.gpgSign": "false",  # the user's signing keys are unreadable
        "tag.gpgSign": "false",
    }
    return build_config_variables(env, overrides)


def list_hook_targets(
    location: WorkLocation, scope: PlaceholderScope, configured_paths: Sequence[Path]
) -> list[Path]:
    """Return the targets of the symbolic links in the hooks directory and in `configured_paths`.

    Git silently skips a hook whose target is unreadable. Directories in the working tree are
    left out, since the subagent could have created links there.
    """
    git_dirs = [Path(location.worktree.common_dir)] if location.worktree else scope.git_dirs[:1]
    return [
        link.resolve()
        for directory in (*(git_dir / "hooks" for git_dir in git_dirs), *configured_paths)
        if directory.parent in git_dirs or not directory.is_relative_to(scope.repository_root)
        for link in iter_directory_symlinks(directory)
    ]


def list_writable_hook_paths(scope: PlaceholderScope, git_config: UserGitConfig) -> list[Path]:
    """Return the hooks and included config files that are in the writable part of `scope`.

    The user's git obeys them outside the sandbox. The paths are resolved, and may be missing.
    """
    if not scope.git_dirs:
        return []
    root, common_dir = scope.repository_root, scope.git_dirs[0]
    directories = [common_dir / "hooks"]
    if git_config.hooks_directory:
        directories.append(directory := root / git_config.hooks_directory)
        if directory.name == "_":  # Husky's wrappers, which run the scripts in the parent
            directories.append(directory.parent)
    paths = (
        *directories,
        *(link for directory in directories for link in iter_directory_symlinks(directory)),
        *filter(Path.is_file, (root / script for script in git_config.hook_scripts)),
        *(common_dir / file for file in git_config.included_files),
    )
    writable_roots = (scope.work_directory, *scope.git_dirs)
    return [
        path
        for path in dict.fromkeys(map(Path.resolve, paths))
        # The default directory is read-only already.
        if is_inside(path.parent, writable_roots) and path != common_dir / "hooks"
    ]


def _build_excludes(scope: PlaceholderScope, configured_file: str) -> str:
    """Return the user's excludes plus the placeholders, on which `git add -A` would fail."""
    default_path = get_config_home() / "git/ignore"
    path = scope.repository_root / configured_file if configured_file else default_path
    # A symbolic link in the repository may be the subagent's, and point to a secret.
    if not path.is_relative_to(scope.repository_root):
        path = path.resolve()
    return "\n".join([text_files.read_regular_file(path), *scope.build_ignore_patterns(), ""])


def _parse_hook_script(command: str) -> list[Path]:
    """Return the program or script that `command` executes, or nothing if it cannot be parsed.

    Other arguments stay unreadable in the sandbox, since one may be a file of credentials.
    """
    with suppress(ValueError):
        program, *arguments = shlex.split(command)
        if _INTERPRETER_PATTERN.fullmatch(Path(program).name):
            program = next((word for word in arguments if not word.startswith("-")), "")
        return [Path(_expand_user(re.sub(r"^\$(HOME|\{HOME\})/", "~/", program)))]
    return []


def _expand_user(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for an unknown user
