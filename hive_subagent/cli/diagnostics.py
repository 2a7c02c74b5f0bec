"""The diagnostics of `doctor` and `connect`. None calls the model."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import anyio

from hive_subagent import __version__, config
from hive_subagent.claude import program
from hive_subagent.cli import registration, systemd
from hive_subagent.client import Client, discovery
from hive_subagent.config import Settings
from hive_subagent.core.errors import HiveError, InvalidInputError
from hive_subagent.core.text import capitalize_first
from hive_subagent.forges import token_check
from hive_subagent.forges.interface import ForgeError
from hive_subagent.git.command import get_git_version_error
from hive_subagent.home import Home
from hive_subagent.processes.children import ProcessManager
from hive_subagent.sandbox import availability
from hive_subagent.sandbox.claude_selection import ClaudeSelection, ClaudeSelector

_RESTART_HINT = "Run `hive-subagent daemon restart --resume`."
_CONNECT_HINT = "Run `hive-subagent connect`."


@dataclass(frozen=True)
class Diagnostic:
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def run_diagnostics(home: Home) -> list[Diagnostic]:
    daemon = discovery.find_daemon(home)
    daemon_diagnostic, reload_error = _check_daemon(home, daemon)
    try:
        settings = config.load_settings(home.config_path)
    except InvalidInputError as error:
        # Skip the diagnostics that depend on the settings.
        fix = "Correct it" + (", then run `hive-subagent daemon reload`." if daemon else ".")
        return [Diagnostic("config", "fail", error.message, fix), _check_git(), daemon_diagnostic]
    return [
        _check_config(home, reload_error),
        _check_claude(settings),
        *([_check_self_test(home, settings)] if settings.self_test else []),
        _check_sandbox(settings),
        _check_git(),
        *_check_forges(settings),
        _check_port(settings, daemon),
        daemon_diagnostic,
        _check_registration(home, daemon),
        *([_check_lingering()] if systemd.get_unit_path().exists() else []),
    ]


def _check_lingering() -> Diagnostic:
    if systemd.is_lingering_enabled():
        return Diagnostic("service", "ok", "lingering is on, so it keeps running after logout")
    fix = f"Run `{systemd.ENABLE_LINGER_COMMAND}`."
    return Diagnostic("service", "warn", systemd.LINGER_WARNING, fix)


def _check_daemon(
    home: Home, daemon: discovery.RunningDaemon | None
) -> tuple[Diagnostic, str | None]:
    """Return the daemon's diagnostic, and the error of its last config load, if any."""
    if not daemon:
        fix = "Run `hive-subagent daemon start`."
        return Diagnostic("daemon", "warn", "Not running.", fix), None
    try:
        overview = Client(home.path).get_daemon_status()
    except HiveError as error:
        return Diagnostic("daemon", "fail", error.message, _RESTART_HINT), None
    version, reload_error = overview["version"], overview["config"].get("error")
    if version != __version__:
        detail = f"It is {version}, not {__version__}."
        return Diagnostic("daemon", "warn", detail, _RESTART_HINT), reload_error
    return Diagnostic("daemon", "ok", f"{version}, pid {overview['pid']}"), reload_error


def _check_config(home: Home, reload_error: str | None) -> Diagnostic:
    if reload_error:
        detail = f"It loads now, but the daemon rejected it at the last reload: {reload_error}"
        return Diagnostic("config", "fail", detail, "Run `hive-subagent daemon reload`.")
    suffix = "" if home.config_path.exists() else " (none, so the defaults apply)"
    return Diagnostic("config", "ok", f"{home.config_path}{suffix}")


def _check_claude(settings: Settings) -> Diagnostic:
    try:
        path = program.locate_claude(settings.claude)
    except HiveError as error:
        fix = "Install Claude Code, or correct the setting claude."
        return Diagnostic("claude", "fail", error.message, fix)
    if not (version := program.get_claude_version(path)):
        detail = f"{path} is not Claude Code, according to its --version."
        return Diagnostic("claude", "fail", detail, "Correct the setting claude.")
    path_claude = None if settings.claude else shutil.which("claude")
    path_version = program.get_claude_version(path_claude) if path_claude else None
    if path_claude and (version_error := program.get_version_error(path_version)):
        sdk_version = program.format_version(version)
        detail = f"The SDK's copy, {sdk_version}, is used. {path_claude} {version_error}."
        return Diagnostic("claude", "warn", detail, "Run `claude update`.")
    return Diagnostic("claude", "ok", f"{program.format_version(version)}, {path}")


