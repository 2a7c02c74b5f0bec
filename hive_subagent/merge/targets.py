"""Resolves the branch that a subagent is merged into, and validates a `merge` request."""

from dataclasses import replace
from itertools import takewhile

from hive_subagent.api.requests import Merge, Start
from hive_subagent.core.errors import ConflictError, InvalidInputError, UnavailableError
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.core.run import MergeTarget
from hive_subagent.core.text import format_count, format_single_line
from hive_subagent.git.command import require_git
from hive_subagent.git.repository import HEADS_PREFIX, Repository
from hive_subagent.merge import checkout
from hive_subagent.merge.branch_merge import BranchMerge


def plan_delivery(
    repository: Repository, request: Start, location: WorkLocation
) -> tuple[MergeTarget | None, WorkLocation]:
    """Return the target in `repository` of `request`, and `location` with the base for it.

    There is no target without `auto_merge` or `pull_request`. Raises InvalidInputError.
    """
    worktree, target = location.worktree, None
    assert worktree
    if request.auto_merge or request.pull_request:
        target = _find_target(repository, request, worktree.branch)
    if request.into and not request.base:
        ref = HEADS_PREFIX + request.into.removeprefix(HEADS_PREFIX)
        if commit := repository.git.resolve_commit(ref):
            worktree = replace(worktree, base=commit, base_ref=ref)
    notes = () if request.pull_request else _get_upstream_notes(repository, worktree.base_ref)
    return target, replace(location, worktree=worktree, notes=(*location.notes, *notes))


def plan_merge(repository: Repository, agent: Subagent, request: Merge) -> MergeTarget:
    """Return the target of `request` for `agent`.

    Raises InvalidInputError, ConflictError or ConsentRequiredError if the merge cannot start.
    """
    assert agent.location.worktree
    target = _find_target(repository, request, agent.location.worktree.branch)
    if not request.pull_request:
        merge = BranchMerge(agent, target, get_target_tip(target))
        ref = HEADS_PREFIX + target.branch
        checkout.check_branch_movable(repository, ref, merge.parent, merge.merged_tree.tree)
        if not request.group:  # the queue then fails only the member that lacks consent
            merge.check_consent(request, takewhile(agent.name.__ne__, request.names))
    return target


def get_target_tip(target: MergeTarget) -> str:
    """Return the tip of `target`, once a killed move is complete. Raises HiveError."""
    repository = Repository.from_record(target)
    _require_repository(repository)
    checkout.recover_interrupted_move(repository)
    if tip := repository.git.resolve_commit(HEADS_PREFIX + target.branch):
        return tip
    raise ConflictError(
        f"there is no branch {target.branch} in {target.checkout}. Name another with into."
    )


def resolve_onto_commit(repository: Repository, name: str) -> str:
    """Return the commit that `name` resolves to in `repository`. Raises InvalidInputError."""
    require_git()
    if commit := repository.exists and repository.git.resolve_commit(name):
        return commit
    raise InvalidInputError(
        f"onto {name!r} is no commit of {repository.root}. Name a branch, tag or commit."
    )


def _find_target(repository: Repository, request: Start | Merge, branch: str) -> MergeTarget:
    """Return `request.into`, or else the branch that is checked out, as the target of `branch`."""
    require_git()
    _require_repository(repository)
    git, root, into = repository.git, repository.root, request.into
    revision = HEADS_PREFIX + into.removeprefix(HEADS_PREFIX) if into else "HEAD"
    if into and request.pull_request:  # the branch may exist only on the remote
        ref = git.try_run("check-ref-format", "--normalize", revision) or ""
    else:
        ref = git.try_run("rev-parse", "--verify", "-q", "--symbolic-full-name", revision) or ""
    if into and not ref.startswith(HEADS_PREFIX):
        raise InvalidInputError(
            f"into {format_single_line(into)!r} is not a branch of {root}."
            " Create it, or name another."
        )
    if not ref.startswith(HEADS_PREFIX):
        raise InvalidInputError(f"{root} has no branch checked out. Name one with into.")
    if ref == HEADS_PREFIX + branch:
        raise InvalidInputError(
            f"{branch} cannot be merged into itself. Name another branch with into."
        )
    return MergeTarget(ref.removeprefix(HEADS_PREFIX), str(root), str(repository.common_dir))


def _require_repository(repository: Repository) -> None:
    if not repository.exists:
        raise UnavailableError(
            f"the repository is no longer at {repository.common_dir}. Move it back."
        )


def _get_upstream_notes(repository: Repository, base_ref: str) -> tuple[str, ...]:
    """Return a note if the branch `base_ref` lacks commits that were fetched for its upstream."""
    git, branch = repository.git, base_ref.removeprefix(HEADS_PREFIX)
    config = dict(git.list_config())
    remote, remote_ref = (config.get(f"branch.{branch}.{key}") for key in ("remote", "merge"))
    if not remote or not remote_ref or remote == ".":
        return ()
    upstream = f"{remote}/{remote_ref.removeprefix(HEADS_PREFIX)}"
    count = git.try_run("rev-list", "--count", f"{base_ref}..refs/remotes/{upstream}", "--")
    if not int(count or 0):
        return ()
    commits = format_count(int(count or 0), "commit")
    return (f"Its base {branch} is {commits} behind {upstream}, as of your last fetch.",)
