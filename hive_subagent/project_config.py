"""Reads `.hive-subagent.toml`, a project's own defaults for `start`.

Anyone who can commit to the project wrote it, so it grants nothing unless the project is trusted.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from hive_subagent.claude import config_files, placeholders
from hive_subagent.config import Settings, validate_start_options
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.home import Home, write_private_file
from hive_subagent.sandbox import availability
from hive_subagent.sandbox.trust import is_directory_trusted
from hive_subagent.workspace.storage_paths import StoragePaths

FILE_NAME = placeholders.PROJECT_CONFIG_NAME
MAX_FILE_BYTES = 1 << 20

# An allowlist, so that a new option needs trust until it is listed here.
_HARMLESS_KEYS = {
    *("worktree", "base", "read_only", "disallowed_tools", "group", "wait_s"),
    *("goal", "max_turns", "model", "effort", "instructions", "output_schema", "review"),
    *("setup_inputs", "cache_dirs", "max_parallel_checks"),
    *("auto_merge", "into", "squash", "batch_size"),
}
_COMMAND_KEYS = ("setup", "verify")
_LIMIT_KEYS = ("max_cost_usd", "timeout_s")  # each is also a setting, which it would override
_PATH_KEYS = ("read_dirs", "unprotected_paths")


@dataclass(frozen=True)
class ProjectConfig:
    """The options of the project file that applies to a directory."""

    root: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    ignored_keys: tuple[str, ...] = ()  # omitted from `options`, wholly or in part

    def describe_ignored_keys(self, keys: Iterable[str]) -> str:
        """Return the note that tells the user how to make `keys`, of `ignored_keys`, apply."""
        names = sorted(keys)
        note = (
            f"Ignored {', '.join(names)} in {FILE_NAME}, as {self.root} is not trusted."
            f" {config_files.TRUST_HINT}"
        )
        if "allowed_domains" in names:
            note += " Running `hive-subagent init` there approves only its hosts."
        return note


def load_project_config(directory: Path, settings: Settings, home: Home) -> ProjectConfig:
    """Return the options of the repository that contains `directory`, as far as they may apply.

    Raises InvalidInputError, which names the line, if the file is invalid.
    """
    root = config_files.find_repository_root(directory)
    if not root or not has_project_file(root):
        return ProjectConfig()
    if root.is_relative_to(StoragePaths(settings.work_dir, "").worktrees_directory):
        return ProjectConfig()  # a subagent may have written it
    options = _resolve_paths(root, read_project_options(root))
    ignored_keys = [key for key in options if not _is_harmless(key, options[key], settings)]
    if not ignored_keys or is_directory_trusted(root, settings):
        return ProjectConfig(root, options)
    kept_options = {key: value for key, value in options.items() if key not in ignored_keys}
    hosts, approved_hosts = options.get("allowed_domains", []), list_approved_hosts(root, home)
    if kept_hosts := [host for host in hosts if host in approved_hosts]:
        kept_options["allowed_domains"] = kept_hosts
        if kept_hosts == hosts:
            ignored_keys.remove("allowed_domains")
    return ProjectConfig(root, kept_options, tuple(ignored_keys))


def has_project_file(root: Path) -> bool:
    """The sandbox keeps a placeholder there while a subagent's command runs in `root`."""
    return os.path.lexists(root / FILE_NAME) and not placeholders.is_placeholder(root / FILE_NAME)


def read_project_options(root: Path) -> dict[str, Any]:
    """Return all options in the project file of `root`, as written, trusted or not."""
    path = root / FILE_NAME
    if not (path.is_file() and path.resolve().is_relative_to(root)):
        raise InvalidInputError(f"{path} is not a regular file in the repository. Replace it.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"{path} does not load: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is larger than {MAX_FILE_BYTES} bytes. Shorten it.")
    return dict(_parse_options(path, content))


def may_run_commands(root: Path, settings: Settings) -> bool:
    """Return whether commands that the project in `root` chooses may run without an approval."""
    return _is_sandboxed(settings) or is_directory_trusted(root, settings)


def list_approved_hosts(root: Path, home: Home) -> list[str]:
    """Return the hosts that the project file of `root` may allow without being trusted."""
    return list(config_files.read_json(_get_approvals_path(home)).get(str(root), ()))


def approve_hosts(root: Path, hosts: Iterable[str], home: Home) -> None:
    """Add `hosts` to those that `list_approved_hosts` returns. No subagent can write `home`."""
    path = _get_approvals_path(home)
    approved_hosts = sorted({*list_approved_hosts(root, home), *hosts})
    approvals = config_files.read_json(path) | {str(root): approved_hosts}
    write_private_file(path, json.dumps(approvals, indent=2))


def _get_approvals_path(home: Home) -> Path:
    return home.path / "approved-hosts.json"


def _is_sandboxed(settings: Settings) -> bool:
    is_enabled = settings.sandbox in ("auto", "required")
    return is_enabled and not availability.get_sandbox_unavailable_reason()


def _is_harmless(key: str, value: Any, settings: Settings) -> bool:
    if key in _COMMAND_KEYS:
        return _is_sandboxed(settings)
    if key in _LIMIT_KEYS:
        limit = getattr(settings, key)
        return limit is None or float(value) <= limit
    return key in _HARMLESS_KEYS or not value  # each other option is off or empty by default


@lru_cache(maxsize=32)
def _parse_options(path: Path, content: bytes) -> dict[str, Any]:
    text = _decode_text(path, content)
    try:
        options = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InvalidInputError(f"{path}, line {error.lineno}: {error.msg}.") from None
    except RecursionError, ValueError:
        raise InvalidInputError(f"{path} has a value that is too long or too nested.") from None
    for key, value in options.items():
        try:
            validate_start_options(_resolve_paths(path.parent, {key: value}))
        except ValueError as error:
            raise InvalidInputError(f"{path}, line {_find_key_line(text, key)}: {error}.") from None
    return options


def _decode_text(path: Path, content: bytes) -> str:
    # Windows PowerShell's `>` writes UTF-16 with a byte order mark.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{path}, line {line_number}: not UTF-8. Save it as UTF-8."
        ) from None


def _resolve_paths(root: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Resolve relative paths from `root`, since each user's checkout is in another directory."""

    def resolve_path(item: object) -> object:
        return str(root / item) if isinstance(item, str) and not item.startswith("~") else item

    return {
        key: list(map(resolve_path, value))
        if key in _PATH_KEYS and isinstance(value, list)
        else value
        for key, value in options.items()
    }


def _find_key_line(text: str, key: str) -> int:
    match = re.search(rf"""(?m)^[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""", text)
    return text.count("\n", 0, match.start() if match else 0) + 1
