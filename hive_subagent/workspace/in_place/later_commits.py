"""Limits a restore to the refs that the undone operations moved, so later commits are kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hive_subagent.git.command import Git
from hive_subagent.git.repository import BRANCH_PREFIX, Repository
from hive_subagent.workspace.in_place.checkpoint import Checkpoint
from hive_subagent.workspace.in_place.history_copy import add_alternate
from hive_subagent.workspace.in_place.operations import Operation
from hive_subagent.workspace.in_place.repositories import STASH_REF, SavedRepository
from hive_subagent.workspace.in_place.store import CheckpointStore

_MAX_DESCRIBED_COMMITS = 20


@dataclass
class RefPlan:
    repositories: list[SavedRepository] = field(default_factory=list)  # the states to restore
    # Each ref whose restoration would drop later commits, with a description of each commit.
    dropped_commits: dict[str, list[str]] = field(default_factory=dict)
    committed_paths: set[str] = field(default_factory=set)  # changed by the commits that stay
    kept_commits: list[str] = field(default_factory=list)  # descriptions of those


def plan_refs(
    checkpoints: CheckpointStore,
    target: Checkpoint,
    current_state: Checkpoint,
    operations: Sequence[Operation],
) -> RefPlan:
    """Decide the state of each repository after `operations` are undone back to `target`."""
    plan, directory = RefPlan(), checkpoints.work_directory
    for saved in target.repositories:
        if not (current := current_state.find_repository(saved.root)):
            plan.repositories.append(saved)
            continue
        git = add_alternate(current.git, saved.get_objects_directory(checkpoints.store_directory))
        planned = _RepositoryPlanner(git, saved, current, operations, plan).plan_repository()
        if saved.head_commit and planned.head_commit and planned.head_commit != saved.head_commit:
            # The saved index would stage the reversal of the commits that stay.
            planned = replace(planned, state_files=current.state_files)
            prefix = Path(saved.root).relative_to(directory)
            _add_kept_commits(plan, git, saved.head_commit, planned.head_commit, prefix)
        plan.repositories.append(planned)
    old_commit, new_commit = target.enclosing_commit, current_state.enclosing_commit
    if old_commit and new_commit and old_commit != new_commit:
        _add_kept_commits(plan, Git(directory), old_commit, new_commit, Path())
    return plan


@dataclass(frozen=True)
class _RepositoryPlanner:
    git: Git
    saved: SavedRepository
    current: SavedRepository
    operations: Sequence[Operation]
    plan: RefPlan

    def plan_repository(self) -> SavedRepository:
        saved, current = self.saved, self.current
        refs = current.refs | {
            name: tip
            for name, tip in saved.refs.items()
            if name != STASH_REF
            and current.refs.get(name) != tip
            and self._should_restore_ref(name)
        }
        head = current.head
        if head != saved.head and self._was_changed(_get_head, _get_head_commit):
            head = saved.head
            self._check_dropped_commits("HEAD", _get_head_commit)
        stashes = self._plan_stashes()
        refs.pop(STASH_REF, None)
        if stashes:
            refs[STASH_REF] = stashes[-1].partition(" ")[0]
        return replace(saved, head=head, refs=refs, stashes=stashes)

    def _should_restore_ref(self, name: str) -> bool:
        def get_tip(repository: SavedRepository) -> str:
            return repository.refs.get(name, "")

        if not self._was_changed(get_tip, get_tip):
            return False
        if name not in self.current.refs:
            return True
        if name.startswith(BRANCH_PREFIX) or self._is_checked_out_elsewhere(name):
            return False
        if name.startswith("refs/remotes/"):  # the remote still has its commits
            return not self._list_later_commits(get_tip)
        self._check_dropped_commits(name.removeprefix("refs/heads/"), get_tip)
        return True

    def _is_checked_out_elsewhere(self, name: str) -> bool:
        if name in (self.saved.head, self.current.head):
            return False
        repository = Repository(Path(self.current.root), Path(self.current.common_dir))
        return name in repository.snapshot_refs().checked_out

    def _was_changed(
        self,
        get_value: Callable[[SavedRepository], str],
        get_tip: Callable[[SavedRepository], str],
    ) -> bool:
        """Whether an operation changed `get_value`.

        If its result was not recorded, it did unless the tip has only gained later commits.
        """
        for operation in self.operations:
            before, after = self._get_states(operation)
            if operation.repositories is not None:
                if get_value(before) != get_value(after):
                    return True
                continue
            old_tip, new_tip = get_tip(self.saved), get_tip(self.current)
            if not (old_tip and new_tip and self.git.is_ancestor(old_tip, new_tip)):
                return True
            if old_tip == new_tip or self._list_operation_commits(operation, get_tip):
                return True
        return False

    def _check_dropped_commits(self, name: str, get_tip: Callable[[SavedRepository], str]) -> None:
        if commits := self._list_later_commits(get_tip):
            self.plan.dropped_commits[name] = _describe_commits(self.git, commits)

    def _list_later_commits(self, get_tip: Callable[[SavedRepository], str]) -> list[str]:
        operation_commits = {
            commit
            for operation in self.operations
            for commit in self._list_operation_commits(operation, get_tip)
        }
        commits = self._list_commits(get_tip(self.current), get_tip(self.saved))
        return [commit for commit in commits if commit not in operation_commits]

    def _list_operation_commits(
        self, operation: Operation, get_tip: Callable[[SavedRepository], str]
    ) -> list[str]:
        before, after = self._get_states(operation)
        if operation.repositories is None:  # attribute commits by their date
            until = f"--min-age={int(operation.ended_at)}"
            return self._list_commits(get_tip(self.current), get_tip(before), until)
        return self._list_commits(get_tip(after), get_tip(before))

    def _list_commits(self, tip: str, base: str, *options: str) -> list[str]:
        return self.git.list_commits([tip], filter(None, [base]), *options) if tip else []

    def _plan_stashes(self) -> list[str]:
        """Undo each operation's pushes and drops. Any other stash entry stays."""
        saved, pushed, dropped = self.saved, set[str](), set[str]()
        for operation in self.operations:
            before, after = self._get_states(operation)
            if operation.repositories is None:
                dropped.update(before.stashes)
            else:
                pushed.update(set(after.stashes) - set(before.stashes))
                dropped.update(set(before.stashes) - set(after.stashes))
        return [
            *(
                entry
                for entry in saved.stashes
                if entry in dropped or entry in self.current.stashes
            ),
            *(
                entry
                for entry in self.current.stashes
                if entry not in saved.stashes and entry not in pushed
            ),
        ]

    def _get_states(self, operation: Operation) -> tuple[SavedRepository, SavedRepository]:
        """Return the repository before and after `operation`. A missing one has no refs."""
        root = self.saved.root
        empty = replace(self.saved, head="", refs={}, stashes=[])
        after = next(
            (repository for repository in operation.repositories or () if repository.root == root),
            empty,
        )
        return operation.before.find_repository(root) or empty, after


def _get_head(repository: SavedRepository) -> str:
    return repository.head


def _get_head_commit(repository: SavedRepository) -> str:
    return repository.head_commit


def _add_kept_commits(
    plan: RefPlan, git: Git, old_commit: str, new_commit: str, prefix: Path
) -> None:
    flags = ("-z", "-r", "--relative", "--name-only")
    output = git.try_run("diff-tree", *flags, old_commit, new_commit) or ""
    plan.committed_paths.update(str(prefix / name) for name in output.split("\0") if name)
    plan.kept_commits += _describe_commits(
        git, git.list_commits([new_commit], [old_commit]) or [new_commit]
    )


def _describe_commits(git: Git, commits: Sequence[str]) -> list[str]:
    """Return each commit's abbreviated id, and the subjects of the first ones."""
    flags = ("--no-walk=unsorted", "--no-commit-header", "--format=%h %<(60,trunc)%s")
    lines = git("rev-list", *flags, *commits[:_MAX_DESCRIBED_COMMITS]).split("\n")
    return [*map(str.rstrip, lines), *(commit[:7] for commit in commits[_MAX_DESCRIBED_COMMITS:])]
