"""Operations on worktrees, each compared with a baseline.

To add a row for dependencies, pass --npm-project with a checkout that has node_modules and a
package-lock.json.
"""

import shlex
import subprocess
from contextlib import ExitStack, closing

from hive_subagent.testing import Stall, wait_until, write_file
from scripts.benchmarks.clients import connect_to_daemon
from scripts.benchmarks.harness import (
    add_idle_delay,
    format_ms,
    generate_name,
    generate_source_files,
    measure_medians,
    open_rig,
    print_header,
    print_row,
)
from scripts.benchmarks.implementations import AgentDispatch, MarshalAgents

SOURCE_FILES = generate_source_files(200)


class WorktreeDaemon:
    """A running daemon with a repository of SOURCE_FILES."""

    def __init__(self, rig):
        rig.commit_files(SOURCE_FILES)
        self.rig = rig.serve()
        self.client = connect_to_daemon(rig)

    def start_subagent(self, *steps, **options):
        """Start a subagent whose model replies with `steps`, and return its name."""
        name = generate_name()
        self.rig.api.script(f"<{name}>", *steps)
        options = {"dir": self.rig.folder, "worktree": True, "wait_s": 60, **options}
        self.client.call_tool("start", name=name, prompt=f"<{name}>", **options)
        return name

    def merge_subagents(self, *names):
        views = self.client.call_tool("merge", names=names, wait_s=600)["settled"]
        assert [view["state"] for view in views] == ["merged"] * len(names)

    def reset_state(self):
        self.client.remove_all_subagents()


def compare_with_baseline(label, baseline_label, round_count, baseline, candidate):
    medians = measure_medians(round_count, baseline=baseline, candidate=candidate)
    baseline_cell = f"{baseline_label}: {format_ms(medians['baseline'])}"
    ratio = f"{medians['candidate'] / medians['baseline']:.2f}"
    print_row(label, format_ms(medians["candidate"]), baseline_cell, ratio)


def print_table(options):
    print_header("workload", "ours", "baseline", "ours ÷ baseline")
    with ExitStack() as stack:
        daemon = WorktreeDaemon(stack.enter_context(open_rig()))
        with closing(AgentDispatch(stack.enter_context(open_rig()))) as peer:
            measure_setup_and_verify(daemon, peer, options.rounds)
        measure_follow_up_with_verify(daemon, options.rounds)
        marshal_rig = stack.enter_context(open_rig())
        marshal_rig.commit_files(SOURCE_FILES)
        with closing(MarshalAgents(marshal_rig)) as marshal:
            measure_start_to_merge(daemon, marshal, options.rounds)
        if options.npm_project:
            measure_dependency_setup(daemon, options.npm_project.resolve(), options.rounds)


def measure_setup_and_verify(daemon, peer, round_count):
    def run_task():
        daemon.start_subagent(setup="true", verify="true")

    label = "a worktree with `setup` and `verify`, to outcome"
    baseline = add_idle_delay(peer.run_task)
    candidate = add_idle_delay(run_task, daemon.reset_state)
    compare_with_baseline(label, "the peer's bare start", round_count, baseline, candidate)


def measure_follow_up_with_verify(daemon, round_count):
    def create_follow_up(**options):
        arguments = {"name": daemon.start_subagent(**options), "prompt": "p", "wait_s": 60}
        return add_idle_delay(lambda: daemon.client.call_tool("continue", **arguments))

    for mode, worktree in (("in place", False), ("in a worktree", True)):
        baseline = create_follow_up(worktree=worktree, verify="")
        candidate = create_follow_up(worktree=worktree, verify="true")
        label = f"a follow-up with `verify`, {mode}"
        compare_with_baseline(label, "without `verify`", round_count, baseline, candidate)


def measure_start_to_merge(daemon, marshal, round_count):
    def run_with_marshal():
        name = generate_name()
        marshal.rig.api.script(f"<{name}>", write_file(name, "new"))
        marshal.run_and_merge_task(f"<{name}>")

    def run_with_daemon():
        daemon.merge_subagents(daemon.start_subagent(write_file(generate_name(), "new")))

    label = "a task in a worktree, from start to merge"
    baseline = add_idle_delay(run_with_marshal)
    candidate = add_idle_delay(run_with_daemon, daemon.reset_state)
    compare_with_baseline(label, "marshal-agents", round_count, baseline, candidate)


def measure_dependency_setup(daemon, project_directory, round_count):
    lock_file = shlex.quote(str(project_directory / "package-lock.json"))
    stalled_names = []

    def install_with_npm():
        worktree_path = daemon.rig.root / generate_name()
        script = (
            f"git worktree add -q --detach {worktree_path}; cd {worktree_path}; cp {lock_file} .;"
            " npm ci --offline --no-audit --no-fund"
        )
        # Inherit the user's environment, which configures npm's cache and registry.
        argv = ["bash", "-ec", script]
        subprocess.run(argv, cwd=project_directory, capture_output=True, check=True)

    def prepare_worktree():
        name = daemon.start_subagent(Stall(), dir=project_directory, wait_s=0)

        def is_prepared():
            activity = daemon.client.call_tool("status", name=name).get("activity")
            return activity not in (None, "preparing its worktree")

        wait_until(is_prepared)
        stalled_names.append(name)

    def remove_subagents():
        while stalled_names:
            daemon.client.call_tool("interrupt", name=stalled_names.pop())
        daemon.reset_state()

    label = f"{project_directory.name} in a worktree, ready to test"
    baseline = add_idle_delay(install_with_npm)
    candidate = add_idle_delay(prepare_worktree, remove_subagents)
    compare_with_baseline(
        label, "`git worktree add` and `npm ci`", round_count, baseline, candidate
    )
    remove_subagents()
