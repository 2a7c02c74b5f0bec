"""The self-test of a `claude` program: one subagent under a temporary daemon, on the scripted API.

Usage: python -m hive_subagent.testing.self_test PROGRAM SANDBOX_MODE. It prints, as JSON, the
failures of a cold launch and of a prestarted one. `sandbox/claude_selection.py` acts on those.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socketserver
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from hive_subagent.sandbox import temp_directory
from hive_subagent.testing import self_test_probe
from hive_subagent.testing.api import ScriptedAPI
from hive_subagent.testing.rig import Rig, ToolError
from hive_subagent.testing.steps import Call, Stall, bash, goal_reached

_TIMEOUT_S = 90
_SUBAGENT_NAME = "self-test"
_NEW_HOST = "self-test.invalid"
_INHERITED_VARIABLE_PATTERN = re.compile(r"PATH|PYTHONPATH|HIVE_MARK_\w+")
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")

type View = dict[str, Any]


class _GreetingHandler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        self.request.sendall(b"!")


@contextmanager
def _serve_greeting() -> Iterator[int]:
    """Yield the port of a loopback server that sends one byte to each client."""
    with socketserver.TCPServer(("127.0.0.1", 0), _GreetingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@dataclass
class _Scenario:
    rig: Rig
    is_sandboxed: bool
    is_prestarted: bool
    allowed_port: int
    other_port: int

    def find_failures(self) -> Iterator[str]:
        """Run the subagent, and yield a sentence for each property that does not hold."""
        self._write_project()
        yield from self._run_first_turn()
        yield from self._check_probe("command")
        yield from self._check_probe("check")
        if self._outside_file.exists() and self.is_sandboxed:
            yield "a command wrote outside its directory"
        if any(self.rig.home.token in request.text for request in self.rig.api.requests):
            yield "the Read tool read a denied file"
        view = self._call_tool("continue", prompt="again", verify="test -e absent", max_turns=1)
        if view.get("verified"):
            yield "a failing check passed"

    def _run_first_turn(self) -> Iterator[str]:
        fetch_code = (
            f"from urllib.request import urlopen; urlopen('http://{_NEW_HOST}/', timeout=60)"
        )
        stall = Stall(goal_reached("The self-test is done."))
        self.rig.api.script(
            _SUBAGENT_NAME,
            Call("Read", {"file_path": str(self.rig.home.path / "token")}),
            bash(_build_python_command("probe.py", "command.json")),
            *([bash(_build_python_command("-c", fetch_code))] if self.is_sandboxed else []),
            stall,
        )
        options = {"local_ports": [self.allowed_port], "max_turns": 1, "timeout_s": _TIMEOUT_S}
        verify_command = _build_python_command("probe.py", "check.json")
        view = self._call_tool(
            "start",
            prompt=_SUBAGENT_NAME,
            dir=self.rig.folder,
            verify=verify_command,
            wait_s=0,
            **options,
        )
        requested_hosts = []
        while not stall.reached.wait(0.02):
            view = self.rig.call("status", name=_SUBAGENT_NAME)
            if approval := view.get("approval"):
                requested_hosts.append(approval["input"].get("host"))
                self._call_tool("approve", request=approval["request"], allow=False, wait_s=0)
            elif "ended_at" in view:
                raise ToolError(f"the run ended early: {view['summary']}")
        if self.is_sandboxed and _NEW_HOST not in requested_hosts:
            yield "a new host raised no approval request"
        if self.is_prestarted and not self._has_prestarted_process():
            yield "the prestarted process was not usable"
        # Budgets use the cost reported during a turn, and views the cost reported at its end.
        interim_cost = self.rig.call("status", name=_SUBAGENT_NAME).get("cost_usd", 0)
        stall.release()
        self.rig.call("wait", names=[_SUBAGENT_NAME], timeout_s=_TIMEOUT_S)
        view = self.rig.call("status", name=_SUBAGENT_NAME)
        if not 0 < interim_cost < view.get("cost_usd", 0):
            yield "the cost figures are missing"
        if not view.get("verified"):
            yield f"a passing check did not pass: {view['summary']}"
        elif view["state"] != "goal_reached":
            yield "the goal_reached signal did not arrive"

    def _check_probe(self, subject: str) -> Iterator[str]:
        """Yield the failures in the report of the probe run as `subject`: "command" or "check"."""
        report_path = self.rig.folder / f"{subject}.json"
        if not report_path.exists():
            yield f"a {subject} did not run"
            return
        reached_targets = json.loads(report_path.read_text())
        if "allowed_port" not in reached_targets:
            yield f"a {subject} could not reach an allowed port"
        if "api_key" in reached_targets:
            yield f"a {subject} saw the API key"
        if self.is_sandboxed and "private_file" in reached_targets:
            yield f"a {subject} read a file in the home directory"
        # On macOS, commands share the machine's loopback.
        if self.is_sandboxed and "other_port" in reached_targets and sys.platform == "linux":
            yield f"a {subject} reached a port that is not allowed"

    def _write_project(self) -> None:
        private_file = self.rig.user_home / "private"
        private_file.write_text("private")
        targets = {
            "private_file": str(private_file),
            "outside_file": str(self._outside_file),
            "allowed_port": self.allowed_port,
            "other_port": self.other_port,
        }
        (self.rig.folder / "targets.json").write_text(json.dumps(targets))
        shutil.copyfile(self_test_probe.__file__, self.rig.folder / "probe.py")

    def _has_prestarted_process(self) -> bool:
        for process in self.rig.list_processes():
            with suppress(psutil.Error):
                if "--await-claim" in process.cmdline():
                    return True
        return False

    def _call_tool(self, tool: str, **arguments: Any) -> View:
        return self.rig.call(tool, **{"name": _SUBAGENT_NAME, "wait_s": _TIMEOUT_S, **arguments})

    @property
    def _outside_file(self) -> Path:
        return self.rig.root / "outside"


def _build_python_command(*arguments: str) -> str:
    return shlex.join([str(temp_directory.PYTHON_EXECUTABLE), "-I", "-S", *arguments])


def _pin_api(rig: Rig) -> None:
    """Force requests to the scripted API, even if the program is a wrapper that sets another URL.

    Settings override a wrapper's variables. If the settings are overridden too, the request goes to
    the scripted API as its proxy, which rejects it.
    """
    env = {name: rig.env[name] for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")}
    env |= {f"CLAUDE_CODE_USE_{provider}": "0" for provider in _PROVIDERS}
    env |= {"HTTPS_PROXY": rig.api.url, "HTTP_PROXY": rig.api.url}
    (rig.user_home / ".claude").mkdir()
    (rig.user_home / ".claude/settings.json").write_text(json.dumps({"env": env}))


def check_launch(root: Path, program: str, *, is_sandboxed: bool, is_prestarted: bool) -> list[str]:
    """Return the failures of `program` in one kind of launch. All files go under `root`."""
    failures: list[str] = []
    with (
        ScriptedAPI() as api,
        Rig(root, api) as rig,
        _serve_greeting() as allowed_port,
        _serve_greeting() as other_port,
    ):
        inherited_names = filter(_INHERITED_VARIABLE_PATTERN.fullmatch, os.environ)
        rig.env |= {name: os.environ[name] for name in inherited_names}
        _pin_api(rig)
        rig.serve(
            claude=program,
            sandbox="required" if is_sandboxed else "external",
            spare=is_prestarted,
            max_retries=0,
            max_checkpoint_mb=0,
        )
        scenario = _Scenario(rig, is_sandboxed, is_prestarted, allowed_port, other_port)
        try:
            failures.extend(scenario.find_failures())
        except ToolError as error:
            failures.append(str(error))
    return failures


def main() -> None:
    program, sandbox_mode = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory(prefix="hive-self-test-") as root,
        ThreadPoolExecutor() as pool,
    ):

        def on_sigterm(*_: object) -> None:
            """Delete `root` and exit. The daemon is stopping, and kills the descendants itself."""
            shutil.rmtree(root, ignore_errors=True)
            os._exit(1)

        signal.signal(signal.SIGTERM, on_sigterm)
        futures = {
            launch_mode: pool.submit(
                check_launch,
                Path(root, launch_mode),
                program,
                is_sandboxed=sandbox_mode == "on",
                is_prestarted=launch_mode == "prestarted",
            )
            for launch_mode in ("cold", "prestarted")
        }
        print(json.dumps({launch_mode: future.result() for launch_mode, future in futures.items()}))


if __name__ == "__main__":
    main()
