"""Run the user's `claude` directly from a CLI command."""

import subprocess

from hive_subagent.claude import program, variables
from hive_subagent.core.errors import UnavailableError
from hive_subagent.home import Home

_COMMAND_TIMEOUT_S = 60


def locate_configured_claude(home: Home) -> str:
    from hive_subagent import config

    return program.locate_claude(config.load_settings(home.config_path).claude)


def run_claude_subcommand(claude: str, *arguments: str) -> str:
    """Run `claude` with `arguments`, which must make no model call, and return its stdout.

    Raises UnavailableError if it fails or times out.
    """
    command_label = f"`{claude} {' '.join(arguments[:2])}`"
    try:
        result = subprocess.run(
            [claude, *arguments],
            env=variables.get_inherited_env(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{command_label} timed out after {_COMMAND_TIMEOUT_S} s.") from None
    except OSError as error:
        raise UnavailableError(f"{command_label} cannot be executed ({error.strerror}).") from None
    if result.returncode:
        output = (result.stderr or result.stdout).strip()[-1000:]
        raise UnavailableError(f"{command_label} exited {result.returncode}: {output}")
    return result.stdout.strip()
