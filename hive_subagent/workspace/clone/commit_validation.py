"""The checks that keep incomplete work and daemon-managed files off the source branch."""

from hive_subagent.core.outcomes import CommitFailure, CommitFailureKind
from hive_subagent.core.text import format_truncated_list
from hive_subagent.git import history
from hive_subagent.git.command import Git
from hive_subagent.git.repository import RefSnapshot
from hive_subagent.workspace.clone import refs, staged_tree
from hive_subagent.workspace.clone.model import Clone

_CONFLICT_MARKER_GREP_FLAGS = ("--all-match", "-E", "-e", "^<{7}( |$)", "-e", "^>{7}( |$)")
_PATHS_PER_CALL = 1000


class CommitError(Exception):
    """The work cannot be committed to the branch. It remains in the clone."""

    def __init__(self, kind: CommitFailureKind, message: str) -> None:
        super().__init__(kind, message)
        self.commit_failure = CommitFailure(kind, message)


def check_worktree_committable(
    clone: Clone, staged: staged_tree.StagedTree, *, is_final: bool
) -> None:
    """Raise CommitError if `staged` is incomplete. `is_final` is as in `CommitAttempt`."""
    operation = staged_tree.get_operation_in_progress(clone.git_dir)
    # The final commit concludes a merge that the daemon began.
    if operation and not (is_final and staged_tree.get_daemon_merge_head(clone)):
        raise CommitError("worktree", f"a {operation} is still open; finish it or abort it")
    if staged.unmerged_paths:
        paths = format_truncated_list(staged.unmerged_paths)
        raise CommitError("worktree", f"{paths} still have conflicts; resolve them, then `git add`")
    if staged.nested_repositories and is_final:
        paths = format_truncated_list(staged.nested_repositories)
        raise CommitError(
            "worktree",
            f"git cannot commit the files in {paths}, which it treats as a nested repository;"
            " delete the .git there, or add the directory to .gitignore",
        )
    metadata = clone.metadata
    if metadata.git_was_killed:
        is_clean = staged.tree == clone.git.try_run("rev-parse", "HEAD^{tree}")
        if is_clean or is_final:  # warn the model only once, and accept its next attempt
            metadata.git_was_killed = False
            clone.save_metadata()
        if not is_clean:
            raise CommitError(
                "worktree",
                "a git command was killed, and may have changed only some of its files;"
                " check that git status shows nothing but the intended work",
            )


def select_tip(
    clone: Clone,
    clone_refs: dict[str, str],
    source_refs: RefSnapshot,
    staged: staged_tree.StagedTree,
) -> str | None:
    """Return the commit on which the work builds. HEAD may be on any branch, or detached.

    Return None if HEAD has no new work, so that the clone's branch has all of it. Raises
    CommitError if HEAD is unborn, or has diverged from that branch.
    """
    git, branch_tip = clone.git, clone_refs.get(clone.ref, clone.metadata.head_commit)
    if refs.read_head_ref(clone) == clone.ref and clone.ref in clone_refs:
        return branch_tip
    if not (head := git.resolve_commit("HEAD")):
        raise CommitError("worktree", f"HEAD does not point to a commit; check out {clone.branch}")
    source_tips = clone.get_source_tips(source_refs)
    is_clean = staged.tree == git("rev-parse", f"{head}^{{tree}}")
    excluded_tips = [branch_tip, *source_tips]
    if is_clean and not clone.is_submodule and not git.list_commits([head], excluded_tips):
        return None
    if git.list_commits([branch_tip], [head, *source_tips]):
        raise CommitError(
            "worktree",
            f"HEAD has work that {clone.branch} lacks, and vice versa;"
            f" check out {clone.branch} and bring the work there",
        )
    return head


def validate_commits(clone: Clone, tip: str, source_refs: RefSnapshot | None) -> None:
    """Raise CommitError if the new commits up to `tip` add managed files or conflict markers.

    `source_refs` is None if `tip` is known to be the only new commit.
    """
    git, metadata = clone.git, clone.metadata
    if tip == metadata.delivered_commit:
        return
    known_commits = [metadata.delivered_commit, metadata.base_commit, *metadata.merged_commits]
    new_commits = [tip]
    if source_refs:
        new_commits = git.list_commits([tip], [*source_refs.tips.values(), *known_commits])
    edits = history.list_commit_edits(git, new_commits)
    copied_prefixes = tuple(f"{name}/" for name in metadata.copied_paths)
    managed_paths = {
        edit.path
        for edit in edits
        if metadata.setup_blob_ids.get(edit.path) == edit.blob
        or (f"{edit.path}/".startswith(copied_prefixes) and edit.blob.strip("0"))
    }
    if managed_paths:
        raise CommitError(
            "worktree",
            f"its commits contain {format_truncated_list(sorted(managed_paths))}, which setup or"
            " the daemon created; rewrite the commits without those files",
        )
    marked_paths = _find_conflict_marker_paths(git, tip, sorted({edit.path for edit in edits}))
    for earlier_commit in (metadata.delivered_commit, *metadata.merged_commits[-1:]):
        marked_paths -= _find_conflict_marker_paths(git, earlier_commit, sorted(marked_paths))
    attributes = git.run_on_paths("check-attr", "conflict-marker-size", paths=sorted(marked_paths))
    conflicted_paths = [
        path
        for path, size in zip(attributes[::3], attributes[2::3], strict=True)
        if size == "unspecified"
    ]
    if conflicted_paths:
        raise CommitError(
            "worktree",
            f"there are conflict markers in {format_truncated_list(conflicted_paths)};"
            " resolve them, or if they are intended, give the file the git attribute"
            " conflict-marker-size=32",
        )


def _find_conflict_marker_paths(git: Git, commit: str, paths: list[str]) -> set[str]:
    marked_paths = set[str]()
    for start in range(0, len(paths), _PATHS_PER_CALL):
        batch = paths[start : start + _PATHS_PER_CALL]
        flags = ("-z", "-l", "-I", "--no-color", "--no-textconv", *_CONFLICT_MARKER_GREP_FLAGS)
        output = git.try_run("grep", *flags, commit, "--", *batch) or ""
        marked_paths |= {name.removeprefix(f"{commit}:") for name in output.split("\0")[:-1]}
    return marked_paths
