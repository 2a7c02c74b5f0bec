"""Runs the daemon's check on a commit, through the same Host operations."""

import json
import secrets
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from filelock import FileLock, Timeout

from hive_subagent.api.requests import Start
from hive_subagent.config import Settings
from hive_subagent.core import events, transitions
from hive_subagent.core.errors import InvalidInputError, UnavailableError, get_first_exception
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import Approval, ApprovalDecision, RunSpec
from hive_subagent.core.updates import update_run
from hive_subagent.execution.errors import RunError
from hive_subagent.execution.reaper import CLEANUP_HOOKS
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.repository import discover_repository
from hive_subagent.home import Home
from hive_subagent.host.interface import Host
from hive_subagent.host.router import open_host
from hive_subagent.processes.children import ProcessManager, open_process_manager

MAX_APPROVAL_REQUESTS = 10
_CHECK_OPTIONS = {
    *("verify", "setup", "setup_inputs", "cache_dirs", "allowed_tools", "disallowed_tools"),
    *("env", "read_dirs", "allowed_domains", "local_ports", "unix_sockets", "read_only"),
}

# Returns whether a command may reach a host. A local port is given as 127.0.0.1:PORT.
type HostDecider = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True)
class Checker:
    processes: ProcessManager
    host: Host
    settings: Settings
    home: Home

    async def run_check(
        self, directory: Path, ref: str, options: Mapping[str, Any], decide_host: HostDecider
    ) -> events.CommandEnded:
        """Run the `setup` and `verify` in `options`, which are those of `start`, on `ref`.

        As under the daemon, a command that fails for lack of a host runs again after a decision.
        Raises HiveError if the check cannot run.
        """
        commit = await self.resolve_commit(directory, ref)
        agent = await self._create_subagent(directory, options)
        try:
            for _ in range(MAX_APPROVAL_REQUESTS):
                try:
                    return await self.host.verify_commit(agent, commit, None)
                except RunError as error:
                    decision = await _decide_approval(_get_approval(error), decide_host)
                agent = update_run(agent, decisions=(*agent.run.decisions, decision))
            raise UnavailableError(
                f"the check asked for more than {MAX_APPROVAL_REQUESTS} hosts. List them in"
                " allowed_domains."
            )
        finally:
            with anyio.CancelScope(shield=True):
                await self.host.delete_subagent_data(agent, force=True)

    async def find_repository_root(self, directory: Path) -> Path:
        """Raises InvalidInputError unless `directory` is in a git repository."""
        try:
            return (await self.processes.run_job(partial(discover_repository, directory))).root
        except GitError as error:
            raise InvalidInputError(
                f"a check runs on a commit, and {directory} is not in a usable git repository"
                f" ({error.message})."
            ) from None

    async def resolve_commit(self, directory: Path, ref: str) -> str:
        """Raises InvalidInputError unless `ref` is a commit in the repository of `directory`."""
        root = await self.find_repository_root(directory)
        if commit := await self.processes.run_job(partial(Git(root).resolve_commit, ref)):
            return commit
        raise InvalidInputError(f"{ref!r} is not a commit in {root}. Commit, or name another.")

    async def list_tracked_paths(self, root: Path) -> frozenset[str]:
        list_paths = partial(Git(root).run_nul_separated, "ls-tree", "-r", "--name-only", "HEAD")
        return frozenset(await self.processes.run_job(list_paths))

    async def _create_subagent(self, directory: Path, options: Mapping[str, Any]) -> Subagent:
        """Return a record that no journal has. Its worktree is planned, and never created."""
        name = f"check-{secrets.token_hex(4)}"
        request = Start.parse(
            {key: value for key, value in options.items() if key in _CHECK_OPTIONS}
            | {"name": name, "prompt": "check", "dir": str(directory), "worktree": True}
        )
        location = (await self.host.plan_start(request, None)).location
        agent = transitions.create_subagent(
            name, str(uuid.uuid4()), location, request.options, time.time()
        )
        return update_run(agent, spec=RunSpec(verify=request.verify or ""))


def run_with_checker[Result](
    home: Home, settings: Settings, function: Callable[[Checker], Awaitable[Result]]
) -> Result:
    """Return the result of `function`, once every process that its checks started has ended."""

    async def run_function() -> Result:
        async with _open_checker(home, settings) as checker:
            return await function(checker)

    try:
        return anyio.run(run_function)
    except ExceptionGroup as group:
        raise get_first_exception(group) from None


@asynccontextmanager
async def _open_checker(home: Home, settings: Settings) -> AsyncIterator[Checker]:
    home.create_directory()
    with suppress(Timeout), FileLock(home.lock_path, blocking=False):  # or a daemon has done so
        home.generate_secrets()
    settings = settings.model_copy(update={"ray_address": None})
    daemon_url = f"http://127.0.0.1:{settings.port}"  # whose port no command may reach
    with suppress(FileNotFoundError):
        daemon_url = json.loads(home.daemon_json_path.read_text())["url"]
    # Not the daemon's registry, whose processes would be ended as those of a dead daemon.
    with tempfile.TemporaryDirectory(prefix="check-", dir=home.path) as registry_root:
        async with (
            open_process_manager(Path(registry_root), CLEANUP_HOOKS) as processes,
            open_host(processes, home, lambda: settings, daemon_url) as host,
        ):
            yield Checker(processes, host, settings, home)


def _get_approval(error: RunError) -> Approval:
    if isinstance(error.event, events.ErrorOccurred):
        raise UnavailableError(f"the check cannot run: {error.event.detail}")
    return error.event.approval


async def _decide_approval(approval: Approval, decide_host: HostDecider) -> ApprovalDecision:
    """With no sandbox, a command is approved: the user gave it, or trusts the project."""
    match approval.grant.partition(" ")[::2]:
        case "host", host:
            return ApprovalDecision(approval.grant, await decide_host(host))
        case "port", port:
            return ApprovalDecision(approval.grant, await decide_host(f"127.0.0.1:{port}"))
    return ApprovalDecision(approval.grant, True)
