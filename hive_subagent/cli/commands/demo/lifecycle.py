"""Set up the demo's temporary environment, and remove it however the demo exits."""

import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hive_subagent.claude import program
from hive_subagent.cli.commands import dashboard
from hive_subagent.cli.commands.demo import parent, scenario
from hive_subagent.cli.render import terminal
from hive_subagent.core.errors import UnavailableError
from hive_subagent.testing import Rig, Say, ScriptedAPI, wait_until

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_UNSCRIPTED_RESPONSE = Say("The demo's model is scripted, and this is not in its script.")


def run_demo(pace_s: float) -> None:
    terminal.print_text(
        "The model is scripted, so this needs no account and costs nothing.", "bold"
    )
    terminal.print_text("The daemon, claude and git are real. They use only a temporary directory.")
    with _open_demo_rig() as rig:
        try:
            rig.commit_files(scenario.REPOSITORY_FILES)
            rig.serve()
            url = dashboard.build_dashboard_url(rig.url, rig.home.token)
            terminal.print_text(f"\nDashboard: {url}\n")
            parent.run_scenario(rig, pace_s)
        except RuntimeError as error:
            raise UnavailableError(f"the demo failed: {error}") from None
        terminal.print_text("\nFor real work, run `hive-subagent connect`.", "bold")
        if sys.stdout.isatty():
            _install_stop_handler(lambda _: sys.exit())  # the scenario is complete, so exit with 0
            terminal.print_text("The dashboard stays up until you press Ctrl-C.")
            while True:
                signal.pause()


@contextmanager
def _open_demo_rig() -> Iterator[Rig]:
    _install_stop_handler(lambda signal_number: sys.exit(128 + signal_number))
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hive-demo-")))
        rig = Rig(root, stack.enter_context(ScriptedAPI(_UNSCRIPTED_RESPONSE, record=False)))
        # Wait before `root` is deleted, since a remaining process could write to it again.
        stack.callback(wait_until, lambda: not rig.list_processes())
        stack.enter_context(rig)
        stack.callback(_ignore_stop_signals)
        if not shutil.which(program.get_bundled_claude_path()):
            raise UnavailableError(
                "claude-agent-sdk has no bundled claude. Install it from a wheel."
            )
        if not shutil.which("git", path=rig.env["PATH"]):
            raise UnavailableError(f"the demo needs git in {rig.env['PATH']}. Install it.")
        yield rig


def _install_stop_handler(exit_process: Callable[[int], None]) -> None:
    def handle_signal(signal_number: int, _: object) -> None:
        _ignore_stop_signals()
        exit_process(signal_number)

    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)


def _ignore_stop_signals() -> None:
    """Prevent a second Ctrl-C from interrupting the cleanup."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
