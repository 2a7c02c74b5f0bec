"""Converts a linked worktree, as format 1 created them, to a clone at the same path."""

from pathlib import Path

from hive_subagent.core.records import Worktree
from hive_subagent.fs import files, text_files
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import clone_config, creation, index, refs
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir

# These are not copied. The rest of a linked worktree's git directory is its index and the state of
# any merge or rebase in progress.
_LINKED_WORKTREE_FILES = (
    "HEAD",
    "commondir",
    "gitdir",
    "locked",
    "config.worktree",
    "refs",
    "reftable",
    "info",
)


def migrate_linked_worktree(clone: Clone, worktree: Worktree) -> None:
    """Convert `worktree` to `clone`. Do nothing if it is a clone already."""
    if not worktree.linked_git_dir or not clone.source.exists:
        return
    linked_git_dir = Path(worktree.linked_git_dir)
    # The user may have deleted the daemon's worktree and created another with the same name.
    is_linked = text_files.read_regular_file(linked_git_dir / "gitdir").strip() == str(
        clone.git_dir
    )
    git = Git(linked_git_dir).with_env(GIT_DIR=linked_git_dir)
    head_ref = git.try_run("symbolic-ref", "--quiet", "HEAD") if is_linked else None
    is_linked = is_linked and head_ref in (None, clone.ref)
    if is_linked and not clone.path.exists():
        # The worktree was deleted, so git must not treat its branch as checked out.
        files.delete_path(linked_git_dir)
    if not clone.metadata.is_created:
        clone.metadata.was_linked = True
        git_file_text = text_files.read_regular_file(clone.git_dir).strip()
        is_orphan = git_file_text == f"gitdir: {linked_git_dir}" and not linked_git_dir.exists()
        was_interrupted = clone.is_daemon_owned and (clone.private_directory / "draft").exists()
        if clone.path.is_dir() and (is_linked or is_orphan or was_interrupted):
            _convert_to_clone(clone, worktree, git if is_linked else None, is_detached=not head_ref)
        elif not clone.metadata.delivered_commit:
            _adopt_branch(clone)
    if is_linked and clone.metadata.is_created:
        files.delete_path(linked_git_dir)


def _adopt_branch(clone: Clone) -> None:
    """Record the source branch as the daemon's, since format 1 wrote no reflog marker."""
    source_refs = clone.source.snapshot_refs()
    if clone.ref not in source_refs.checked_out:
        clone.metadata.delivered_commit = source_refs.tips.get(clone.ref, "")
        clone.metadata.inherited_tips = source_refs.get_user_tips()
        clone.save_metadata()


def _convert_to_clone(
    clone: Clone, worktree: Worktree, linked_git: Git | None, *, is_detached: bool
) -> None:
    git_dir = creation.init_repository(clone)
    source_refs = refs.fetch_source_objects(clone)
    tip = source_refs.tips.get(clone.ref, worktree.base)
    head = tip
    if linked_git:
        head = linked_git.resolve_commit("HEAD") or tip
        if is_detached:  # a run was interrupted, or the user moved the branch during a run
            tip = linked_git.resolve_commit("refs/worktree/hive-began") or tip
        state_paths = [
            path for path in linked_git.cwd.iterdir() if path.name not in _LINKED_WORKTREE_FILES
        ]
        files.copy_paths(state_paths, git_dir)
    creation.init_refs(clone, git_dir, source_refs, worktree.base, tip)
    if head != tip:
        text_files.write_atomically(git_dir / "HEAD", f"{head}\n")
    clone_config.copy_git_config(clone)
    files.delete_path(clone.git_dir)
    git_dir.rename(clone.git_dir)
    sanitize_git_dir(clone)
    clone_config.copy_support_files(clone)
    if linked_git:
        _relocate_submodules(clone, linked_git.cwd)
    else:
        clone.git("read-tree", "HEAD")
    entries = index.read_index(clone.git)
    clone.metadata.gitlink_paths = index.list_gitlinks(entries)
    index.hide_managed_files(clone, entries)
    clone.metadata.is_created = True
    clone.save_metadata()
    files.delete_path(clone.private_directory / "draft")


def _relocate_submodules(clone: Clone, linked_git_dir: Path) -> None:
    """Relink manually checked-out submodules, whose repositories were in `linked_git_dir`."""
    for config_path in clone.git_dir.glob("modules/**/config"):
        old_git_dir = linked_git_dir / config_path.parent.relative_to(clone.git_dir)
        configured_path = clone.git.try_run("config", "--file", str(config_path), "core.worktree")
        directory = (old_git_dir / (configured_path or "")).resolve()
        if clone.path in directory.parents and (directory / ".git").is_file():
            clone.git("config", "--file", str(config_path), "core.worktree", str(directory))
            text_files.write_atomically(directory / ".git", f"gitdir: {config_path.parent}\n")
