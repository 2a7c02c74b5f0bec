"""The daemon's overhead, with each measurement relative to a baseline on the same machine."""

import itertools
import multiprocessing
import statistics
import sys
import time
from contextlib import contextmanager

import psutil

from hive_subagent.testing import wait_until
from scripts.benchmarks.clients import HttpClient, connect_to_daemon
from scripts.benchmarks.harness import (
    IDLE_S,
    format_ms,
    install_fake_claude,
    measure_medians,
    measure_ms,
    open_rig,
    print_header,
    print_row,
)
from scripts.benchmarks.implementations import HiveSubagent
from scripts.benchmarks.noop_server import NOOP_TOKEN, run_noop_server

POLLING_CLIENT_COUNT = 50
POLL_INTERVAL_S = 1
OUTPUT_LINE_COUNT = 100
OUTPUT_LINE_MB = 2


def print_table(options):
    print_header("measurement", "ours", "baseline", "ratio")
    with run_noop_server() as url:
        noop_client = HttpClient(url, NOOP_TOKEN)
        measure_wait_latency(lambda: noop_client.call_tool("noop"))
        measure_journal_scaling(lambda: noop_client.call_tool("noop"), options)
    measure_polling_load(options.rounds)
    measure_large_output()


def print_comparison(label, measured_ms, baseline_label, baseline_ms):
    baseline = f"{baseline_label}: {format_ms(baseline_ms)}"
    print_row(label, format_ms(measured_ms), baseline, f"{measured_ms / baseline_ms:.2f}")


def get_rss_mb(rig):
    return psutil.Process(rig.process.pid).memory_info().rss / 1e6


def measure_wait_latency(call_noop):
    """Use a fake `claude`, since the real one cannot report the exact time of its output."""
    with open_rig() as rig:
        install_fake_claude(rig, "time.sleep(0.02); answer = repr(time.time())")
        client = connect_to_daemon(rig.serve())
        wait_samples, noop_samples = [], []
        client.call_tool("start", name="a", prompt="hi", dir=rig.folder, wait_s=60)
        for _ in range(200):
            client.call_tool("continue", name="a", prompt="more")
            (view,) = client.call_tool("wait", names=["a"])["settled"]
            wait_samples.append((time.time() - float(view["result"])) * 1000)
            time.sleep(0.02)  # the same idle time that the daemon had
            noop_samples.append(measure_ms(call_noop))
        wait_ms, noop_ms = statistics.median(wait_samples), statistics.median(noop_samples)
        print_comparison("last line to `wait` returning", wait_ms, "no-op tool", noop_ms)


def measure_journal_scaling(call_noop, options):
    large_count = 1000 * options.scale
    large_label = f"{large_count:,} subagents"

    def prepare_restart(rig):
        rig.stop_daemon()
        return rig.serve

    def print_scaling(label, medians):
        print_comparison(f"{label}, {large_label}", medians["large"], "100", medians["small"])

    def create_caller(client, tool, build_arguments):
        # The arguments vary between calls, so that no cached response is used.
        indexes = itertools.count()
        return lambda: client.call_tool(tool, **build_arguments(next(indexes)))

    with open_rig(100) as small_rig, open_rig(large_count) as large_rig:
        startup_medians = measure_medians(
            options.rounds,
            small=lambda: prepare_restart(small_rig),
            large=lambda: prepare_restart(large_rig),
        )
        small_client, large_client = connect_to_daemon(small_rig), connect_to_daemon(large_rig)
        medians = measure_medians(
            2000,
            noop=call_noop,
            status=lambda: large_client.call_tool("status", name="job-50"),
            health=lambda: small_client.send_request("GET", "/api/status"),
            poll=large_client.poll_subagents,
        )
        print_comparison("`status`", medians["status"], "no-op tool", medians["noop"])
        print_comparison("an unchanged poll", medians["poll"], "`/api/status`", medians["health"])
        print_scaling("daemon start", startup_medians)
        for label, tool, build_arguments in [
            ("`status` of one", "status", lambda index: {"name": f"job-{index % 100}"}),
            ("`status` list", "status", lambda index: {"cursor": index % 50}),
            ("`log`", "log", lambda index: {"name": f"job-{index % 100}"}),
        ]:
            call_small = create_caller(small_client, tool, build_arguments)
            call_large = create_caller(large_client, tool, build_arguments)
            print_scaling(label, measure_medians(300, small=call_small, large=call_large))
        large_mb, small_mb = get_rss_mb(large_rig), get_rss_mb(small_rig)
        print_row(f"memory, {large_label}", f"{large_mb:.0f} MB", f"100: {small_mb:.0f} MB", "")
        import_argv = [sys.executable, "-c", "import mcp"]
        medians = measure_medians(
            options.rounds,
            cli=lambda: large_rig.run_cli("status").check_returncode(),
            mcp=lambda: large_rig.run_command(import_argv).check_returncode(),
        )
        print_comparison("`hive-subagent status`", medians["cli"], "`import mcp`", medians["mcp"])


