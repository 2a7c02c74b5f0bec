"""Stages a clone's files as a tree.

It uses only plumbing commands, since `git add` would run git in nested repositories.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import ignored_files, index
from hive_subagent.workspace.clone.model import Clone

_OPERATION_BY_STATE_FILE = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}
_FALLBACK_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "hive-subagent"), ("EMAIL", "hive-subagent@localhost"))
}


@dataclass(frozen=True)
class StagedTree:
    """The result of `stage_working_tree`. `install_staged_index` makes it the clone's index."""

    tree: str  # empty if there are `unmerged_paths`
    unmerged_paths: list[str]
    filtered_paths: list[str]  # omitted: without its filter, a file might be stored unencrypted
    nested_repositories: list[str]  # omitted: repositories that the daemon did not create
    unmanaged_submodules: list[str]  # the project's, but checked out by the subagent
    ignored_paths: list[str]  # omitted, although they are work


def get_operation_in_progress(git_dir: Path) -> str | None:
    """Return the name of the git operation that is in progress in `git_dir`, such as "rebase"."""
    return next(
        (kind for name, kind in _OPERATION_BY_STATE_FILE.items() if (git_dir / name).exists()), None
    )


def get_daemon_merge_head(clone: Clone) -> str | None:
    """Return MERGE_HEAD if the daemon began the merge in progress, else None."""
    commit = text_files.read_regular_file(clone.git_dir / "MERGE_HEAD").strip()
    return commit if commit in clone.metadata.merged_commits else None


def clear_merge_state(clone: Clone) -> None:
    for name in ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"):
        files.delete_path(clone.git_dir / name)


def stage_working_tree(clone: Clone, submodule_tips: dict[str, str]) -> StagedTree:
    """Stage the work in `clone` in a temporary index, with gitlinks set to `submodule_tips`."""
    metadata, temporary_index = clone.metadata, _get_temporary_index_path(clone)
    git = clone.git.with_env(GIT_INDEX_FILE=temporary_index)
    for stale_path in (temporary_index, temporary_index.with_suffix(".lock")):
        stale_path.unlink(missing_ok=True)
    if (clone.git_dir / "index").exists():
        # copy2 keeps the index's mtime, from which git decides which files to reread.
        shutil.copy2(clone.git_dir / "index", temporary_index)
    else:
        git("read-tree", "HEAD")
    entries = index.read_index(git)

    recorded_paths = {*metadata.setup_blob_ids, *metadata.unmodified_blob_ids}
    metadata.setup_blob_ids = index.filter_unchanged_files(clone, metadata.setup_blob_ids)
    metadata.unmodified_blob_ids = index.filter_unchanged_files(clone, metadata.unmodified_blob_ids)
    managed_paths = {*metadata.setup_blob_ids, *metadata.unmodified_blob_ids}
    index.write_excludes(clone)
    unmerged_paths = {path for path, entry in entries.items() if entry.is_unmerged}
    # In a merge that the daemon began, an edit resolves a conflict even without `git add`.
    untouched_paths = index.filter_unchanged_files(clone, metadata.conflict_blob_ids).keys()
    resolved_paths = set[str]()
    if get_daemon_merge_head(clone):
        resolved_paths = (unmerged_paths & metadata.conflict_blob_ids.keys()) - untouched_paths
    work_entries = {path: entry for path, entry in entries.items() if path not in managed_paths}
    _clear_index_flags(git, clone, work_entries, recorded_paths)

    gitlinks = set(index.list_gitlinks(entries))
    copied_prefixes = tuple(f"{name}/" for name in metadata.copied_paths)
    candidates = git.run_nul_separated("ls-files", "--modified", "--others", "--exclude-standard")
    changed_paths = {
        path
        for path in candidates
        if path not in managed_paths
        and not f"{path.rstrip('/')}/".startswith(copied_prefixes)
        and not placeholders.is_placeholder(clone.path / path)
        and not (path in gitlinks and (clone.path / path).is_dir())
    }
    changed_entries = {
        path: entries[path] for path in changed_paths - unmerged_paths if path in entries
    }
    changed_paths -= _find_untouched_paths(git, clone, changed_entries)
    nested_repositories = {path for path in changed_paths if path.endswith("/")}
    filtered_paths = _find_filtered_paths(git, clone, changed_paths - nested_repositories)
    omitted_paths = nested_repositories | filtered_paths
    stage_paths(git, clone.path, (changed_paths | resolved_paths) - omitted_paths)
    gitlink_entries = "".join(
        f"{index.GITLINK_MODE} {tip}\t{path}\0" for path, tip in submodule_tips.items()
    )
    if gitlink_entries:
        git.run_nul_separated("update-index", "--index-info", input=gitlink_entries)

    populated_gitlinks = {
        path
        for path in gitlinks - clone.get_ready_submodules().keys()
        if any(files.walk_directory(clone.path / path, should_descend=lambda _: False))
    }
    unmanaged_submodules = {
        path
        for path in populated_gitlinks
        if path in metadata.gitlink_paths and (clone.path / path / ".git").exists()
    }
    nested_repositories |= {f"{path}/" for path in populated_gitlinks - unmanaged_submodules}
    unmerged_paths -= resolved_paths - filtered_paths
    excluded_paths = managed_paths | {path.rstrip("/") for path in changed_paths}
    return StagedTree(
        "" if unmerged_paths else git("write-tree"),
        sorted(unmerged_paths),
        sorted(filtered_paths),
        sorted(nested_repositories),
        sorted(unmanaged_submodules),
        ignored_files.list_ignored_work(clone, git, excluded_paths),
    )


