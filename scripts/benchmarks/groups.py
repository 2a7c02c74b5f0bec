"""The operations on a group through each interface, at the usual size and at a larger one."""

import json
import statistics
import time
from functools import partial

from hive_subagent.testing import Stall, wait_until, write_file
from scripts.benchmarks.features import FeatureBenchmark, Operation, print_interface_row
from scripts.benchmarks.harness import (
    generate_name,
    measure_medians,
    measure_ms,
    open_rig,
    print_header,
)

_MERGED_GROUP = "merged"
_QUEUE_TIMEOUT_S = 600


class GroupBenchmark(FeatureBenchmark):
    """Groups of `task_count` tasks. The repository's 200 files are multiplied by `scale`."""

    def __init__(self, rig, scale, round_count, task_count):
        super().__init__(rig, scale, round_count)
        self.task_count = task_count
        self.callers = {"mcp": self.call_mcp, "api": self.call_api, "cli": self.call_cli}

    def measure_all(self):
        """Yield the label of each operation, and its duration in ms by interface."""
        yield (
            "`check` of `true`",
            self.measure_operation(Operation("", {}, ["check", "--verify=true"]), "cli"),
        )
        yield from self.measure_waiting_groups()
        yield from self.measure_merging_group()

    def measure_operation(self, operation, *interfaces):
        functions = {key: partial(self.callers[key], operation) for key in interfaces}
        return measure_medians(self.round_count, **functions)

    def measure_waiting_groups(self):
        """Every task waits for a stalled dependency, so that no launch competes for the CPU."""
        dependency = self.start_subagent(stall := Stall(), read_only=True)["name"]
        stall.reached.wait()
        groups = []

        def prepare_submission(interface):
            groups.append(group := generate_name())
            return self.prepare_submission(interface, group, dependency)

        def prepare_removal(interface):
            self.client.call_tool("interrupt", group=(group := groups.pop()))
            operation = Operation("remove_group", {"group": group}, ["remove", f"--group={group}"])
            return partial(self.callers[interface], operation)

        submissions, removals = [], []
        for _ in range(self.round_count):  # rounds alternate, to stay within `max_queued`
            for prepare_call, samples in (
                (prepare_submission, submissions),
                (prepare_removal, removals),
            ):
                samples.append({key: measure_ms(prepare_call(key)) for key in self.callers})
            assert len(self.client.call_tool("status")["subagents"]) == 1
        yield "submit the tasks: each `start`, or `run --detach`", get_medians(submissions)
        yield "remove a group that has not begun", get_medians(removals)
        stall.release()

    def prepare_submission(self, interface, group, dependency):
        tasks = [
            {"name": generate_name(), "prompt": "hi", "after": [dependency]}
            for _ in range(self.task_count)
        ]
        defaults = {"group": group, "worktree": True, "verify": "true", "auto_merge": True}
        if interface == "cli":
            path = self.rig.root / "tasks.toml"
            path.write_text(format_task_file(defaults, tasks))
            return partial(self.call_cli, Operation("", {}, ["run", path, "--detach"]))
        defaults["dir"] = self.rig.folder
        operations = [Operation("start", defaults | task, []) for task in tasks]
        return lambda: list(map(self.callers[interface], operations))

    def measure_merging_group(self):
        release_path = self.rig.root / "release/file"
        release_path.parent.mkdir()
        options = {
            "group": _MERGED_GROUP,
            "worktree": True,
            "auto_merge": True,
            "batch_size": 100,
            "verify": f"until test -e {release_path}; do sleep 0.2; done",
            "read_dirs": [release_path.parent],
        }
        for _ in range(self.task_count):
            self.start_subagent(write_file(generate_name(), "new"), **options)
        wait_until(self.is_queue_full, _QUEUE_TIMEOUT_S)
        yield (
            "view the merge queue",
            self.measure_operation(Operation("merge_queue", {}, []), "api"),
        )

        release_path.touch()
        group, flag = {"group": _MERGED_GROUP}, f"--group={_MERGED_GROUP}"
        wait = Operation("wait", group | {"until": "all"}, ["wait", flag, "--until=all"])
        views = self.client.call_tool("wait", **wait.arguments)["settled"]
        assert [view["state"] for view in views] == ["merged"] * self.task_count
        status = Operation("status", group | {"limit": 1000}, ["status", flag, "--limit=1000"])
        report = Operation("report", group, ["report", _MERGED_GROUP])
        yield "`status` of a merged group", self.measure_operation(status, *self.callers)
        yield "`wait` for it", self.measure_operation(wait, *self.callers)
        yield "`report` on it", self.measure_operation(report, "api", "cli")
        removal = Operation("remove_group", group, [])
        yield "remove it (one sample)", {"mcp": measure_ms(partial(self.call_mcp, removal))}

    def is_queue_full(self):
        time.sleep(0.2)
        queues = json.loads(self.client.send_request("GET", "/api/merge-queue"))["queues"]
        return sum(len(queue["entries"]) for queue in queues) == self.task_count


def get_medians(samples):
    return {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}


def format_task_file(defaults, tasks):
    """Return TOML, in which strings, booleans and lists of strings are written as in JSON."""
    lines = []
    for header, table in ("[defaults]", defaults), *(("[[tasks]]", task) for task in tasks):
        lines += [header, *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    return "\n".join(lines)


def print_table(options):
    small_count, large_count = options.tasks, options.tasks * options.scale
    results = []
    for task_count in small_count, large_count:
        with open_rig() as rig:
            benchmark = GroupBenchmark(rig, task_count // small_count, options.rounds, task_count)
            results.append(dict(benchmark.measure_all()))
    print_header(f"{small_count} tasks / {large_count} tasks", "MCP", "API", "CLI")
    for label in results[0]:
        print_interface_row(label, [result[label] for result in results])
