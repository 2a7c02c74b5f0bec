"""Child processes as context managers: leaving the block terminates the whole process tree."""

import os
import secrets
import shutil
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from subprocess import DEVNULL
from typing import Protocol

import anyio
import psutil
from anyio.abc import Process, TaskStatus

from hive_subagent.processes import jobs, reaper, tags
from hive_subagent.processes.hooks import (
    NO_HOOKS,
    STOP_LOCK_POLL_INTERVAL_S,
    STOP_LOCK_TIMEOUT_S,
    CleanupHooks,
)
from hive_subagent.processes.registry import RegistryEntry

MAX_JOBS = 32
_IDLE_POLL_INTERVAL_S = 0.02


class PlaceholderLocations(Protocol):
    """Where a child creates placeholder files while it runs commands."""

    @property
    def all_directories(self) -> list[Path]:
        """The directories to pass to `CleanupHooks.remove_placeholders` afterwards."""

    def add_git_excludes(self) -> None:
        """Hide the placeholders from git until they are removed."""


@dataclass(frozen=True)
class ProcessSpec:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    temp_directory: Path | None = None  # deleted after the child exits
    placeholder_scope: PlaceholderLocations | None = None  # cleaned up after the child exits


@dataclass
class ChildProcess:
    process: Process
    _tag: int
    _hooks: CleanupHooks
    _placeholder_scope: PlaceholderLocations | None
    _directory_refcounts: Counter[Path] = field(repr=False)  # shared by a manager's children
    _registry_file: Path
    _registry_entry: RegistryEntry
    _holds_placeholders: bool = False
    _stop_lock_deadline: float | None = None

    def set_placeholder_scope(self, scope: PlaceholderLocations | None) -> None:
        """Register `scope` for clean-up, once a prestarted process has been given a directory."""
        self._placeholder_scope = scope
        directories = scope.all_directories if scope else []
        self._registry_entry = replace(self._registry_entry, placeholder_directories=directories)
        self._registry_entry.write_file(self._registry_file)
        self.acquire_placeholders()

    def acquire_placeholders(self) -> None:
        """Keep other children from removing the placeholders. Call before running commands."""
        if self._placeholder_scope and not self._holds_placeholders:
            self._holds_placeholders = True
            self._directory_refcounts.update(self._placeholder_scope.all_directories)
            self._placeholder_scope.add_git_excludes()

    def remove_placeholders(self) -> None:
        """Remove the placeholders from each directory that no other child has acquired."""
        directories = self._registry_entry.placeholder_directories
        if self._holds_placeholders:
            self._directory_refcounts.subtract(directories)
        self._holds_placeholders = False
        for directory in directories:
            if not self._directory_refcounts[directory]:
                del self._directory_refcounts[directory]
                self._hooks.remove_placeholders(directory)

    async def terminate_orphans(self) -> None:
        """Terminate the processes that have this child's tag but are no longer its descendants."""
        with suppress(psutil.Error):
            await anyio.to_thread.run_sync(
                tags.terminate_tagged_processes, self._tag, psutil.Process(self.process.pid)
            )

    async def wait_for_exit(self, timeout_s: float) -> bool:
        """Return whether the child exits within `timeout_s`."""
        with anyio.move_on_after(timeout_s):
            await self.process.wait()
        return self.process.returncode is not None

    @property
    def holds_stop_lock(self) -> bool:
        """Whether terminating the child now could lose data."""
        lock_path = self._registry_entry.stop_lock
        return lock_path is not None and self._hooks.is_stop_lock_held(lock_path, self._tag)

    async def wait_for_stop_lock(self) -> None:
        """Wait while `holds_stop_lock` is true. All calls share one `STOP_LOCK_TIMEOUT_S`."""
        while self.holds_stop_lock:
            now = anyio.current_time()
            self._stop_lock_deadline = self._stop_lock_deadline or now + STOP_LOCK_TIMEOUT_S
            if now >= self._stop_lock_deadline:
                return
            await anyio.sleep(STOP_LOCK_POLL_INTERVAL_S)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()

    async def _terminate_tree(self) -> None:
        if self.process.returncode is None:
            await self.wait_for_stop_lock()
            # Signal only the child first, so that it can stop its commands and flush its files.
            with suppress(ProcessLookupError):
                self.process.terminate()
            if not await self.wait_for_exit(tags.GRACE_PERIOD_S):
                await self.wait_for_stop_lock()
                self.kill()
        await anyio.to_thread.run_sync(tags.terminate_tagged_processes, self._tag)
        await self.process.aclose()
        self.remove_placeholders()


