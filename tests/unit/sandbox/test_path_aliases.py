"""From a clone, a relative path leads to what `read_dirs` allows, and to nothing else."""

import os
from dataclasses import replace

import pytest

from hive_subagent.claude.permissions import decide_tool_call
from hive_subagent.claude.sandbox_policy import ClonePaths, SandboxPolicy
from hive_subagent.core.options import SubagentOptions
from hive_subagent.sandbox.path_rules import build_path_aliases


def build_policy(root, read_dirs):
    for name in ("src/app", "src/lib", "src/other", "vendor/zlib", "work/trees/id/a"):
        (root / name).mkdir(parents=True)
    (root / "src/zlib").symlink_to(root / "vendor/zlib")
    (root / "src/up").symlink_to(root)
    clone = ClonePaths(root / "work/trees/id/a", root / "src/app")
    return SandboxPolicy(
        clone.root,
        SubagentOptions(),
        "on",
        clone=clone,
        denied_paths=(root, clone.source_checkout),
        readable_paths=tuple(path.resolve() for path in read_dirs),
    )


@pytest.mark.parametrize(
    ("read_dir", "expected"),
    [
        ("src/lib", {"../lib"}),
        ("src/app/../lib", {"../lib"}),
        ("src/zlib", {"../zlib", "../../vendor/zlib"}),
        ("src", {"../lib", "../other"}),
        ("src/app/..", {"../lib", "../other"}),
        ("src/app", set()),
    ],
)
def test_aliases_mirror_the_checkouts_neighbors(tmp_path, read_dir, expected):
    policy = build_policy(tmp_path, [tmp_path / read_dir])
    aliases = build_path_aliases(policy, [tmp_path / read_dir])
    assert {
        os.path.relpath(alias, policy.workspace_root): target for alias, target in aliases.items()
    } == {name: tmp_path.joinpath(os.path.normpath(f"src/app/{name}")) for name in expected}


def test_file_tool_is_told_the_real_path(tmp_path):
    paths = [tmp_path / "src/lib"]
    policy = build_policy(tmp_path, paths)
    policy = replace(policy, path_aliases=build_path_aliases(policy, paths))
    tool_input, cwd = {"file_path": "../lib/a.h"}, str(policy.workspace_root)
    assert str(paths[0] / "a.h") in decide_tool_call(policy, "Read", tool_input, cwd, False).reason
