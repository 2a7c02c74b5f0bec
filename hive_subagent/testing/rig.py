"""A temporary daemon, isolated from the user's files, credentials and environment."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx2
import psutil

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.home import Home
from hive_subagent.testing.api import ScriptedAPI

_SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


class ToolError(Exception):
    """A tool call returned a result with `isError`."""


def wait_until[T](condition: Callable[[], T], timeout_s: float = 30) -> T:
    """Poll `condition`, and return its first truthy result.

    Raises TimeoutError after `timeout_s`.
    """
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was not met within {timeout_s} s")
        time.sleep(0.01)
    return result


class Rig:
    """Runs a daemon against `api`, with all files under `root` and no inherited environment."""

    def __init__(self, root: Path, api: ScriptedAPI) -> None:
        self.root = root = root.resolve()
        self.api = api
        self.home = Home(root / "hive")
        self.user_home = root / "home"
        self.folder = root / "project"
        self.stderr_path = root / "daemon.stderr"
        self.command = [sys.executable, "-m", "hive_subagent"]
        self.process: subprocess.Popen[bytes] | None = None
        # The daemon does not use TLS, and `verify=False` avoids loading certificates.
        self.http = httpx2.Client(trust_env=False, timeout=700, verify=False)
        self._tag = f"HIVE_RIG_{secrets.token_hex(8)}"
        for directory in (self.home.path, self.user_home, self.folder):
            directory.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": _SYSTEM_PATH,
            "HOME": str(self.user_home),
            "ANTHROPIC_BASE_URL": api.url,
            "ANTHROPIC_API_KEY": "dummy-key-for-the-scripted-api",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "HIVE_SUBAGENT_HOME": str(self.home.path),
            "HIVE_SUBAGENT_CLAUDE": str(get_bundled_claude_path()),
            "HIVE_SUBAGENT_PORT": "0",
            "HIVE_SUBAGENT_SELF_TEST": "false",  # it is slow, and itself uses a Rig
            self._tag: "1",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_daemon()
        self.http.close()
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()

    @property
    def url(self) -> str:
        return str(json.loads(self.home.daemon_json_path.read_text())["url"])

    def configure_daemon(self, **settings: Any) -> None:
        """Set `settings` as environment variables, which apply from the next daemon start."""
        for key, value in settings.items():
            text = value if isinstance(value, str | Path) else json.dumps(value)
            self.env[f"HIVE_SUBAGENT_{key.upper()}"] = str(text)

    def serve(self, **settings: Any) -> Self:
        """Start the daemon with `settings`, and wait until it is ready.

        Raises RuntimeError, with its stderr, if it exits first.
        """
        self.configure_daemon(**settings)
        process = self.process = self._spawn_daemon()

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"the daemon did not start: {self.stderr_path.read_text()}")
            with suppress(FileNotFoundError):
                daemon_info = json.loads(self.home.daemon_json_path.read_text())
                return bool(daemon_info["pid"] == process.pid)
            return False

        wait_until(is_ready, 60)
        return self

    def _spawn_daemon(self) -> subprocess.Popen[bytes]:
        with self.stderr_path.open("ab") as stderr:
            return subprocess.Popen(
                [*self.command, "serve"],
                env=self.env,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )

    def stop_daemon(self, signal_number: signal.Signals = signal.SIGTERM) -> None:
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait(30)
            self.process = None

    def send_request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        headers = {"authorization": f"Bearer {self.home.token}", **options.pop("headers", {})}
        return self.http.request(method, self.url + path, headers=headers, **options)

    def call(self, tool: str, /, **arguments: Any) -> dict[str, Any]:
        """Call the MCP `tool` over HTTP, and return its structured result. Raises ToolError."""
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        content = json.dumps(message, default=os.fspath)
        result = self.send_request("POST", "/mcp", content=content).json()["result"]
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"])
        return dict(result["structuredContent"])

    def run_command(
        self,
        argv: Sequence[str | Path],
        cwd: Path | None = None,
        input: str = "",
        env: Mapping[str, str] = {},
    ) -> subprocess.CompletedProcess[str]:
        """Run `argv` with the rig's environment plus `env`, in `cwd` or else in `folder`."""
        return subprocess.run(
            argv,
            cwd=cwd or self.folder,
            env={**self.env, **env},
            input=input,
            capture_output=True,
            text=True,
            timeout=150,
            check=False,
        )

    def run_cli(self, *arguments: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run_command([*self.command, *arguments], **options)

    def run_git(self, *arguments: str, cwd: Path | None = None) -> str:
        result = self.run_command(["git", *arguments], cwd)
        if result.returncode:
            raise RuntimeError(result.stderr)
        return result.stdout.strip()

    def commit_files(self, files: Mapping[str, str]) -> None:
        """Write and commit `files` (path to content) in `folder`, running `git init` if needed."""
        if not (self.folder / ".git").exists():
            self.run_git("init", "--quiet", "--initial-branch=main")
            self.run_git("config", "user.name", "Test")
            self.run_git("config", "user.email", "test@example.org")
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.run_git("add", "--all")
        self.run_git("commit", "--quiet", "--message", f"Add {', '.join(files)}")

    def list_processes(self) -> list[psutil.Process]:
        """Return the rig's live descendants, identified by a unique environment variable."""
        processes = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError, SystemError):
                process = psutil.Process(pid)
                if self._tag in process.environ() and process.status() != psutil.STATUS_ZOMBIE:
                    processes.append(process)
        return processes

    def list_subagent_processes(self) -> list[psutil.Process]:
        """Return the processes that the daemon started for subagents, and their descendants."""
        processes = []
        for process in self.list_processes():
            with suppress(psutil.Error, OSError, SystemError):
                if any(name.startswith("HIVE_MARK_") for name in process.environ()):
                    processes.append(process)
        return processes
