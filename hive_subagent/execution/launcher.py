"""Starts a subagent's `claude`, from a prestarted process if a compatible one exists.

A prestarted process has finished start-up, but has no working directory and has read no project
files. It gets its directory, its sandbox rules and its prompt when a session is assigned to it. It
must then pass the same start-up checks as a process from a cold launch.
"""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from hive_subagent.claude import handshake, launch, login_expiry, prestart, transcripts
from hive_subagent.claude.launch import UserExtensions
from hive_subagent.core import events, prompts
from hive_subagent.core.errors import HiveError
from hive_subagent.core.records import Subagent
from hive_subagent.execution import user_extensions
from hive_subagent.execution.claude_process import PIPE_CLOSED_ERRORS, LocalClaudeProcess
from hive_subagent.execution.errors import reraise_as_launch_error
from hive_subagent.processes.children import ChildProcess, ProcessManager, ProcessSpec
from hive_subagent.sandbox import temp_directory
from hive_subagent.sandbox.policy_builder import BasePolicy, LaunchSpec, PolicyBuilder

_PROXY_TIMEOUT_S = 10
_PROXY_POLL_INTERVAL_S = 0.015


@dataclass
class _PrestartedProcess:
    launch_fingerprint: object  # of everything that a session assignment cannot change
    temp_directory: temp_directory.ProcessTempDirectory
    child: ChildProcess
    exit_stack: AsyncExitStack
    owner: object  # the `prestart_process` block that terminates it if it stays unassigned
    has_proxy: bool
    proxy_socket: Path | None = None

    async def wait_for_proxy(self) -> None:
        """Set `proxy_socket` once the sandbox's proxy has started, unless that times out."""
        with anyio.move_on_after(_PROXY_TIMEOUT_S):
            while self.is_proxy_pending and self.child.process.returncode is None:
                pid = self.child.process.pid
                if path := await anyio.to_thread.run_sync(prestart.find_proxy_socket, pid):
                    self.proxy_socket = path
                else:
                    await anyio.sleep(_PROXY_POLL_INTERVAL_S)

    @property
    def is_proxy_pending(self) -> bool:
        return self.has_proxy and not self.proxy_socket