def _check_self_test(home: Home, settings: Settings) -> Diagnostic:
    """Report the cached result if it is a pass, and otherwise run the self-test now."""

    def select_claude() -> ClaudeSelection:
        selector = ClaudeSelector(home.self_test_cache_path, lambda: settings)
        return selector.select_program(
            availability.resolve_sandbox_mode(settings.sandbox), retest_before=time.time()
        )

    fix = "Update hive-subagent or Claude Code."
    try:
        selection = _run_with_processes(lambda processes: processes.run_job(select_claude))
    except HiveError as error:
        return Diagnostic("self-test", "fail", error.message, fix)
    if selection.notes:
        return Diagnostic("self-test", "warn", " ".join(selection.notes), fix)
    return Diagnostic("self-test", "ok", "passed, cold and prestarted")


def _check_sandbox(settings: Settings) -> Diagnostic:
    consequence = "commands need approval, and then run without a sandbox."
    if settings.sandbox == "external":
        return Diagnostic(
            "sandbox", "ok", "external: commands run without approval, in the daemon's sandbox"
        )
    if settings.sandbox == "off":
        return Diagnostic("sandbox", "warn", f"It is off: {consequence}", 'Set sandbox = "auto".')
    if not (reason := availability.get_sandbox_unavailable_reason()):
        return Diagnostic("sandbox", "ok", "works")
    fix = f"{capitalize_first(reason)}."
    if settings.sandbox == "required":
        return Diagnostic("sandbox", "fail", "It is required, but none works here.", fix)
    return Diagnostic("sandbox", "warn", f"None works here: {consequence}", fix)


def _check_git() -> Diagnostic:
    path = shutil.which("git")
    argv = [path, "--version"] if path else None
    stdout = subprocess.run(argv, capture_output=True, text=True).stdout if argv else ""
    if error := get_git_version_error(stdout.strip()):
        return Diagnostic("git", "warn", f"{capitalize_first(error)}.", "Install a current git.")
    return Diagnostic("git", "ok", f"{stdout.split()[2]}, {path}")


def _check_forges(settings: Settings) -> Iterator[Diagnostic]:
    for result in _run_with_processes(partial(token_check.check_tokens, settings, Path())):
        if isinstance(error := result.error, ForgeError):
            fix = f"{capitalize_first(error.hint)}."
            yield Diagnostic("forge", "fail", f"{error.reason}.", fix)
        elif error:
            yield Diagnostic("forge", "warn", f"{error.reason}.", "Check its url, or try later.")
        else:
            yield Diagnostic("forge", "ok", f"{result.host}: {result.detail}")


def _run_with_processes[T](function: Callable[[ProcessManager], Awaitable[T]]) -> T:
    async def run() -> T:
        with tempfile.TemporaryDirectory() as registry_directory:
            return await function(ProcessManager(Path(registry_directory)))

    return anyio.run(run)


def _check_port(settings: Settings, daemon: discovery.RunningDaemon | None) -> Diagnostic:
    if daemon:
        return Diagnostic("port", "ok", f"the daemon listens at {daemon.url}")
    address = f"{settings.bind}:{settings.port}"
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    try:
        socket.create_server((settings.bind, settings.port), family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        fix = "Stop the program that uses it, or change the settings port and bind."
        return Diagnostic("port", "fail", f"Cannot listen on {address}: {reason}.", fix)
    return Diagnostic("port", "ok", f"{address} is free" if settings.port else "any free port")


def _check_registration(home: Home, daemon: discovery.RunningDaemon | None) -> Diagnostic:
    name, entry = registration.MCP_SERVER_NAME, registration.read_current_registration()
    if entry is None:
        return Diagnostic(
            "registration", "warn", "The daemon is not registered with Claude Code.", _CONNECT_HINT
        )
    # With no daemon there is no address to compare.
    url = daemon.url if daemon else entry.get("url", "").removesuffix("/mcp")
    if entry != registration.build_expected_registration(home, url):
        detail = f"Claude Code's `{name}` has another address or token than this daemon."
        return Diagnostic("registration", "warn", detail, _CONNECT_HINT)
    return Diagnostic("registration", "ok", f"`{name}` at {entry['url']}")
