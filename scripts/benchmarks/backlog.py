"""The time from a backlog's first call until all of its good tasks are on main."""

import shlex
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from hive_subagent.testing import Say, need_help, write_file
from scripts.benchmarks.backlog_runners import (
    BaselineRunner,
    DaemonRunner,
    MarshalRunner,
    ShellRunner,
    build_prompt,
)
from scripts.benchmarks.harness import (
    IDLE_S,
    generate_source_files,
    measure_ms,
    open_rig,
    print_header,
    print_row,
)

PARALLEL_CHECK_COUNT = 8
BATCH_SIZE = 12
LARGE_FILE_COUNT = 5000
_PROCESS_POLL_INTERVAL_S = 0.15
# It counts CPU time, so it takes longer when it shares a core.
_CHECK_SCRIPT = """\
import glob, sys, time

while time.process_time() < float(sys.argv[1]):
    sum(range(10_000))
for path in glob.glob("src/*.py") + glob.glob("tests/test_*.py"):
    exec(open(path).read(), {})
"""
_PROJECT_FILES = {
    "check.py": _CHECK_SCRIPT,
    "src/base.py": "value = 0\n",
    "tests/test_base.py": "assert open('src/base.py').read()\n",
}


@dataclass(frozen=True)
class Backlog:
    task_count: int
    verify: str
    file_count: int = 200
    adds_tests: bool = False
    has_bad_task: bool = False
    times_only_merges: bool = False
    counts_checks: bool = True  # the polling takes CPU time from the workload

    @property
    def names(self):
        return [f"task{index}" for index in range(self.task_count)]

    def is_bad(self, name):
        return self.has_bad_task and name == f"task{self.task_count // 2}"

    def build_files(self, name):
        """Return the files that the task `name` adds, as path to content."""
        files = {f"src/{name}.py": f"assert {not self.is_bad(name)}, {name!r}\n"}
        if self.adds_tests:
            files[f"tests/test_{name}.py"] = f"assert open('src/{name}.py').read()\n"
        return files


class Measurement(NamedTuple):
    duration_s: float
    check_count: int

    def __str__(self):
        return f"{self.duration_s:.1f} s ({self.check_count})"


def build_cpu_check(cpu_time_s):
    """Return a `verify` command that uses `cpu_time_s` of one core."""
    return f"python3 check.py {cpu_time_s:g}"


@contextmanager
def record_processes(argv):
    """Yield a set that collects this process's descendants that run `argv`.

    It polls, since a sandboxed check cannot write to a counter outside its directory.
    """
    processes, ignored_pids, stop_event = set(), set(psutil.pids()), threading.Event()
    command_line = "".join(f"{argument}\0" for argument in argv).encode()

    def poll_processes():
        while not stop_event.wait(_PROCESS_POLL_INTERVAL_S):
            # psutil's `children` and `cmdline` are slow, and would take CPU from the workload.
            for pid in set(psutil.pids()) - ignored_pids:
                with suppress(psutil.Error, OSError):
                    if Path(f"/proc/{pid}/cmdline").read_bytes() != command_line:
                        continue
                    process = psutil.Process(pid)
                    if psutil.Process() in process.parents():
                        processes.add(process)
                        ignored_pids.add(pid)

    with ThreadPoolExecutor(1) as pool:
        poller = pool.submit(poll_processes)
        try:
            yield processes
        finally:
            stop_event.set()
        poller.result()


def add_scripts(rig, backlog):
    for name in backlog.names:
        steps = [[write_file(*file) for file in backlog.build_files(name).items()], Say("ok")]
        if backlog.is_bad(name):
            steps.append(need_help("I cannot fix the check."))  # if it is handed back
        rig.api.script(build_prompt(name), *steps)


def assert_work_on_main(rig, backlog, base_commit):
    """Assert that main has gained the files of each good task, and nothing else."""
    expected_files = {
        path: content.strip()
        for name in backlog.names
        if not backlog.is_bad(name)
        for path, content in backlog.build_files(name).items()
    }
    paths = rig.run_git("diff", "--name-only", base_commit, "main").split()
    actual_files = {path: rig.run_git("show", f"main:{path}") for path in paths}
    assert actual_files == expected_files, actual_files.items() ^ expected_files.items()


def measure_backlog(backlog, runner_type, **options):
    """Run `backlog` once, in a new repository."""
    with open_rig() as rig:
        rig.commit_files(generate_source_files(backlog.file_count) | _PROJECT_FILES)
        add_scripts(rig, backlog)
        with closing(runner_type(rig, backlog.verify, **options)) as runner:
            if backlog.times_only_merges:
                runner.prepare_branches(backlog.names)
                # Advance main, so that even the first merge needs a check.
                rig.commit_files({"unrelated": ""})
            base_commit = rig.run_git("rev-parse", "main")
            operation = runner.merge_branches if backlog.times_only_merges else runner.land_tasks
            time.sleep(IDLE_S)
            argv = shlex.split(backlog.verify)
            with record_processes(argv) if backlog.counts_checks else nullcontext(()) as checks:
                duration_ms = measure_ms(lambda: operation(backlog.names))
        assert_work_on_main(rig, backlog, base_commit)
    return Measurement(duration_ms / 1000, len(checks))


