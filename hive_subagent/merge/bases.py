"""Builds the base of a worktree that starts from the work of several branches."""

from collections.abc import Sequence
from dataclasses import replace

from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.records import Subagent, WorkLocation, Worktree
from hive_subagent.core.run import OntoRef
from hive_subagent.git import history, merge_tree
from hive_subagent.git.command import Git
from hive_subagent.git.repository import Repository
from hive_subagent.workspace.clone import clone_plan, squashes, staged_tree
from hive_subagent.workspace.clone.branch import FSYNC_CONFIG


def plan_base(
    repository: Repository, agent: Subagent, refs: Sequence[str]
) -> tuple[WorkLocation, tuple[OntoRef, ...]]:
    """Return the location of `agent` based on all `refs`, and those left out as they conflict.

    Raises InvalidInputError if one of `refs` names no commit in `repository`.
    """
    git, worktree = repository.get_merging_git().with_config(FSYNC_CONFIG), agent.location.worktree
    assert worktree
    first, *others = (OntoRef(ref, _resolve_ref(repository, ref)) for ref in dict.fromkeys(refs))
    base, parents, conflicting_refs = first.commit, [first.commit], []
    for ref in others:
        ours = _graft_squashed_tips(git, base, ref.commit)
        if git.is_ancestor(ref.commit, ours):
            continue
        theirs = _graft_squashed_tips(git, ref.commit, base)
        if all(git.is_ancestor(parent, theirs) for parent in parents):
            base, parents = ref.commit, [ref.commit]
        elif (merged := merge_tree.merge_trees(git, ours, theirs, git.list_config())).is_clean:
            parents.append(ref.commit)
            base = staged_tree.commit_tree(git, merged.tree, parents, _format_join_subject(agent))
        else:
            conflicting_refs.append(ref)
    base_ref = clone_plan.get_full_ref_name(git, first.name) or worktree.base_ref
    location = replace(agent.location, worktree=replace(worktree, base=base, base_ref=base_ref))
    return location, tuple(conflicting_refs)


def pin_base(worktree: Worktree) -> None:
    """Keep `worktree.base` from `git gc` until the worktree is created or removed."""
    git = Repository.from_record(worktree).git.with_config(FSYNC_CONFIG)
    git("update-ref", clone_plan.get_base_pin_ref(worktree.branch), worktree.base)


def is_join_commit(agent: Subagent, header: history.CommitHeader) -> bool:
    """Return whether `plan_base` created the commit with `header` for `agent`."""
    return len(header.parents) > 1 and header.subject == _format_join_subject(agent)


def _format_join_subject(agent: Subagent) -> str:
    return f"Merge the dependencies of {agent.name}"


def _graft_squashed_tips(git: Git, commit: str, other_tip: str) -> str:
    return squashes.graft_parents(git, commit, squashes.find_squashed_tips(git, commit, other_tip))


def _resolve_ref(repository: Repository, ref: str) -> str:
    if commit := repository.exists and repository.git.resolve_commit(ref):
        return commit
    raise InvalidInputError(
        f"{ref!r}, which it was to start from, is no commit of {repository.root}. Restore it."
    )
