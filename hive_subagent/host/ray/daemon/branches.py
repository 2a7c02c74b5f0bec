"""Copies a worktree's branch from its node to the same repository on the daemon's machine.

That repository is at the same path, or the same path from home, and shares a commit. It may be
the very same one, on a shared disk: then its branch is always up to date, and nothing is copied.
The commits are transferred as they are from a clone to its source repository, by `Branch`.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hive_subagent.core.errors import ConflictError, HiveError
from hive_subagent.core.outcomes import CommitFailure, Merged
from hive_subagent.core.records import Subagent, Worktree
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.execution.errors import reraise_as_launch_error
from hive_subagent.git import history
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.repository import Repository, discover_repository
from hive_subagent.host.ray.daemon.link import NodeClient
from hive_subagent.host.ray.errors import HostUnreachableError
from hive_subagent.host.ray.node import commits
from hive_subagent.host.ray.node.host import NodeHost
from hive_subagent.processes.children import ProcessManager
from hive_subagent.workspace.clone import losses, removal
from hive_subagent.workspace.clone.branch import Branch


@dataclass(frozen=True)
class BranchReplica:
    """The branch in the repository on the daemon's machine. Its plain methods run as jobs."""

    branch: Branch
    node_tip: str  # of the node's branch
    shared_commits: list[str]  # the commits of the node's branch that it has, newest first

    def require_branch_available(self) -> None:
        self.branch.check_name_available(self.branch.repository.snapshot_refs())

    def receive_pack(self, pack: bytes) -> None:
        """Import `pack` and move the branch, or else the fallback ref and raise ConflictError."""
        branch, git = self.branch, self.branch.repository.git
        with tempfile.TemporaryFile() as file:
            file.write(pack)
            refs, fallback_commit = (
                branch.repository.snapshot_refs(),
                git.resolve_commit(_get_fallback_ref(branch)) or "",
            )
            try:
                branch.update_tip(self.node_tip, file if pack else None, refs, fallback_commit)
            except ConflictError:
                if git.is_ancestor(self.node_tip, branch.ref):  # it has all of the work already
                    return
                git("update-ref", _get_fallback_ref(branch), self.node_tip)
                raise ConflictError(
                    f"on the daemon's machine {branch.name} is checked out or has commits of its"
                    f" own, so the work is at {_get_fallback_ref(branch)} there"
                ) from None
        if fallback_commit:
            git("update-ref", "-d", _get_fallback_ref(branch))

    def list_losses(self) -> list[losses.Loss]:
        """Return the work that only this copy of the branch has."""
        branch, repository = self.branch, self.branch.repository
        refs, fallback_commit = (
            repository.snapshot_refs(),
            repository.git.resolve_commit(_get_fallback_ref(branch)) or "",
        )
        if (
            not branch.is_daemon_owned(refs, fallback_commit)
            or refs.tips[branch.ref] in self.shared_commits
        ):
            return []
        location = " on the daemon's machine"
        return losses.list_branch_losses(
            branch, refs, self.shared_commits[:1], description_suffix=location
        )

    def list_merged_commits(self, last_merge: Merged | None) -> list[str]:
        """Return the newest commit of the node's branch that is merged in this repository."""
        branch, repository = self.branch, self.branch.repository
        refs, git = repository.snapshot_refs(), repository.git
        # Another subagent's branch is no merge. The node has that branch, and accounts for it.
        retaining_tips = [*refs.get_user_tips(), *repository.list_checkout_heads()]
        retaining_tips += removal.get_merged_tips(repository, branch.name, last_merge)
        if not branch.is_daemon_owned(refs, git.resolve_commit(_get_fallback_ref(branch)) or ""):
            retaining_tips += filter(None, [refs.tips.get(branch.ref)])  # it will stay
        if not history.count_unmerged_commits(git, self.shared_commits[0], retaining_tips):
            return self.shared_commits[:1]
        unmerged = set(git.list_commits(self.shared_commits[:1], retaining_tips))
        return [commit for commit in self.shared_commits if commit not in unmerged][:1]


async def find_branch_replica(
    processes: ProcessManager, node_client: NodeClient, worktree: Worktree, owner: str
) -> BranchReplica | None:
    home, ancestors = await node_client.call_host(NodeHost.get_home_and_ancestors, worktree)
    checkout = Path(worktree.checkout)
    directories = [checkout]
    if checkout.is_relative_to(home):
        directories.append(Path.home() / checkout.relative_to(home))
    for directory in filter(Path.is_dir, dict.fromkeys(directories)):
        shared_commits = await processes.run_job(
            partial(commits.filter_existing_commits, Git(directory), ancestors)
        )
        if (
            not shared_commits and len(ancestors) == commits.MAX_ANCESTOR_COUNT
        ):  # it may only be far behind
            roots = await node_client.call_host(NodeHost.list_root_commits, worktree)
            shared_commits = await processes.run_job(
                partial(commits.filter_existing_commits, Git(directory), roots)
            )
        if shared_commits:
            repository = await processes.run_job(partial(discover_repository, directory))
            return BranchReplica(
                Branch(repository, worktree.branch, owner), ancestors[0], shared_commits
            )
    return None


