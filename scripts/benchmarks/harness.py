"""Fixtures, timing and table output shared by the benchmarks."""

import itertools
import statistics
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from hive_subagent.core import events
from hive_subagent.testing import Rig, ScriptedAPI
from hive_subagent.testing.history import seed_journal

IDLE_S = 1  # before each timed call, to simulate the latency of the parent's model

_KILOBYTE_TEXT = " word" * 200
_LOG_EVENTS = [
    events.OutputLogged("tool", '{"command": "make test"}', "Bash"),
    events.OutputLogged("result", "line\n" * 100),
    events.OutputLogged("text", _KILOBYTE_TEXT),
]
_name_counter = itertools.count()


def generate_name():
    return f"n{next(_name_counter)}"


@contextmanager
def open_rig(subagent_count=0, record_requests=False):
    """Yield a rig with `subagent_count` subagents in its journal. Its daemon is not started."""
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedAPI(record=record_requests) as api,
        Rig(Path(root), api) as rig,
    ):
        if subagent_count:  # another checkout cannot open a journal that this one has created
            seed_journal(rig, subagent_count, _LOG_EVENTS, _KILOBYTE_TEXT)
        yield rig


def generate_source_files(count):
    return {f"d{index % 20}/f{index}.py": f"x = {index}\n" * 100 for index in range(count)}


def install_fake_claude(rig, body):
    """Replace `claude` with a program that runs `body` for each prompt. It must set `answer`."""
    path = rig.root / "fake-claude"
    path.write_text(
        f"#!{sys.executable}\nimport json, os, sys, time\n"
        "payload = {'hooks_applied': True, 'hook_on_failure_supported': True, 'text': '$0.00'}\n"
        "for frame in map(json.loads, sys.stdin):\n"
        "    if frame['type'] == 'control_request':\n"
        "        reply = {'request_id': frame['request_id'], 'response': payload}\n"
        "        print(json.dumps({'type': 'control_response', 'response': reply}), flush=True)\n"
        "    if frame['type'] == 'user':\n"
        f"{textwrap.indent(body, ' ' * 8)}\n"
        "        print(json.dumps({'type': 'result', 'result': answer}), flush=True)\n"
    )
    path.chmod(0o755)
    rig.configure_daemon(claude=path, sandbox="off", spare=False)


def measure_ms(function):
    started_at = time.perf_counter()
    function()
    return (time.perf_counter() - started_at) * 1000


def measure_medians(round_count, **functions):
    """Return each function's median duration in ms. Calls are interleaved, after a warm-up round.

    A function that returns a callable is a setup step: only that callable is timed.
    """
    samples = {key: [] for key in functions}
    for _ in range(round_count + 1):
        for key, function in functions.items():
            started_at = time.perf_counter()
            result = function()
            elapsed_ms = (time.perf_counter() - started_at) * 1000
            samples[key].append(measure_ms(result) if callable(result) else elapsed_ms)
    return {key: statistics.median(durations[1:]) for key, durations in samples.items()}


def add_idle_delay(function, setup=lambda: None):
    """Wrap `function` for `measure_medians`, so that `setup` and IDLE_S precede it, untimed."""

    def prepare_call():
        setup()
        time.sleep(IDLE_S)
        return function

    return prepare_call


def format_ms(value):
    return f"{value:.2f} ms" if value < 10 else f"{value:,.0f} ms"


def print_header(*columns):
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
