"""The self-test detects a `claude` that violates a property, and the daemon acts on the result."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.testing import bash, wait_until
from hive_subagent.testing.self_test import check_launch
from tests.cli.support import run_json_command
from tests.support import require_program, skip_without_sandbox

# Runs a program with regular expression substitutions in its arguments, settings and streams.
FILTER_SCRIPT = """
import os, pathlib, re, subprocess, sys, threading

def substitute(target, text):
    return re.sub(*RULES[target], text) if target in RULES else text

def copy_lines(target, source, destination):
    for line in source:
        print(substitute(target, line), end="", file=destination, flush=True)
    destination.close()

for argument in sys.argv:
    if argument.startswith("--settings="):
        file = pathlib.Path(argument.partition("=")[2])
        file.write_text(substitute("settings", file.read_text()))
argv = substitute("argv", "\\0".join([*COMMAND, *sys.argv[1:]])).split("\\0")
for name in RULES.get("unset", ()):
    os.environ.pop(name, None)
if not RULES.keys() & {"stdin", "stdout"}:
    os.execv(argv[0], argv)
child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
threading.Thread(target=copy_lines, args=("stdin", sys.stdin, child.stdin), daemon=True).start()
copy_lines("stdout", child.stdout, sys.stdout)
os._exit(child.wait())
"""
BREAK_MCP_SERVE = {"argv": ("\0mcp\0serve", "\0--version")}
BREAK_PRESTART = {"argv": ("--await-claim", "--no-such-flag")}


@pytest.fixture(autouse=True)
def require_sandbox():
    skip_without_sandbox()


def write_filter(path, command, rules):
    path.parent.mkdir(exist_ok=True)
    header = f"#!{sys.executable} -IS\nCOMMAND = {list(map(str, command))!r}\nRULES = {rules!r}\n"
    path.write_text(header + FILTER_SCRIPT)
    path.chmod(0o755)
    return path


def wrap_claude(rig, rules):
    command = [get_bundled_claude_path()]
    if "bwrap" in rules:  # mounted over the system's, which `claude` prefers to one on PATH
        bwrap = require_program("bwrap")
        bwrap_copy = shutil.copy(bwrap, rig.root)
        broken_bwrap = write_filter(rig.root / "bin/bwrap", [bwrap_copy], {"argv": rules["bwrap"]})
        mounts = ["--dev-bind", "/", "/", "--ro-bind", broken_bwrap, Path(bwrap).resolve()]
        command = [bwrap, "--die-with-parent", *mounts, *command]
    return write_filter(rig.root / "bin/claude", command, rules)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"argv": ("\0--print", "\0--print\0--disallowedTools=Bash")}, "a command did not run"),
        (
            {"settings": (r'"allowedDomains": \[[^]]*]', '"allowedDomains": []')},
            "a command could not reach an allowed port",
        ),
        (
            {"settings": ('"allowedDomains"', '"strictAllowlist": true, "allowedDomains"')},
            "a new host raised no approval request",
        ),
        (
            {"argv": ("\0--print", "\0--print\0--disallowedTools=mcp__hive__goal_reached")},
            "the goal_reached signal did not arrive",
        ),
        (BREAK_MCP_SERVE, "a check did not run"),
        (
            {"stdout": (r'(\$|"costUSD":|"total_cost_usd":)[\d.]+', r"\g<1>0.0")},
            "the cost figures are missing",
        ),
        (
            {"stdin": ('"permissionDecision": "deny"', '"permissionDecision": "allow"')},
            "the Read tool read a denied file",
        ),
        (
            {"bwrap": ("\0--tmpfs\0[^\0]*|\0--remount-ro\0[^\0]*", "")},
            "a command read a file in the home directory",
        ),
        (
            {"bwrap": ("\0--tmpfs\0/tmp\0", "\0--bind\0/tmp\0/tmp\0")},
            "a command wrote outside its directory",
        ),
        ({"bwrap": ("\0--unshare-net", "")}, "a command reached a port that is not allowed"),
        (
            {"settings": ("ANTHROPIC_API_KEY|CLAUDE_ENV_FILE", "X"), "unset": ["CLAUDE_ENV_FILE"]},
            "a command saw the API key",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_self_test_reports_violated_property(rig, rules, expected):
    program = str(wrap_claude(rig, rules))
    failures = check_launch(rig.root / "test", program, is_sandboxed=True, is_prestarted=False)
    assert expected in failures


def test_wrapper_cannot_redirect_self_test_to_other_api(rig):
    wrapper = rig.root / "claude"
    wrapper.write_text(
        f'#!/bin/sh\nANTHROPIC_BASE_URL={rig.api.url} exec {get_bundled_claude_path()} "$@"\n'
    )
    wrapper.chmod(0o755)
    assert not check_launch(rig.root / "test", str(wrapper), is_sandboxed=False, is_prestarted=True)
    assert not rig.api.requests


def test_result_is_cached_across_restarts_until_program_changes(rig):
    daemon = rig.serve(self_test=True, spare=True, claude=wrap_claude(rig, {}))
    cache_path = daemon.home.self_test_cache_path
    wait_until(cache_path.exists, 150)  # without any `start` call
    (result,) = json.loads(cache_path.read_text()).values()
    assert (result["cold"], result["prestarted"]) == ([], [])
    assert not daemon.api.requests
    daemon.stop_daemon()
    assert "notes" not in daemon.serve().run_subagent("a")
    assert list(json.loads(cache_path.read_text()).values()) == [result]

    wrap_claude(rig, BREAK_PRESTART)
    view = daemon.run_subagent("b", bash("touch b"))
    assert (view["state"], (daemon.folder / "b").exists()) == ("done", True)
    assert "is launched cold, since it failed the self-test when prestarted" in view["notes"][0]


def test_failing_program_falls_back_to_bundled_copy(rig):
    daemon = rig.serve(self_test=True, claude=wrap_claude(rig, BREAK_MCP_SERVE))
    view = daemon.run_subagent("a", verify="true")
    assert view["verified"]
    assert "failed the self-test: " in view["notes"][0]
    assert "a check did not run" in view["notes"][0]
    assert view["notes"][1] == "The bundled copy of claude is used instead."
    diagnostics = run_json_command(daemon, "doctor")["checks"]
    (diagnostic,) = (row for row in diagnostics if row["name"] == "self-test")
    assert (diagnostic["status"], diagnostic["detail"]) == ("warn", " ".join(view["notes"]))


def test_start_fails_if_no_program_passes(rig):
    write_filter(
        rig.root / "bin/socat", [require_program("socat")], {"argv": ("PROXY:", "UNKNOWN:")}
    )
    rig.env["PATH"] = f"{rig.root}/bin:{rig.env['PATH']}"
    daemon = rig.serve(self_test=True)
    error = daemon.expect_tool_error("start", name="a", prompt="p", dir=rig.folder)
    assert error.startswith("unavailable: no claude program can be used.")
    assert "a command could not reach an allowed port" in error
    assert not rig.api.requests
