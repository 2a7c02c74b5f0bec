"""Nothing runs unless the permission check and the sandbox are confirmed to be active."""

import json
import shlex
from pathlib import Path

import pytest

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.testing import Call, bash, goal_reached
from tests.support import require_program, skip_without_sandbox

pytestmark = pytest.mark.usefixtures("launch_mode")


def write_wrapper_script(rig, line, name="claude"):
    path = rig.root / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def serve_with_managed_settings(rig, **settings):
    """Start a daemon whose `claude` has managed `settings` in an /etc that only it can read."""
    skip_without_sandbox()
    (rig.root / "policy").mkdir()
    (rig.root / "policy/managed-settings.json").write_text(json.dumps(settings))
    etc_paths = (path for path in Path("/etc").iterdir() if path.name != "claude-code")
    argv = [require_program("bwrap"), "--dev-bind", "/", "/", "--die-with-parent"]
    argv += ("--tmpfs", "/etc")
    argv += (argument for path in etc_paths for argument in ("--ro-bind-try", path, path))
    argv += ("--ro-bind", rig.root / "policy", "/etc/claude-code", get_bundled_claude_path())
    return rig.serve(claude=write_wrapper_script(rig, f'exec {shlex.join(map(str, argv))} "$@"'))


def build_token_read(daemon):
    return Call("Read", {"file_path": str(daemon.home.path / "token")})


@pytest.mark.parametrize("source", ["daemon", "settings", "parent"])
def test_simple_mode_variable_does_not_disable_permission_check(rig, source):
    simple_env = {"CLAUDE_CODE_SIMPLE": "1"}
    rig.env |= simple_env if source == "daemon" else {}
    settings = {"env": simple_env} if source == "settings" else {}
    rig.write_user_settings(permissions={"allow": ["Read"]}, disableAllHooks=True, **settings)
    daemon = rig.serve(sandbox="off")
    (result,) = daemon.collect_tool_results(
        build_token_read(daemon), env=simple_env if source == "parent" else {}
    )
    assert result.endswith("Access to that path is denied.")


def test_claude_in_bare_mode_receives_no_prompt(rig):
    daemon = rig.serve(
        sandbox="off",
        claude=write_wrapper_script(rig, f'exec {get_bundled_claude_path()} --bare "$@"'),
    )
    view = daemon.run_subagent("a")
    assert (view["cause"], daemon.api.requests) == ("launch", [])
    assert "bare mode" in view["summary"]


def test_old_claude_falls_back_to_bundled_one_or_is_rejected(rig):
    old_claude = write_wrapper_script(rig, "echo '2.1.331 (Claude Code)'")
    del rig.env["HIVE_SUBAGENT_CLAUDE"]
    rig.env["PATH"] = f"{old_claude.parent}:{rig.env['PATH']}"
    arguments = {"name": "a", "prompt": "p", "dir": rig.folder, "dry_run": True}
    assert rig.serve().call("start", **arguments)["claude"] == str(get_bundled_claude_path())
    rig.stop_daemon()
    assert "2.1.331, and sandboxing" in rig.serve(claude=old_claude).expect_tool_error(
        "start", **arguments
    )


@pytest.mark.parametrize("setup", [True, False])
def test_nothing_runs_if_managed_settings_disable_the_sandbox(rig, setup):
    daemon, escape_command = (
        serve_with_managed_settings(rig, sandbox={"enabled": False}),
        f"touch {rig.root}/ran",
    )
    view = daemon.run_subagent(
        "a", bash(escape_command), **({"setup": escape_command} if setup else {})
    )
    assert (view["state"], daemon.api.requests) == ("failed", [])
    assert "managed settings" in view["summary"]
    assert not (daemon.root / "ran").exists()


@pytest.mark.parametrize(
    ("managed_settings", "expected_error"),
    [
        ({"allowManagedPermissionRulesOnly": True}, None),
        ({"allowManagedHooksOnly": True}, None),
        ({"sandbox": {"filesystem": {"allowManagedReadPathsOnly": True}}}, "ReadPathsOnly"),
        ({"allowedMcpServers": []}, "allowedMcpServers"),
        ({"allowedMcpServers": [{"serverUrl": "http://127.0.0.1:*/signal/mcp/*"}]}, None),
    ],
)
def test_run_under_managed_settings_succeeds_or_names_the_setting(
    rig, managed_settings, expected_error
):
    daemon = serve_with_managed_settings(rig, **managed_settings)
    view = daemon.run_subagent(
        "a", bash("touch a"), build_token_read(daemon), goal_reached("s"), verify="test -e a"
    )
    assert view["state"] == ("failed" if expected_error else "goal_reached")
    assert (expected_error or "verify passed") in view["summary"]
    assert daemon.home.token not in str([request.body for request in daemon.api.requests])


