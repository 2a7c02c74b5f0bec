"""This daemon compared with agent-dispatch, with bare `claude`, and with another checkout."""

import json
import statistics
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from hive_subagent.testing import wait_until
from scripts.benchmarks.backlog import measure_task_overheads
from scripts.benchmarks.harness import (
    add_idle_delay,
    format_ms,
    measure_medians,
    open_rig,
    print_header,
    print_row,
)
from scripts.benchmarks.implementations import (
    AGENT_DISPATCH_EXECUTABLE,
    AgentDispatch,
    BareClaude,
    HiveSubagent,
)
from scripts.benchmarks.noop_server import run_noop_server

SELF_TEST_TIMEOUT_S = 300


class Workload(NamedTuple):
    label: str
    run: Callable  # takes an implementation
    needs_reset: bool


START = Workload("start without blocking, to outcome", methodcaller("run_task"), True)
FOLLOW_UP = Workload("follow-up to outcome", methodcaller("run_follow_up"), False)
WORKLOADS = (
    START,
    Workload("one blocking call, to outcome", methodcaller("run_blocking_task"), True),
    FOLLOW_UP,
    Workload("a 10-turn goal", methodcaller("run_ten_turns"), False),
    Workload("20 tasks, 8 at a time", methodcaller("run_tasks", 20), True),
)


def measure_workload(implementations, workload, round_count):
    """Return the median duration of `workload` in ms, for each key of `implementations`."""
    functions = {
        key: add_idle_delay(
            partial(workload.run, implementation),
            implementation.reset_state if workload.needs_reset else lambda: None,
        )
        for key, implementation in implementations.items()
    }
    return measure_medians(round_count, **functions)


def print_regression_table(options):
    """Compare the working tree with the checkout `options.baseline`, on the same interpreter."""
    with open_rig() as baseline_rig, open_rig() as current_rig:
        baseline_rig.env["PYTHONPATH"] = str(options.baseline.resolve())
        daemons = {"baseline": HiveSubagent(baseline_rig), "current": HiveSubagent(current_rig)}

        def print_result(label, medians):
            ratio = f"{medians['current'] / medians['baseline']:.2f}"
            print_row(label, *map(format_ms, medians.values()), ratio)

        print_header("workload", "baseline", "working tree", "ratio")
        for workload in START, FOLLOW_UP:
            print_result(workload.label, measure_workload(daemons, workload, 5 * options.rounds))
        functions = {key: daemon.check_status for key, daemon in daemons.items()}
        print_result("one status call", measure_medians(1000, **functions))
    medians = dict(zip(daemons, measure_task_overheads(options), strict=True))
    print_result("per task of a backlog, with a check that does no work", medians)


def print_peer_table(options):
    with ExitStack() as stack:
        enter = stack.enter_context
        peer = enter(closing(AgentDispatch(enter(open_rig()))))
        bare_claude = enter(closing(BareClaude(enter(open_rig()), enter(run_noop_server()))))
        # The self-test is on by default. It runs once at startup, so it must end before timing.
        daemon = HiveSubagent(enter(open_rig(1000 * options.scale)), self_test=True)
        wait_until(daemon.rig.home.self_test_cache_path.exists, SELF_TEST_TIMEOUT_S)
        implementations = {"peer": peer, "bare": bare_claude, "daemon": daemon}

        print_header("workload", "peer", "bare `claude`", "ours", "peer ÷ ours", "ours ÷ bare")
        for workload in WORKLOADS:
            medians = measure_workload(implementations, workload, options.rounds)
            print_comparison(workload.label, medians)

        medians = measure_medians(1000, peer=peer.check_status, daemon=daemon.check_status)
        print_comparison("one status call", medians)
        medians = anyio.run(measure_status_with_sdk, peer, daemon)
        print_comparison("the same, by the Python MCP client", medians)

        peer_kb = measure_definitions_kb(peer.list_tools())
        daemon_kb = measure_definitions_kb(daemon.list_tools())
        ratio = f"{peer_kb / daemon_kb:.1f}"
        print_row("tool definitions", f"{peer_kb:.1f} KB", "", f"{daemon_kb:.1f} KB", ratio, "")


def print_comparison(label, medians):
    daemon_ms = medians["daemon"]
    keys = ("peer", "bare", "daemon")
    cells = [format_ms(medians[key]) if key in medians else "" for key in keys]
    bare_ratio = f"{daemon_ms / medians['bare']:.2f}" if "bare" in medians else ""
    print_row(label, *cells, f"{medians['peer'] / daemon_ms:.1f}", bare_ratio)


def measure_definitions_kb(tools):
    """Return the size of the fields of `tools` that a parent sends to its model."""
    keys = ("name", "description", "inputSchema")
    definitions = [{key: tool[key] for key in keys} for tool in tools]
    return len(json.dumps(definitions, separators=(",", ":"))) / 1000


async def measure_status_with_sdk(peer, daemon):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        headers = {"authorization": f"Bearer {daemon.rig.home.token}"}
        http_client = await enter(httpx2.AsyncClient(headers=headers, trust_env=False))
        peer_log = stack.enter_context((daemon.rig.root / "peer.log").open("w"))
        peer_parameters = StdioServerParameters(
            command=str(AGENT_DISPATCH_EXECUTABLE), args=["serve"], env=peer.env
        )
        peer_client = await enter(Client(stdio_client(peer_parameters, peer_log), mode="legacy"))
        transport = streamable_http_client(f"{daemon.rig.url}/mcp", http_client=http_client)
        daemon_client = await enter(Client(transport))
        calls = {
            "peer": (peer_client, "dispatch_status", {"job_id": peer.job_id}),
            "daemon": (daemon_client, "status", {"name": daemon.subagent_names[-1]}),
        }
        samples = {key: [] for key in calls}
        for _ in range(300):
            for key, (client, tool, arguments) in calls.items():
                started_at = time.perf_counter()
                assert not (await client.call_tool(tool, arguments)).is_error
                samples[key].append((time.perf_counter() - started_at) * 1000)
    return {key: statistics.median(durations) for key, durations in samples.items()}