def poll_forever(url, token, ready_event):
    clients = [HttpClient(url, token) for _ in range(POLLING_CLIENT_COUNT)]
    ready_event.set()
    for client in itertools.cycle(clients):
        client.poll_subagents()
        time.sleep(POLL_INTERVAL_S / POLLING_CLIENT_COUNT)


@contextmanager
def run_polling_clients(rig):
    context = multiprocessing.get_context("spawn")
    ready_event = context.Event()
    process = context.Process(target=poll_forever, args=(rig.url, rig.home.read_token, ready_event))
    process.start()
    ready_event.wait()
    try:
        yield
    finally:
        process.kill()
        process.join()


def measure_polling_load(round_count):
    with open_rig(1000) as rig:
        daemon = HiveSubagent(rig)
        idle_samples, loaded_samples = [], []

        def measure_run():
            daemon.reset_state()
            time.sleep(IDLE_S)
            return measure_ms(lambda: (daemon.run_task(), daemon.run_ten_turns()))

        for _ in range(round_count):
            idle_samples += [measure_run(), measure_run()]
            with run_polling_clients(rig):
                loaded_samples += [measure_run(), measure_run()]
        label = f"a run while {POLLING_CLIENT_COUNT} clients poll the list each second"
        loaded_ms, idle_ms = statistics.median(loaded_samples), statistics.median(idle_samples)
        print_comparison(label, loaded_ms, "none", idle_ms)
        daemon.reset_state()
        rig.stop_daemon()
        measure_resource_leaks(rig)


def measure_resource_leaks(rig):
    daemon = HiveSubagent(rig, linger_s=0.1)
    daemon.client.call_tool("status")
    process = psutil.Process(rig.process.pid)
    initial_fd_count = process.num_fds()
    daemon.run_tasks(20)
    wait_until(lambda: not any(rig.home.path.glob("processes/*/*.json")))
    process_count = len(rig.list_subagent_processes())
    leaks = f"{process_count} processes, {process.num_fds() - initial_fd_count} descriptors"
    print_row("leaked by 20 subagents after `linger_s`", leaks, "", "")


def measure_large_output():
    with open_rig(1) as rig:
        text_code = f"'word ' * {OUTPUT_LINE_MB * 200_000}"
        frame_code = f"json.dumps({{'type': 'assistant', 'message': {{'content': {text_code}}}}})"
        print_code = f"[print(line) for _ in range({OUTPUT_LINE_COUNT})]"
        install_fake_claude(rig, f"line = {frame_code}; {print_code}; answer = 'ok'")
        client, samples = connect_to_daemon(rig.serve()), []
        initial_mb = peak_mb = get_rss_mb(rig)
        client.call_tool("start", name="a", prompt="hi", dir=rig.folder)
        view = {"state": "running"}
        while view["state"] != "done":
            samples.append(measure_ms(lambda: view.update(client.call_tool("status", name="a"))))
            peak_mb = max(peak_mb, get_rss_mb(rig))
            time.sleep(0.005)
        label = f"{OUTPUT_LINE_COUNT * OUTPUT_LINE_MB} MB of output in {OUTPUT_LINE_MB} MB lines"
        print_row(f"{label}: memory growth", f"{peak_mb - initial_mb:.0f} MB", "", "")
        latencies = f"{format_ms(statistics.median(samples))}, {format_ms(max(samples))}"
        print_row(f"{label}: `status`, median and maximum", latencies, "", "")
