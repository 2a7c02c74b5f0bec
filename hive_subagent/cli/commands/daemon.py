"""`serve`, and the `daemon` commands that manage one in the background."""

import gc
import os
from typing import Annotated, Any, get_args

import typer

from hive_subagent.cli import background
from hive_subagent.cli.options import JsonOption, define_flag, define_number_option
from hive_subagent.cli.render import cards, terminal
from hive_subagent.client import Client, discovery
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.size_limits import MAX_WAIT_S
from hive_subagent.home import Home

DEFAULT_DRAIN_S = 300.0


def _validate_address(value: str | None) -> str | None:
    if value is not None and not value.strip():  # a blank address binds all interfaces
        raise typer.BadParameter("it is blank. Give an address, such as 127.0.0.1.")
    return value


def _validate_sandbox_mode(value: str | None) -> str | None:
    if value is not None:
        from hive_subagent.config import Settings

        if value not in (modes := get_args(Settings.model_fields["sandbox"].annotation)):
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(modes)}.")
    return value


PortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, metavar="N", help="0 selects a free port.")
]
BindOption = Annotated[
    str | None, typer.Option(callback=_validate_address, metavar="ADDRESS", help="Where to listen.")
]
MaxRunningOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="More than this wait in the queue.")
]
SandboxModeOption = Annotated[
    str | None,
    typer.Option(
        callback=_validate_sandbox_mode, metavar="MODE", help="auto, required, off or external."
    ),
]
DrainOption = Annotated[
    bool, define_flag("--drain", help=f"First give running work {DEFAULT_DRAIN_S:g} s to finish.")
]
DrainTimeoutOption = Annotated[
    float | None, define_number_option(max=MAX_WAIT_S, help="Drain, but for this long.")
]
ResumeOption = Annotated[
    bool, define_flag("--resume", help="Have the next daemon continue the interrupted runs.")
]


def serve_in_foreground(
    port: PortOption = None,
    bind: BindOption = None,
    max_running: MaxRunningOption = None,
    sandbox: SandboxModeOption = None,
) -> None:
    """Run the daemon in the foreground.

    Flags override HIVE_SUBAGENT_ variables, which override config.toml.
    """
    gc.disable()  # imports create no garbage, and collection takes a tenth of their time
    from hive_subagent import daemon

    gc.freeze()
    gc.enable()
    overrides = _collect_overrides(port, bind, max_running, sandbox)
    try:
        daemon.run_daemon(Home.from_environment(), overrides)
    except InvalidInputError as error:
        # launchd restarts a job after any nonzero exit, which cannot fix an invalid setting.
        if os.environ.get("XPC_SERVICE_NAME") != "hive-subagent":
            raise
        terminal.print_note(str(error))


def start_daemon(
    port: PortOption = None,
    bind: BindOption = None,
    max_running: MaxRunningOption = None,
    sandbox: SandboxModeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the daemon, unless one runs already."""
    flags = _format_flags(_collect_overrides(port, bind, max_running, sandbox))
    daemon, started = background.ensure_daemon(Home.from_environment(), flags)
    _print_start_result(daemon, started, as_json)
    if flags and not started:
        terminal.print_note(
            "The flags were not applied; `daemon restart` takes them too.", "yellow"
        )


def stop_daemon(
    drain: DrainOption = False,
    drain_s: DrainTimeoutOption = None,
    resume: ResumeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Stop the daemon and all that it runs. The queue is kept."""
    home = Home.from_environment()
    if daemon := discovery.find_daemon(home):
        _drain_and_stop(home, daemon, drain, drain_s, resume)
    if as_json:
        terminal.print_json({"stopped": daemon is not None})
    else:
        terminal.print_text("Stopped the daemon." if daemon else f"No daemon runs on {home.path}.")


def restart_daemon(
    drain: DrainOption = False,
    drain_s: DrainTimeoutOption = None,
    resume: ResumeOption = False,
    port: PortOption = None,
    bind: BindOption = None,
    max_running: MaxRunningOption = None,
    sandbox: SandboxModeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop the daemon, and start one with the same flags and any given here."""
    from hive_subagent import config

    home = Home.from_environment()
    flags = _format_flags(_collect_overrides(port, bind, max_running, sandbox))
    # Validate the config first, so that a working daemon is not stopped if the next cannot start.
    config.load_settings(home.config_path)
    if daemon := discovery.find_daemon(home):
        flags = background.get_serve_flags(daemon) + flags
        _drain_and_stop(home, daemon, drain, drain_s, resume)
    _print_start_result(*background.ensure_daemon(home, flags), as_json)


def reload_config(as_json: JsonOption = False) -> None:
    """Read config.toml again. If it does not load, the settings stay as they are."""
    client = Client()
    health = client.reload_config()
    if as_json:
        terminal.print_json(health)
    else:
        terminal.print_text(f"Reloaded {client.home.config_path}.")


def show_daemon_status(as_json: JsonOption = False) -> None:
    """Show whether the daemon runs, and its subagent counts."""
    client = Client()
    url, overview = client.transport.require_daemon().url, client.get_daemon_status()
    if as_json:
        terminal.print_json({**overview, "url": url, "home": str(client.home.path)})
        return
    counts = ", ".join(f"{count} {state}" for state, count in overview["counts"].items())
    config_error = overview["config"].get("error")
    rows = [
        ("version", overview["version"]),
        ("pid", str(overview["pid"])),
        ("home", str(client.home.path)),
        ("subagents", f"{counts or 'none'} ({overview['max_running']} may run at once)"),
        (
            "note",
            f"The last valid settings remain in effect: {config_error}" if config_error else "",
        ),
    ]
    status = "draining" if overview["status"] == "draining" else "running"
    terminal.print_lines(
        [terminal.escape_text(f"The daemon is {status} at {url}"), *cards.render_labeled_rows(rows)]
    )


def format_status_text(daemon: discovery.RunningDaemon, started: bool) -> str:
    prefix = "Started the daemon" if started else "The daemon is already running"
    return f"{prefix} at {daemon.url} (pid {daemon.process.pid})."


def _print_start_result(daemon: discovery.RunningDaemon, started: bool, as_json: bool) -> None:
    if as_json:
        terminal.print_json({"url": daemon.url, "pid": daemon.process.pid, "started": started})
    else:
        terminal.print_text(format_status_text(daemon, started))


def _drain_and_stop(
    home: Home, daemon: discovery.RunningDaemon, drain: bool, drain_s: float | None, resume: bool
) -> None:
    if drain_s is None:
        drain_s = DEFAULT_DRAIN_S if drain else 0
    if drain_s:
        terminal.print_note(f"Giving running work up to {drain_s:g} s to finish.")
    background.stop_daemon(home, daemon, drain_s, resume)


def _collect_overrides(
    port: int | None, bind: str | None, max_running: int | None, sandbox: str | None
) -> dict[str, Any]:
    overrides = {"port": port, "bind": bind, "max_running": max_running, "sandbox": sandbox}
    return {key: value for key, value in overrides.items() if value is not None}


def _format_flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
