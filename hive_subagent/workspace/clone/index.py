"""A clone's index, and the daemon-managed files that are hidden from the subagent's git."""

from collections.abc import Iterable
from typing import NamedTuple

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import dependencies
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir

GITLINK_MODE = "160000"


class IndexEntry(NamedTuple):
    flag: str  # as in `git ls-files -v`
    mode: str
    blob: str

    @property
    def is_skip_worktree(self) -> bool:
        return self.flag in "Ss"

    @property
    def is_assumed_unchanged(self) -> bool:
        return self.flag.islower()

    @property
    def is_unmerged(self) -> bool:
        return self.flag in "Mm"


def read_index(git: Git) -> dict[str, IndexEntry]:
    """Return the entries of the index of `git`, by path."""
    rows = (row.split("\t", 1) for row in git.run_nul_separated("ls-files", "-v", "--stage"))
    return {path: IndexEntry(*fields.split(" ")[:3]) for fields, path in rows}


def list_gitlinks(entries: dict[str, IndexEntry]) -> list[str]:
    return [path for path, entry in entries.items() if entry.mode == GITLINK_MODE]


def compute_blob_ids(clone: Clone, paths: Iterable[str]) -> dict[str, str]:
    """Return the blob id of the current content of each of `paths` in `clone`."""
    return {
        path: files.compute_blob_id(clone.path / path, clone.metadata.object_format)
        for path in paths
    }


def filter_unchanged_files(clone: Clone, recorded_blob_ids: dict[str, str]) -> dict[str, str]:
    """Return the entries of `recorded_blob_ids` whose files still have that blob id."""
    return dict(recorded_blob_ids.items() & compute_blob_ids(clone, recorded_blob_ids).items())


def record_setup_output(clone: Clone) -> None:
    """Record every uncommitted file in `clone` as output of `setup`, which is not work."""
    for repository in clone.walk_clones():
        if repository.is_ready:
            sanitize_git_dir(repository)
            _record_repository_setup_output(repository)


def _record_repository_setup_output(clone: Clone) -> None:
    metadata, git = clone.metadata, clone.git
    changed_paths = git.run_nul_separated(
        "ls-files", "--modified", "--others", "--exclude-standard"
    )
    untracked_roots = git.run_nul_separated(
        "ls-files", "--others", "--directory", "--exclude-standard"
    )
    # The subagent's tools keep writing in dependency directories, so those are excluded entirely.
    excluded_roots = [
        name for name in untracked_roots if dependencies.is_dependency_directory(clone.path / name)
    ]
    excluded_roots += [name for name in changed_paths if name.endswith("/")]
    metadata.copied_paths += [name.rstrip("/") for name in excluded_roots]
    excluded_prefixes = tuple(name.rstrip("/") + "/" for name in excluded_roots)
    file_paths = (path for path in changed_paths if not f"{path}/".startswith(excluded_prefixes))
    metadata.setup_blob_ids |= compute_blob_ids(clone, file_paths)
    clone.save_metadata()
    hide_managed_files(clone, read_index(git))


def write_excludes(clone: Clone) -> None:
    """Write the source's exclude patterns and the managed paths to info/exclude."""
    metadata, exclude_path = clone.metadata, clone.git_dir / "info/exclude"
    # A merge may make a protected file untracked.
    protected_paths = filter(placeholders.is_protected_path, metadata.unmodified_blob_ids)
    managed_paths = (*metadata.copied_paths, *metadata.setup_blob_ids, *protected_paths)
    managed_patterns = map(text_files.format_ignore_pattern, managed_paths)
    lines = [*metadata.exclude_patterns.splitlines(), *managed_patterns]
    text = text_files.read_regular_file(exclude_path)
    text_files.write_atomically(
        exclude_path, text_files.replace_managed_block(text, "not its work", lines)
    )


def hide_managed_files(clone: Clone, entries: dict[str, IndexEntry]) -> None:
    """Keep the subagent's git from committing or rewriting the managed files among `entries`.

    The sandbox lets no command write a protected file such as .vscode/settings.json, so a merge
    would fail partway. Such files are excluded from a sparse checkout, and a merge then changes
    them only in the index.
    """
    metadata, git = clone.metadata, clone.git
    patterns = metadata.sparse_patterns or "/*\n"
    if metadata.sandboxed:
        patterns += "".join(f"\n!{pattern}" for pattern in placeholders.PROTECTED_PATTERNS)
    text_files.write_atomically(clone.git_dir / "info/sparse-checkout", patterns + "\n")
    tracked_entries = {path: entry for path, entry in entries.items() if not entry.is_unmerged}
    setup_paths = [
        path
        for path in metadata.setup_blob_ids
        if path in tracked_entries and not tracked_entries[path].is_assumed_unchanged
    ]
    git.run_on_paths("update-index", "--assume-unchanged", paths=setup_paths)
    protected_paths = [path for path in tracked_entries if placeholders.is_protected_path(path)]
    if metadata.sandboxed:
        unskipped_paths = [
            path for path in protected_paths if not tracked_entries[path].is_skip_worktree
        ]
        blob_ids = compute_blob_ids(clone, unskipped_paths)
        metadata.unmodified_blob_ids |= {
            path: blob_ids[path]
            for path in unskipped_paths
            if blob_ids[path] == tracked_entries[path].blob
        }
        clone.save_metadata()
        git.run_on_paths("update-index", "--skip-worktree", paths=unskipped_paths)
    else:
        skipped_paths = [
            path
            for path in protected_paths
            if tracked_entries[path].is_skip_worktree and path in metadata.unmodified_blob_ids
        ]
        git.run_on_paths("update-index", "--no-skip-worktree", paths=skipped_paths)
    write_excludes(clone)
