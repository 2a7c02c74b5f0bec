"""Writes the scripts that `claude` runs before each command."""

import marshal
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hive_subagent.claude.sandbox_policy import SandboxPolicy, is_inside
from hive_subagent.ecosystems.registry import collect_values
from hive_subagent.fs import text_files
from hive_subagent.sandbox import sandbox_init
from hive_subagent.sandbox.temp_directory import (
    ENV_SCRIPT_NAME,
    PREFIX_SCRIPT_NAME,
    ProcessTempDirectory,
    can_restrict_unix_sockets,
    format_python_command,
    uses_init_script,
)

# Read at import, since the daemon may be installed where a subagent can write, or cannot read.
_INIT_SCRIPT_SOURCE = Path(sandbox_init.__file__).read_text()
_WRITABLE_DIRECTORY_VARIABLES = collect_values(
    lambda ecosystem: ecosystem.writable_directory_variables
)
# Managed settings can replace the prefix. The command could then reach the machine's sockets.
_INIT_SCRIPT_GUARD = (
    '[ -z "$SANDBOX_RUNTIME" ] || [ -n "$HIVE_ENTERED" ] ||'
    " { echo 'Nothing ran: a managed setting overrides CLAUDE_CODE_SHELL_PREFIX.' >&2; exit 126; }"
)


def write_shell_scripts(
    temp_directory: ProcessTempDirectory,
    policy: SandboxPolicy,
    claude_env: Mapping[str, str],
    shell_env: Mapping[str, str],
    preamble: str,
) -> None:
    """Make each command export `shell_env`, and then run the shell code `preamble`.

    The user's own CLAUDE_ENV_FILE and CLAUDE_CODE_SHELL_PREFIX, from `claude_env`, still apply.
    """
    lines = []
    # The sandbox removes these itself, but a command may be approved to run outside it.
    if policy.withheld_variables:
        lines.append(f"unset {' '.join(policy.withheld_variables)} 2>/dev/null")
    user_env_file = claude_env.get("CLAUDE_ENV_FILE")
    if user_env_file and "CLAUDE_ENV_FILE" not in policy.withheld_variables:
        lines.append(f". {shlex.quote(user_env_file)}")
    lines += (f"export {name}={shlex.quote(value)}" for name, value in shell_env.items())
    if uses_init_script(policy):
        user_prefix = claude_env.get("CLAUDE_CODE_SHELL_PREFIX", "")
        _write_init_script(temp_directory, policy, shell_env, user_prefix)
        lines.append(_INIT_SCRIPT_GUARD)
    temp_directory.write_script(ENV_SCRIPT_NAME, [*lines, preamble])


def _write_init_script(
    temp_directory: ProcessTempDirectory,
    policy: SandboxPolicy,
    shell_env: Mapping[str, str],
    user_prefix: str,
) -> None:
    """Write `sandbox_init`, its job file, and the shell prefix that runs it.

    `claude` passes each command to the prefix, but also each hook, which is not sandboxed.
    """
    init_script = temp_directory.readable_directory / "entry.py"
    text_files.write_atomically(init_script, _INIT_SCRIPT_SOURCE)
    directories = filter(None, map(shell_env.get, _WRITABLE_DIRECTORY_VARIABLES))
    job: dict[str, Any] = {
        "landlock": can_restrict_unix_sockets(),
        "links": {
            **{str(link): str(link.readlink()) for link in policy.symlinks},
            **{str(alias): str(target) for alias, target in policy.path_aliases.items()},
        },
        "writable_directories": [path for path in directories if not policy.can_read(Path(path))],
        "ports": list(policy.allowed_ports),
        "denied_directories": dict(_iter_denied_directories(policy)),
        "socat": shutil.which("socat"),
    }
    init_script.with_suffix(".marshal").write_bytes(marshal.dumps(job))
    prefix_lines = [
        "#!/bin/sh",
        'case "$SHELL" in */zsh) shell=$SHELL ;; *) shell=bash ;; esac',
        f'set -- {user_prefix or "$shell -c"} "$1"',
        '[ -n "$SANDBOX_RUNTIME" ] || exec "$@"',
        f'exec {format_python_command(init_script)} "$@"',
    ]
    temp_directory.write_script(PREFIX_SCRIPT_NAME, prefix_lines)


def _iter_denied_directories(policy: SandboxPolicy) -> Iterator[tuple[str, int]]:
    """Yield each denied directory that exists in the sandbox, with its device number outside it.

    The home directory is left out, since tools expect to write their state there.
    """
    home = Path.home().resolve()
    checkouts = [policy.clone.source_checkout] if policy.clone else []
    mount_points = (*policy.denied_paths, *policy.allowed_paths)
    ancestors = {ancestor for path in mount_points for ancestor in (path, *path.parents)}
    for path in ancestors:
        is_in_home = is_inside(path, [home]) and not is_inside(path, checkouts)
        if not is_in_home and not policy.can_read(path):
            with suppress(OSError):
                yield str(path), path.stat().st_dev
