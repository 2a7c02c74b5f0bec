"""The daemon's entry point: the home lock, the listener, signals, startup and shutdown."""

import gc
import json
import os
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup
from filelock import FileLock, Timeout

from hive_subagent import __version__, logs
from hive_subagent.api.requests import Shutdown
from hive_subagent.config import Config, Settings
from hive_subagent.core.errors import ConflictError, InvalidInputError
from hive_subagent.execution.reaper import CLEANUP_HOOKS
from hive_subagent.fs import disk
from hive_subagent.home import Home, write_private_file
from hive_subagent.host.router import open_host
from hive_subagent.journal import Journal
from hive_subagent.processes.children import open_process_manager
from hive_subagent.sandbox import availability
from hive_subagent.server.app import open_app
from hive_subagent.server.auth import AuthMiddleware
from hive_subagent.server.listener import HttpServer, get_listener_address, open_listener
from hive_subagent.supervisor.check_limiter import CheckLimiter
from hive_subagent.supervisor.maintenance import run_maintenance
from hive_subagent.supervisor.notifications import NotificationSender
from hive_subagent.supervisor.operations import Supervisor
from hive_subagent.supervisor.pull_requests import PullRequestDelivery
from hive_subagent.supervisor.store import Store

log = structlog.get_logger()


def run_daemon(home: Home, flags: dict[str, Any]) -> None:
    """Run the daemon on `home` until it is stopped. `flags` override the configured settings.

    Raises HiveError if it cannot start.
    """
    disk.release_reserve(home.path)
    with disk.report_full_disk(home.path):
        home.create_directory()
    with disk.report_full_disk(home.path), _lock_home(home):
        home.daemon_json_path.unlink(missing_ok=True)  # stale, if the last daemon was killed
        config = Config(home.config_path, flags)
        if not config.settings.ray_address:  # with Ray, each node checks its own sandbox
            availability.resolve_sandbox_mode(config.settings.sandbox)
        home.generate_secrets()
        with (
            open_listener(config.settings.bind, config.settings.port) as listener,
            closing(Journal(home.journal_path)) as journal,
        ):
            logs.configure_logging(home.log_path)
            disk.allocate_reserve(home.path)
            try:
                anyio.run(Daemon(home, config, journal, listener).run)
            finally:
                home.daemon_json_path.unlink(missing_ok=True)


class Daemon:
    _supervisor: Supervisor
    _notifier: NotificationSender
    _task_group: TaskGroup

    def __init__(
        self, home: Home, config: Config, journal: Journal, listener: socket.socket
    ) -> None:
        self.config = config
        self._home = home
        self._journal = journal
        self._listener = listener
        self._host_name, self._port = get_listener_address(listener)
        self._url = f"http://{self._host_name}:{self._port}"

    def reload_config(self) -> None:
        """Reload and apply the settings.

        Raises InvalidInputError, and keeps the old ones, if they are invalid.
        """
        try:
            self.config.reload()
        except InvalidInputError as error:
            log.error("config.refused", error=error.message)
            raise
        self._supervisor.apply_settings()
        self._notifier.apply_settings(self._task_group)
        log.info("config.reloaded")

    def request_shutdown(self, request: Shutdown) -> None:
        """Stop admitting runs, and stop once they have ended or `request.drain_s` has elapsed."""

        async def drain_and_stop() -> None:
            await self._supervisor.wait_until_drained(request.drain_s)
            self._task_group.cancel_scope.cancel()

        self._supervisor.start_draining(request.resume)
        self._task_group.start_soon(drain_and_stop)

    async def run(self) -> None:
        home, store = self._home, Store(self._journal, self._get_settings)
        async with AsyncExitStack() as stack:
            signals = stack.enter_context(
                anyio.open_signal_receiver(
                    signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP
                )
            )
            processes = await stack.enter_async_context(
                open_process_manager(home.path / "processes", CLEANUP_HOOKS)
            )
            host = await stack.enter_async_context(
                open_host(processes, home, self._get_settings, self._url)
            )
            check_limiter = CheckLimiter()
            pull_requests = await stack.enter_async_context(
                PullRequestDelivery(store, host, check_limiter, processes, self._get_settings)
            )
            tasks = self._task_group = anyio.create_task_group()
            supervisor = self._supervisor = Supervisor(
                store,
                host,
                self._get_settings,
                tasks,
                home.is_attached,
                pull_requests,
                check_limiter,
                self._port,
            )
            self._notifier = NotificationSender(supervisor, self._get_settings, processes)
            app = await stack.enter_async_context(open_app(supervisor, self))
            server = HttpServer(
                AuthMiddleware(
                    app, self._get_settings, self._host_name, home.token, home.read_token
                )
            )
            server_tasks = await stack.enter_async_context(anyio.create_task_group())
            # Leaving this block stops every process. The journal still shows their runs as live, as
            # it does after SIGKILL, so recovery has only one case to handle.
            async with tasks:
                tasks.start_soon(self._handle_signals, signals)
                self._notifier.apply_settings(tasks)
                await supervisor.recover_state()
                tasks.start_soon(supervisor.standby.maintain_standby)
                server_tasks.start_soon(server.serve, [self._listener])
                write_private_file(
                    home.daemon_json_path, json.dumps({"url": self._url, "pid": os.getpid()})
                )
                log.info("daemon.ready", url=self._url, version=__version__)
                gc.freeze()  # exclude the routes and the recovered state from full collections
                try:
                    await run_maintenance(supervisor, self._get_settings)
                finally:
                    supervisor.close()
                    server.should_exit = True
            store.flush_unsaved()
        log.info("daemon.stopped")

    def _get_settings(self) -> Settings:
        return self.config.settings

    async def _handle_signals(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for signal_number in signals:
            if signal_number == signal.SIGHUP:
                with suppress(InvalidInputError):  # logged, and shown in /api/status
                    self.reload_config()
            else:
                self.request_shutdown(Shutdown())


@contextmanager
def _lock_home(home: Home) -> Iterator[None]:
    try:
        lock = FileLock(home.lock_path).acquire(blocking=False)
    except Timeout:
        try:
            daemon_info = json.loads(home.daemon_json_path.read_text())
            details = " (pid {pid}, {url})".format_map(daemon_info)
        except FileNotFoundError:
            details = ""
        raise ConflictError(
            f"a daemon is already running on {home.path}{details}. Use it, stop it with"
            " `hive-subagent daemon stop`, or set HIVE_SUBAGENT_HOME to another directory."
        ) from None
    with lock:
        yield
