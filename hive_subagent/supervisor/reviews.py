"""Runs a review round as a temporary, read-only subagent."""

import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import structlog

from hive_subagent.api.requests import Diff, Start
from hive_subagent.core import events, outcomes, reviews, transitions
from hive_subagent.core.errors import ConflictError, HiveError, NotFoundError
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Reviewing
from hive_subagent.execution.errors import reraise_as_launch_error
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.queries import Queries
from hive_subagent.supervisor.store import Store

MAX_PATCH_LENGTH = 150_000

log = structlog.get_logger()


@dataclass(frozen=True)
class ReviewRunner:
    """A reviewer is in no group, and its cost is booked on its author."""

    store: Store
    host: Host
    queries: Queries
    start_worker: Callable[[Subagent], None]
    remove_subagent: Callable[[str], Awaitable[object]]

    async def review_commit(self, author: Subagent) -> events.ReviewEnded:
        """Return the verdict on the commit of `author`. After a restart, the round goes on."""
        phase = author.run.phase
        assert isinstance(phase, Reviewing)
        reviewer = self._find_reviewer(author)
        if not reviewer or reviewer.options.base != phase.commit:
            await self.discard_reviewer(author)
            with reraise_as_launch_error():
                reviewer = await self._start_reviewer(author, phase.commit)
        outcome = (await self.queries.wait_until_ended(reviewer)).run.outcome
        assert outcome
        return reviews.read_verdict(outcome, phase.commit)

    async def discard_reviewer(self, author: Subagent) -> None:
        """Stop and remove the reviewer of `author`, if it has one."""
        if not (reviewer := self._find_reviewer(author)):
            return
        if reviewer.run.is_live:
            stop = events.StopRequested(outcomes.Interrupted())
            await self.queries.wait_until_ended(self.store.record_event(reviewer.name, stop))
        try:
            with suppress(NotFoundError):
                await self.remove_subagent(reviewer.name)
        except HiveError as error:  # it expires as any read-only subagent does
            log.error("reviewer.kept", name=reviewer.name, error=error.message)

    def _find_reviewer(self, author: Subagent) -> Subagent | None:
        if not author.options.review:
            return None
        reviewer = self.store.find_subagent(reviews.get_reviewer_name(author))
        return reviewer if reviewer and reviewer.author == author.name else None

    async def _start_reviewer(self, author: Subagent, commit: str) -> Subagent:
        options, patch = author.options, await self._read_patch(author)
        tasks = self.store.journal.list_prompts(author.session_id, is_withdrawn=False)
        request = Start(
            name=reviews.get_reviewer_name(author),
            prompt=reviews.build_review_prompt(author, tasks, patch),
            dir=author.location.project_directory,
            worktree=True,
            base=commit,
            read_only=True,
            permission_mode="dontAsk",  # no parent watches a reviewer
            output_schema=reviews.VERDICT_SCHEMA,
            agent=options.review_agent,
            model=None if options.review_agent else options.model,
            env=options.env,
            read_dirs=options.read_dirs,
            timeout_s=author.run.spec.timeout_s,
        )
        plan = await self.host.plan_start(request, author.location)
        if self.store.find_subagent(request.name):
            raise ConflictError(f"its reviewer's name {request.name!r} is taken. Remove that one.")
        reviewer = transitions.create_subagent(
            request.name, str(uuid.uuid4()), plan.location, request.options, time.time()
        )
        event = events.PromptSubmitted(request.prompt, request)
        reviewer = self.store.accept_event(replace(reviewer, author=author.name), event)
        self.start_worker(reviewer)
        return reviewer

    async def _read_patch(self, author: Subagent) -> str:
        page = await self.host.get_diff(author, Diff(name=author.name, limit=1000))
        patch = "\n".join(
            f"--- {file['path']} ({file['status']})\n{file.get('patch', '[not shown]')}"
            for file in page["files"]
        )
        is_complete = len(patch) <= MAX_PATCH_LENGTH and "cursor" not in page
        return patch if is_complete else f"{patch[:MAX_PATCH_LENGTH]}\n[read the rest with git]"
