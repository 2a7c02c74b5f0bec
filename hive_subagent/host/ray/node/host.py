"""A node's LocalHost, with what the daemon needs to control it remotely."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from filelock import AsyncFileLock

from hive_subagent.api.requests import Start
from hive_subagent.config import Settings
from hive_subagent.core.events import CommandEnded, ProcessEvent, ProcessStateChanged
from hive_subagent.core.records import Subagent, WorkLocation, Worktree
from hive_subagent.core.run import MergeTarget
from hive_subagent.execution.reaper import CLEANUP_HOOKS
from hive_subagent.git.repository import Repository
from hive_subagent.home import Home
from hive_subagent.host.interface import ClaudeProcess
from hive_subagent.host.local import LocalHost
from hive_subagent.host.ray.messages import DaemonInfo, ProcessReport, SignalResponse
from hive_subagent.host.ray.node import commits
from hive_subagent.host.ray.node.signals import SignalRelay
from hive_subagent.host.ray.outbox import Outbox
from hive_subagent.merge import targets
from hive_subagent.processes.children import ProcessManager, open_process_manager


class NodeHost(LocalHost):
    settings: Settings  # the daemon's, as of its latest call

    def __init__(
        self,
        processes: ProcessManager,
        daemon_info: DaemonInfo,
        denied_paths: Sequence[Path],
        outbox: Outbox,
        relay: SignalRelay,
    ) -> None:
        home = Home(daemon_info.home)
        super().__init__(
            processes,
            home,
            daemon_info.id,
            lambda: self.settings,
            relay.url,
            denied_paths,
            daemon_info.port,
            Home.get_default(),
        )
        self._outbox = outbox
        self._signal_relay = relay
        self._claude_processes: dict[int, ClaudeProcess] = {}

    async def has_path(self, path: str) -> bool:
        return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 - never raises

    async def run_claude(self, process_key: int, agent: Subagent) -> None:
        """Run `claude` until cancelled. The first report says that the process has started."""
        try:
            async with self.launch_claude(
                agent, partial(self._enqueue_report, process_key)
            ) as self._claude_processes[process_key]:
                self._enqueue_report(process_key, ProcessStateChanged("working"))
                await anyio.sleep_forever()
        finally:
            if self._claude_processes.pop(process_key, None):
                self._enqueue_report(process_key, None)

    async def call_claude(self, process_key: int, method: str, args: Sequence[object]) -> None:
        """Call a plain method of a ClaudeProcess, unless that is gone."""
        if claude := self._claude_processes.get(process_key):
            # An `idle` event of the previous message may still be in transit.
            if method == "send_prompt":
                self._enqueue_report(process_key, ProcessStateChanged("working"))
            getattr(claude, method)(*args)

    async def clean_up_commands(self, process_key: int) -> None:
        if claude := self._claude_processes.get(process_key):
            await claude.clean_up_commands()

    async def respond_to_signal(self, request_id: int, response: SignalResponse) -> None:
        self._signal_relay.set_response(request_id, response)

    async def get_home_and_ancestors(self, worktree: Worktree) -> tuple[Path, list[str]]:
        """Return the node's home directory, and the commits that identify a clone."""
        return Path.home().resolve(), await self.processes.run_job(
            partial(commits.list_branch_ancestors, worktree)
        )

    async def list_root_commits(self, worktree: Worktree) -> list[str]:
        return await self.processes.run_job(partial(commits.list_root_commits, worktree))

    async def filter_existing_commits(self, worktree: Worktree, commit_ids: list[str]) -> list[str]:
        git = Repository.from_record(worktree).git
        return await self.processes.run_job(
            partial(commits.filter_existing_commits, git, commit_ids)
        )

    async def plan_delivery(
        self, request: Start, location: WorkLocation
    ) -> tuple[MergeTarget | None, WorkLocation]:
        assert location.worktree
        repository = Repository.from_record(location.worktree)
        return await self.processes.run_job(
            partial(targets.plan_delivery, repository, request, location)
        )

    async def run_check(
        self, agent: Subagent, commit: str, base: str | None, is_background: bool
    ) -> CommandEnded:
        """`verify_commit` with positional arguments, which are all that a remote call has."""
        return await self.verify_commit(agent, commit, base, is_background=is_background)

    async def pack_commits(self, worktree: Worktree, tip: str, shared_commit: str) -> bytes:
        return await self.processes.run_job(
            partial(commits.pack_commits, Repository.from_record(worktree), tip, [shared_commit])
        )

    async def unpack_commits(self, worktree: Worktree, tip: str, pack: bytes) -> None:
        await self.processes.run_job(partial(commits.unpack_commits, worktree, tip, pack))

    def _enqueue_report(self, process_key: int, report: ProcessEvent | None) -> None:
        self._outbox.put(ProcessReport(process_key, report))


@asynccontextmanager
async def open_node_host(
    name: str, daemon_info: DaemonInfo, denied_paths: Sequence[Path], outbox: Outbox
) -> AsyncIterator[NodeHost]:
    home = Home.get_default()  # denied to every subagent
    home.create_directory()
    state_directory = home.path / "ray" / f"{daemon_info.id}-{name}"
    state_directory.mkdir(parents=True, exist_ok=True)
    async with (
        # The daemon's last actor here must be dead first, or a conversation has two processes.
        AsyncFileLock(state_directory / "lock"),
        open_process_manager(state_directory / "processes", CLEANUP_HOOKS) as processes,
        SignalRelay(outbox.put).run_server() as relay,
    ):
        yield NodeHost(processes, daemon_info, denied_paths, outbox, relay)
