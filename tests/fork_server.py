"""Forks test daemons from a process that has imported the package.

A daemon's imports would otherwise take a third of the suite's CPU time. A forked daemon runs the
same entry point, but /proc shows the fork server's command line and environment for it.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

from hive_subagent import cli

_PRELOADED_MODULES = [__name__, "hive_subagent.cli.commands.daemon", "hive_subagent.daemon"]
_STARTUP_VARIABLE_PATTERN = re.compile(r"(PYTHON|LC_|LD_)\w+|LANG|TZ")


def supports_launch(command, env):
    """Return whether a fork is equivalent to executing `command` with the environment `env`."""
    is_default_command = command == [sys.executable, "-m", "hive_subagent"]
    return is_default_command and not any(map(_STARTUP_VARIABLE_PATTERN.fullmatch, env))


class ForkedDaemon:
    """A running `hive-subagent serve`, with the part of `Popen`'s interface that tests use."""

    def __init__(self, env, cwd, stderr_path):
        self._process = _get_context().Process(target=_run_daemon, args=(env, cwd, stderr_path))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout):
        self._process.join(timeout)
        if (exit_code := self.poll()) is None:
            raise subprocess.TimeoutExpired("hive-subagent serve", timeout)
        return exit_code

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self._process.terminate()


@cache
def _get_context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED_MODULES)
    with mock.patch.dict(os.environ, clear=True):  # no daemon may hold the user's variables
        multiprocessing.forkserver.ensure_running()
    return context


def _run_daemon(env, cwd, stderr_path):
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    with stderr_path.open("ab") as stderr:
        os.dup2(stderr.fileno(), sys.stderr.fileno())
    # The daemon's children must not inherit the pipes of `multiprocessing`.
    for descriptor in (int(path.name) for path in Path("/dev/fd").iterdir()):
        with suppress(OSError):  # the descriptor of the listing itself is closed
            os.set_inheritable(descriptor, descriptor <= sys.stderr.fileno())
    sys.argv = ["hive-subagent", "serve"]
    cli.main()
