"""The Ray host's overhead relative to the local host. The scripted model adds no latency."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from hive_subagent.testing import Call, ScriptedAPI, goal_reached
from tests.cluster.machines import RayDaemonRig, is_actor, list_driver_processes, open_large_cluster
from tests.support import DaemonRig


def measure_call_ms(daemon, tool, expected_state, **arguments):
    started_at = time.perf_counter()
    view = daemon.call(tool, wait_s=600, **arguments)
    assert view["state"] == expected_state, view
    return (time.perf_counter() - started_at) * 1000


def measure_latencies(daemon, round_count):
    def measure_round():
        daemon.add_script("signal", goal_reached("met"))
        durations = (
            measure_call_ms(daemon, "start", "done", name="a", prompt="p", dir=daemon.folder),
            measure_call_ms(daemon, "continue", "done", name="a", prompt="p"),
            measure_call_ms(daemon, "continue", "goal_reached", name="a", prompt="<signal>"),
        )
        daemon.call("remove", name="a")
        return durations

    first_start_ms = measure_round()[0]
    medians = map(
        statistics.median, zip(*(measure_round() for _ in range(round_count)), strict=True)
    )
    return [f"{median_ms:,.0f} ms" for median_ms in (first_start_ms, *medians)]


def measure_resource_usage(daemon, call_count):
    """Use a single subagent, since concurrent events are batched and so cost less."""
    (daemon.folder / "file").write_text("a line of source code\n" * 20)
    daemon.add_script(
        "busy", *[Call("Read", {"file_path": str(daemon.folder / "file")})] * call_count
    )
    daemon_processes = [psutil.Process(daemon.process.pid), *list_driver_processes(daemon)]

    def get_cpu_time_s():
        return sum(sum(process.cpu_times()[:2]) for process in daemon_processes)

    initial_cpu_s = get_cpu_time_s()
    measure_call_ms(daemon, "start", "done", name="busy", prompt="<busy>", dir=daemon.folder)
    cpu_per_event_s = (get_cpu_time_s() - initial_cpu_s) / len(daemon.read_log("busy"))
    actors = [process for process in daemon.list_processes() if is_actor(process)]
    return [
        f"{cpu_per_event_s * 1000:.2f} ms",
        f"{1 / cpu_per_event_s:,.0f}",
        format_rss(daemon_processes),
        format_rss(actors) if actors else "",
    ]


def format_rss(processes):
    return f"{sum(process.memory_info().rss for process in processes) >> 20} MB"


def measure_host(rig_type, options, *rig_arguments):
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedAPI(record=False) as api,
        rig_type(Path(root), api, *rig_arguments) as daemon,
    ):
        daemon.serve(sandbox="external")
        return [
            *measure_latencies(daemon, options.rounds),
            *measure_resource_usage(daemon, options.calls),
        ]


def main():
    parser = argparse.ArgumentParser("bench-ray", description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="number of samples per median")
    parser.add_argument(
        "--calls", type=int, default=200, help="number of tool calls for the CPU cost"
    )
    options = parser.parse_args()
    load = os.getloadavg()[0]
    local_results = measure_host(DaemonRig, options)
    with open_large_cluster() as cluster:
        ray_results = measure_host(RayDaemonRig, options, cluster)
    labels = (
        "first `start` of a new daemon, to outcome",
        "`start` to outcome",
        "follow-up to outcome",
        "follow-up that signals, to outcome",
        "CPU per logged event, daemon and driver",
        "events per second on one core",
        "memory of daemon and driver",
        "memory of a node's actor",
    )
    print("| | local | Ray |\n|---|---|---|")
    for row in zip(labels, local_results, ray_results, strict=True):
        print(f"| {' | '.join(row)} |")
    print(f"\n{os.cpu_count()} cores, load {load:.1f} beforehand, medians of {options.rounds}.")


if __name__ == "__main__":
    main()
