"""Updates a clone from the source repository at the start of a run."""

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git import history
from hive_subagent.git.repository import RefSnapshot
from hive_subagent.workspace.clone import clone_config, index, refs, staged_tree
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir


def refresh_clone(clone: Clone, *, sandboxed: bool) -> None:
    """Update the config, refs and protected files of `clone`, if its source still exists."""
    for submodule in clone.get_ready_submodules().values():
        refresh_clone(submodule, sandboxed=sandboxed)
    source_exists = clone.source.exists
    if source_exists:
        clone.metadata.sandboxed = sandboxed
        clone_config.copy_git_config(clone)
    sanitize_git_dir(clone)
    if source_exists:
        clone_config.copy_support_files(clone)
        source_refs = refs.fetch_source_objects(clone)
        repair_head(clone)
        refs.copy_source_refs(clone, source_refs)
        _sync_with_source_branch(clone, source_refs)
    entries = index.read_index(clone.git)
    if source_exists and clone.metadata.sandboxed:
        update_protected_files(clone, entries, "HEAD")
    index.hide_managed_files(clone, entries)


def repair_head(clone: Clone) -> None:
    """Reset HEAD to `metadata.head_commit` if it no longer resolves, keeping the working tree."""
    git = clone.git
    if git.resolve_commit("HEAD") or git.resolve_commit(clone.ref):
        return
    text_files.write_atomically(clone.git_dir / clone.ref, f"{clone.metadata.head_commit}\n")
    text_files.write_atomically(clone.git_dir / "HEAD", f"ref: {clone.ref}\n")
    files.delete_path(clone.git_dir / "index")
    git("read-tree", "HEAD")


def _sync_with_source_branch(clone: Clone, source_refs: RefSnapshot) -> None:
    """Apply the user's updates of the source branch, unless that would overwrite work."""
    git, metadata, tip = clone.git, clone.metadata, source_refs.tips.get(clone.ref)
    if not tip or tip == metadata.delivered_commit or clone.is_submodule:
        return
    if refs.read_head_ref(clone) != clone.ref:
        return
    if staged_tree.get_operation_in_progress(clone.git_dir):
        return
    if git.resolve_commit("HEAD") == metadata.head_commit == metadata.delivered_commit:
        git.try_run("update-index", "--refresh")
        if git.try_run("read-tree", "-m", "-u", metadata.head_commit, tip) is not None:
            git("update-ref", clone.ref, tip)
            metadata.head_commit = metadata.delivered_commit = tip
            clone.save_metadata()


def update_protected_files(
    clone: Clone, entries: dict[str, index.IndexEntry], source_revision: str
) -> None:
    """Write the protected files that a merge changed only in the index `entries`.

    A file is written only if it matches `source_revision` in the source repository. The subagent
    can put anything in its index, and `claude` runs the hooks in such files outside the sandbox.
    """
    git, metadata = clone.git, clone.metadata
    unmodified_paths = index.filter_unchanged_files(clone, metadata.unmodified_blob_ids).keys()
    for path in unmodified_paths - entries.keys():
        absolute_path = clone.path / path
        if placeholders.is_protected_path(path) and files.has_symlink_free_parent(absolute_path):
            absolute_path.unlink()  # a merge deleted it from the index
    skipped_entries = {
        path: entry
        for path, entry in entries.items()
        if entry.is_skip_worktree and placeholders.is_protected_path(path)
    }
    blob_ids = index.compute_blob_ids(clone, skipped_entries)
    stale_edits = {
        history.TreeEdit(path, entry.mode, entry.blob)
        for path, entry in skipped_entries.items()
        if blob_ids[path] != entry.blob
        and blob_ids[path] == metadata.unmodified_blob_ids.get(path, "")
    }
    if not stale_edits or not (commit := clone.source.git.resolve_commit(source_revision)):
        return
    empty_tree = git("hash-object", "-t", "tree", "--stdin")
    paths = [edit.path for edit in stale_edits & history.diff_trees(git, empty_tree, commit)]
    git.run_on_paths("checkout-index", "--force", "--ignore-skip-worktree-bits", paths=paths)
    metadata.unmodified_blob_ids |= index.compute_blob_ids(clone, paths)
    clone.save_metadata()
