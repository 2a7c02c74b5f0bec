"""The config, hooks and attributes that a clone inherits from the source repository."""

import re
from collections.abc import Iterable
from pathlib import Path

from hive_subagent.claude import placeholders
from hive_subagent.core.text import strip_credentials
from hive_subagent.ecosystems.config_filter import SECRET_NAME_PATTERN
from hive_subagent.fs import files, text_files
from hive_subagent.git.config.allowlist import list_untrusted_filters
from hive_subagent.git.config.overlay import format_git_config, is_true
from hive_subagent.workspace.clone import dependencies
from hive_subagent.workspace.clone.model import Clone

# The keys that make git behave as it does for the user. Other keys may hold the user's paths or
# credentials.
_INHERITED_KEY_PATTERN = re.compile(
    r"(alias|apply|author|blame|branch|commit|committer|diff|filter|hook|i18n|log|merge|pull"
    r"|push|rebase|rerere|submodule|user)\..*"
    r"|core\.(attributesfile|autocrlf|commentchar|eol|excludesfile|quotepath|safecrlf|whitespace)"
    r"|remote\..*\.(url|fetch|promisor|partialclonefilter)|extensions\.partialclone|lfs\.url"
)
_FETCH_KEY_PATTERN = re.compile(r"(credential|http|url|lfs\..*)\..*|core\.sshcommand|ssh\.variant")
_FILE_READING_KEY_PATTERN = re.compile(r"core\.(autocrlf|eol|excludesfile|filemode)")
_CONFIG_OVERRIDES = {
    # The subagent cannot read the user's signing keys.
    "commit.gpgsign": "false",
    "tag.gpgsign": "false",
    "tag.forcesignannotated": "false",
    # The daemon operates on copies of the index, so the index must be a single complete file.
    "core.splitindex": "false",
    "index.sparse": "false",
    "core.fsmonitor": "false",
    "core.sparsecheckoutcone": "false",
    "sparse.expectfilesoutsideofpatterns": "true",
}
_FALLBACK_AUTHOR = {"user.name": "hive-subagent", "user.email": "hive-subagent@localhost"}
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
# A hook.NAME.event entry, as `as_config` writes it.
_CONFIGURED_COMMIT_HOOK = re.compile(
    rf'^\[hook ".*"\]\n\tevent = "({"|".join(_COMMIT_HOOKS)})"$', re.MULTILINE
)


def copy_git_config(clone: Clone, *, with_credentials: bool = False) -> None:
    """Copy the source's git settings into `clone.metadata`, for `sanitize_git_dir` to write.

    Pass `with_credentials` only for the first checkout, during which a partial clone may fetch.
    """
    source, metadata = clone.source, clone.metadata
    source_config = source.git.list_config()
    effective_config = dict(source_config)
    if with_credentials:
        inherited_entries = [
            (key, value)
            for key, value in source_config
            if _INHERITED_KEY_PATTERN.fullmatch(key) or _FETCH_KEY_PATTERN.fullmatch(key)
        ]
    else:
        inherited_entries = filter_public_config(source_config)
    is_sparse = not metadata.is_complete and is_true(
        effective_config.get("core.sparsecheckout", "")
    )
    metadata.sparse_patterns = (
        text_files.read_regular_file(source.get_git_dir() / "info/sparse-checkout")
        if is_sparse
        else ""
    )
    metadata.hooks_path = _resolve_hooks_path(clone, effective_config.get("core.hookspath"))
    uses_sparse_checkout = bool(metadata.sparse_patterns or metadata.sandboxed)
    clone_settings = {"core.sparsecheckout": str(uses_sparse_checkout).lower()}
    if metadata.hooks_path != ".git/hooks":
        clone_settings["core.hookspath"] = metadata.hooks_path
    fallback_author = {
        key: value for key, value in _FALLBACK_AUTHOR.items() if key not in effective_config
    }
    entries = [
        *inherited_entries,
        *fallback_author.items(),
        *_CONFIG_OVERRIDES.items(),
        *clone_settings.items(),
    ]
    initial_config = text_files.read_regular_file(clone.private_directory / "initial-config")
    metadata.git_config = initial_config + format_git_config(entries)
    metadata.untrusted_filters = list_untrusted_filters(source_config)
    metadata.exclude_patterns = text_files.replace_managed_block(
        _read_following_symlinks(source.common_dir / "info/exclude"), placeholders.EXCLUDE_LABEL, []
    )
    metadata.shallow_commits = text_files.read_regular_file(source.common_dir / "shallow")


def filter_public_config(
    source_config: Iterable[tuple[str, str]],
    extra_key_pattern: re.Pattern[str] = _INHERITED_KEY_PATTERN,
) -> list[tuple[str, str]]:
    """Return the entries that are inherited or match `extra_key_pattern`, without credentials."""
    return [
        (strip_credentials(key), strip_credentials(value))
        for key, value in source_config
        if (_INHERITED_KEY_PATTERN.fullmatch(key) or extra_key_pattern.fullmatch(key))
        and not SECRET_NAME_PATTERN.search(key.rpartition(".")[2])
    ]


def copy_support_files(clone: Clone) -> None:
    """Copy the source's hooks, attributes and git-crypt keys into `clone.git_dir`."""
    source, git_dir = clone.source, clone.git_dir
    text_files.write_atomically(
        git_dir / "info/attributes", _read_following_symlinks(source.common_dir / "info/attributes")
    )
    source_git_dirs = (source.common_dir, source.get_git_dir())
    for key_directory in {directory / "git-crypt" for directory in source_git_dirs}:
        if key_directory.is_dir():
            files.delete_path(git_dir / key_directory.name)
            files.copy_paths([key_directory], git_dir)
    files.delete_path(git_dir / "hooks")
    hooks = [path for path in source.common_dir.glob("hooks/*") if path.suffix != ".sample"]
    files.copy_paths(hooks, git_dir / "hooks")
    for hook in hooks:
        dependencies.retarget_symlink(hook, git_dir / "hooks" / hook.name, source.root, clone.path)


def is_partial_clone(clone: Clone) -> bool:
    return any(f"\t{key} = " in clone.metadata.git_config for key in ("promisor", "partialclone"))


def get_file_reading_config(clone: Clone) -> dict[str, str]:
    """Return the source's settings that affect which files git sees and how it reads them."""
    return {
        key: value
        for key, value in clone.source.git.list_config()
        if _FILE_READING_KEY_PATTERN.fullmatch(key)
    }


def has_commit_hooks(clone: Clone) -> bool:
    """Return whether a hook file or a configured hook may run on a commit in `clone`."""
    hooks_directory = clone.path / clone.metadata.hooks_path
    has_file = any((hooks_directory / name).exists() for name in _COMMIT_HOOKS)
    return has_file or bool(_CONFIGURED_COMMIT_HOOK.search(clone.metadata.git_config))


def _resolve_hooks_path(clone: Clone, configured_path: str | None) -> str:
    """Return the clone's core.hooksPath. A path in the source checkout maps into the clone."""
    root, default_directory = clone.source.root, clone.source.common_dir / "hooks"
    directory = root / Path(configured_path).expanduser() if configured_path else default_directory
    directory = directory.resolve()
    if directory == default_directory:
        return ".git/hooks"
    return str(directory.relative_to(root) if directory.is_relative_to(root) else directory)


def _read_following_symlinks(path: Path) -> str:
    return text_files.read_regular_file(path.resolve())
