"""The cost of a graph of `after` tasks, which must grow in proportion to their number."""

import psutil

from scripts.benchmarks.clients import connect_to_daemon
from scripts.benchmarks.harness import (
    format_ms,
    install_fake_claude,
    measure_ms,
    open_rig,
    print_header,
    print_row,
)
from scripts.benchmarks.implementations import CONCURRENCY

BASE_TASK_COUNT = 100
LABELS = ("submit them", "run them all", "the daemon's CPU time for both")


def measure_graph(task_count):
    """Return the duration in ms for each of LABELS. The tasks form CONCURRENCY chains."""
    names = [f"task{index}" for index in range(task_count)]
    with open_rig() as rig:
        # A fake `claude`, since launching the real one would hide the scheduler's cost.
        release_path = rig.root / "release"
        wait_code = f"while not os.path.exists({str(release_path)!r}): time.sleep(0.05)"
        install_fake_claude(rig, f"{wait_code}\nanswer = 'ok'")
        client = connect_to_daemon(rig.serve())
        daemon = psutil.Process(rig.process.pid)

        def submit_tasks():
            for index, name in enumerate(names):
                after = [names[index - CONCURRENCY]] if index >= CONCURRENCY else []
                client.call_tool("start", name=name, prompt="hi", dir=rig.folder, after=after)

        def run_tasks():
            release_path.touch()
            views = client.call_tool("wait", names=names, until="all")["settled"]
            assert [view["state"] for view in views] == ["done"] * task_count

        initial_cpu_s = sum(daemon.cpu_times()[:2])
        durations = measure_ms(submit_tasks), measure_ms(run_tasks)
        return *durations, (sum(daemon.cpu_times()[:2]) - initial_cpu_s) * 1000


def print_table(options):
    counts = BASE_TASK_COUNT, BASE_TASK_COUNT * options.scale
    print_header("", *(f"{count:,} tasks" for count in counts), "ratio", "target")
    for label, small_ms, large_ms in zip(LABELS, *map(measure_graph, counts), strict=True):
        ratio = f"{large_ms / small_ms:.1f}"
        print_row(label, format_ms(small_ms), format_ms(large_ms), ratio, f"about {options.scale}")
