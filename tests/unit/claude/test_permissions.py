"""Permission decisions for tool calls, and the settings and flags built from a policy."""

from dataclasses import replace
from pathlib import Path

import pytest

from hive_subagent.claude import permissions
from hive_subagent.claude.sandbox_policy import ClonePaths, SandboxPolicy
from hive_subagent.claude.user_settings import UserSettings
from hive_subagent.core.options import SubagentOptions

DEFAULT_POLICY = SandboxPolicy(
    Path("/w/a/sub"),
    SubagentOptions(),
    "on",
    writable_paths=(Path("/caches/a"),),
    private_paths=(Path("/hidden/private"),),
    readable_paths=(Path("/docs"), Path("/home/tools")),
    denied_paths=(Path("/home"), Path("/checkout"), Path("/w")),
    always_denied_paths=(Path("/hidden"), Path("/caches")),
    read_only_paths=(Path("/w/a/.git/config"),),
    clone=ClonePaths(Path("/w/a"), Path("/checkout")),
)
DOCKER_EXCLUDED = replace(
    DEFAULT_POLICY, user_settings=UserSettings(excluded_commands=("docker:*",))
)
APPROVAL_REQUIRED = replace(
    DEFAULT_POLICY, requires_approval=True, user_settings=UserSettings(allows_commands=True)
)


def with_options(base=DEFAULT_POLICY, **options):
    return replace(base, options=SubagentOptions(**options))


@pytest.mark.parametrize(
    ("policy", "tool", "target", "expected"),
    [
        (DEFAULT_POLICY, "Write", "new", None),
        (DEFAULT_POLICY, "Write", "../in-root", None),
        (DEFAULT_POLICY, "Write", "../../b/new", "ask"),
        (DEFAULT_POLICY, "Write", "/w/a-other/file", "ask"),
        (DEFAULT_POLICY, "Write", "/caches/a/file", None),
        (DEFAULT_POLICY, "Write", "/w/a/.git/config", "deny"),
        (DEFAULT_POLICY, "Write", "/checkout/file", "deny"),
        (DEFAULT_POLICY, "Write", "/docs/file", "ask"),
        (DEFAULT_POLICY, "Write", "/hidden/private/file", "deny"),
        (DEFAULT_POLICY, "Read", "/hidden/private/file", "allow"),
        (DEFAULT_POLICY, "Read", "/docs/file", "allow"),
        (DEFAULT_POLICY, "Read", "/checkout/untracked", "deny"),
        (DEFAULT_POLICY, "Read", "/w/b/file", "deny"),
        (DEFAULT_POLICY, "Read", "/home/.netrc", "deny"),
        (DEFAULT_POLICY, "Read", "/home/tools/lib/a.py", "allow"),
        (DEFAULT_POLICY, "Grep", "/home", "deny"),
        (DEFAULT_POLICY, "Grep", "/home/tools", "allow"),
        (DEFAULT_POLICY, "Grep", "/w/a", None),
        (DEFAULT_POLICY, "Read", "/docs/../hidden/token", "deny"),
        (DEFAULT_POLICY, "Read", " /hidden/token\0", "deny"),
        (DEFAULT_POLICY, "Read", "/caches/b/file", "deny"),
        (DEFAULT_POLICY, "Read", "/proc/self/environ", "deny"),
        (DEFAULT_POLICY, "Grep", "/", "deny"),
        (APPROVAL_REQUIRED, "Write", "new", "ask"),
        (with_options(allowed_tools=["Edit(//data/**)"]), "Write", "/data/x", None),
        (with_options(allowed_tools=["Read(//data/**)"]), "Write", "/data/x", "ask"),
        (with_options(allowed_tools=["Write"]), "Write", "/data/x", "ask"),
        (with_options(permission_mode="bypassPermissions"), "Write", "/data/x", None),
        (with_options(permission_mode="bypassPermissions"), "Read", "/hidden/token", "deny"),
    ],
)
def test_file_tool_decision_depends_on_path(policy, tool, target, expected):
    decision = permissions.decide_tool_call(
        policy, tool, {"file_path": target}, "/w/a/sub", is_nested=False
    )
    assert (decision and decision.behavior) == expected


def test_denied_paths_are_case_insensitive_on_macos(monkeypatch):
    monkeypatch.setattr("hive_subagent.claude.sandbox_policy._IGNORES_CASE", True)
    for path in ("/HIDDEN/token", "/Home/.netrc"):
        decision = permissions.decide_tool_call(
            DEFAULT_POLICY, "Read", {"file_path": path}, "/w/a", False
        )
        assert decision.behavior == "deny"


@pytest.mark.parametrize(
    ("policy", "request_fields", "expected"),
    [
        (DEFAULT_POLICY, {"decision_reason_type": "subcommandResults"}, True),
        (DEFAULT_POLICY, {"decision_reason_type": "safetyCheck"}, True),
        (DEFAULT_POLICY, {"decision_reason_type": "rule"}, False),
        (DEFAULT_POLICY, {"decision_reason_type": "hook"}, False),
        (DEFAULT_POLICY, {"matched_ask_rule": {}}, False),
        (DEFAULT_POLICY, {"input": {"command": "ls", "allowed_domains": ["example.org"]}}, False),
        (
            DEFAULT_POLICY,
            {"tool_name": "Monitor", "input": {"ws": {"url": "ws://example.org"}}},
            False,
        ),
        (with_options(disallowed_tools=["Bash(git push:*)"]), {}, False),
        (with_options(disallowed_tools=["Bash(git tag:*)"]), {}, True),
        (with_options(permission_mode="plan"), {}, False),
        (replace(DEFAULT_POLICY, sandbox="off"), {}, False),
    ],
)
def test_only_inconclusive_sandboxed_commands_are_auto_approved(policy, request_fields, expected):
    request = {"tool_name": "Bash", "input": {"command": "$(echo git) pu'sh'"}, **request_fields}
    assert permissions.can_auto_approve(policy, request) == expected


