"""The merge of one subagent's branch into one commit: its tree, and the consent that it needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from hive_subagent.api.requests import Merge
from hive_subagent.core.commit_messages import UNFINISHED_PREFIX
from hive_subagent.core.errors import ConflictError
from hive_subagent.core.merge_transitions import ConsentRequiredError, get_allowances
from hive_subagent.core.records import Subagent, Worktree
from hive_subagent.core.run import MergeSpec, MergeTarget
from hive_subagent.core.text import format_count, format_truncated_list
from hive_subagent.git import history, merge_tree
from hive_subagent.git.command import Git
from hive_subagent.git.repository import HEADS_PREFIX, Repository
from hive_subagent.merge import bases
from hive_subagent.workspace.clone import squashes
from hive_subagent.workspace.clone.delivery import get_base_tips
from hive_subagent.workspace.clone.diff_trees import find_diff_bases
from hive_subagent.workspace.clone.model import Clone

SETTINGS_PATTERN = re.compile(
    r"(^|/)(\.mcp\.json$|\.claude($|/settings|/hooks))|^\.hive-subagent\.toml$", re.IGNORECASE
)
_SUBAGENT_REF_PATTERN = re.compile(r"refs/(heads|remotes/[^/]+)/hive/")


@dataclass
class BranchMerge:
    """The merge of the branch of `agent` into the commit `parent`, in the repository of `target`.

    `parent` need not be on any branch. The branch's tip is read once, and no ref is moved. The
    methods block, so run them as a job.
    """

    agent: Subagent
    target: MergeTarget
    parent: str

    @cached_property
    def branch_tip(self) -> str:
        branch = self._worktree.branch
        if tip := self._git.resolve_commit(HEADS_PREFIX + branch):
            return tip
        raise ConflictError(
            f"there is no branch {branch} in {self.target.checkout}."
            " Continue its subagent to restore it."
        )

    @cached_property
    def merged_tree(self) -> merge_tree.MergedTree:
        git, extra_parents = self._git, [*self._squashed_tips, *self._equivalent_bases]
        ours = squashes.graft_parents(git, self.parent, extra_parents)
        return merge_tree.merge_trees(git, ours, self.branch_tip, git.list_config())

    def find_existing_merge(self, *, squash: bool) -> str | None:
        """Return the commit that has already merged the branch into `parent`, or None.

        With `squash`, `parent` counts if merging would not change its tree.
        """
        git, tip = self._git, self.branch_tip
        if not self._new_commits:
            first_parents = git.list_commits([self.parent], [tip], "--first-parent")
            if not first_parents or git.resolve_commit(f"{first_parents[-1]}^") == tip:
                return tip
            descendants = set(git.list_commits([self.parent], [tip], "--ancestry-path"))
            return next(commit for commit in reversed(first_parents) if commit in descendants)
        if commit := self._squash_commits.get(tip):
            return commit
        if (squash or tip in self._squashed_tips) and self.merged_tree.is_clean:
            parent_tree = git("rev-parse", f"{self.parent}^{{tree}}")
            return self.parent if self.merged_tree.tree == parent_tree else None
        return None

    def check_consent(self, request: Merge | MergeSpec, queued_names: Iterable[str] = ()) -> None:
        """Raise ConsentRequiredError unless `request` allows all that the merge brings.

        The branches of `queued_names` count as merged, since those are merged first.
        """
        allowances = get_allowances(self.agent, request)
        if "base_commits" not in allowances:
            self._check_no_base_commits(queued_names, squash=request.squash)
        if "settings_changes" not in allowances:
            self._check_settings_unchanged()

    def list_commit_subjects(self) -> list[str]:
        """Return the subjects of the non-merge commits that the merge adds, oldest first."""
        commits = list(self._new_commits)
        if copied_tips := [*self._squashed_tips, *self._equivalent_bases]:
            commits = self._git.list_commits([self.branch_tip], [self.parent, *copied_tips])
        headers = (self._new_commits[commit] for commit in reversed(commits))
        return [header.subject for header in headers if len(header.parents) < 2]

    def get_fast_forward_message(self) -> str | None:
        """Return the message of the branch's only commit, if that is finished and on `parent`."""
        header = self._new_commits[self.branch_tip]
        if header.parents != [self.parent] or header.subject.startswith(UNFINISHED_PREFIX):
            return None
        return self._git("log", "-1", "--no-show-signature", "--format=%B", self.branch_tip, "--")

    def _check_settings_unchanged(self) -> None:
        """Require consent for changes to the files that make the user's programs run commands.

        The sandbox keeps a subagent from writing most of them, but not from committing them.
        """
        git = self._git
        edits = history.diff_trees(git, self.parent, self.merged_tree.tree)
        if not any(SETTINGS_PATTERN.search(edit.path) for edit in edits):
            return
        # The remote-tracking ref of a pushed subagent's branch is no work of the user either.
        tips = self._repository.snapshot_refs().tips
        user_tips = [tip for ref, tip in tips.items() if not _SUBAGENT_REF_PATTERN.match(ref)]
        subagent_commits = git.list_commits([self.branch_tip], [self.parent, *user_tips])
        changed_paths = {edit.path for edit in history.list_commit_edits(git, subagent_commits)}
        if settings_paths := sorted(filter(SETTINGS_PATTERN.search, changed_paths)):
            raise ConsentRequiredError(
                "settings_changes",
                f"{self._worktree.branch} changes {format_truncated_list(settings_paths)}, from"
                " which your own claude or hive-subagent runs commands",
                "continue it to have that undone",
            )

    def _check_no_base_commits(self, queued_names: Iterable[str], *, squash: bool) -> None:
        """Require consent if the merge would add commits that the subagent's diff omits.

        With `squash`, a commit whose changes `parent` already has needs none.
        """
        if not self._missing_bases:
            return
        git, target_branch = self._git, self.target.branch
        merged_tips = [self.parent, *self._squashed_tips]
        merged_tips += self._equivalent_bases if squash else []
        merged_tips += (f"{HEADS_PREFIX}hive/{name}" for name in queued_names)
        if not (commits := git.list_commits(self._missing_bases, merged_tips)):
            return
        flags = ("--no-walk=unsorted", "--no-show-signature", "--format=%h")
        short_ids = git("log", *flags, "--stdin", input="\n".join(commits) + "\n").split()
        alternative = f"merge those commits into {target_branch} first"
        if self._equivalent_bases == self._missing_bases:
            alternative = f"with squash, since {target_branch} already has their changes"
        base_branch = self._worktree.base_ref.removeprefix(HEADS_PREFIX)
        origin = f", which started from {base_branch}," if base_branch else ""
        raise ConsentRequiredError(
            "base_commits",
            f"{self._worktree.branch}{origin} would also bring"
            f" {format_count(len(commits), 'commit')} that its diff does not show and"
            f" {target_branch} lacks: {format_truncated_list(short_ids)}",
            alternative,
        )

    @cached_property
    def _new_commits(self) -> dict[str, history.CommitHeader]:
        """The commits of the branch that `parent` lacks, newest first."""
        return history.read_commit_headers(self._git, self.branch_tip, self.parent)

    @cached_property
    def _missing_bases(self) -> list[str]:
        """The commits from which the subagent's diff starts, and which `parent` lacks.

        A join commit has no changes of its own, so its parents replace it.
        """
        git, worktree, new_commits = self._git, self._worktree, self._new_commits
        if len(new_commits) == 1 and self.branch_tip not in (worktree.base, self._recorded_base):
            return []
        clone = Clone.from_worktree(worktree, self.agent.session_id)
        base_refs = self._repository.snapshot_base_refs(worktree.base_ref)
        base_tips = get_base_tips(clone, base_refs, worktree.base_ref) | {worktree.base}
        commits = find_diff_bases(git, self.branch_tip, self._recorded_base, base_tips)
        header = new_commits.get(worktree.base)
        if header and worktree.base in commits and bases.is_join_commit(self.agent, header):
            commits = [*(commit for commit in commits if commit != worktree.base), *header.parents]
        return [commit for commit in commits if commit in new_commits]

    @cached_property
    def _equivalent_bases(self) -> list[str]:
        """Those of `_missing_bases` that the user has rebased or squashed into `parent`."""
        return squashes.find_equivalent_commits(self._git, self.parent, self._missing_bases)

    @cached_property
    def _squash_commits(self) -> dict[str, str]:
        """By the tip that it copies, each squash commit in `parent` that the daemon knows of."""
        git, last_merge = self._git, self.agent.last_merge
        commits = squashes.list_squash_commits(git, self.parent, self.branch_tip)
        if (
            last_merge
            and last_merge.tip in self._new_commits
            and git.is_ancestor(last_merge.commit, self.parent)
        ):
            commits[last_merge.tip] = last_merge.commit
        return commits

    @cached_property
    def _squashed_tips(self) -> list[str]:
        """The ancestors of the branch that `parent` has only as a squash."""
        tips = squashes.find_merge_bases(self._git, self.branch_tip, self._squash_commits)
        return [tip for tip in tips if tip in self._new_commits]

    @cached_property
    def _git(self) -> Git:
        return self._repository.get_merging_git()

    @property
    def _recorded_base(self) -> str:
        return self.agent.base_commit

    @property
    def _repository(self) -> Repository:
        return Repository.from_record(self.target)

    @property
    def _worktree(self) -> Worktree:
        assert self.agent.location.worktree
        return self.agent.location.worktree