def test_signal_tools_work_with_user_proxy_and_default_agent(rig):
    # The scripted API acts as the proxy. A signal sent through it would get a 404.
    rig.write_user_settings(
        env={"HTTP_PROXY": rig.api.url, "NO_PROXY": "example.org"}, agent="narrow"
    )
    (rig.user_home / ".claude/agents").mkdir()
    agent = "---\nname: narrow\ndescription: d\ntools: Read\n---\nRead only."
    (rig.user_home / ".claude/agents/narrow.md").write_text(agent)
    assert rig.serve(sandbox="off").run_subagent("a", goal_reached("s"))["state"] == "goal_reached"


@pytest.mark.parametrize(
    ("trusted_directory", "directory", "is_trusted"),
    [
        ("code", "code/notes", True),
        ("code", "code/cloned", False),
        ("code", "code/cloned/sub", False),
        ("code/cloned", "code/cloned/sub", True),
        ("code/cloned", "linked", True),
        ("code/cloned", "forged", False),
    ],
)
def test_trust_is_not_inherited_across_a_repository_root(
    rig, trusted_directory, directory, is_trusted
):
    rig.run_shell(
        "mkdir -p code/notes code/cloned/sub forged; cd code/cloned; git init -q;"
        " git -c user.name=a -c user.email=a@b commit -qm a --allow-empty;"
        " git worktree add -q ../../linked; cp ../../linked/.git ../../forged"
    )
    state = {"projects": {str(rig.folder / trusted_directory): {"hasTrustDialogAccepted": True}}}
    (rig.user_home / ".claude.json").write_text(json.dumps(state))
    plan = rig.serve().call("start", name="a", prompt="p", dir=rig.folder / directory, dry_run=True)
    assert plan["trusted"] == is_trusted


@pytest.mark.parametrize("worktree", [False, True])
def test_untrusted_project_restrictions_apply_and_skipped_settings_are_noted(
    sandboxed_daemon, worktree
):
    daemon = sandboxed_daemon
    rules = {"deny": ["Read(./keys/**)", "Bash(touch:*)", 7, "(("], "ask": ["Bash(mkdir:*)"]}
    settings = {"permissions": {**rules, "allow": ["WebSearch"]}}
    daemon.commit_files({".claude/settings.json": json.dumps(settings), "keys/a": "secret-value"})
    steps = Call("Read", {"file_path": "keys/a"}), bash("grep -r secret ."), bash("touch b")
    view = daemon.run_subagent("a", *steps, bash("X=1 mkdir c | cat"), worktree=worktree)
    assert view["approval"]["input"]["command"] == "X=1 mkdir c | cat"
    assert "settings in .claude are left out" in view["notes"][0]
    assert "secret-value" not in daemon.api.requests[-1].text
    assert not Path(view["dir"], "b").exists()


def test_only_known_tools_are_offered(sandboxed_daemon):
    (result,) = sandboxed_daemon.collect_tool_results(
        Call("Workflow", {"script": "", "isolation": "worktree"})
    )
    assert "No such tool" in result
    offered = set(sandboxed_daemon.api.requests[0].tool_names)
    assert {"Bash", "Edit", "mcp__hive__goal_reached"} <= offered
    assert not offered & {"Workflow", "ReportFindings", "ListAgents", "ScheduleWakeup"}


def test_setup_and_verify_need_approval_if_sandbox_is_unavailable(rig):
    broken_bwrap = write_wrapper_script(
        rig, "echo 'No permissions to create new namespace' >&2; exit 1", "bwrap"
    )
    rig.env["PATH"] = f"{broken_bwrap.parent}:{rig.env['PATH']}"
    daemon = rig.serve()
    view = daemon.run_subagent("a", setup="touch set-up", verify="touch verified")
    assert view["approval"]["input"] == {"command": "touch set-up"}
    assert not (daemon.folder / "set-up").exists()
    view = daemon.decide_approval(view, True)
    assert view["approval"]["input"] == {"command": "touch verified"}
    view = daemon.decide_approval(view, False)
    assert (view["state"], view["cause"]) == ("failed", "verify")
    assert [path.name for path in daemon.folder.iterdir()] == ["set-up"]
    view = daemon.continue_subagent("a", "again")
    assert daemon.decide_approval(view, True, remember=True)["verified"]
    assert daemon.continue_subagent("a", "once more")["verified"]