def test_grant_key_covers_only_the_approved_input():
    approved_key = permissions.build_grant_key("mcp__db__query", {"sql": "select 1", "db": "a"})
    assert approved_key == permissions.build_grant_key(
        "mcp__db__query", {"db": "a", "sql": "select 1"}
    )
    assert approved_key != permissions.build_grant_key(
        "mcp__db__query", {"sql": "drop table t", "db": "a"}
    )


def test_symlink_is_checked_by_its_target(tmp_path):
    (tmp_path / "link").symlink_to("/hidden/token")
    policy = replace(DEFAULT_POLICY, work_directory=tmp_path, clone=None)
    decision = permissions.decide_tool_call(
        policy, "Read", {"file_path": "link"}, str(tmp_path), False
    )
    assert decision.behavior == "deny"


@pytest.mark.parametrize(
    ("policy", "tool", "tool_input", "is_nested", "expected"),
    [
        (DEFAULT_POLICY, "Bash", {"command": "docker ps"}, False, None),
        (
            DEFAULT_POLICY,
            "Bash",
            {"command": "ls", "dangerouslyDisableSandbox": True},
            False,
            "ask",
        ),
        (with_options(read_only=True), "Bash", {"dangerouslyDisableSandbox": True}, False, "deny"),
        (DOCKER_EXCLUDED, "Bash", {"command": "true && 'dock'er ps"}, False, "ask"),
        (DOCKER_EXCLUDED, "Monitor", {"command": "docker logs"}, False, "ask"),
        (DOCKER_EXCLUDED, "Bash", {"command": "cat my-docker"}, False, None),
        (APPROVAL_REQUIRED, "Bash", {"command": "ls"}, False, "ask"),
        (DEFAULT_POLICY, "Agent", {}, False, None),
        (DEFAULT_POLICY, "Agent", {"isolation": "worktree"}, False, "deny"),
        (DEFAULT_POLICY, "mcp__hive__goal_reached", {}, False, "allow"),
        (DEFAULT_POLICY, "mcp__hive__goal_reached", {}, True, "deny"),
    ],
)
def test_command_agent_and_signal_tool_decisions(policy, tool, tool_input, is_nested, expected):
    decision = permissions.decide_tool_call(policy, tool, tool_input, "/w/a/sub", is_nested)
    assert (decision and decision.behavior) == expected


@pytest.mark.parametrize(
    ("policy", "mode", "writable", "read_only"),
    [
        (DEFAULT_POLICY, "acceptEdits", ["/caches/a", "/w/a"], ["/w/a/.git/config"]),
        (with_options(read_only=True), "acceptEdits", ["/caches/a", "/w/a"], ["/w/a/.git/config"]),
        (
            with_options(replace(DEFAULT_POLICY, clone=None, read_only_paths=()), read_only=True),
            "acceptEdits",
            ["/caches/a"],
            ["/w/a/sub"],
        ),
        (
            with_options(permission_mode="manual"),
            "default",
            ["/caches/a", "/w/a"],
            ["/w/a/.git/config"],
        ),
    ],
)
def test_sandbox_settings_follow_policy(policy, mode, writable, read_only):
    sandbox = policy.build_settings()["sandbox"]
    assert sandbox["enabled"] is sandbox["failIfUnavailable"] is True
    filesystem = sandbox["filesystem"]
    assert policy.permission_mode == mode
    assert (filesystem["allowWrite"], filesystem["denyWrite"]) == (writable, read_only)
    assert filesystem["denyRead"] == ["/caches", "/checkout", "/hidden", "/home", "/w"]


@pytest.mark.parametrize(
    ("policy", "flag", "is_present"),
    [
        (DEFAULT_POLICY, "--setting-sources=user", True),
        (replace(DEFAULT_POLICY, trusted=True), "--setting-sources=user,project,local", True),
        (DEFAULT_POLICY, "--allowedTools=Bash", False),
        (replace(DEFAULT_POLICY, sandbox="external"), "--allowedTools=Bash", True),
        (replace(APPROVAL_REQUIRED, sandbox="external"), "--allowedTools=Bash", False),
        (with_options(read_only=True), "--disallowedTools=Write", True),
        (
            with_options(replace(DEFAULT_POLICY, sandbox="off"), read_only=True),
            "--permission-mode=default",
            True,
        ),
    ],
)
def test_flags_follow_policy(policy, flag, is_present):
    flags = [*policy.build_settings_flags(Path("/s")), *policy.build_tool_flags()]
    assert (flag in flags) == is_present


def test_read_grant_does_not_allow_writing():
    tool_input = {"file_path": "/etc/hosts"}
    assert (
        permissions.build_grant_key("Read", tool_input)
        != permissions.build_grant_key("Write", tool_input)
        == permissions.build_grant_key("Edit", tool_input)
    )
