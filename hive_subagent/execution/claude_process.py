"""A running `claude` process: its pipes, its watchdog and its shutdown."""

import math
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
import structlog
from anyio.abc import ByteReceiveStream
from anyio.lowlevel import checkpoint
from anyio.streams.buffered import BufferedByteReceiveStream

from hive_subagent.claude.launch import SessionConfig
from hive_subagent.claude.protocol import StreamJsonProtocol
from hive_subagent.claude.watchdog import Watchdog
from hive_subagent.config import Settings
from hive_subagent.core import events
from hive_subagent.processes.children import ChildProcess
from hive_subagent.sandbox.policy_builder import LaunchSpec

MAX_LINE_BYTES = 256 << 20
STDERR_TAIL_BYTES = 600

log = structlog.get_logger()
PIPE_CLOSED_ERRORS = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.IncompleteRead,
    OSError,
)


async def iter_stream_lines(stream: ByteReceiveStream | None) -> AsyncIterator[bytes]:
    """Yield each complete line of `stream`, without its newline, until the stream closes."""
    assert stream
    buffered = BufferedByteReceiveStream(stream)
    with suppress(*PIPE_CLOSED_ERRORS):
        while True:
            yield await buffered.receive_until(b"\n", MAX_LINE_BYTES)


@dataclass
class StderrTail:
    data: bytes = b""

    async def read_stderr(self, child: ChildProcess) -> None:
        assert child.process.stderr
        with suppress(*PIPE_CLOSED_ERRORS):
            async for chunk in child.process.stderr:
                self.data = (self.data + chunk)[-STDERR_TAIL_BYTES:]

    def __str__(self) -> str:
        return self.data.decode(errors="replace").strip()


class LocalClaudeProcess:
    def __init__(
        self,
        child: ChildProcess,
        launch_spec: LaunchSpec,
        session_config: SessionConfig,
        settings: Settings,
        signal_base_url: str,
        on_report: Callable[[events.ProcessEvent], None],
    ) -> None:
        self._child = child
        self._mcp_servers = session_config.extensions.mcp_servers
        self._signal_base_url = signal_base_url
        self._on_report = on_report
        self._stdin_sender, self._stdin_receiver = anyio.create_memory_object_stream[bytes](
            math.inf
        )
        self._watchdog = Watchdog(settings.stall_s, settings.background_timeout_s)
        self._watchdog.reset_timers(anyio.current_time())
        self._protocol = StreamJsonProtocol(
            self._enqueue_stdin,
            launch_spec.policy,
            session_config,
            self._watchdog,
            launch_spec.register_command,
            launch_spec.record_edit,
        )
        self._stderr_tail = StderrTail()
        self._stdout_drained = anyio.Event()
        self._started = anyio.Event()  # set at the first line of stdout, or at EOF
        self._is_stopping = False
        self._is_kill_deferred = False

    def connect_signal_server(self, token: str) -> None:
        url = f"{self._signal_base_url}/signal/mcp/{token}"
        self._protocol.connect_mcp_servers(url, self._mcp_servers)

    def send_prompt(self, message_id: str, texts: Sequence[str], spec_text: str) -> None:
        self._child.acquire_placeholders()
        self._watchdog.reset_timers(anyio.current_time())
        self._protocol.send_prompt(message_id, texts, spec_text)

    def answer_request(self, request_id: str, allow: bool, reason: str) -> None:
        self._protocol.answer_request(request_id, allow, reason)

    def add_context(self, text: str) -> None:
        self._protocol.add_context(text)

    def kill(self) -> None:
        """Send SIGKILL now or, during a token refresh, when `open_session` exits."""
        self._is_stopping = True
        self._is_kill_deferred = self._child.holds_stop_lock
        if not self._is_kill_deferred:
            self._child.kill()

    async def clean_up_commands(self) -> None:
        if self._protocol.has_run_tools:
            self._protocol.has_run_tools = False
            await self._child.terminate_orphans()
        self._child.remove_placeholders()

    @asynccontextmanager
    async def open_session(self) -> AsyncIterator[None]:
        # Shielded, since stdin and stdout are needed until the process stops, even if cancelled.
        stdin_scope, stdout_scope = anyio.CancelScope(shield=True), anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._write_stdin, stdin_scope)
            tasks.start_soon(self._read_stdout, stdout_scope)
            tasks.start_soon(self._stderr_tail.read_stderr, self._child)
            tasks.start_soon(self._watch_exit)
            tasks.start_soon(self._run_watchdog)
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self._stop_gracefully()
                for scope in (stdin_scope, stdout_scope, tasks.cancel_scope):
                    scope.cancel()

    async def _stop_gracefully(self) -> None:
        """Interrupt, then close stdin. `spawn_child` sends SIGTERM and SIGKILL afterwards."""
        self._is_stopping = True
        self._protocol.request_stop()
        # EOF starts `claude`'s exit timer, which ignores a token refresh. Start-up may begin one.
        with anyio.move_on_after(1):
            await self._started.wait()
        await self._child.wait_for_stop_lock()
        if self._is_kill_deferred:
            self._child.kill()
        self._stdin_sender.close()
        if await self._child.wait_for_exit(1):
            await self._drain_stdout()

    async def _drain_stdout(self) -> None:
        with anyio.move_on_after(0.5):  # a grandchild may keep the pipe open indefinitely
            await self._stdout_drained.wait()

    def _enqueue_stdin(self, data: bytes) -> None:
        with suppress(*PIPE_CLOSED_ERRORS):
            self._stdin_sender.send_nowait(data)

    async def _write_stdin(self, scope: anyio.CancelScope) -> None:
        stdin = self._child.process.stdin
        assert stdin
        with scope, self._stdin_receiver, suppress(*PIPE_CLOSED_ERRORS):
            async for data in self._stdin_receiver:
                await stdin.send(data)
            await stdin.aclose()

    async def _read_stdout(self, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                async for line in iter_stream_lines(self._child.process.stdout):
                    self._started.set()
                    for event in self._protocol.feed_line(line, anyio.current_time()):
                        self._on_report(event)
                        await checkpoint()  # a flood of output must not starve other calls
            except Exception as error:
                log.exception("stream.unreadable")
                detail = f"its output cannot be read ({type(error).__name__})"
                self._on_report(events.ErrorOccurred("crash", detail))
        self._started.set()
        self._stdout_drained.set()

    async def _watch_exit(self) -> None:
        code = await self._child.process.wait()
        await self._drain_stdout()
        if not self._is_stopping:
            status = f"exited {code}" if code >= 0 else f"got {signal.strsignal(-code)} ({-code})"
            stderr = f"; its stderr ends: {self._stderr_tail}" if str(self._stderr_tail) else ""
            self._on_report(events.ProcessExited(f"claude {status} during a turn{stderr}"))

    async def _run_watchdog(self) -> None:
        while True:
            await anyio.sleep(self._watchdog.interval_s)
            for event in self._protocol.check_timeouts(anyio.current_time()):
                self._on_report(event)
