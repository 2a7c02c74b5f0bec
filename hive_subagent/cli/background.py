"""Start and stop a daemon that is detached from the shell."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from hive_subagent.cli.render import terminal
from hive_subagent.client import Client, discovery
from hive_subagent.client.transport import wait_until
from hive_subagent.core.errors import UnavailableError
from hive_subagent.fs import disk
from hive_subagent.home import Home

# -P prevents a file in the working directory from shadowing a module.
SERVE_COMMAND = (sys.executable, "-P", "-m", "hive_subagent", "serve")
START_TIMEOUT_S = 60.0
STOP_TIMEOUT_S = 30.0
TERMINATE_TIMEOUT_S = 10.0


def ensure_daemon(home: Home, flags: Sequence[str] = ()) -> tuple[discovery.RunningDaemon, bool]:
    """Return the daemon of `home`, started with `flags` if needed, and whether it was started."""
    from filelock import FileLock

    with disk.report_full_disk(home.path):
        home.create_directory()
    # Serialize concurrent callers, so that only the first starts a daemon.
    with FileLock(home.path / "start.lock"):
        if not (daemon := discovery.find_daemon(home)):
            return _launch_daemon(home, flags)
    if Client(home.path).get_daemon_status()["status"] == "draining":
        raise UnavailableError(
            "the daemon is stopping. Wait for that, or run `hive-subagent daemon restart`."
        )
    return daemon, False


def stop_daemon(home: Home, daemon: discovery.RunningDaemon, drain_s: float, resume: bool) -> None:
    """Stop `daemon` and wait until it exits, escalating to SIGTERM and then SIGKILL.

    `daemon` comes from find_daemon, which has verified that the process belongs to `home`.
    """
    process = daemon.process

    def has_exited() -> bool:
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    with suppress(UnavailableError):
        Client(home.path).stop_daemon(drain_s=drain_s, resume=resume)
        wait_until(drain_s + STOP_TIMEOUT_S, has_exited)
    for signal_name, send_signal in (("SIGTERM", process.terminate), ("SIGKILL", process.kill)):
        if not has_exited():
            terminal.print_note(f"The daemon has not stopped; sending it {signal_name}.", "yellow")
            with suppress(psutil.NoSuchProcess):
                send_signal()
            wait_until(TERMINATE_TIMEOUT_S, has_exited)
    if not has_exited():
        raise UnavailableError(
            f"pid {process.pid} is still running after SIGKILL. Check for blocked disk I/O."
        )


def get_stderr_path(home: Home) -> Path:
    return home.path / "daemon.stderr"


def get_serve_flags(daemon: discovery.RunningDaemon) -> list[str]:
    argv = daemon.process.cmdline()
    return argv[argv.index("serve") + 1 :] if "serve" in argv else []


def _launch_daemon(home: Home, flags: Sequence[str]) -> tuple[discovery.RunningDaemon, bool]:
    with get_stderr_path(home).open("w+", errors="replace") as stderr:
        child = subprocess.Popen(
            [*SERVE_COMMAND, *flags],
            cwd="/",
            env={**os.environ, "HIVE_SUBAGENT_HOME": str(home.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
        wait_until(
            START_TIMEOUT_S,
            lambda: child.poll() is not None or discovery.find_daemon(home) is not None,
        )
        if daemon := discovery.find_daemon(home):
            return daemon, daemon.process.pid == child.pid
        child.kill()
        child.wait()
        stderr.seek(0)
        stderr_text = stderr.read()[-4000:].strip()
    disk.require_free_space(home.path)  # on a full disk, the stderr file is empty too
    if stderr_text:
        raise UnavailableError(f"the daemon did not start. Its stderr:\n{stderr_text}")
    raise UnavailableError(f"the daemon did not start, and gave no reason. See {home.log_path}.")
