"""Merges a commit into a clone. Unlike the subagent's git, this may write protected files."""

import re
from pathlib import PurePath

from hive_subagent.claude import placeholders
from hive_subagent.core.errors import ConflictError
from hive_subagent.core.events import WorkspaceUpdated
from hive_subagent.core.run import OntoRef
from hive_subagent.core.text import format_single_line, format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import files, text_files
from hive_subagent.git import history, merge_tree
from hive_subagent.git.command import GitError
from hive_subagent.workspace.clone import index, refs, squashes, staged_tree
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.refresh import update_protected_files
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir


def merge_into_clone(clone: Clone, onto: OntoRef, message: str) -> WorkspaceUpdated:
    """Merge `onto` and commit with `message`. A merge that cannot begin changes nothing.

    If there are conflicts or `message` is empty, the merge stays open for the run's commit.
    """
    sanitize_git_dir(clone)
    refs.fetch_source_objects(clone)
    git, metadata = clone.git, clone.metadata
    earlier_commits = [commit for commit in metadata.merged_commits if commit != onto.commit]
    metadata.merged_commits = [*earlier_commits, onto.commit]
    clone.save_metadata()
    # An earlier run may have left this same merge in progress.
    if staged_tree.get_daemon_merge_head(clone) != onto.commit:
        if operation := staged_tree.get_operation_in_progress(clone.git_dir):
            return WorkspaceUpdated(merge_error=f"a {operation} is still open there")
        if refs.read_head_ref(clone) != clone.ref:
            return WorkspaceUpdated(merge_error=f"{clone.branch} is not checked out")
        try:
            _merge_commit(clone, onto, message)
        except (GitError, ConflictError) as error:
            reason = format_single_line(replace_invalid_utf8(error.message), 400)
            return WorkspaceUpdated(merge_error=reason.rstrip("."))
    entries = index.read_index(git)
    if metadata.sandboxed:
        update_protected_files(clone, entries, onto.commit)
    index.hide_managed_files(clone, entries)
    return WorkspaceUpdated(
        tuple(replace_invalid_utf8(path) for path, entry in entries.items() if entry.is_unmerged)
    )


def _merge_commit(clone: Clone, onto: OntoRef, message: str) -> None:
    git, metadata = clone.git, clone.metadata
    head, subject = git("rev-parse", "HEAD"), f"Merge {onto.name} into {clone.branch}"
    if git.is_ancestor(onto.commit, head):
        return
    merge_bases = squashes.find_merge_bases(
        git, head, [metadata.base_commit, *metadata.merged_commits[:-1]]
    )
    copied_commits = squashes.find_squashed_tips(git, onto.commit, head)
    copied_commits += squashes.find_equivalent_commits(git, onto.commit, merge_bases)
    grafted_commit = squashes.graft_parents(git, onto.commit, copied_commits)
    merge_result = merge_tree.merge_trees(git, head, grafted_commit, git.list_config())
    incoming_paths = {edit.path for edit in history.diff_trees(git, head, merge_result.tree)}
    _check_untracked_files(clone, incoming_paths)
    _revert_setup_changes(clone, incoming_paths)
    git.try_run("update-index", "-q", "--ignore-submodules", "--refresh")
    git("read-tree", "--dry-run", "-m", "-u", head, merge_result.tree)
    # If read-tree is killed, the partially updated files must not be committed as work.
    was_killed, metadata.git_was_killed = metadata.git_was_killed, True
    clone.save_metadata()
    git("read-tree", "-m", "-u", head, merge_result.tree)
    is_fast_forward = git.is_ancestor(head, onto.commit)
    if merge_result.is_clean and (message or is_fast_forward):
        commit = onto.commit
        if not is_fast_forward:
            commit = staged_tree.commit_tree(git, merge_result.tree, [head, commit], message)
        git("update-ref", "-m", subject, clone.ref, commit, head)
    else:
        labels = {head: clone.branch, grafted_commit: onto.name}
        _relabel_conflict_markers(clone, merge_result.conflicted_paths, labels)
        _write_conflict_state(clone, onto.commit, merge_result, subject)
    metadata.git_was_killed = was_killed
    clone.save_metadata()


def _relabel_conflict_markers(clone: Clone, paths: list[str], labels: dict[str, str]) -> None:
    """Replace the commit ids in the conflict markers of `paths` with their `labels`.

    `git merge-tree` labels each side with its argument, and a grafted commit has no name.
    """
    pattern = re.compile(rf"^([<>]+ )({'|'.join(labels)})", re.MULTILINE)
    for path in filter(files.has_symlink_free_parent, (clone.path / name for name in paths)):
        text = text_files.read_regular_file(path)
        if (new_text := pattern.sub(lambda match: match[1] + labels[match[2]], text)) != text:
            mode = path.lstat().st_mode
            text_files.write_atomically(path, new_text)
            path.chmod(mode)


def _write_conflict_state(
    clone: Clone, commit: str, merge_result: merge_tree.MergedTree, message: str
) -> None:
    clone.metadata.conflict_blob_ids = index.compute_blob_ids(clone, merge_result.conflicted_paths)
    text_files.write_atomically(clone.git_dir / "MERGE_MSG", f"{message}\n")
    text_files.write_atomically(clone.git_dir / "MERGE_HEAD", f"{commit}\n")
    removal_entries = (f"0 {'0' * len(commit)}\t{path}" for path in merge_result.conflicted_paths)
    entries = "".join(f"{entry}\0" for entry in (*removal_entries, *merge_result.conflict_entries))
    clone.git.run_nul_separated("update-index", "--index-info", input=entries)


def _check_untracked_files(clone: Clone, incoming_paths: set[str]) -> None:
    """Raise ConflictError for untracked files that a sparse checkout would silently overwrite."""
    parent_directories = {
        str(parent) for path in incoming_paths for parent in PurePath(path).parents
    }
    untracked_paths = clone.git.run_nul_separated("ls-files", "--others", "--exclude-standard")
    conflicting_paths = [
        name
        for name in untracked_paths
        if (
            name in parent_directories or incoming_paths & {name, *map(str, PurePath(name).parents)}
        )
        and not placeholders.is_placeholder(clone.path / name)
    ]
    if conflicting_paths:
        paths = format_truncated_list(conflicting_paths)
        raise ConflictError(f"it would overwrite the untracked {paths}")


def _revert_setup_changes(clone: Clone, incoming_paths: set[str]) -> None:
    """Revert the `incoming_paths` that `setup` rewrote, such as a lock file: they are not work."""
    git = clone.git
    setup_blob_ids = index.filter_unchanged_files(clone, clone.metadata.setup_blob_ids)
    rewritten_paths = setup_blob_ids.keys() & incoming_paths
    tracked_paths = rewritten_paths & index.read_index(git).keys() if rewritten_paths else set()
    git.run_on_paths("update-index", "--no-assume-unchanged", paths=tracked_paths)
    git.run_on_paths("checkout-index", "--force", "--index", paths=tracked_paths)
