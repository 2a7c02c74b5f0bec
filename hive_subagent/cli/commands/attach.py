"""`attach`: continue a subagent's conversation interactively."""

import signal
import subprocess
from pathlib import Path

import typer

from hive_subagent.claude import variables
from hive_subagent.cli import claude
from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import NameArgument
from hive_subagent.client import Client
from hive_subagent.core.errors import ConflictError, UnavailableError


def attach_session(name: NameArgument) -> None:
    """Open an ended subagent's conversation in interactive claude.

    It runs as you, with your settings, and not in the subagent's sandbox.
    """
    client = Client()
    # Fetch the view first, so that only the name of an existing subagent is used for a lock file.
    view = client.get_status(name)
    if host := view.get("host"):
        raise ConflictError(
            f"{name!r} runs on {host}, and its conversation is there. Use `hive-subagent continue`."
        )
    claude_path = claude.locate_configured_claude(client.home)
    with client.home.lock_conversation(name):
        view = client.release_process(name)  # also recreates a merged subagent's directory
        if not Path(view["dir"]).is_dir():
            raise UnavailableError(
                f"directory {view['dir']} no longer exists. Restore it, or remove {name!r}."
            )
        exit_code = _run_interactively([claude_path, "--resume", view["session_id"]], view["dir"])
    raise typer.Exit(ExitCode.FAILED if exit_code else ExitCode.SUCCESS)


def _run_interactively(argv: list[str], directory: str) -> int:
    """Run `argv` in `directory` and return its exit code.

    The conversation lock is released when this process exits, so no signal may terminate it first.
    """
    with subprocess.Popen(argv, cwd=directory, env=variables.get_inherited_env()) as child:
        # The terminal sends these to the child too.
        for signal_number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(signal_number, signal.SIG_IGN)
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, lambda received, _: child.send_signal(received))
        return child.wait()
