"""The remaining features through each interface, at a typical size and at ten times that size."""

import json
import time
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from hive_subagent.testing import Say, Stall, bash, write_file
from scripts.benchmarks.clients import connect_to_daemon
from scripts.benchmarks.harness import (
    IDLE_S,
    format_ms,
    generate_name,
    generate_source_files,
    measure_medians,
    open_rig,
    print_header,
    print_row,
)

INTERFACES = ("mcp", "api", "cli")
API_ROUTES = {
    "start": ("POST", "/api/subagents"),
    "status": ("GET", "/api/subagents"),
    "log": ("GET", "/api/subagents/{name}/log"),
    "interrupt": ("POST", "/api/subagents/{name}/interrupt"),
    "approve": ("POST", "/api/subagents/{name}/approve"),
    "remove": ("DELETE", "/api/subagents/{name}"),
    "diff": ("GET", "/api/subagents/{name}/diff"),
    "merge": ("POST", "/api/merge"),
    "continue": ("POST", "/api/subagents/{name}/continue"),
    "restore": ("POST", "/api/subagents/{name}/restore"),
    "remove_group": ("POST", "/api/remove"),
    "wait": ("POST", "/api/wait"),
    "report": ("GET", "/api/groups/{group}/report"),
    "merge_queue": ("GET", "/api/merge-queue"),
}
_FEATURES_WITHOUT_MCP_TOOL = ("prepare_diff", "prepare_restore")


class Operation(NamedTuple):
    """One request: its `name` and `arguments` for MCP and the API, and its `argv` for the CLI."""

    name: str
    arguments: dict
    argv: list


def assert_success(response):
    """Reject a failed operation, whose short duration would distort the result."""
    assert not response.get("pending") and not response.get("kept"), response
    for view in response.get("settled", [response]):
        assert view.get("state") not in ("failed", "turn_cap"), view


class FeatureBenchmark:
    """Each `prepare_*` method sets up one feature, and returns the Operation to time."""

    def __init__(self, rig, scale, round_count):
        self.rig = rig.serve()
        self.scale = scale
        self.round_count = round_count
        self.client = connect_to_daemon(rig)
        self.populate_repository()

    def populate_repository(self):
        self.rig.commit_files(generate_source_files(200 * self.scale))

    def start_subagent(self, *steps, **options):
        name = generate_name()
        self.rig.api.script(f"<{name}>", *steps)
        options |= {"name": name, "prompt": f"<{name}>", "dir": self.rig.folder}
        return self.client.call_tool("start", **options)

    def run_editing_subagent(self, **options):
        """Run a subagent that edits the files in d0 and d1 and adds one. Return its name."""
        edit_step = bash(f"sed -i '1a y = 1' d[01]/*; touch {generate_name()}")
        return self.start_subagent(edit_step, worktree=True, wait_s=60, **options)["name"]

    def prepare_start(self, prompt="hi", **options):
        name, prompt_path = generate_name(), self.rig.root / "prompt"
        prompt_path.write_text(prompt)
        flags = [
            f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()
        ]
        arguments = {"name": name, "prompt": prompt, "dir": self.rig.folder, "wait_s": 60}
        argv = ["start", name, "-f", prompt_path, "--wait", *flags]
        return Operation("start", arguments | options, argv)

    def prepare_large_prompt(self):
        return self.prepare_start("word " * 20_000 * self.scale)

    def prepare_worktree_start(self):
        return self.prepare_start(worktree=True)

    def prepare_verify(self):
        return self.prepare_start(verify=f"yes | head -c {self.scale}000000")

    def prepare_list(self):
        limit = 50 * self.scale
        return Operation("status", {"limit": limit}, ["status", f"--limit={limit}"])

    def prepare_log(self):
        name = self.start_subagent(Say("word " * 20_000 * self.scale), wait_s=60)["name"]
        return Operation("log", {"name": name}, ["log", name])

    def prepare_approve(self):
        write_step = write_file(self.rig.root / generate_name(), "x" * 10_000 * self.scale)
        view = self.start_subagent(write_step, wait_s=60)
        name, request_id = view["name"], view["approval"]["request"]
        arguments = {"name": name, "request": request_id, "allow": True}
        return Operation("approve", arguments, ["approve", name, request_id])

    def prepare_interrupt(self):
        name = self.start_subagent(stall := Stall(), worktree=True)["name"]
        stall.reached.wait()
        return Operation("interrupt", {"name": name}, ["interrupt", name])

    def prepare_remove(self):
        name = self.start_subagent(worktree=True, wait_s=60)["name"]
        return Operation("remove", {"name": name}, ["remove", name])

    def prepare_diff(self):
        name = self.run_editing_subagent()
        return Operation("diff", {"name": name}, ["diff", name])

    def prepare_merge(self):
        name = self.run_editing_subagent(verify="true")
        self.rig.commit_files({generate_name(): ""})
        return Operation("merge", {"names": [name], "wait_s": 60}, ["merge", name])

    def prepare_fork(self):
        source_name = self.start_subagent(Say("word " * 20_000 * self.scale), wait_s=60)["name"]
        return self.prepare_start(fork=source_name)

    def call_mcp(self, operation):
        tool = operation.name.removesuffix("_group")
        assert_success(self.client.call_tool(tool, **operation.arguments))

    def call_api(self, operation):
        method, route = API_ROUTES[operation.name]
        path, body = route.format_map(operation.arguments), operation.arguments
        if method == "GET":
            path += "?" + "&".join(f"{key}={value}" for key, value in operation.arguments.items())
            body = None
        assert_success(json.loads(self.client.send_request(method, path, body)))

    def call_cli(self, operation):
        result = self.rig.run_cli(*operation.argv)
        assert result.returncode == 0, result.stderr

    def prepare_call(self, prepare_feature, interface):
        """Set up a feature, and return a function that performs it through `interface`."""
        operation = prepare_feature(self)
        time.sleep(IDLE_S)
        callers = {"mcp": self.call_mcp, "api": self.call_api, "cli": self.call_cli}
        return partial(callers[interface], operation)

    def measure_feature(self, prepare_feature):
        """Return the median duration in ms for each interface that has the feature."""
        functions = {
            interface: partial(self.prepare_call, prepare_feature, interface)
            for interface in list_interfaces(prepare_feature)
        }
        return measure_medians(self.round_count, **functions)