async def replicate_branch(
    processes: ProcessManager, node_client: NodeClient, agent: Subagent
) -> tuple[tuple[str, ...], CommitFailure | None]:
    """Copy the branch of `agent`. Return notes on its location, and the failure if any."""
    worktree, host = agent.location.worktree, node_client.node.name
    assert worktree
    try:
        if not (
            replica := await find_branch_replica(processes, node_client, worktree, agent.session_id)
        ):
            missing_clone_reason = f"the daemon's machine has no clone of {worktree.checkout}"
            return (f"{worktree.branch} is only on {host}: {missing_clone_reason}.",), None
        is_up_to_date = replica.node_tip in replica.shared_commits
        pack = (
            b""
            if is_up_to_date
            else await node_client.call_host(
                NodeHost.pack_commits, worktree, replica.node_tip, replica.shared_commits[0]
            )
        )
        await processes.run_job(partial(replica.receive_pack, pack))
    except HostUnreachableError:
        raise
    except (HiveError, OSError) as error:
        reason = replace_invalid_utf8(
            error.message if isinstance(error, HiveError) else str(error)
        ).rstrip(".")
        return (f"{worktree.branch} is up to date only on {host}: {reason}.",), CommitFailure(
            "repository", reason
        )
    return (), None


async def find_local_repository(
    processes: ProcessManager, node_client: NodeClient, agent: Subagent
) -> Repository | None:
    """Return the repository of `agent` on the daemon's machine, if there is one."""
    assert agent.location.worktree
    if agent.run.merge and not agent.run.merge.target.on_node:
        return Repository.from_record(agent.run.merge.target)
    replica = await find_branch_replica(processes, node_client, agent.location.worktree, "")
    return replica.branch.repository if replica else None


async def provide_commit(
    processes: ProcessManager, node_client: NodeClient, agent: Subagent, commit: str
) -> None:
    """Send `commit` to the node of `agent`, unless it is there. Raises RunError."""
    worktree = agent.location.worktree
    assert worktree
    if await node_client.call_host(NodeHost.filter_existing_commits, worktree, [commit]):
        return
    try:
        if repository := await find_local_repository(processes, node_client, agent):
            await send_commit(processes, node_client, worktree, repository, commit)
    except HostUnreachableError:
        raise
    except HiveError, OSError:
        with reraise_as_launch_error():
            raise


async def send_commit(
    processes: ProcessManager,
    node_client: NodeClient,
    worktree: Worktree,
    repository: Repository,
    commit: str,
) -> None:
    """Transfer `commit` from `repository` to the node, without the history that is there."""
    git, limit = repository.git, f"-{commits.MAX_ANCESTOR_COUNT}"
    first_parents = await processes.run_job(
        partial(commits.run_rev_list, git, "--first-parent", limit, commit)
    )
    sent_commits = await node_client.call_host(
        NodeHost.filter_existing_commits, worktree, first_parents
    )
    if commit in sent_commits:
        return
    _, ancestors = await node_client.call_host(NodeHost.get_home_and_ancestors, worktree)
    shared_commits = await processes.run_job(
        partial(commits.filter_existing_commits, git, ancestors)
    )
    pack = await processes.run_job(
        partial(commits.pack_commits, repository, commit, [*sent_commits[:1], *shared_commits[:1]])
    )
    await node_client.call_host(NodeHost.unpack_commits, worktree, commit, pack)


def delete_branch_replica(directory: Path, name: str, owner: str) -> None:
    """Delete the branch on the daemon's machine, if it is one that was copied there."""
    try:
        branch = Branch(discover_repository(directory), name, owner)
    except GitError:
        return
    refs, git = branch.repository.snapshot_refs(), branch.repository.git
    fallback_commit = git.resolve_commit(_get_fallback_ref(branch)) or ""
    if branch.is_daemon_owned(refs, fallback_commit):
        branch.delete_unless_checked_out(refs)
    if fallback_commit:
        git("update-ref", "-d", _get_fallback_ref(branch))


def _get_fallback_ref(branch: Branch) -> str:
    return f"refs/returned/{branch.name}"
