"""Checks the commit that a subagent starts from, so that it is not blamed for a failing base."""

from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.core.checks import Check
from hive_subagent.core.events import CommandEnded
from hive_subagent.core.records import Subagent
from hive_subagent.host.interface import Host
from hive_subagent.supervisor.check_limiter import CheckLimiter

# The launch of `claude` has the CPU first, and a run that ends sooner needs no warning.
BACKGROUND_DELAY_S = 1

log = structlog.get_logger()


@dataclass
class BaseCheck:
    """One check of one commit, shared by the live runs that start from it."""

    host: Host
    limiter: CheckLimiter
    tasks: TaskGroup
    _failure: CommandEnded | None = None
    _done: anyio.Event = field(default_factory=anyio.Event)
    _waiting_agents: list[Subagent] = field(default_factory=list)  # for the background run
    _background_scope: anyio.CancelScope | None = None

    async def find_failure(self, agent: Subagent) -> CommandEnded | None:
        """Return the result if the check fails. Return None if it passes or cannot run."""
        if not self._done.is_set():
            async with self.limiter.acquire_permit(agent):
                await self._run_check(agent, is_background=False)
        return self._failure

    async def find_failure_in_background(self, agent: Subagent) -> CommandEnded | None:
        """Like `find_failure`, but run it only while no other check has to wait.

        All callers share one run, which is cancelled when the last of them is.
        """
        if self._done.is_set():
            return self._failure
        await anyio.sleep(BACKGROUND_DELAY_S)
        self._waiting_agents.append(agent)
        if not self._background_scope:
            self._background_scope = anyio.CancelScope()
            self.tasks.start_soon(self._run_in_background, self._background_scope)
        try:
            await self._done.wait()
        finally:
            self._waiting_agents.remove(agent)
            if not self._waiting_agents and self._background_scope:
                self._background_scope.cancel()
                self._background_scope = None
        return self._failure

    async def _run_in_background(self, scope: anyio.CancelScope) -> None:
        with scope:
            while not (self._done.is_set() or scope.cancel_called):
                with anyio.CancelScope() as preemption_scope:
                    async with self.limiter.acquire_permit(
                        self._waiting_agents[-1], preemption_scope
                    ):
                        await anyio.lowlevel.checkpoint_if_cancelled()
                        await self._run_check(self._waiting_agents[-1], is_background=True)

    async def _run_check(self, agent: Subagent, *, is_background: bool) -> None:
        if self._done.is_set():  # another caller ran it during the wait for a permit
            return
        try:
            result = await self.host.verify_commit(
                agent, agent.base_commit, None, is_background=is_background
            )
            self._failure = None if result.exit_code == 0 else result
        except Exception as error:  # the subagent's own check reports the same error
            log.info("base_check.skipped", name=agent.name, error=type(error).__name__)
        self._done.set()


class BaseCheckRegistry:
    def __init__(self, host: Host, limiter: CheckLimiter, tasks: TaskGroup) -> None:
        self._create_check = partial(BaseCheck, host, limiter, tasks)
        self._checks = WeakValueDictionary[tuple[object, ...], BaseCheck]()

    def get_base_check(self, agent: Subagent) -> BaseCheck | None:
        """Return the check of the base of `agent`, or None if its run has no use for one.

        The result is shared for as long as any caller keeps a reference.
        """
        if not (agent.has_branch and agent.run.spec.verify) or agent.run.merge:
            return None
        key = agent.location.host, agent.base_commit, Check.from_subagent(agent).key
        return self._checks.setdefault(key, self._create_check())