def list_interfaces(prepare_feature):
    return ("api", "cli") if prepare_feature.__name__ in _FEATURES_WITHOUT_MCP_TOOL else INTERFACES


def print_interface_row(label, results):
    """Print one row. Each of `results` is for one size, and maps an interface to a time in ms."""
    cells = [
        " / ".join(format_ms(result[interface]) for result in results if interface in result)
        for interface in INTERFACES
    ]
    print_row(label, *cells)


def print_feature_rows(features, benchmark_type, options, history_size=0):
    """Print a row for each of `features` (label to `prepare_*` method), at both sizes."""
    with ExitStack() as stack:
        benchmarks = [
            benchmark_type(
                stack.enter_context(open_rig(history_size * scale)), scale, options.rounds
            )
            for scale in (1, options.scale)
        ]
        for label, prepare_feature in features.items():
            results = [benchmark.measure_feature(prepare_feature) for benchmark in benchmarks]
            print_interface_row(label, results)


FEATURES = {
    "start to outcome, prompt of 100 KB": FeatureBenchmark.prepare_large_prompt,
    "the same in a worktree of 200 files": FeatureBenchmark.prepare_worktree_start,
    "the same with a verify that prints 1 MB": FeatureBenchmark.prepare_verify,
    "status, 50 of 1,000": FeatureBenchmark.prepare_list,
    "log, after an answer of 100 KB": FeatureBenchmark.prepare_log,
    "approve a write of 10 KB": FeatureBenchmark.prepare_approve,
    "interrupt, in a worktree of 200 files": FeatureBenchmark.prepare_interrupt,
    "remove, with a worktree of 200 files": FeatureBenchmark.prepare_remove,
    "diff of 20 files": FeatureBenchmark.prepare_diff,
    "merge of 20 files, with a verify": FeatureBenchmark.prepare_merge,
    "start a fork of a conversation of 100 KB, to outcome": FeatureBenchmark.prepare_fork,
}


def print_table(options):
    print_header(f"usual size / {options.scale} times that", "MCP", "API", "CLI")
    print_feature_rows(FEATURES, FeatureBenchmark, options, history_size=1000)