def install_staged_index(clone: Clone) -> None:
    """Replace the index of `clone` with the one from the last `stage_working_tree`."""
    _get_temporary_index_path(clone).replace(clone.git_dir / "index")
    clone.save_metadata()
    if clone.metadata.sandboxed:
        index.hide_managed_files(clone, index.read_index(clone.git))


def commit_tree(
    git: Git, tree: str, parents: Sequence[str], message: str, *, sign: bool = False
) -> str:
    """Return a new commit of `tree`. An unsigned one uses a fallback author if git has none."""
    flags = [flag for parent in parents for flag in ("-p", parent)]
    arguments = ("commit-tree", "--gpg-sign" if sign else "--no-gpg-sign", *flags, tree)
    if sign:  # a retry would prompt for the key again, and sign as the fallback author
        return git(*arguments, input=message)
    if commit := git.try_run(*arguments, input=message):
        return commit
    return replace(git, env={**git.env, **_FALLBACK_AUTHOR})(*arguments, input=message)


def _get_temporary_index_path(clone: Clone) -> Path:
    return clone.private_directory / "index"


def _clear_index_flags(
    git: Git, clone: Clone, entries: dict[str, index.IndexEntry], recorded_paths: set[str]
) -> None:
    """Clear the assume-unchanged and skip-worktree flags, which hide edits from git."""
    assumed_paths = (path for path, entry in entries.items() if entry.is_assumed_unchanged)
    git.run_on_paths("update-index", "--no-assume-unchanged", paths=assumed_paths)
    skipped_paths = (path for path, entry in entries.items() if entry.is_skip_worktree)
    present_paths = (
        path
        for path in skipped_paths
        if path in recorded_paths or os.path.lexists(clone.path / path)
    )
    non_placeholder_paths = (
        path for path in present_paths if not placeholders.is_placeholder(clone.path / path)
    )
    git.run_on_paths("update-index", "--no-skip-worktree", paths=non_placeholder_paths)


def _find_untouched_paths(git: Git, clone: Clone, entries: dict[str, index.IndexEntry]) -> set[str]:
    """Return the paths in `entries` whose file is exactly what a checkout of the entry writes.

    Git reports such a file as modified if its blob predates an attribute such as `text` or `eol`.
    """
    paths = [path for path, entry in entries.items() if _has_file_mode(clone.path / path, entry)]
    blob_ids = index.compute_blob_ids(clone, paths)
    untouched_paths = {path for path in paths if blob_ids[path] == entries[path].blob}
    # With eol=crlf, a checkout also converts the LF lines of a blob that has mixed line endings,
    # and with `ident` it rewrites an old $Id$.
    converted_paths = [
        path
        for path in paths
        if path not in untouched_paths and _may_be_converted(clone.path / path)
    ]
    if converted_paths:
        with tempfile.TemporaryDirectory(dir=clone.private_directory) as directory:
            git.run_on_paths("checkout-index", f"--prefix={directory}/", paths=converted_paths)
            untouched_paths |= {
                path
                for path in converted_paths
                if files.compute_blob_id(Path(directory, path), clone.metadata.object_format)
                == blob_ids[path]
            }
    return untouched_paths


def _has_file_mode(path: Path, entry: index.IndexEntry) -> bool:
    """Whether `path` is a regular file with the mode of `entry`."""
    try:
        mode = path.lstat().st_mode
    except OSError:
        return False
    git_mode = "100755" if mode & stat.S_IXUSR else "100644"
    return stat.S_ISREG(mode) and git_mode == entry.mode and files.has_symlink_free_parent(path)


def _may_be_converted(path: Path) -> bool:
    """Whether `path` starts as text with CRLF line endings or an expanded $Id$."""
    with path.open("rb") as file:
        prefix = file.read(1 << 16)
    return (b"\r\n" in prefix or b"$Id: " in prefix) and b"\0" not in prefix


def _find_filtered_paths(git: Git, clone: Clone, paths: set[str]) -> set[str]:
    if not (untrusted_filters := clone.metadata.untrusted_filters):
        return set()
    attributes = git.run_on_paths("check-attr", "filter", paths=paths)
    return {
        path
        for path, name in zip(attributes[::3], attributes[2::3], strict=True)
        if name in untrusted_filters
    }


def stage_paths(git: Git, root: Path, paths: set[str]) -> None:
    """Update the index entries of `paths` from the files under `root`."""

    def is_file_or_symlink(path: Path) -> bool:
        return (path.is_symlink() or path.is_file()) and files.has_symlink_free_parent(path)

    existing_paths = {path for path in paths if is_file_or_symlink(root / path)}
    # Removals come first, for a file that has become a directory or the reverse.
    git.run_on_paths("update-index", "--force-remove", paths=paths - existing_paths)
    git.run_on_paths("update-index", "--add", "--replace", paths=sorted(existing_paths))
