import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.cli.support import PseudoTerminal


@pytest.fixture
def spawn_cli(rig):
    """Return a function that starts a CLI command with piped output."""
    with ExitStack() as stack:

        def spawn_command(*arguments):
            process = subprocess.Popen(
                [*rig.command, *arguments],
                env=rig.env,
                cwd=rig.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield spawn_command


@pytest.fixture
def open_terminal(rig):
    """Return a function that starts a CLI command on an 80-column pseudo-terminal."""
    with ExitStack() as stack:
        # A shell starts a background job with SIGINT ignored, which children inherit. They do not
        # inherit a handler, so installing one restores the default action in them.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, previous_handler)
        yield lambda *arguments: stack.enter_context(PseudoTerminal(rig, arguments))


@pytest.fixture
def background_rig(rig):
    """A rig for tests whose commands start a background daemon, which is stopped afterwards."""
    rig.configure_daemon(sandbox="external")
    yield rig
    rig.run_cli("daemon", "stop")
