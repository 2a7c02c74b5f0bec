"""The executors that run `setup`, `verify` and git hooks, for one subagent or one check slot.

Starting a sandbox takes far longer than running a command in it. So the executor for `verify` is
kept, and is reused for as long as its launch spec is unchanged.
"""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio
import structlog
from anyio.abc import TaskGroup

from hive_subagent.core.errors import HiveError, UnavailableError, get_first_exception
from hive_subagent.core.records import Subagent
from hive_subagent.execution.errors import RunError, reraise_as_launch_error
from hive_subagent.execution.executor import (
    CommandExecutor,
    CommandResult,
    open_executor,
    request_network_approval,
    require_approval,
)
from hive_subagent.processes.children import ProcessManager
from hive_subagent.processes.scopes import BackgroundContext
from hive_subagent.sandbox import temp_directory
from hive_subagent.sandbox.policy_builder import LaunchSpec, PolicyBuilder

log = structlog.get_logger()


@dataclass
class ExecutorPool:
    """Runs commands in the sandbox. Without a `task_group`, each starts a new executor."""

    processes: ProcessManager
    policy_builder: PolicyBuilder
    task_group: TaskGroup | None = None
    is_disposable: bool = False  # the commands run in the directory of a check
    _is_prestarted: bool = False
    _cached_executor: BackgroundContext[CommandExecutor] | None = None
    _executor_lock: anyio.Lock = field(default_factory=anyio.Lock)

    def prestart_executor(self, agent: Subagent) -> None:
        """Start an executor for `agent` in the background, and keep it for later commands."""

        async def start_executor() -> None:
            try:
                with suppress(HiveError, OSError, RunError):  # `verify` reports the same error
                    async with self._executor_lock:
                        if not self._cached_executor:  # an executor's first command is slow
                            await self._run_in_cached_executor(agent, "true", False)
            except Exception:
                log.exception("runner.unready")

        self._is_prestarted = True
        if self.task_group:
            self.task_group.start_soon(start_executor)

    def delete_temporary_files(self) -> None:
        """Delete what commands wrote in the directory of the kept executor. It blocks."""
        if executor := self._cached_executor and self._cached_executor.value:
            executor.delete_temporary_files()

    async def close(self) -> None:
        """End the kept executor, if there is one."""
        cached_executor, self._cached_executor = self._cached_executor, None
        if cached_executor:
            with anyio.CancelScope(shield=True):
                await cached_executor.close()

    async def run_command(
        self, agent: Subagent, command: str, *, is_background: bool = False
    ) -> CommandResult:
        """Run `command` in the working directory of `agent`, under its sandbox policy.

        With `is_background` it has a low CPU priority. Raises `RunError` if the command needs an
        approval or cannot be started.
        """
        require_approval(agent, command)
        with reraise_as_launch_error():
            is_kept = self.is_disposable or self._is_prestarted
            if self.task_group and is_kept and agent.location.sandbox == "on":
                async with self._executor_lock:
                    result = await self._run_in_cached_executor(agent, command, is_background)
            else:
                async with self._open_executor(agent) as executor:
                    result = await executor.run_command(command, is_background=is_background)
        request_network_approval(agent, command, result)
        return result

    async def _run_in_cached_executor(
        self, agent: Subagent, command: str, is_background: bool
    ) -> CommandResult:
        executor = await self._get_cached_executor(agent)
        try:
            return await executor.run_command(command, is_background=is_background)
        finally:
            if not executor.is_idle:
                await self.close()

    async def _get_cached_executor(self, agent: Subagent) -> CommandExecutor:
        if executor := self._cached_executor and self._cached_executor.value:
            launch_spec = await self._build_launch_spec(agent, executor.launch_spec.temp_directory)
            if executor.is_reusable(launch_spec, self._timeout_s):
                return executor
        await self.close()
        assert self.task_group
        errors: list[ExceptionGroup[Exception]] = []
        self._cached_executor = BackgroundContext(
            self.task_group, self._open_executor(agent), errors.append
        )
        try:
            executor = await self._cached_executor.wait_until_entered()
        except anyio.get_cancelled_exc_class():
            await self.close()  # or it would go on to create files in a directory being deleted
            raise
        if not executor:
            raise (
                get_first_exception(errors[0])
                if errors
                else UnavailableError("the host is stopping")
            )
        return executor

    async def _build_launch_spec(
        self, agent: Subagent, process_temp: temp_directory.ProcessTempDirectory
    ) -> LaunchSpec:
        build_spec = partial(
            self.policy_builder.build_launch_spec, is_disposable=self.is_disposable
        )
        return await self.processes.run_job(partial(build_spec, agent, process_temp))

    @asynccontextmanager
    async def _open_executor(self, agent: Subagent) -> AsyncIterator[CommandExecutor]:
        process_temp = temp_directory.ProcessTempDirectory.create()
        try:
            launch_spec = await self._build_launch_spec(agent, process_temp)
            async with open_executor(self.processes, launch_spec, self._timeout_s) as executor:
                yield executor
        finally:
            # A child deletes the directory when it exits, but none may have started.
            shutil.rmtree(process_temp.path, ignore_errors=True)

    @property
    def _timeout_s(self) -> float:
        return self.policy_builder.get_settings().command_timeout_s
