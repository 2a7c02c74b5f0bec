"""Compares a subagent's commit with the fetched base and the remote's copy of its branch.

These methods block, so run them as jobs.
"""

import re
from dataclasses import dataclass
from typing import Literal

from hive_subagent.core.events import MergeCompleted
from hive_subagent.core.merge_transitions import (
    ConsentRequiredError,
    get_allowances,
    get_merge_spec,
)
from hive_subagent.core.records import Subagent
from hive_subagent.core.references import has_references
from hive_subagent.core.text import format_count, format_truncated_list, replace_invalid_utf8
from hive_subagent.git import history, merge_tree
from hive_subagent.git.command import Git
from hive_subagent.merge import branch_merge, resolutions

_CI_CONFIG_PATTERN = re.compile(
    r"^\.(github|gitea|forgejo|gitlab)($|/workflows/|/(?!.*\.md$))"
    r"|(^|/)\.(circleci|buildkite|woodpecker|semaphore|teamcity|tekton|azure-pipelines|ci)($|/)"
    r"|(^|/)(Jenkinsfile[^/]*|\.(drone|cirrus)\.\w+)$"
    r"|(^|/)(action|\.?(gitlab-ci|travis|woodpecker|appveyor|cloudbuild|buildspec|codemagic"
    r"|bitrise|(azure|bitbucket)-pipelines)[^/]*)\.ya?ml$",
    re.IGNORECASE | re.DOTALL,
)
_TEMPLATE_DIRECTORIES = (".forgejo/", ".gitea/", ".github/", "", "docs/")
_TEMPLATE_NAME_PATTERN = re.compile(r"pull_request_template(\.md|\.txt)?", re.IGNORECASE)

# How the remote's branch relates to the subagent's commit:
#   current   it has that commit, and perhaps later ones by a person
#   behind    it is absent, or an ancestor of that commit
#   diverged  each has commits that the other lacks
#   obsolete  the base has all of its changes, as after an earlier pull request of the same name
#   foreign   it has other, unmerged work
RemoteRelation = Literal["current", "behind", "diverged", "obsolete", "foreign"]


@dataclass(frozen=True)
class BranchComparison:
    git: Git
    tip: str
    base_tip: str
    remote_tip: str = ""  # empty if the remote lacks the branch

    def get_remote_relation(self, *, has_open_pull_request: bool) -> RemoteRelation:
        git, tip, remote_tip = self.git, self.tip, self.remote_tip
        if remote_tip and git.is_ancestor(tip, remote_tip):
            return "current"
        if not remote_tip or git.is_ancestor(remote_tip, tip):
            return "behind"
        if has_open_pull_request:
            return "diverged"
        if not history.count_unmerged_commits(git, remote_tip, [self.base_tip]):
            return "obsolete"
        return "diverged" if self._shares_work_with(remote_tip) else "foreign"

    def _shares_work_with(self, commit: str) -> bool:
        """Return whether `commit` and `tip` have a common ancestor that the base lacks."""
        merge_base = self.git.try_run("merge-base", self.tip, commit)
        return bool(merge_base and not self.git.is_ancestor(merge_base, self.base_tip))

    def has_conflicts(self) -> bool:
        git, head = self.git, self.remote_tip or self.tip
        return not merge_tree.merge_trees(git, self.base_tip, head, git.list_config()).is_clean

    def find_existing_merge(self, agent: Subagent) -> str | None:
        """Return a commit of the base that already has all changes of `tip`, or None."""
        merge = branch_merge.BranchMerge(agent, get_merge_spec(agent).target, self.base_tip)
        merge.branch_tip = self.tip
        return merge.find_existing_merge(squash=True)

    def describe_merge(self, agent: Subagent, commit: str) -> MergeCompleted:
        return resolutions.describe_merge(agent, commit, self.tip)

    def check_consent(self, agent: Subagent) -> None:
        """Raise ConsentRequiredError if pushing `tip` needs an allowance that `agent` lacks."""
        allowances = get_allowances(agent, get_merge_spec(agent))
        commits = self.git.list_commits([self.tip], self._published_tips)
        worktree = agent.location.worktree
        assert worktree
        if "base_commits" not in allowances:
            excluded_tips = [*self._published_tips, *_list_merged_tips(agent)]
            unpublished = set(self.git.list_commits(_list_bases(agent), excluded_tips))
            if hidden_ids := [commit[:7] for commit in commits if commit in unpublished]:
                raise ConsentRequiredError(
                    "base_commits",
                    f"{worktree.branch} would also publish"
                    f" {format_count(len(hidden_ids), 'commit')} that its diff does not show and"
                    f" the upstream lacks: {format_truncated_list(hidden_ids)}",
                    "get those commits into the upstream first",
                )
        if "settings_changes" not in allowances and (paths := self._list_settings_changes(commits)):
            raise ConsentRequiredError(
                "settings_changes",
                f"commits of {worktree.branch} change {format_truncated_list(paths)}, from which CI"
                " or claude runs commands, so they were not pushed",
                "continue it to have those commits rewritten",
            )

    def list_referencing_commits(self, agent: Subagent) -> list[str]:
        """Return the unpushed commits of `agent` whose messages refer to a person or an issue."""
        excluded_tips = [*self._published_tips, *_list_bases(agent), *_list_merged_tips(agent)]
        if not (commits := self.git.list_commits([self.tip], excluded_tips)):
            return []
        flags = ("--no-walk=unsorted", "--no-show-signature", "--format=%h %B", "--stdin")
        entries = self.git.run_nul_separated("log", *flags, input="\n".join(commits) + "\n")
        return [entry.partition(" ")[0] for entry in entries if has_references(entry)]

    def read_template(self) -> str:
        """Return the base's template for pull requests, or "" if it has none."""
        directories = [directory or "." for directory in _TEMPLATE_DIRECTORIES]
        entries = self.git.run_nul_separated(
            "ls-tree", "--full-tree", self.base_tip, "--", *directories
        )
        for directory in _TEMPLATE_DIRECTORIES:
            for entry in entries:
                header, _, path = entry.partition("\t")
                name = path.removeprefix(directory) if path.startswith(directory) else ""
                if header.startswith("100") and _TEMPLATE_NAME_PATTERN.fullmatch(name):
                    return replace_invalid_utf8(self.git("cat-file", "blob", header.split()[2]))
        return ""

    @property
    def _published_tips(self) -> list[str]:
        return list(filter(None, [self.base_tip, self.remote_tip]))

    def _list_settings_changes(self, commits: list[str]) -> list[str]:
        # A merge that keeps one parent's old file has no edit of its own, so add the net change.
        net_edits = self._diff_from_base(self.tip)
        net_edits -= self._diff_from_base(self.remote_tip) if self.remote_tip else set()
        paths = {edit.path for edit in history.list_commit_edits(self.git, commits) | net_edits}
        patterns = _CI_CONFIG_PATTERN, branch_merge.SETTINGS_PATTERN
        return sorted(path for path in paths if any(pattern.search(path) for pattern in patterns))

    def _diff_from_base(self, commit: str) -> set[history.TreeEdit]:
        merge_base = self.git.try_run("merge-base", commit, self.base_tip) or self.base_tip
        return history.diff_trees(self.git, merge_base, commit)


def _list_bases(agent: Subagent) -> list[str]:
    """Return the commits that `agent` started from or was given, whose history is not its work."""
    worktree = agent.location.worktree
    assert worktree
    return [worktree.base, agent.base_commit]


def _list_merged_tips(agent: Subagent) -> list[str]:
    return [agent.last_merge.tip] if agent.last_merge else []