class ProcessManager:
    """Starts children and jobs, and records each in `registry_directory` before it starts."""

    def __init__(self, registry_directory: Path, hooks: CleanupHooks = NO_HOOKS) -> None:
        self._registry_directory = registry_directory
        self._hooks = hooks
        self._directory_refcounts = Counter[Path]()
        self._job_limiter = anyio.CapacityLimiter(MAX_JOBS)
        self._registered_tags: set[int] = set()

    @asynccontextmanager
    async def spawn_child(self, spec: ProcessSpec) -> AsyncIterator[ChildProcess]:
        """Start the process that `spec` describes. On exit, terminate it and all it started."""
        entry = RegistryEntry(
            spec.temp_directory,
            spec.placeholder_scope.all_directories if spec.placeholder_scope else [],
            self._hooks.get_stop_lock(spec.env, spec.cwd),
        )
        with self._register_tag(entry) as tag:
            with anyio.CancelScope(shield=True):
                process = await anyio.open_process(
                    spec.argv,
                    cwd=spec.cwd,
                    env={**spec.env, tags.format_tag_variable(tag): "1"},
                    start_new_session=True,  # only the daemon gets Ctrl-C, and stops it gracefully
                )
            tags.apply_tag(process.pid, tag)
            child = ChildProcess(
                process,
                tag,
                self._hooks,
                spec.placeholder_scope,
                self._directory_refcounts,
                self._get_registry_file(tag),
                entry,
            )
            try:
                child.acquire_placeholders()
                yield child
            finally:
                with anyio.CancelScope(shield=True):
                    await child._terminate_tree()
                    if spec.temp_directory:  # in a thread, since it may hold many files
                        await anyio.to_thread.run_sync(shutil.rmtree, spec.temp_directory, True)

    async def run_job[T](self, job: Callable[[], T]) -> T:
        """Run the blocking function `job` in a thread, and return its result.

        `job` must start its children with `jobs.run_subprocess`, where cancellation terminates
        them and raises.
        """

        def run_with_tag() -> T:
            with ExitStack() as stack:
                jobs.tag_getter.set(
                    cache(lambda: stack.enter_context(self._register_tag(RegistryEntry())))
                )
                return job()

        return await anyio.to_thread.run_sync(run_with_tag, limiter=self._job_limiter)

    async def wait_until_idle(self) -> None:
        """Wait until no child or job can have a process. A job outlives a cancelled task."""
        while self._registered_tags:  # noqa: ASYNC110 - other threads change it
            await anyio.sleep(_IDLE_POLL_INTERVAL_S)

    @contextmanager
    def _register_tag(self, entry: RegistryEntry) -> Iterator[int]:
        tag = tags.generate_tag()
        registry_file = self._get_registry_file(tag)
        self._registered_tags.add(tag)
        try:
            entry.write_file(registry_file)
            yield tag
        finally:
            self._registered_tags.remove(tag)
            if entry.temp_directory:  # still exists if the process failed to start
                shutil.rmtree(entry.temp_directory, ignore_errors=True)
            registry_file.unlink(missing_ok=True)

    def _get_registry_file(self, tag: int) -> Path:
        return self._registry_directory / f"{tag}.json"


@asynccontextmanager
async def open_process_manager(
    registry_root: Path, hooks: CleanupHooks
) -> AsyncIterator[ProcessManager]:
    """Yield a manager with a new registry under `registry_root`, and keep its reaper running.

    The caller must hold an exclusive lock on `registry_root`, so any existing registry belongs to
    a dead daemon. Those are reaped first, or one conversation could have two processes.
    """
    for stale_registry in registry_root.glob("*"):
        await anyio.to_thread.run_sync(reaper.reap_registry, stale_registry, hooks)
    registry_directory = registry_root / secrets.token_hex(8)
    registry_directory.mkdir(parents=True)
    async with anyio.create_task_group() as tasks:
        reaper_scope = await tasks.start(_supervise_reaper, hooks.reaper_module, registry_directory)
        manager = ProcessManager(registry_directory, hooks)
        try:
            yield manager
        finally:
            with anyio.CancelScope(shield=True):  # until then, a kill still needs the reaper
                await manager.wait_until_idle()
            reaper_scope.cancel()
            shutil.rmtree(registry_directory, ignore_errors=True)


async def _supervise_reaper(
    module_name: str, registry_directory: Path, *, task_status: TaskStatus[anyio.CancelScope]
) -> None:
    argv = [sys.executable, "-P", "-m", module_name, str(registry_directory)]
    # Shielded: the reaper must outlive the children, which stop after the daemon is cancelled.
    with anyio.CancelScope(shield=True) as scope:
        task_status.started(scope)
        while True:
            process = await anyio.open_process(
                argv, stdout=DEVNULL, stderr=None, cwd=os.sep, start_new_session=True
            )
            async with process:
                await process.wait()
            await anyio.sleep(0.1)
