"""Builds a candidate: one commit that merges one or more branches into a parent commit."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from hive_subagent.core import commit_messages, events
from hive_subagent.core.errors import HiveError
from hive_subagent.core.merge_transitions import ConsentRequiredError, get_merge_spec
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Candidate
from hive_subagent.core.text import format_single_line, replace_invalid_utf8
from hive_subagent.execution.errors import RunError
from hive_subagent.git.command import GitError
from hive_subagent.git.config.overlay import is_true
from hive_subagent.git.repository import Repository
from hive_subagent.merge import landing, message_hook
from hive_subagent.merge.branch_merge import BranchMerge
from hive_subagent.processes.children import ProcessManager
from hive_subagent.workspace.clone import staged_tree
from hive_subagent.workspace.clone.branch import FSYNC_CONFIG

_MAX_BUILD_ATTEMPTS = 3
_HOOK_SKIPPED_NOTE = "With no sandbox, the project's commit-msg hook did not run on the merge."
_HOOK_HINT = "nothing was moved, so merge again with a message that the hook accepts"

# Runs the commit-msg hook in a subagent's sandbox, with a commit checked out, on each message
# until one is accepted.
type MessageHookCallback = Callable[
    [Subagent, str, Sequence[str]], Awaitable[message_hook.HookResult]
]
type Exclusions = dict[str, events.MergeCompleted | events.MergeBlocked]


async def build_candidate(
    processes: ProcessManager,
    agents: Sequence[Subagent],
    parent: str,
    run_hook: MessageHookCallback,
) -> tuple[Candidate | None, Exclusions]:
    """Implement `Host.build_candidate`. It starts again if `git gc` prunes its objects."""
    attempt_count = 0
    while True:
        builder, attempt_count = _CandidateBuilder(agents, parent), attempt_count + 1
        try:
            return await _run_builder(processes, builder, run_hook), builder.exclusions
        except (HiveError, OSError, RunError) as error:
            if attempt_count < _MAX_BUILD_ATTEMPTS and await processes.run_job(builder.is_pruned):
                continue
            if isinstance(error, RunError):
                raise
            builder.exclude_remaining(landing.create_blocked_event(error))
            return None, builder.exclusions


async def _run_builder(
    processes: ProcessManager, builder: _CandidateBuilder, run_hook: MessageHookCallback
) -> Candidate | None:
    candidate = await processes.run_job(builder.merge_branches)
    if not candidate or not builder.hook_messages:
        return candidate
    result = await run_hook(builder.agents[0], candidate.commit, builder.hook_messages)
    if not result.message:
        builder.exclude_remaining(events.MergeBlocked(merge_error=result.error, hint=_HOOK_HINT))
        return None
    candidate = await processes.run_job(partial(builder.create_candidate, result.message))
    return replace(candidate, notes=(_HOOK_SKIPPED_NOTE,) if result.was_skipped else ())


@dataclass
class _CandidateBuilder:
    """One attempt to build a candidate. The methods that run git are jobs."""

    agents: Sequence[Subagent]
    parent: str
    members: list[BranchMerge] = field(default_factory=list)
    exclusions: Exclusions = field(default_factory=dict)
    # If there are any, the candidate is provisional until the commit-msg hook accepts one.
    hook_messages: Sequence[str] = ()
    _newest_object_id: str = ""

    def merge_branches(self) -> Candidate | None:
        """Sort `agents` into `members` and `exclusions`, and return the members' candidate."""
        head = self.parent
        for agent in self.agents:
            merge = BranchMerge(agent, get_merge_spec(agent).target, head)
            if exclusion := self._find_exclusion(merge):
                self.exclusions[agent.name] = exclusion
                continue
            self.members.append(merge)
            self._newest_object_id = tree = merge.merged_tree.tree
            if agent is not self.agents[-1]:
                parents = list(dict.fromkeys([head, merge.branch_tip]))
                head = staged_tree.commit_tree(self._repository.git, tree, parents, "Partial batch")
        if not self.members:
            return None
        messages = self._build_messages()
        if message_hook.has_message_hook(self._repository):
            self.hook_messages = messages
        return self.create_candidate(messages[0], is_provisional=bool(self.hook_messages))

    def create_candidate(self, message: str, *, is_provisional: bool = False) -> Candidate:
        """Commit the merged tree with `message`. With `is_provisional` it is never signed."""
        tips = {merge.agent.name: merge.branch_tip for merge in self.members}
        tree = self.members[-1].merged_tree.tree
        if message == self._fast_forward_message:
            return Candidate(self.members[0].branch_tip, self.parent, tree, tips)
        parents = list(dict.fromkeys([self.parent, *([] if self._is_squash else tips.values())]))
        should_sign = self._should_sign and not is_provisional
        # Signing may wait for an agent or a person, so it gets the network timeout.
        git = replace(self._repository.git.with_config(FSYNC_CONFIG), uses_network=should_sign)
        try:
            commit = staged_tree.commit_tree(git, tree, parents, message, sign=should_sign)
        except GitError as error:
            action = "signed, as commit.gpgsign requires" if should_sign else "created"
            raise GitError(
                f"the commit cannot be {action} ({format_single_line(error.message, 300)})"
            ) from None
        self._newest_object_id = commit
        landing.pin_candidate(self._repository, tips, commit)
        return Candidate(commit, self.parent, tree, tips)

    def exclude_remaining(self, event: events.MergeBlocked) -> None:
        for agent in self.agents:
            self.exclusions.setdefault(agent.name, event)

    def is_pruned(self) -> bool:
        object_id = self._newest_object_id
        return bool(object_id) and landing.is_pruned(self._repository, object_id, self.parent)

    def _find_exclusion(
        self, merge: BranchMerge
    ) -> events.MergeCompleted | events.MergeBlocked | None:
        spec = get_merge_spec(merge.agent)
        try:
            if merge.find_existing_merge(squash=spec.squash):
                # None if only an earlier member has the work, which then lands with the batch.
                return landing.find_completed_merge(merge.agent, self.parent)
            merge.check_consent(spec)
            if merge.merged_tree.is_clean:
                return None
        except ConsentRequiredError as error:
            reason = replace_invalid_utf8(error.reason)
            allowance = error.extra_fields["allow"][0]
            return events.MergeBlocked(merge_error=reason, hint=error.hint, allowance=allowance)
        except HiveError as error:
            if self.is_pruned():
                raise
            return landing.create_blocked_event(error)
        conflicts = tuple(map(replace_invalid_utf8, merge.merged_tree.conflicted_paths))
        return events.MergeBlocked(self.parent, conflicts=conflicts)

    def _build_messages(self) -> list[str]:
        summaries = [
            commit_messages.BranchSummary(
                merge.agent,
                merge.list_commit_subjects(),
                merge.branch_tip if self._is_squash else "",
            )
            for merge in self.members
        ]
        if len(summaries) > 1:
            return commit_messages.build_batch_messages(summaries)
        messages = commit_messages.build_merge_messages(*summaries[0])
        return [self._fast_forward_message, *messages] if self._fast_forward_message else messages

    @cached_property
    def _fast_forward_message(self) -> str | None:
        merge, *other_members = self.members
        if other_members or self._is_squash or get_merge_spec(merge.agent).message:
            return None
        if self._should_sign or self._git_config.get("merge.ff") == "false":
            return None
        return merge.get_fast_forward_message()

    @cached_property
    def _git_config(self) -> dict[str, str]:
        return dict(self._repository.git.list_config())

    @property
    def _should_sign(self) -> bool:
        return is_true(self._git_config.get("commit.gpgsign", ""))

    @property
    def _is_squash(self) -> bool:
        return get_merge_spec(self.agents[0]).squash

    @property
    def _repository(self) -> Repository:
        return Repository.from_record(get_merge_spec(self.agents[0]).target)
