"""The features that process a repository, on a large project and on one of ten times its size.

Each result is a single sample. The larger project needs about 10 GB of disk space.
"""

import os

from hive_subagent.testing import bash, write_file
from scripts.benchmarks.features import (
    FeatureBenchmark,
    Operation,
    list_interfaces,
    print_feature_rows,
)
from scripts.benchmarks.harness import (
    generate_name,
    generate_source_files,
    measure_ms,
    print_header,
)


class LargeProject(FeatureBenchmark):
    """5,000 source files and 100 MB of dependencies in 5,000 more, multiplied by `scale`."""

    def populate_repository(self):
        for index in range(5000 * self.scale):
            for relative_path, content in (
                (f"d{index // 100}/f{index}.py", f"x = {index}\n".encode() * 100),
                (f"node_modules/p{index // 50}/f{index}.js", os.urandom(20_000)),
            ):
                path = self.rig.folder / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        # Otherwise git can repack during a measurement.
        self.rig.run_git("config", "--global", "gc.auto", "0")
        self.rig.commit_files({".gitignore": "node_modules\n"})
        self.rig.run_git("gc", "--quiet")

    def prepare_verify(self):
        return self.prepare_start(worktree=True, verify="true")

    def prepare_restore(self):
        name = self.start_subagent(bash("rm -r d0 d1"), wait_s=600)["name"]
        return Operation("restore", {"name": name}, ["restore", name])

    def prepare_continue_onto(self):
        name = self.run_editing_subagent()
        self.rig.commit_files({generate_name(): ""})
        arguments = {"name": name, "prompt": "p", "onto": "main", "wait_s": 600}
        return Operation("continue", arguments, ["continue", name, "p", "--onto=main", "--wait"])

    def measure_feature(self, prepare_feature):
        """Return a single duration in ms for each interface that has the feature."""
        durations = {}
        for interface in list_interfaces(prepare_feature):
            self.client.remove_all_subagents()
            os.sync()
            durations[interface] = measure_ms(self.prepare_call(prepare_feature, interface))
        return durations


class ManyBranches(LargeProject):
    """5 branches, multiplied by `scale`, in a repository of 200 files."""

    def populate_repository(self):
        self.rig.commit_files(generate_source_files(200))

    def prepare_merge(self):
        options = {"worktree": True, "verify": "true"}
        names = [
            self.start_subagent(write_file(generate_name(), "new"), **options)["name"]
            for _ in range(5 * self.scale)
        ]
        assert not self.client.call_tool("wait", names=names, until="all", timeout_s=600)["pending"]
        self.rig.commit_files({generate_name(): ""})
        return Operation("merge", {"names": names, "wait_s": 600}, ["merge", *names])


PROJECT_FEATURES = {
    "start in a worktree, to outcome": LargeProject.prepare_worktree_start,
    "the same with `verify`": LargeProject.prepare_verify,
    "start in place, with a first checkpoint": LargeProject.prepare_start,
    "restore 200 files": LargeProject.prepare_restore,
    "diff of 200 files": LargeProject.prepare_diff,
    "continue with `onto`, to outcome": LargeProject.prepare_continue_onto,
    "merge 200 files, with `verify`": LargeProject.prepare_merge,
    "remove a worktree": LargeProject.prepare_remove,
}
BRANCH_FEATURES = {
    "merge 5 branches of a small repository, each with `verify`": ManyBranches.prepare_merge
}


def print_table(options):
    size_label = f"5,000 files and 100 MB of dependencies / {options.scale} times that"
    print_header(size_label, "MCP", "API", "CLI")
    print_feature_rows(PROJECT_FEATURES, LargeProject, options)
    print_feature_rows(BRANCH_FEATURES, ManyBranches, options)
