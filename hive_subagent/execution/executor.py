"""Runs `setup`, `verify` and git hooks under a subagent's sandbox policy, without a model."""

import marshal
import re
import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import anyio

from hive_subagent.claude import access_denials, permissions
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.core import access, events
from hive_subagent.core.outcomes import FailureCause
from hive_subagent.core.records import Subagent
from hive_subagent.core.run import AccessDenial
from hive_subagent.core.text import format_single_line, truncate_middle
from hive_subagent.execution.bash_tool import BashTool, open_bash_tool
from hive_subagent.execution.claude_process import iter_stream_lines
from hive_subagent.execution.errors import RunError
from hive_subagent.fs import files
from hive_subagent.processes.children import ChildProcess, ProcessManager
from hive_subagent.sandbox import command_wrapper, temp_directory
from hive_subagent.sandbox.policy_builder import LaunchSpec

_TIMEOUT_MARGIN_S = 30
_CANCEL_TIMEOUT_S = command_wrapper.CANCEL_GRACE_PERIOD_S + 4
# It is read-only for commands. If the socket in it is deleted, `claude` restarts its proxy, which
# delays the next command by over 100 ms.
_PROXY_DIRECTORY_GLOB = "claude-host-*"
_HEX_PATTERN = "((?:[0-9a-f]{2})*)"
# Read at import: the daemon may be installed where a subagent can write, or cannot read.
_WRAPPER_SOURCE = Path(command_wrapper.__file__).read_bytes()


class CommandResult(NamedTuple):
    exit_code: int | None  # None if the command timed out or reported no exit code
    output_tail: str
    missing_program: str = ""
    access_denials: tuple[AccessDenial, ...] = ()


def require_approval(agent: Subagent, command: str) -> None:
    """Raise `RunError` if no sandbox is available and the parent has not approved `command`."""
    if agent.location.sandbox != "unavailable":
        return
    approval = access.build_unsandboxed_approval(command)
    decision = access.get_approval_decision(agent, approval)
    if decision:
        return
    if decision is None:
        raise RunError(events.CommandApprovalRequested(approval))
    hint = "continue and approve it, or make the sandbox work as `hive-subagent doctor` says"
    detail = f"`{format_single_line(command)}` was not approved, and no sandbox works here"
    cause: FailureCause = "setup" if command == agent.options.setup else "verify"
    raise RunError(events.ErrorOccurred(cause, detail, hint=hint))


def request_network_approval(agent: Subagent, command: str, result: CommandResult) -> None:
    """Raise `RunError` to request approval of a denied host or port that has no decision yet."""
    for denial in result.access_denials:
        approval = access.build_network_approval(denial, command)
        if approval and access.get_approval_decision(agent, approval) is None:
            raise RunError(events.CommandApprovalRequested(approval))