def measure_median_runs(round_count, *runs):
    """Call each of `runs` in turn, `round_count` times. Return the median Measurement of each."""
    rounds = [[run() for run in runs] for _ in range(round_count)]
    return [statistics.median_low(samples) for samples in zip(*rounds, strict=True)]


def format_speedup(baseline, measurement):
    return f"{baseline.duration_s / measurement.duration_s:.2f}"


def print_target_table(options):
    def print_result(label, cells, baseline_label, baseline, target):
        speedup = format_speedup(baseline, cells[-1])
        print_row(label, *cells, f"{baseline_label} ÷ ours: {speedup}", f"at least {target}")

    task_count, check_s = options.tasks, options.check_s
    print_header("workload", "shell script", "`marshal-agents`", "ours", "ratio", "target")

    def measure_runners(backlog, *runner_types):
        runs = (partial(measure_backlog, backlog, runner_type) for runner_type in runner_types)
        return measure_median_runs(options.rounds, *runs)

    backlog = Backlog(task_count, build_cpu_check(check_s))
    batching_runner = partial(DaemonRunner, batch_size=BATCH_SIZE)
    script, marshal, daemon, batched = measure_runners(
        backlog, ShellRunner, MarshalRunner, DaemonRunner, batching_runner
    )
    label = f"{task_count} tasks, check of {check_s:g} CPU seconds"
    print_result(label, (script, marshal, daemon), "script", script, 1.5)
    label = f"the same with `batch_size` {BATCH_SIZE}"
    print_result(label, ("", "", batched), "`marshal-agents`", marshal, 2)

    backlog = Backlog(task_count, f"sleep {check_s:g}", times_only_merges=True)
    parallel_runner = partial(DaemonRunner, max_parallel_checks=PARALLEL_CHECK_COUNT)
    script, daemon = measure_runners(backlog, ShellRunner, parallel_runner)
    label = f"{task_count} merges, `{backlog.verify}`, `max_parallel_checks` {PARALLEL_CHECK_COUNT}"
    print_result(label, (script, "", daemon), "script", script, 4)

    backlog = Backlog(task_count, build_cpu_check(0), counts_checks=False)
    measurements = measure_runners(backlog, ShellRunner, MarshalRunner, DaemonRunner)
    cells = (f"{measurement.duration_s / task_count:.2f} s" for measurement in measurements)
    print_row("per task, with a check that does no work", *cells, "", "at most 0.53 s")


def measure_task_overheads(options):
    """Return the ms per task with an empty check, of `options.baseline` and the working tree."""
    backlog = Backlog(options.tasks, build_cpu_check(0), counts_checks=False)
    baseline_run = partial(measure_backlog, backlog, BaselineRunner, baseline=options.baseline)
    runs = measure_median_runs(
        options.rounds, baseline_run, partial(measure_backlog, backlog, DaemonRunner)
    )
    return [1000 * run.duration_s / backlog.task_count for run in runs]


def print_variant_table(options):
    backlog = Backlog(options.tasks, build_cpu_check(options.check_s))
    # The total work of its checks stays the same, which keeps the run short.
    long_count, long_check_s = options.tasks * options.scale, options.check_s / options.scale
    variants = {
        "each task adds a test": replace(backlog, adds_tests=True),
        f"one bad branch in {options.tasks}": replace(backlog, has_bad_task=True),
        f"a repository of {LARGE_FILE_COUNT:,} files": replace(
            backlog, file_count=LARGE_FILE_COUNT
        ),
        f"{long_count} tasks, check of {long_check_s:g} CPU seconds": Backlog(
            long_count, build_cpu_check(long_check_s)
        ),
    }
    print_header(
        "variant",
        "shell script",
        "`marshal-agents`",
        "ours",
        f"ours, `batch_size` {BATCH_SIZE}",
        "script ÷ ours",
        "`marshal-agents` ÷ batched",
    )
    for label, variant in variants.items():
        script, marshal, daemon = (
            measure_backlog(variant, runner)
            for runner in (ShellRunner, MarshalRunner, DaemonRunner)
        )
        batched = measure_backlog(variant, DaemonRunner, batch_size=BATCH_SIZE)
        speedups = format_speedup(script, daemon), format_speedup(marshal, batched)
        print_row(label, script, marshal, daemon, batched, *speedups)
