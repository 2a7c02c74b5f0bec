"""Creation of a clone. A clone that has the incomplete marker contains no work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.core.errors import ConflictError, HiveError, UnavailableError
from hive_subagent.core.text import format_single_line
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.repository import RefSnapshot
from hive_subagent.workspace.clone import clone_config, dependencies, index, object_stores, refs
from hive_subagent.workspace.clone.metadata import METADATA_FILE
from hive_subagent.workspace.clone.model import OBJECT_STORE_NAME, OWNER_FILE, Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir

# For fewer files, starting the workers takes longer than they save.
_PARALLEL_CHECKOUT_CONFIG = {"checkout.workers": "0", "checkout.thresholdForParallelism": "1000"}

# What `git init` found out about the file system, by directory of worktrees and object format.
_initial_configs: dict[tuple[Path, str], str] = {}


@dataclass(frozen=True)
class CloneOptions:
    sandboxed: bool
    copy_installed: bool  # copy the source checkout's installed dependencies
    cache_directory: Path
    create_branch: bool = True  # in the source repository
    is_complete: bool = False  # ignore the source's sparse checkout
    # May move an earlier checkout's files to the clone, and their index into the given git dir.
    restore_files: Callable[[Path], None] | None = None


def detach_directory(clone: Clone) -> None:
    """Move `clone` into its private directory atomically, so a kill leaves no partial clone."""
    if clone.is_daemon_owned:
        files.delete_path(clone.private_directory / "removed")
        clone.private_directory.mkdir(exist_ok=True)
        clone.path.rename(clone.private_directory / "removed")


def delete_incomplete_clone(clone: Clone) -> None:
    """Delete an incomplete `clone`. Keep its metadata, which may describe an earlier clone."""
    _delete_files(clone)
    files.delete_path(clone.object_store)
    object_stores.delete_unused_stores(clone.path.parent)


def create_clone(clone: Clone, base: str, options: CloneOptions) -> list[str]:
    """Create `clone` at the commit `base`, and return notes for the parent.

    A clone whose directory was deleted is recreated from its source branch. Raises UnavailableError
    if the source repository is missing, and ConflictError if `clone.path` has other content or the
    branch name is taken.
    """
    if not clone.source.exists:
        raise UnavailableError(f"its repository is no longer at {clone.source.common_dir}")
    is_disposable = clone.is_incomplete and clone.is_daemon_owned
    if not is_disposable and any(files.walk_directory(clone.path, should_descend=lambda _: False)):
        raise ConflictError(f"{clone.path} is not the worktree that the daemon created. Move it.")
    clone.private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    clone.incomplete_marker.touch()
    _delete_files(clone)
    previous_metadata = replace(clone.metadata)
    clone.reset_metadata()
    metadata = clone.metadata
    metadata.sandboxed, metadata.is_complete = options.sandboxed, options.is_complete

    git_dir = init_repository(clone)
    source_refs = refs.fetch_source_objects(clone)
    branch = clone.source_branch
    # A submodule's source branch is created only when there are commits to deliver.
    has_branch = options.create_branch and not clone.is_submodule
    last_tip = previous_metadata.delivered_commit
    is_existing_branch = has_branch and branch.is_daemon_owned(source_refs, last_tip)
    if has_branch and not is_existing_branch:
        branch.check_name_available(source_refs)
    tip = source_refs.tips[clone.ref] if is_existing_branch else base
    if has_branch and not is_existing_branch and last_tip:  # the user has deleted the branch
        tip = clone.source.git.resolve_commit(last_tip) or base
    init_refs(clone, git_dir, source_refs, base, tip)
    metadata.inherited_tips = previous_metadata.inherited_tips or metadata.inherited_tips
    metadata.merged_commits = previous_metadata.merged_commits
    if options.restore_files and not clone.is_submodule:
        options.restore_files(git_dir)
    clone.path.mkdir(parents=True, exist_ok=True)
    git_dir.rename(clone.git_dir)

    _check_out_files(clone)
    entries = index.read_index(clone.git)
    notes = _create_submodules(clone, entries, options)
    dependencies.copy_dependencies(
        clone, copy_installed=options.copy_installed, cache_directory=options.cache_directory
    )
    index.hide_managed_files(clone, entries)
    if has_branch:
        branch.update_tip(tip, None, source_refs)
    metadata.is_created = True
    clone.save_metadata()
    clone.incomplete_marker.unlink()
    return notes


def create_work_directory(directory: Path) -> None:
    """Create the working `directory`, which a checkout omits if it has no tracked file.

    Raises HiveError if its path goes through a symlink.
    """
    if files.has_symlink_free_parent(directory):
        directory.mkdir(parents=True, exist_ok=True)
    if directory.resolve() != directory:  # the sandbox would expose the symlink's target
        raise HiveError(f"a symlink has replaced its working directory {directory}")


def _delete_files(clone: Clone) -> None:
    """Delete all of an incomplete `clone` but its metadata and its object store."""
    detach_directory(clone)
    for path in clone.private_directory.iterdir():
        if path.name not in (METADATA_FILE, clone.incomplete_marker.name, OBJECT_STORE_NAME):
            files.delete_path(path)


def _create_submodules(
    clone: Clone, entries: dict[str, index.IndexEntry], options: CloneOptions
) -> list[str]:
    metadata, notes = clone.metadata, []
    metadata.gitlink_paths = index.list_gitlinks(entries)
    for name in metadata.gitlink_paths:
        submodule, commit = clone.get_submodule(name), entries[name].blob
        if entries[name].is_skip_worktree or not submodule.source.exists:
            continue
        try:
            notes += create_clone(submodule, commit, options)
            metadata.submodule_commits[name] = commit
        except GitError as error:
            files.delete_path(submodule.path)
            submodule.path.mkdir()
            reason = format_single_line(error.message, 200)
            notes.append(f"The submodule {name} is empty. Your copy may lack {commit} ({reason}).")
    return notes


def init_repository(clone: Clone) -> Path:
    """Initialize and return a git directory in `clone.private_directory`.

    The caller renames it to `clone.git_dir`, so `.git` never exists without OWNER_FILE.
    """
    temporary_directory, metadata = clone.private_directory / "draft", clone.metadata
    files.delete_path(temporary_directory)
    temporary_directory.mkdir(parents=True)
    metadata.object_format = clone.source.get_object_format()
    git_dir = temporary_directory / ".git"
    key = clone.private_directory.parent, metadata.object_format
    if initial_config := _initial_configs.get(key):
        for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
            (git_dir / name).mkdir(parents=True)
    else:
        flags = ("--quiet", "--template=", f"--object-format={metadata.object_format}")
        Git(temporary_directory).with_env(GIT_DEFAULT_REF_FORMAT="files")("init", *flags)
        initial_config = text_files.read_regular_file(git_dir / "config")
        if not clone.is_submodule:
            _initial_configs[key] = initial_config
    text_files.write_atomically(clone.private_directory / "initial-config", initial_config)
    text_files.write_atomically(git_dir / OWNER_FILE, clone.owner)
    text_files.write_atomically(git_dir / "HEAD", f"ref: {clone.ref}\n")
    return git_dir


def init_refs(clone: Clone, git_dir: Path, source_refs: RefSnapshot, base: str, tip: str) -> None:
    """Write `source_refs` to `git_dir`, with the clone's branch at `tip`, and record `base`.

    The refs are packed, since loose refs would be slow with thousands of tags.
    """
    metadata = clone.metadata
    metadata.base_commit, metadata.head_commit, metadata.delivered_commit = base, tip, tip
    metadata.copied_refs = {
        name: tip for name, tip in source_refs.tips.items() if name != clone.ref
    }
    metadata.inherited_tips = sorted(
        {*source_refs.get_user_tips(), *([base] if clone.is_submodule else [])}
    )
    lines = (f"{tip} {name}\n" for name, tip in (metadata.copied_refs | {clone.ref: tip}).items())
    text_files.write_atomically(git_dir / "packed-refs", "".join(lines))


def _check_out_files(clone: Clone) -> None:
    """Check out HEAD. A partial clone may fetch, since the subagent has not run yet."""
    clone_config.copy_git_config(clone, with_credentials=True)
    metadata = clone.metadata
    is_partial = clone_config.is_partial_clone(clone)
    if not is_partial:
        clone_config.copy_git_config(clone)
    sanitize_git_dir(clone)
    clone_config.copy_support_files(clone)
    text_files.write_atomically(
        clone.git_dir / "info/sparse-checkout", metadata.sparse_patterns or "/*\n"
    )
    uses_network = is_partial or (clone.private_directory / "lfs").exists()
    git = replace(clone.git, uses_network=uses_network)
    git.with_config(_PARALLEL_CHECKOUT_CONFIG)("read-tree", "--reset", "-u", "HEAD")
    if is_partial:
        clone_config.copy_git_config(clone)
        sanitize_git_dir(clone)
