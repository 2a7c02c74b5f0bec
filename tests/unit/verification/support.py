"""A verifier whose commands run in plain Bash, with no `claude` and no sandbox."""

import os
import signal
import subprocess
from contextlib import suppress

import anyio

from hive_subagent.core.run import RunSpec
from hive_subagent.core.updates import update_run
from hive_subagent.execution.executor import CommandResult
from hive_subagent.verification.slot_pool import SlotPool
from hive_subagent.verification.verifier import Verifier


class ShellExecutor:
    def __init__(self, project):
        self.project = project

    async def run_command(self, agent, command, *, is_background=False):
        self.project.executed_commands.append(command)
        cache_directory = self.project.storage_paths.get_cache_directory(agent)
        (cache_directory / "tmp").mkdir(parents=True, exist_ok=True)
        async with await anyio.open_process(
            ["bash", "-c", command],
            cwd=agent.location.working_directory,
            env={**os.environ, "XDG_CACHE_HOME": str(cache_directory)},
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                output = b"".join([chunk async for chunk in process.stdout])
                return CommandResult(await process.wait(), output.decode())
            except anyio.get_cancelled_exc_class():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise

    def delete_temporary_files(self):
        pass

    async def close(self):
        pass


def create_verifier(project):
    processes = project.processes
    slot_pool = SlotPool(processes, lambda: project.storage_paths, lambda _: ShellExecutor(project))
    return Verifier(processes, slot_pool)


def plan_record(project, verify, name="a", **options):
    """Return the record of a subagent whose worktree does not exist."""
    return update_run(project.plan_subagent(name, **options).agent, spec=RunSpec(verify=verify))


def set_command(agent, verify):
    return update_run(agent, spec=RunSpec(verify=verify))


def list_stored_paths(project):
    paths = project.storage_paths
    return [*paths.worktrees_directory.glob("*"), *paths.caches_directory.glob("*/*")]


def run_with_maintenance(project, test):
    async def run_test():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(project.verifier.slot_pool.run_maintenance)
            await anyio.wait_all_tasks_blocked()
            await test()
            tasks.cancel_scope.cancel()

    anyio.run(run_test)
