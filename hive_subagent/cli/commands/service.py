"""`service install`: a systemd user unit or a launchd agent."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from hive_subagent.claude import variables
from hive_subagent.cli import systemd
from hive_subagent.cli.background import SERVE_COMMAND, get_stderr_path
from hive_subagent.cli.exits import ExitCode
from hive_subagent.cli.options import define_flag
from hive_subagent.cli.render import terminal
from hive_subagent.client import discovery
from hive_subagent.home import Home

ServiceManager = Literal["systemd", "launchd"]
_SERVICE_NAME = "hive-subagent"
_DEFAULT_MANAGER: ServiceManager = "launchd" if sys.platform == "darwin" else "systemd"
_INHERITED_VARIABLES = ("PATH", "CLAUDE_CONFIG_DIR")
_SYSTEMD_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)} | {
    ord("\\"): "\\\\",
    ord('"'): '\\"',
    ord("%"): "%%",
}


def install_service(
    print_only: Annotated[
        bool, define_flag("--print", help="Show the file, and write nothing.")
    ] = False,
    manager: Annotated[
        ServiceManager, typer.Option(help="The service manager.")
    ] = _DEFAULT_MANAGER,
) -> None:
    """Write a service file that keeps your PATH, and show how to enable it."""
    home, inherited_env = Home.from_environment(), variables.get_inherited_env()
    env = {name: inherited_env[name] for name in _INHERITED_VARIABLES if name in inherited_env}
    env["HIVE_SUBAGENT_HOME"] = str(home.path)
    if manager == "systemd":
        path, text = systemd.get_unit_path(), _build_systemd_unit(env)
        commands = [
            "systemctl --user daemon-reload",
            f"systemctl --user enable --now {_SERVICE_NAME}",
        ]
    else:
        path = Path.home() / "Library/LaunchAgents" / f"{_SERVICE_NAME}.plist"
        text = _build_launchd_plist(env, home)
        commands = [f"launchctl bootstrap gui/{os.getuid()} {shlex.quote(str(path))}"]
    if print_only:
        print(text, end="")
        return
    home.create_directory()  # launchd opens the stderr file there before the daemon starts
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    if discovery.find_daemon(home):
        commands.insert(0, "hive-subagent daemon stop --resume")
    needs_lingering = manager == "systemd" and not systemd.is_lingering_enabled()
    if needs_lingering:
        commands.insert(0, systemd.ENABLE_LINGER_COMMAND)
    terminal.print_text(f"Wrote {path}. Enable it with:")
    for command in commands:
        terminal.print_text(f"  {command}", "bold")
    if needs_lingering:
        terminal.print_note(systemd.LINGER_WARNING, "yellow")
    terminal.print_note(
        f"It gets none of this shell's other variables: put settings in {home.config_path}."
    )


def _build_systemd_unit(env: dict[str, str]) -> str:
    def quote_word(word: str) -> str:
        return f'"{word.translate(_SYSTEMD_ESCAPES)}"'

    lines = [
        "[Unit]",
        "Description=hive-subagent: headless Claude Code subagents",
        "",
        "[Service]",
        f"ExecStart={quote_word(SERVE_COMMAND[0])} {' '.join(SERVE_COMMAND[1:])}",
        "ExecReload=kill -HUP $MAINPID",
        *(f"Environment={quote_word(f'{name}={value}')}" for name, value in env.items()),
        "# The daemon stops its subagents itself, gracefully.",
        "KillMode=mixed",
        "# One command that runs out of memory must not stop the daemon and every other run.",
        "OOMPolicy=continue",
        "Restart=on-failure",
        "RestartSec=2",
        "# A restart cannot fix an invalid setting.",
        f"RestartPreventExitStatus={ExitCode.USAGE}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def _build_launchd_plist(env: dict[str, str], home: Home) -> str:
    import plistlib

    plist = {
        "Label": _SERVICE_NAME,
        "ProgramArguments": SERVE_COMMAND,
        "EnvironmentVariables": env,
        "RunAtLoad": True,
        "ProcessType": "Interactive",  # otherwise macOS throttles it and its children
        "ExitTimeOut": 90,  # systemd's default; a stop may wait for a token refresh
        "KeepAlive": {"SuccessfulExit": False},
        "StandardErrorPath": str(get_stderr_path(home)),
    }
    return plistlib.dumps(plist).decode()
