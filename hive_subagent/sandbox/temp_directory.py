"""The private temporary directory of one `claude` process and its commands."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.fs import text_files
from hive_subagent.sandbox import sandbox_init

# Short, since `claude` falls back to a shared directory if its socket paths get too long.
TEMP_ROOT = Path(f"/tmp/hive-{os.getuid()}")
# Resolved at import, since the daemon may be installed where a subagent can write, or cannot read.
PYTHON_EXECUTABLE = Path(sys.executable).resolve()
ENV_SCRIPT_NAME = "env.sh"
PREFIX_SCRIPT_NAME = "enter"


@dataclass(frozen=True)
class ProcessTempDirectory:
    path: Path  # commands cannot read it, except for `readable_directory`

    @classmethod
    def create(cls) -> Self:
        """Create a new directory. Raises PermissionError if another user owns `TEMP_ROOT`."""
        TEMP_ROOT.mkdir(mode=0o700, exist_ok=True)
        if TEMP_ROOT.lstat().st_uid != os.getuid():
            raise PermissionError(f"{TEMP_ROOT} belongs to another user; remove it")
        temp_directory = cls(Path(tempfile.mkdtemp(prefix="", dir=TEMP_ROOT)).resolve())
        temp_directory.readable_directory.mkdir()
        return temp_directory

    @property
    def settings_file(self) -> Path:
        """The settings file for `claude`. It may hold credentials from the parent's `env`."""
        return self.path / "settings.json"

    @property
    def readable_directory(self) -> Path:
        """The subdirectory that commands can read. `claude` creates their $TMPDIR in it."""
        return self.path / "t"

    @property
    def config_directory(self) -> Path:
        """The subdirectory for tool configuration, which commands can write."""
        return self.readable_directory / "config"

    def build_env(self, policy: SandboxPolicy) -> dict[str, str]:
        """Return the variables that make `claude` use this directory under `policy`.

        `claude` reads the scripts that they name only when it runs its first command.
        """
        paths = {
            "CLAUDE_CODE_TMPDIR": self.readable_directory,
            "CLAUDE_ENV_FILE": self.readable_directory / ENV_SCRIPT_NAME,
        }
        if policy.is_sandboxed:
            paths["TMPDIR"] = self.readable_directory  # the sandbox's sockets are deleted with it
        if uses_init_script(policy):
            paths["CLAUDE_CODE_SHELL_PREFIX"] = self.readable_directory / PREFIX_SCRIPT_NAME
        return {name: str(path) for name, path in paths.items()}

    def write_settings(self, settings: dict[str, Any]) -> None:
        text_files.write_atomically(self.settings_file, json.dumps(settings))

    def create_fifo(self, name: str) -> Path:
        """Return the path of the FIFO `name` in `readable_directory`, creating it if missing."""
        path = self.readable_directory / name
        if not path.exists():
            os.mkfifo(path, 0o600)
        return path

    def write_script(self, name: str, lines: Iterable[str]) -> str:
        """Write `lines` to the executable `name` in `readable_directory`, and return its path."""
        path = self.readable_directory / name
        text_files.write_atomically(path, "".join(f"{line}\n" for line in lines))
        path.chmod(0o700)
        return str(path)


@cache
def can_restrict_unix_sockets() -> bool:
    return sys.platform == "linux" and sandbox_init.has_landlock()


def uses_init_script(policy: SandboxPolicy) -> bool:
    return policy.is_sandboxed and sys.platform == "linux"


def format_python_command(script: Path) -> str:
    """Return a shell command that runs `script` with only the standard library."""
    return shlex.join([str(PYTHON_EXECUTABLE), "-I", "-S", str(script)])