@dataclass
class CommandExecutor:
    """Runs commands through `claude mcp serve` or, with no sandbox, as direct children."""

    processes: ProcessManager
    launch_spec: LaunchSpec
    timeout_s: float
    child: ChildProcess | None = None
    bash_tool: BashTool | None = None
    directory_inode: int = 0
    is_idle: bool = True  # False if its last command may still be running

    def is_reusable(self, launch_spec: LaunchSpec, timeout_s: float) -> bool:
        """Return whether this executor is alive and was created with `launch_spec` and `timeout_s`.

        A current directory that was deleted and recreated counts as a different directory.
        """
        is_alive = self.child is not None and self.child.process.returncode is None
        # Only a conversation uses `workspace`, which names the branch of one subagent.
        launch_spec = replace(launch_spec, workspace=self.launch_spec.workspace)
        requested = launch_spec, timeout_s, _get_directory_inode(launch_spec)
        return is_alive and requested == (self.launch_spec, self.timeout_s, self.directory_inode)

    async def run_command(self, command: str, *, is_background: bool = False) -> CommandResult:
        """Run the shell command `command` for at most `timeout_s`, niced if `is_background`."""
        policy, process_temp = self.launch_spec.policy, self.launch_spec.temp_directory
        nonce = secrets.token_hex(16)
        job = {"nonce": nonce, "timeout_s": self.timeout_s, "command": command}
        job |= {"is_background": is_background, "cancel_path": str(self._cancel_path)}
        job |= {"denied_path": str(process_temp.settings_file)} if policy.is_sandboxed else {}
        (process_temp.readable_directory / "job.marshal").write_bytes(marshal.dumps(job))
        argv = ["/bin/sh", str(process_temp.readable_directory / "run")]
        run_script = self._run_sandboxed if policy.is_sandboxed else self._run_unsandboxed
        output, succeeded, self.is_idle = "", False, False
        with anyio.move_on_after(self.timeout_s + _TIMEOUT_MARGIN_S):
            output, succeeded = await run_script(argv)
        result = _parse_wrapper_output(policy, output, nonce, succeeded)
        self.is_idle = result.exit_code is not None
        return result

    def delete_temporary_files(self) -> None:
        """Delete all that commands can write in the temporary directory. It blocks.

        The launch spec has to be built again before the next command.
        """
        for path in self.launch_spec.temp_directory.readable_directory.iterdir():
            if path.is_dir(follow_symlinks=False) and not path.match(_PROXY_DIRECTORY_GLOB):
                path.chmod(0o700)
                for child_path in path.iterdir():
                    files.delete_path(child_path)

    async def _run_sandboxed(self, argv: list[str]) -> tuple[str, bool]:
        assert self.child
        assert self.bash_tool
        arguments = {"command": shlex.join(argv), "timeout": _get_tool_timeout_ms(self.timeout_s)}
        if not permissions.runs_in_sandbox(self.launch_spec.policy, arguments):
            return "sandbox.excludedCommands would run /bin/sh unsandboxed, so nothing ran", False
        self.child.acquire_placeholders()
        self.launch_spec.register_command(secrets.token_hex(4))
        result = "", False
        async with self._stop_command_on_cancellation():
            result = await self.bash_tool(arguments)
            await self.child.terminate_orphans()
            self.child.remove_placeholders()
            self.is_idle = True
        return result

    @asynccontextmanager
    async def _stop_command_on_cancellation(self) -> AsyncIterator[None]:
        """Delay a cancellation until the command has stopped, which saves starting an executor."""
        command_scope = anyio.CancelScope(shield=True)

        async def wait_for_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                if not self.is_idle:
                    command_scope.deadline = anyio.current_time() + _CANCEL_TIMEOUT_S
                    with suppress(OSError):  # the deadline applies anyway
                        self._cancel_path.touch()

        self._cancel_path.unlink(missing_ok=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(wait_for_cancellation)
            with command_scope:
                yield
            tasks.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint_if_cancelled()

    @property
    def _cancel_path(self) -> Path:
        return self.launch_spec.temp_directory.readable_directory / "cancelled"

    async def _run_unsandboxed(self, argv: list[str]) -> tuple[str, bool]:
        process_spec = self.launch_spec.build_unsandboxed_process(argv)
        async with self.processes.spawn_child(process_spec) as child:
            output = await anext(iter_stream_lines(child.process.stdout), b"")
            return output.decode(errors="replace"), await child.process.wait() == 0


@asynccontextmanager
async def open_executor(
    processes: ProcessManager, launch_spec: LaunchSpec, timeout_s: float
) -> AsyncIterator[CommandExecutor]:
    """Yield an executor for `launch_spec` that gives each command `timeout_s`."""
    _install_wrapper(launch_spec.temp_directory, launch_spec.policy.work_directory)
    if not launch_spec.policy.is_sandboxed:
        yield CommandExecutor(processes, launch_spec, timeout_s)
        return
    limit_variables = {
        "BASH_MAX_TIMEOUT_MS": str(_get_tool_timeout_ms(timeout_s)),
        "BASH_MAX_OUTPUT_LENGTH": "30000",
    }
    process_spec = launch_spec.prepare_claude_process(["mcp", "serve"], limit_variables)
    async with (
        processes.spawn_child(process_spec) as child,
        launch_spec.run_config_lock_releaser(),
        open_bash_tool(child) as bash_tool,
    ):
        inode = _get_directory_inode(launch_spec)
        yield CommandExecutor(processes, launch_spec, timeout_s, child, bash_tool, inode)


def _install_wrapper(
    process_temp: temp_directory.ProcessTempDirectory, work_directory: Path
) -> None:
    wrapper_path = process_temp.readable_directory / "command_wrapper.py"
    wrapper_path.write_bytes(_WRAPPER_SOURCE)
    # Use a script, so that an entry for Python in `sandbox.excludedCommands` does not match.
    command = temp_directory.format_python_command(wrapper_path)
    process_temp.write_script("run", [f"cd {shlex.quote(str(work_directory))} && exec {command}"])


def _get_directory_inode(launch_spec: LaunchSpec) -> int:
    policy = launch_spec.policy
    return (policy.launch_directory or policy.work_directory).stat().st_ino


def _get_tool_timeout_ms(timeout_s: float) -> int:
    return int((timeout_s + _TIMEOUT_MARGIN_S) * 1000)


def _parse_wrapper_output(
    policy: SandboxPolicy, output: str, nonce: str, succeeded: bool
) -> CommandResult:
    report = re.search(rf"{nonce}:(None|-?\d{{1,3}}):{_HEX_PATTERN}:{_HEX_PATTERN}:", output)
    # The command can write to the wrapper's stdout, so the wrapper's exit status must agree.
    if not report or succeeded != (report[1] == "0"):
        return CommandResult(None, _truncate_output(output))
    exit_code = None if report[1] == "None" else int(report[1])
    tail, missing_program = (
        _truncate_output(bytes.fromhex(text).decode(errors="replace"))
        for text in report.group(2, 3)
    )
    violations = output[report.end() :]  # where the sandbox lists the hosts that it denied
    denials = () if succeeded else access_denials.find_access_denials(policy, tail + violations)
    hints = "".join(
        f"\n[Blocked: {denial.resource}. The option {denial.option} allows it.]"
        for denial in denials
    )
    return CommandResult(exit_code, tail + hints, missing_program, tuple(denials))


def _truncate_output(text: str) -> str:
    truncated = truncate_middle(text, 2 * command_wrapper.OUTPUT_TAIL_BYTES)
    return truncated.encode(errors="replace").decode()
