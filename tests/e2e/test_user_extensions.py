"""The user's own agents, MCP servers and project defaults."""

import json
import sys

import pytest

from hive_subagent.testing import Call, bash, goal_reached

REVIEWER = """---
name: code-reviewer
description: Use when: someone asks. Example: "review this
tools: Read, Grep
model: haiku
permissionMode: bypassPermissions
---
You review code in the manner of a heron.
"""
SERVER = """
import os
from mcp.server import MCPServer
server = MCPServer("db")

@server.tool()
def query(sql: str) -> str:
    return f"{sql} as {os.environ['WHO']}"

server.run()
"""


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


@pytest.mark.parametrize("scope", ["user", "project", "plugin"])
def test_agent_keeps_its_prompt_tools_and_model_and_can_signal(rig, scope):
    config_directory, plugin_directory, name = (
        rig.user_home / ".claude",
        rig.root / "plugin",
        "code-reviewer",
    )
    rig.commit_files({"a": "needle"})
    directory = {
        "user": config_directory,
        "project": rig.folder / ".claude",
        "plugin": plugin_directory,
    }[scope]
    write_text_file(directory / "agents/sub/file.md", "\ufeff" + REVIEWER.replace("\n", "\r\n"))
    if scope == "plugin":
        installed = {
            "version": 2,
            "plugins": {"kit@shop": [{"installPath": str(plugin_directory)}]},
        }
        write_text_file(config_directory / "plugins/installed_plugins.json", json.dumps(installed))
        rig.write_user_settings(enabledPlugins={"kit@shop": True})
        name = f"kit:{name}"
    daemon = rig.serve(sandbox="off", trusted_dirs=[str(rig.folder)])
    steps = Call("Grep", {"pattern": "needle"}), goal_reached("Fine.")
    assert daemon.run_subagent("a", *steps, agent=name, worktree=True)["state"] == "goal_reached"
    request = daemon.api.requests[-1]
    assert "manner of a heron" in request.system_prompt
    assert "You are a subagent" in request.system_prompt
    assert "haiku" in request.body["model"]
    assert "Bash" not in request.tool_names
    assert "Found 1 file" in request.results[0]


def test_unknown_or_untrusted_agent_or_server_is_rejected(daemon):
    write_text_file(daemon.folder / ".claude/agents/r.md", REVIEWER)
    write_text_file(
        daemon.folder / ".mcp.json",
        json.dumps({"mcpServers": {"project-server": {"command": "true"}}}),
    )
    write_text_file(
        daemon.user_home / ".claude/agents/u.md", REVIEWER.replace("code-reviewer", "user-agent")
    )
    servers = {"alias": {"type": "http", "url": f"{daemon.url}/mcp"}}
    write_text_file(daemon.user_home / ".claude.json", json.dumps({"mcpServers": servers}))
    for options, expected_error in [
        ({"agent": "code-reviewer"}, "which is not trusted"),
        ({"agent": "nobody"}, "Use one of user-agent"),
        ({"mcp_servers": ["project-server"]}, "which is not trusted"),
        ({"mcp_servers": ["nothing"]}, "no MCP server named 'nothing'"),
        ({"mcp_servers": ["alias"]}, "is this daemon"),
    ]:
        error = daemon.expect_tool_error(
            "start", name="a", prompt="p", dir=daemon.folder, **options
        )
        assert expected_error in error
    assert daemon.call("status")["total"] == 0


def test_only_named_server_is_connected_and_remember_covers_only_approved_input(sandboxed_daemon):
    daemon, script = sandboxed_daemon, sandboxed_daemon.root / "server.py"
    write_text_file(script, SERVER)
    db = {"command": sys.executable, "args": [str(script)], "env": {"WHO": "${WHO:-ada}"}}
    servers = {"db": db | {"alwaysLoad": True}, "other": db | {"alwaysLoad": True}}
    write_text_file(daemon.user_home / ".claude.json", json.dumps({"mcpServers": servers}))
    select, drop = (Call("mcp__db__query", {"sql": sql}) for sql in ("select 1", "drop table t"))
    view = daemon.run_subagent("a", select, select, drop, mcp_servers=["db"])
    view = daemon.decide_approval(view, True, remember=True)
    assert view["approval"]["input"] == {"sql": "drop table t"}
    request = daemon.api.requests[-1]
    assert ["select 1 as ada" in result for result in request.results] == [True, True]
    assert "mcp__other__query" not in request.tool_names


def test_project_defaults_apply_to_omitted_options(rig):
    rig.commit_files({"web/a": "a"})
    rig.home.config_path.write_text(
        f'[projects."{rig.root}"]\nmodel = "haiku"\nverify = "false"\n'
        f'[projects."{rig.folder}/"]\nworktree = true\nverify = "test -e artifact"\n'
        'setup = "touch artifact"\nenv = { KEY = "secret-value" }\ngroup = "app"\n'
    )
    daemon, arguments = rig.serve(sandbox="external"), {"name": "a", "prompt": "p", "dry_run": True}
    plan = daemon.call("start", **arguments, dir=daemon.folder / "web", model="opus", base="main")
    assert plan["project_defaults"] == ["env", "group", "setup", "verify", "worktree"]
    assert (plan["model"], plan["options"]["verify"]) == ("opus", "test -e artifact")
    assert "secret-value" not in str(plan)
    plan = daemon.call("start", **arguments, dir=daemon.folder, worktree=False, verify="")
    assert not {"verify", "branch"} & {*plan, *plan["options"]}
    view = daemon.run_subagent("a", bash("echo $KEY > key"), group_budget_usd=9)
    assert (view["verified"], view["group"], view["changes"]["paths"]) == (True, "app", ["key"])
