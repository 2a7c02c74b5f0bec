"""Pushes one subagent's branch, and follows its pull request until that needs the model or ends.

The forge and the remote are the record of what has been done, so every step can be repeated after
an outage or a kill.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import anyio

from hive_subagent.core import events, prompts
from hive_subagent.core.errors import HiveError
from hive_subagent.core.merge_transitions import (
    ConsentRequiredError,
    get_allowances,
    get_merge_spec,
)
from hive_subagent.core.pull_requests import ChecksState, PullRequest
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import FollowingPullRequest, OntoRef
from hive_subagent.core.text import format_single_line, format_truncated_list
from hive_subagent.forges import feedback
from hive_subagent.forges.branch_comparison import BranchComparison
from hive_subagent.forges.connections import Connection, ConnectionPool
from hive_subagent.forges.description import build_description
from hive_subagent.forges.interface import (
    CiCheck,
    Comment,
    Description,
    ForgeError,
    ForgeOutageError,
    PullRequestSnapshot,
)
from hive_subagent.host.interface import Host
from hive_subagent.processes.children import ProcessManager
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.store import Store

MIN_POLL_INTERVAL_S = 2.0
MAX_POLL_INTERVAL_S = 60.0
IDLE_BACKOFF_FACTOR = 0.1  # the interval is this fraction of the time since the last change
# After a push, a commit with no checks may only be waiting for CI to start.
CI_START_TIMEOUT_S = 10.0


def get_poll_interval_s(idle_s: float) -> float:
    return min(MAX_POLL_INTERVAL_S, max(MIN_POLL_INTERVAL_S, idle_s * IDLE_BACKOFF_FACTOR))


class PullRequestFollower:
    _connection: Connection

    def __init__(
        self,
        name: str,
        store: Store,
        host: Host,
        check_limiter: CheckLimiter,
        processes: ProcessManager,
        connections: ConnectionPool,
    ) -> None:
        self._name, self._store, self._host = name, store, host
        self._check_limiter = check_limiter
        self._run_job, self._connections = processes.run_job, connections
        self._tip = ""  # the subagent's commit
        self._remote_tip = ""  # set once the pull request has `_tip`
        self._changed_at = self._pushed_at = anyio.current_time()
        self._write_access_by_login: dict[str, bool] = {}

    async def run(self) -> None:
        """Return once an event has ended the phase FollowingPullRequest."""
        self._mark_feedback_handled()
        while True:
            delay_s = 0.0
            try:
                await (self._poll_pull_request() if self._remote_tip else self._publish_branch())
            except ForgeOutageError as error:
                self._record_status(f"retrying: {format_single_line(error.reason, 200)}")
                delay_s = error.retry_after_s
            except ConsentRequiredError as error:
                hint = f"{error.hint} (pass pull_request to merge)"
                self._record_event(
                    events.ErrorOccurred(
                        "merge", error.reason, hint=hint, allowance=error.allowance
                    )
                )
            except ForgeError as error:
                hint = f"{error.hint}, then merge it with pull_request"
                self._record_event(events.ErrorOccurred("forge", error.reason, hint=hint))
            except HiveError as error:
                self._record_event(events.ErrorOccurred("merge", error.message))
            if not isinstance(self._agent.run.phase, FollowingPullRequest):
                return
            idle_s = anyio.current_time() - self._changed_at
            await anyio.sleep(max(delay_s, get_poll_interval_s(idle_s)))

    async def _publish_branch(self) -> None:
        """Make sure that an open pull request has the subagent's commit."""
        agent = self._agent
        connection = await self._connections.get_connection(get_merge_spec(agent).target)
        self._connection, forge = connection, connection.forge
        self._tip = agent.commit or await self._host.resolve_ref(agent, self._branch_ref)
        stored = agent.pull_request
        snapshot = None
        if stored and stored.state == "open":
            snapshot = await forge.get_pull_request(stored.number)
            if snapshot.state != "open":
                return await self._handle_end(snapshot)
        comparison = await self._compare_branches()
        relation = await self._run_job(
            partial(comparison.get_remote_relation, has_open_pull_request=bool(snapshot))
        )
        if not snapshot:
            snapshot = await self._find_unrecorded_pull_request()
            if snapshot and snapshot.state != "open":
                self._record_status("", pull_request=PullRequest(snapshot.url, snapshot.number))
                return await self._handle_end(snapshot)
        find_merge = partial(comparison.find_existing_merge, agent)
        if not snapshot and (commit := await self._run_job(find_merge)):
            note = f"{connection.upstream.name} has all of its changes, so nothing was pushed."
            return self._record_event(events.MergeCompleted(commit, self._tip, notes=(note,)))
        if relation == "foreign":
            raise ForgeError(
                f"{self._branch} on {connection.upstream.remote} has other, unmerged work",
                "rename or delete that branch",
            )
        if relation == "diverged":
            onto = await self._resolve_onto(self._remote_branch, comparison.remote_tip)
            return self._hand_back(feedback.DIVERGED_PROMPT, onto)
        if relation != "current":
            if not await self._push_commit(comparison):
                return None
            comparison = replace(comparison, remote_tip=self._tip)
        if not snapshot:
            description = build_description(agent, await self._run_job(comparison.read_template))
            snapshot = await self._create_pull_request(description)
        pull_request = PullRequest(snapshot.url, snapshot.number)
        if stored and stored.number == snapshot.number:
            pull_request = replace(stored, state="open", checks="none")
        self._remote_tip, self._pushed_at = comparison.remote_tip, anyio.current_time()
        return self._record_status("waiting for checks", pull_request=pull_request)

    async def _find_unrecorded_pull_request(self) -> PullRequestSnapshot | None:
        """Return a pull request for this work that a kill left unrecorded, or a person opened."""
        stored = self._agent.pull_request
        for snapshot in await self._connection.forge.find_pull_requests(self._branch):
            is_known = stored and snapshot.number <= stored.number
            if snapshot.state == "open" or (not is_known and snapshot.head_commit == self._tip):
                return snapshot
        return None

    async def _push_commit(self, comparison: BranchComparison) -> bool:
        """Push the subagent's commit. Return False if it goes back to the model instead."""
        agent, result = self._agent, self._agent.run.verification
        allowances = get_allowances(agent, get_merge_spec(agent))
        await self._run_job(partial(comparison.check_consent, agent))
        if "commit_references" not in allowances and (
            commits := await self._run_job(partial(comparison.list_referencing_commits, agent))
        ):
            self._reject_references(commits)
            return False
        if agent.run.spec.verify and not (agent.commit and result and result.passed):
            base = None if "check_changes" in allowances else agent.base_commit
            async with self._check_limiter.acquire_permit(agent):
                ended = await self._host.verify_commit(agent, self._tip, base)
            if ended.exit_code != 0:
                self._hand_back(prompts.build_verification_failure_prompt(agent.run, ended))
                return False
            if ended.checks_changed:
                paths = format_truncated_list(ended.checks_changed)
                reason = f"it passes verify only with its changes to {paths}"
                raise ConsentRequiredError("check_changes", reason, "continue it")
        await self._connection.run_transfer(
            lambda transport: transport.push_commit(self._tip, self._branch, comparison.remote_tip)
        )
        return True

    def _reject_references(self, commits: Sequence[str]) -> None:
        """Have the model reword `commits`. Raises ConsentRequiredError if the parent must decide.

        That is so at `max_turns`, and before the first turn of a `merge` call: the parent has
        asked for exactly these commits, and the user may have made some of them.
        """
        run = self._agent.run
        if not 0 < run.usage.turn < run.spec.max_turns:
            raise ConsentRequiredError(
                "commit_references",
                f"commit messages of {self._branch} mention a person or refer to an issue, so they"
                f" were not pushed: {format_truncated_list(commits)}",
                "continue it to have those commits reworded",
            )
        self._hand_back(feedback.build_reword_prompt(commits))

    async def _create_pull_request(self, description: Description) -> PullRequestSnapshot:
        forge, base_branch = self._connection.forge, self._connection.upstream.branch
        try:
            return await forge.create_pull_request(self._branch, base_branch, description)
        except ForgeError:  # an earlier request, whose reply was lost, may have completed since
            if snapshot := await self._find_unrecorded_pull_request():
                return snapshot
            raise

    async def _poll_pull_request(self) -> None:
        forge = self._connection.forge
        snapshot = await forge.get_pull_request(self._pull_request.number)
        if snapshot.state != "open":
            return await self._handle_end(snapshot)
        if snapshot.head_commit != self._remote_tip:
            # A person has pushed, or the API does not show the last push yet.
            self._remote_tip = ""
            await self._publish_branch()
            if snapshot.head_commit != self._remote_tip:
                return None
        checks = await forge.list_checks(snapshot.head_commit)
        handled_ids = set(self._pull_request.handled_feedback)
        failed_checks = [check for check in checks if check.state == "failed"]
        new_checks = [check for check in failed_checks if check.id not in handled_ids]
        comments = await forge.list_comments(snapshot.number)
        comments = await self._filter_by_write_access(
            [comment for comment in comments if comment.id not in handled_ids]
        )
        pull_request = replace(self._pull_request, checks=_summarize_checks(checks))
        if new_checks or comments:
            return await self._hand_back_feedback(pull_request, new_checks, comments)
        if snapshot.may_conflict:
            comparison = await self._compare_branches()
            if await self._run_job(comparison.has_conflicts):
                return await self._hand_back_conflict(comparison)
        if failed_checks:
            names = format_single_line(", ".join(check.name for check in failed_checks))
            activity = f"it made no change for the failed checks ({names}): run them again"
            return self._record_status(activity, pull_request=pull_request, is_stalled=True)
        activity = await self._advance_merge(snapshot, pull_request.checks)
        if activity:
            return self._record_status(activity, pull_request=pull_request)
        self._record_status("merged on the forge", pull_request=pull_request)
        if (snapshot := await forge.get_pull_request(snapshot.number)).state != "open":
            await self._handle_end(snapshot)
        return None

    async def _advance_merge(self, snapshot: PullRequestSnapshot, checks: ChecksState) -> str:
        """Request the merge if it is due. Return "" if it is merged, and else what it awaits."""
        agent = self._agent
        is_ci_starting = anyio.current_time() - self._pushed_at < CI_START_TIMEOUT_S
        if checks == "pending" or (checks == "none" and is_ci_starting):
            return "waiting for checks"
        if not agent.options.auto_merge:
            return "waiting for its pull request to be merged"
        reason = await self._connection.forge.request_merge(
            snapshot, build_description(agent, ""), squash=get_merge_spec(agent).squash
        )
        return reason and f"waiting for the forge to allow the merge: {reason}"

    async def _handle_end(self, snapshot: PullRequestSnapshot) -> None:
        """Report that the pull request is closed or merged."""
        pull_request = replace(self._pull_request, state=snapshot.state)
        if snapshot.state == "closed":
            return self._record_status("", pull_request=pull_request)
        connection, upstream = self._connection, self._connection.upstream
        if snapshot.base_branch != upstream.branch:
            self._record_status("", pull_request=pull_request)
            raise ForgeError(
                f"its pull request was merged into {snapshot.base_branch}, not {upstream.branch}",
                f"get that into {upstream.branch}",
            )
        base_tip, git = await connection.fetch_base(), upstream.repository.git
        merge_commit = snapshot.merge_commit or base_tip
        if not await self._run_job(partial(git.is_ancestor, merge_commit, base_tip)):
            raise ForgeOutageError(f"{upstream.name} lacks the merged commit {merge_commit[:7]}")
        if snapshot.head_commit != self._tip:
            ref = f"refs/pull/{snapshot.number}/head"
            await connection.run_transfer(lambda transport: transport.fetch_commit(ref))
        if await self._run_job(partial(git.is_ancestor, self._tip, snapshot.head_commit)):
            describe_merge = BranchComparison(git, self._tip, base_tip).describe_merge
            event = await self._run_job(partial(describe_merge, self._agent, merge_commit))
            self._record_status("", pull_request=pull_request)
            return self._record_event(event)
        self._remote_tip = ""
        note = f"Pull request {snapshot.number} was merged without its latest commits."
        return self._record_status("pushing its branch", pull_request=pull_request, notes=(note,))

    async def _filter_by_write_access(self, comments: Sequence[Comment]) -> list[Comment]:
        has_access = self._write_access_by_login
        for login in dict.fromkeys(comment.author for comment in comments):
            if login and login not in has_access:
                number = self._pull_request.number
                has_access[login] = await self._connection.forge.has_write_access(login, number)
        ignored_logins = [login for login, is_writer in has_access.items() if not is_writer]
        if ignored_logins:
            logins = format_truncated_list(ignored_logins)
            note = f"Comments by {logins} were ignored: the forge confirms no write access."
            run = self._agent.run
            self._record_status(run.activity, notes=(note,), is_stalled=run.is_stalled)
        return [comment for comment in comments if has_access.get(comment.author)]

    async def _hand_back_feedback(
        self, pull_request: PullRequest, checks: Sequence[CiCheck], comments: Sequence[Comment]
    ) -> None:
        checks = checks[: feedback.MAX_CHECKS_PER_PROMPT]
        comments = comments[: feedback.MAX_COMMENTS_PER_PROMPT]
        connection, head = self._connection, self._remote_tip
        logs = [(check, await connection.forge.read_log_tail(check, head)) for check in checks]
        prompt = connection.redact_token(feedback.build_feedback_prompt(logs, comments))
        onto = await self._resolve_onto(self._remote_branch, head) if head != self._tip else None
        pull_request = replace(
            pull_request,
            sent_feedback=(*(check.id for check in checks), *(comment.id for comment in comments)),
            sent_in_run=self._agent.run.number,
        )
        self._record_event(events.PullRequestUpdated(pull_request, prompt=prompt, onto=onto))

    async def _hand_back_conflict(self, comparison: BranchComparison) -> None:
        """Merge a person's commits first, since they may be the ones that conflict."""
        if comparison.remote_tip != self._tip:
            onto = await self._resolve_onto(self._remote_branch, comparison.remote_tip)
            return self._hand_back(feedback.DIVERGED_PROMPT, onto)
        onto = await self._resolve_onto(self._connection.upstream.name, comparison.base_tip)
        return self._hand_back(feedback.CONFLICT_PROMPT, onto)

    async def _compare_branches(self) -> BranchComparison:
        connection = self._connection
        base_tip = await connection.fetch_base()
        remote_tip = await connection.run_transfer(
            lambda transport: transport.fetch_commit(self._branch_ref)
        )
        git = await self._run_job(connection.upstream.repository.get_merging_git)
        return BranchComparison(git, self._tip, base_tip, remote_tip)

    async def _resolve_onto(self, name: str, commit: str) -> OntoRef:
        return OntoRef(name, await self._host.resolve_ref(self._agent, commit))

    def _mark_feedback_handled(self) -> None:
        """If this run has returned from a turn on feedback, keep that from being sent again."""
        stored, run = self._agent.pull_request, self._agent.run
        if stored and stored.sent_in_run == run.number:
            handled_ids = stored.handled_feedback + stored.sent_feedback
            stored = replace(stored, handled_feedback=handled_ids, sent_feedback=())
            self._record_status(run.activity, pull_request=stored)

    def _hand_back(self, prompt: str, onto: OntoRef | None = None) -> None:
        self._record_event(
            events.PullRequestUpdated(self._agent.pull_request, prompt=prompt, onto=onto)
        )

    def _record_status(
        self,
        activity: str,
        *,
        pull_request: PullRequest | None = None,
        notes: tuple[str, ...] = (),
        is_stalled: bool = False,
    ) -> None:
        """Record the arguments, unless the record has them already."""
        agent, run = self._agent, self._agent.run
        pull_request = pull_request or agent.pull_request
        has_changed = (activity, pull_request) != (run.activity, agent.pull_request)
        if has_changed or not set(notes) <= set(run.notes):
            self._changed_at = anyio.current_time()
            event = events.PullRequestUpdated(pull_request, activity, notes, is_stalled=is_stalled)
            self._record_event(event)

    def _record_event(self, event: events.Event) -> None:
        self._store.record_event(self._name, event)

    @property
    def _agent(self) -> Subagent:
        return self._store.get_subagent(self._name)

    @property
    def _pull_request(self) -> PullRequest:
        pull_request = self._agent.pull_request
        assert pull_request
        return pull_request

    @property
    def _branch(self) -> str:
        return f"hive/{self._name}"

    @property
    def _branch_ref(self) -> str:
        return f"refs/heads/{self._branch}"

    @property
    def _remote_branch(self) -> str:
        return f"{self._connection.upstream.remote}/{self._branch}"


def _summarize_checks(checks: Sequence[CiCheck]) -> ChecksState:
    states = {check.state for check in checks}
    if "failed" in states:
        return "failed"
    return "pending" if "pending" in states else "passed" if states else "none"