@dataclass
class ClaudeLauncher:
    processes: ProcessManager
    policy_builder: PolicyBuilder
    _prestarted: dict[str, _PrestartedProcess] = field(default_factory=dict)  # by session id
    # The sessions whose first prompt is not delivered yet. Each of them keeps a core busy.
    _starting_session_ids: set[str] = field(default_factory=set)

    @asynccontextmanager
    async def prestart_process(
        self, template_agent: Subagent, session_id: str, *, is_standby: bool = False
    ) -> AsyncIterator[bool]:
        """Keep a prestarted process for `session_id` during the block. Yield whether one exists.

        The process is configured like `template_agent`. If `session_id` already has one, this block
        becomes its owner. Unless `is_standby`, none is started while all cores are busy.
        """
        owner = object()
        # Prestarting costs more CPU time than a cold launch, so it only helps if a core is idle.
        has_idle_core = len(self._starting_session_ids) < (os.process_cpu_count() or 1)
        if not is_standby:
            self._starting_session_ids.add(session_id)
        try:
            if session_id in self._prestarted:
                self._prestarted[session_id].owner = owner
            elif is_standby or has_idle_core:
                with suppress(HiveError, *PIPE_CLOSED_ERRORS):  # the launch reports the same error
                    await self._spawn_prestarted(template_agent, session_id, owner)
            if is_standby and session_id in self._prestarted:
                # Wait here, so that the start that uses this process does not have to.
                await self._prestarted[session_id].wait_for_proxy()
            yield session_id in self._prestarted
        finally:
            if not is_standby:
                self._starting_session_ids.discard(session_id)
            if (prestarted := self._prestarted.get(session_id)) and prestarted.owner is owner:
                await _terminate_prestarted(self._prestarted.pop(session_id))

    @asynccontextmanager
    async def launch_claude(
        self, agent: Subagent, on_report: Callable[[events.ProcessEvent], None]
    ) -> AsyncIterator[LocalClaudeProcess]:
        """Run `claude` for `agent` during the block, and pass its events to `on_report`.

        Raises `RunError` if the process cannot be started.
        """

        def report_event(event: events.ProcessEvent) -> None:
            if isinstance(event, events.MessageDelivered):
                self._starting_session_ids.discard(agent.session_id)
            on_report(event)

        title = transcripts.format_session_title(self.policy_builder.daemon_id, agent.name)
        async with AsyncExitStack() as stack:
            with reraise_as_launch_error():
                if prestarted := self._prestarted.pop(agent.session_id, None):
                    stack.push_async_callback(_terminate_prestarted, prestarted)
                assignment = None
                process_temp = (
                    prestarted.temp_directory if prestarted else _create_temp_directory(stack)
                )
                launch_spec, extensions, is_compatible = await self._prepare_launch(
                    agent, process_temp, prestarted
                )
                if prestarted and is_compatible:
                    await prestarted.wait_for_proxy()
                    is_alive = prestarted.child.process.returncode is None
                    is_compatible = is_alive and not prestarted.is_proxy_pending
                if prestarted and is_compatible:
                    launch_spec = _allow_proxy_socket(launch_spec, prestarted.proxy_socket)
                    child = prestarted.child
                    assignment = _build_session_assignment(launch_spec, title)
                    child.set_placeholder_scope(launch_spec.placeholder_scope)
                else:
                    if prestarted:  # terminate it first: two processes must not share a session
                        await _terminate_prestarted(prestarted)
                        process_temp = _create_temp_directory(stack)
                        launch_spec, extensions, _ = await self._prepare_launch(
                            agent, process_temp, None
                        )
                    directory = agent.location.working_directory
                    resume = transcripts.find_transcript(agent.session_id, directory) is not None
                    flags = launch.build_launch_flags(agent, launch_spec.policy, title, resume)
                    process_spec = launch_spec.prepare_claude_process(flags)
                    child = await stack.enter_async_context(
                        self.processes.spawn_child(process_spec)
                    )
            await stack.enter_async_context(launch_spec.run_config_lock_releaser())
            system_prompt = prompts.build_system_prompt(agent, launch_spec.local_instructions)
            login_expires_at = login_expiry.read_stored_expiry(
                launch_spec.base_policy.effective_env, launch_spec.policy.work_directory
            )
            claude = LocalClaudeProcess(
                child,
                launch_spec,
                launch.SessionConfig(system_prompt, extensions, assignment, login_expires_at),
                self.policy_builder.get_settings(),
                self.policy_builder.signal_base_url,
                report_event,
            )
            async with claude.open_session():
                yield claude

    async def _prepare_launch(
        self,
        agent: Subagent,
        process_temp: temp_directory.ProcessTempDirectory,
        prestarted: _PrestartedProcess | None,
    ) -> tuple[LaunchSpec, UserExtensions, bool]:
        """Return the launch spec, the user's extensions, and whether `prestarted` is compatible."""

        def prepare_in_thread() -> tuple[LaunchSpec, UserExtensions, bool]:
            launch_spec = self.policy_builder.build_launch_spec(agent, process_temp)
            is_compatible = prestarted is not None and (
                prestarted.launch_fingerprint
                == _compute_launch_fingerprint(agent, launch_spec.base_policy)
            )
            extensions = user_extensions.load_user_extensions(
                agent.options, agent.location, self.policy_builder
            )
            return launch_spec, extensions, is_compatible

        return await self.processes.run_job(prepare_in_thread)

    async def _spawn_prestarted(
        self, template_agent: Subagent, session_id: str, owner: object
    ) -> None:
        def build_policy_and_fingerprint() -> tuple[BasePolicy, object]:
            base_policy = self.policy_builder.build_base_policy(template_agent)
            return base_policy, _compute_launch_fingerprint(template_agent, base_policy)

        base_policy, fingerprint = await self.processes.run_job(build_policy_and_fingerprint)
        if fingerprint is None:
            return
        async with AsyncExitStack() as stack:
            process_temp, policy = _create_temp_directory(stack), base_policy.policy
            override_env = base_policy.override_env | process_temp.build_env(policy)
            process_temp.write_settings(
                prestart.build_prestart_settings(policy) | {"env": override_env}
            )
            argv = [
                base_policy.claude_selection.path,
                *policy.build_settings_flags(process_temp.settings_file),
                *prestart.build_prestart_flags(template_agent, policy, session_id),
            ]
            (initial_directory := process_temp.path / "prestarted").mkdir()
            process_spec = ProcessSpec(
                argv, initial_directory, base_policy.inherited_env | override_env, process_temp.path
            )
            child = await stack.enter_async_context(self.processes.spawn_child(process_spec))
            assert child.process.stdin
            await child.process.stdin.send(handshake.build_prestart_request())
            has_proxy = policy.is_sandboxed and sys.platform == "linux"
            exit_stack = stack.pop_all()
            self._prestarted[session_id] = _PrestartedProcess(
                fingerprint, process_temp, child, exit_stack, owner, has_proxy
            )


def _compute_launch_fingerprint(agent: Subagent, base_policy: BasePolicy) -> object:
    """Return the values that are fixed at launch, or None if `agent` needs a cold launch."""
    policy, selection = base_policy.policy, base_policy.claude_selection
    if not (selection.can_prestart and prestart.can_assign_session(agent, policy)):
        return None
    flags = prestart.build_prestart_flags(agent, policy, "")
    startup_fingerprint = prestart.compute_startup_fingerprint(selection.path)
    return (
        selection,
        startup_fingerprint,
        flags,
        policy.trusted,
        policy.sandbox,
        base_policy.inherited_env,
        base_policy.override_env,
    )


def _allow_proxy_socket(launch_spec: LaunchSpec, socket_path: Path | None) -> LaunchSpec:
    """Allow only `socket_path`: its directory also holds the sockets of other processes."""
    if not socket_path:
        return launch_spec
    private_paths = (*launch_spec.policy.private_paths, socket_path)
    return replace(launch_spec, policy=replace(launch_spec.policy, private_paths=private_paths))


def _build_session_assignment(launch_spec: LaunchSpec, title: str) -> launch.SessionAssignment:
    policy = launch_spec.policy
    initial_settings = prestart.build_prestart_settings(policy)
    changed_settings = {
        key: value
        for key, value in launch_spec.build_settings().items()
        if initial_settings.get(key) != value
    }
    return launch.SessionAssignment(
        str(policy.work_directory),
        list(map(str, policy.additional_directories)),
        title,
        changed_settings,
    )


def _create_temp_directory(stack: AsyncExitStack) -> temp_directory.ProcessTempDirectory:
    """Create a directory that `stack` deletes, in case no child starts and deletes it on exit."""
    process_temp = temp_directory.ProcessTempDirectory.create()
    stack.callback(shutil.rmtree, process_temp.path, ignore_errors=True)
    return process_temp


async def _terminate_prestarted(prestarted: _PrestartedProcess) -> None:
    with anyio.CancelScope(shield=True):
        await prestarted.exit_stack.aclose()
