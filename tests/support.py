"""Helpers shared by all tests."""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.sandbox import availability
from hive_subagent.testing import Rig, ToolError, wait_until
from tests import fork_server

REPOSITORY_ROOT = Path(__file__).parents[1]
FIXTURES = REPOSITORY_ROOT / "tests/fixtures"


def skip_missing_dependency(dependency):
    """Skip the test because `dependency` is missing. In CI, fail it instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {dependency}")


def require_program(program, package=None):
    return shutil.which(program) or skip_missing_dependency(f"the package {package or program}")


def skip_without_sandbox():
    if reason := availability.get_sandbox_unavailable_reason():
        skip_missing_dependency(f"a sandbox: {reason}")


class DaemonRig(Rig):
    """A `Rig` with shortcuts for scripting subagents and inspecting their results."""

    forks_daemon = False  # see fork_server.py

    def _spawn_daemon(self):
        if self.forks_daemon and fork_server.supports_launch(self.command, self.env):
            return fork_server.ForkedDaemon(self.env, self.root, self.stderr_path)
        return super()._spawn_daemon()

    def start_subagent(self, name, *steps, then=None, **options):
        """Start the subagent `name`, whose model replies with `steps`, and return its script."""
        script = self.add_script(name, *steps, then=then)
        options = {"prompt": f"<{name}>", "dir": self.folder, **options}
        self.call("start", name=name, **options)
        return script

    def add_script(self, marker, *steps, then=None):
        return self.api.script(f"<{marker}>", *steps, **({"then": then} if then else {}))

    def run_subagent(self, name, *steps, **options):
        """Start a subagent and return its view once it settles."""
        self.start_subagent(name, *steps, **options)
        return self.wait_until_settled(name)

    def continue_subagent(self, name, marker, *steps, then=None, **options):
        self.add_script(marker, *steps, then=then)
        self.call("continue", name=name, prompt=f"<{marker}>", **options)
        return self.wait_until_settled(name)

    def wait_until_settled(self, name):
        response = self.call("wait", names=[name], timeout_s=90)
        assert response["settled"], self.get_status(name)
        return response["settled"][0]

    def get_status(self, name, **options):
        return self.call("status", name=name, **options)

    def wait_for_state(self, name, state):
        return wait_until(lambda: (view := self.get_status(name))["state"] == state and view)

    def decide_approval(self, view, allow, **options):
        request = view["approval"]["request"]
        return self.call(
            "approve", name=view["name"], request=request, allow=allow, wait_s=90, **options
        )

    def kill_daemon(self):
        self.stop_daemon(signal.SIGKILL)

    def expect_tool_error(self, tool, **arguments):
        with pytest.raises(ToolError) as error:
            self.call(tool, **arguments)
        return str(error.value)

    def read_log(self, name):
        entries, cursor = [], 0
        while page := self.call("log", name=name, cursor=cursor, limit=1000)["entries"]:
            entries += page
            cursor = page[-1]["seq"]
        return entries

    def collect_tool_results(self, *steps, name="a", **options):
        """Run `steps` in a subagent that must end as `done`, and return its tool results."""
        script = self.start_subagent(name, *steps, **options)
        view = self.wait_until_settled(name)
        assert view["state"] == "done", view
        return script.requests[-1].results

    def run_shell(self, script, cwd=None):
        """Run the shell `script` outside any sandbox, assert success, and return its stdout."""
        result = self.run_command(["bash", "-ec", script], cwd)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def find_processes(self, argument):
        """Return the rig's subagent processes whose command line includes `argument`."""
        processes = []
        for process in self.list_subagent_processes():
            with suppress(psutil.Error):
                if argument in process.cmdline():
                    processes.append(process)
        return processes

    def list_claude_processes(self):
        return self.find_processes("--input-format=stream-json")

    def get_transcript_path(self, view):
        (path,) = self.user_home.glob(f".claude/projects/*/{view['session_id']}.jsonl")
        return path

    def write_user_settings(self, **settings):
        (self.user_home / ".claude").mkdir(exist_ok=True)
        (self.user_home / ".claude/settings.json").write_text(json.dumps(settings))

    def install_fake_claude(self, body):
        """Replace `claude` with the Python code `body`, for faults the real one cannot produce."""
        path = self.root / "fake-claude"
        path.write_text(f"#!{sys.executable}\n{_FAKE_CLAUDE_PRELUDE}\n{body}\n")
        path.chmod(0o755)
        self.configure_daemon(claude=path)

    def run_claude(self, *arguments):
        """Run the bundled `claude` directly, in the rig's environment."""
        return self.run_command([get_bundled_claude_path(), *arguments])


_FAKE_CLAUDE_PRELUDE = """
import json, os, signal, subprocess, sys, time

if "--version" in sys.argv:
    sys.exit(print("9.0.0 (Claude Code)"))

def emit(**frame):
    print(json.dumps(frame), flush=True)

def read_prompt():
    for frame in map(json.loads, sys.stdin):
        if frame["type"] == "user":
            return frame
        os.chdir(frame["request"].get("cwd", "."))
        settings = next(arg.partition("=")[2] for arg in sys.argv if arg.startswith("--settings="))
        payload = {"hooks_applied": True, "hook_on_failure_supported": True}
        payload |= {"effective": json.load(open(settings)), "text": "$0.00"}
        response = {"request_id": frame["request_id"], "response": payload}
        emit(type="control_response", response=response)
"""
