"""Run one client against a real daemon, and print the tools and results that it received as JSON.

    tests/cluster/offline .venv/bin/python -m tests.clients.delegate PARENT [SHORT_TIMEOUT_S]

The clients contact public addresses, so this runs only in a loopback-only network namespace.
"""

import json
import sys
import tempfile
from pathlib import Path

import psutil

from hive_subagent.testing import Say, ScriptedAPI, Stall, need_help
from tests.clients.parents import PARENTS
from tests.support import DaemonRig
from tests.unit.server.support import build_rpc_request


def run_scenario(run_parent, daemon):
    daemon.add_script(
        "asker", need_help("Which colour?"), Say("I have asked."), Say("It is ochre.")
    )
    daemon.add_script("slow", Stall())
    directory = str(daemon.folder)
    calls = [
        ("start", {"name": "asker", "prompt": "<asker>", "dir": directory, "env": {"A": "b"}}),
        ("wait", {"names": ["asker"], "timeout_s": 55}),
        ("continue", {"name": "asker", "prompt": "Use ochre.", "wait_s": 55}),
        ("start", {"name": "slow", "prompt": "<slow>", "dir": directory}),
        ("wait", {"names": ["slow"]}),
    ]
    tool_calls = [{"name": name, "arguments": arguments} for name, arguments in calls]
    report = run_parent(daemon, tool_calls)
    response = daemon.send_request("POST", "/mcp", json=build_rpc_request("tools/list"))
    return report | {"served": response.json()["result"]["tools"]}


def main(parent, short_timeout_s=None):
    if {name for name, stats in psutil.net_if_stats().items() if stats.isup} != {"lo"}:
        sys.exit("Run this through tests/cluster/offline.")
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedAPI() as api,
        DaemonRig(Path(root), api) as daemon,
    ):
        if short_timeout_s:
            code = (
                "from hive_subagent.server import client_timeouts\n"
                f"client_timeouts.SHORT_TIMEOUT_S = {short_timeout_s}\n"
                "import hive_subagent.__main__"
            )
            daemon.command = [sys.executable, "-c", code]
        print(json.dumps(run_scenario(PARENTS[parent], daemon.serve(sandbox="external"))))


if __name__ == "__main__":
    main(*sys.argv[1:])
