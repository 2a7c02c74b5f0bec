"""Which configuration a prestarted process (`claude --await-claim`) accepts after its launch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from hive_subagent.claude import launch, user_settings
from hive_subagent.claude.config_files import get_claude_config_directory, get_nested_value
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.claude.user_settings import UserSettings
from hive_subagent.core.records import Subagent

# `claude` rejects `claim_session` for a directory whose project settings have one of these.
_LAUNCH_ONLY_SETTINGS = ("env", "agent", "model", "fallbackModel", "permissions.defaultMode")
# The files in the user's configuration directory that `claude` reads at start-up.
_STARTUP_FILE_PATTERNS = (
    *("settings.json", ".credentials.json", "plugins/installed_plugins.json", "CLAUDE.md"),
    *("skills/*/SKILL.md", "agents/**/*.md", "commands/**/*.md", "output-styles/*.md"),
    "rules/**/*.md",
)


def is_new_conversation(agent: Subagent) -> bool:
    """Return whether `agent` has no conversation yet. A prestarted process cannot resume one."""
    run = agent.run
    return run.number == 1 and not (
        agent.has_model_output or run.usage.retry_count or run.usage.restart_count
    )


def is_latency_critical(agent: Subagent) -> bool:
    """Return whether a prestart, which costs more CPU time than a cold launch, pays off.

    The tasks of a backlog compete for the CPU, and nobody waits for their first answer.
    """
    return not (agent.options.group or agent.options.auto_merge)


def can_assign_session(agent: Subagent, policy: SandboxPolicy) -> bool:
    """Return whether a prestarted process can serve `agent` under `policy`."""
    project_settings = user_settings.read_project_settings(
        {policy.work_directory, Path(agent.location.project_directory)} if policy.trusted else ()
    )
    has_launch_setting = any(
        get_nested_value(settings, *key.split("."))
        for settings in project_settings
        for key in _LAUNCH_ONLY_SETTINGS
    )
    return not (
        has_launch_setting or agent.options.agent or policy.permission_mode == "bypassPermissions"
    )


def build_prestart_flags(agent: Subagent, policy: SandboxPolicy, session_id: str) -> list[str]:
    return [
        *launch.build_common_flags(agent, policy),
        "--await-claim",
        f"--session-id={session_id}",
    ]


def build_prestart_settings(policy: SandboxPolicy) -> dict[str, Any]:
    """Return a prestarted process's settings. They enable the sandbox, which is slow to start."""
    sandbox = {"enabled": policy.is_sandboxed, "failIfUnavailable": policy.is_sandboxed}
    return replace(policy, user_settings=UserSettings()).build_settings() | {
        "sandbox": sandbox,
        "claudeMdExcludes": [],
    }


def find_proxy_socket(pid: int) -> Path | None:
    """Return the Unix socket of the sandbox proxy of process `pid`, once `socat` listens on it.

    `pid` must lead a session. A prestarted process ignores TMPDIR for the socket, and uses a
    directory under /tmp, which is denied.
    """
    # This is polled, and `Process.children` would read a file for every process on the machine.
    for other_pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if other_pid != pid and os.getsid(other_pid) == pid:
                for argument in psutil.Process(other_pid).cmdline():
                    if argument.startswith("UNIX-LISTEN:"):
                        path = Path(argument.partition(":")[2].partition(",")[0])
                        return path.resolve() if path.is_socket() else None
    return None


def compute_startup_fingerprint(program: str) -> list[object]:
    """Return a value that changes with `program`, or with a file that it reads at start-up.

    A prestarted process whose fingerprint has changed is stale.
    """
    config_directory = get_claude_config_directory()
    files = [Path(program)]
    for pattern in _STARTUP_FILE_PATTERNS:
        files += config_directory.glob(pattern)
    return [*_iter_file_versions(sorted(files)), user_settings.read_managed_settings()]


def _iter_file_versions(files: list[Path]) -> Iterator[tuple[str, int, int]]:
    for file in files:
        with suppress(OSError):
            stat_result = file.stat()
            yield os.fspath(file), stat_result.st_mtime_ns, stat_result.st_size
