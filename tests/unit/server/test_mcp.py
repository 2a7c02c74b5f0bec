"""/mcp and /signal/mcp, tested through their clients."""

import json
import re

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.server.operations import INSTRUCTIONS
from hive_subagent.testing import Say, Stall, bash, goal_reached, wait_until
from tests.support import require_program
from tests.unit.server.support import build_rpc_request, build_tool_call

TOOLS = {"start", "continue", "status", "wait", "interrupt", "approve", "log", "merge", "remove"}


def list_signal_paths(daemon):
    return re.findall(r"/signal/mcp/[\w-]{32}", (daemon.root / "stdin").read_text())


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_official_client_starts_subagent_and_receives_progress(daemon, mode):
    daemon.add_script("a", stall := Stall(Say("Done.")))

    async def on_progress(*_):
        stall.release()

    headers = {"authorization": f"Bearer {daemon.home.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{daemon.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")
        assert {tool.name for tool in (await client.list_tools()).tools} == TOOLS
        await client.call_tool("start", {"name": "a", "prompt": "<a>", "dir": str(daemon.folder)})
        wait_result = await client.call_tool(
            "wait", {"names": ["a"]}, progress_callback=on_progress
        )
        assert wait_result.structured_content["settled"][0]["result"] == "Done."
        assert json.loads(wait_result.content[0].text) == wait_result.structured_content
        not_found_result = await client.call_tool("status", {"name": "b"})
        assert not_found_result.is_error
        assert not_found_result.content[0].text.startswith("not_found:")


@pytest.mark.parametrize("accept", ["*/*", "application/json, text/event-stream"])
def test_curl_gets_plain_json_without_handshake(daemon, accept):
    arguments = {"name": "a", "prompt": "hi", "dir": str(daemon.folder), "wait_s": 60}
    body = json.dumps(build_rpc_request("tools/call", name="start", arguments=arguments))
    headers = ["-H", f"Authorization: Bearer {daemon.home.token}", "-H", f"Accept: {accept}"]
    result = daemon.run_command(
        [require_program("curl"), "-s", *headers, "-d", body, f"{daemon.url}/mcp"]
    )
    assert json.loads(result.stdout)["result"]["structuredContent"]["state"] == "done"


def test_tool_definitions_fit_size_limit(daemon):
    response = daemon.send_request("POST", "/mcp", json=build_rpc_request("tools/list"))
    tools = response.json()["result"]["tools"]
    assert len(INSTRUCTIONS) + len(json.dumps(tools, separators=(",", ":"))) <= 9_000


def test_invalid_input_reports_cause_and_has_no_effect(daemon):
    (daemon.root / "file").touch()
    cases = [
        ({"name": "Bad Name"}, "invalid: name: 'Bad Name' is invalid; expected 1 to 64"),
        ({"name": "a\n"}, "invalid: name:"),
        ({"name": "x" * 65}, "invalid: name:"),
        ({"prompt": " \n"}, "invalid: prompt: is blank"),
        ({"prompt": "é" * 600_000}, "invalid: prompt: is over 1048576 bytes"),
        ({"prompt": None}, "invalid: prompt is required"),
        ({"dir": "project"}, "invalid: dir: 'project' is relative"),
        ({"dir": "/no/such"}, "not_found: dir /no/such does not exist"),
        ({"dir": "~nobody-here/" + "x" * 300}, "not_found: dir"),
        ({"dir": daemon.root / "file"}, "invalid: dir"),
        ({"dir": daemon.home.path}, "invalid: dir"),
        ({"read_dirs": ["/no/such"]}, "not_found: read_dirs"),
        ({"max_turn": 3}, "invalid: unknown argument 'max_turn'; use max_turns."),
        ({"max_turns": 0}, "invalid: max_turns:"),
        ({"effort": "huge"}, "invalid: effort:"),
        ({"model": "a\0"}, "invalid: model: contains a NUL"),
        ({"env": {"A=B": "s3cret"}}, "invalid: env.A=B:"),
        ({"env": {"A": ["s3cret"]}}, "invalid: env.A:"),
        ({"base": "main"}, "invalid: base is where a worktree starts"),
        ({"allowed_domains": ["https://example.org"]}, "invalid: allowed_domains.0:"),
        ({"output_schema": {"type": "nope"}}, "invalid: output_schema: is not a JSON Schema"),
        ({"output_schema": {"$ref": daemon.api.url}}, "invalid: output_schema: $ref"),
    ]
    for overrides, expected_prefix in cases:
        message = daemon.expect_tool_error(
            "start", **{"name": "a", "prompt": "p", "dir": daemon.folder, **overrides}
        )
        assert message.startswith(expected_prefix), message
        assert len(message) < 500
        assert "s3cret" not in message
    for tool in ("status", "log", "interrupt", "remove"):
        assert daemon.expect_tool_error(tool, name="a").startswith(
            "not_found: no subagent is named 'a'"
        )
    assert daemon.expect_tool_error("wait", names=["a"]).startswith("not_found:")
    assert daemon.expect_tool_error("wait", names=[]).startswith("invalid:")
    unknown_tool_reply = daemon.send_request(
        "POST", "/mcp", json=build_tool_call("goal_reached", summary="s")
    ).json()
    assert unknown_tool_reply["error"]["code"] == -32602
    assert unknown_tool_reply["error"]["message"].startswith(
        "not_found: there is no such tool. Use start, "
    )
    for body in (b"{nope", b"[]", b"\xff", b" " * (9 << 20)):
        response = daemon.send_request("POST", "/mcp", content=body)
        assert (response.status_code, response.json()["error"]["message"][:8]) == (400, "invalid:")
    assert daemon.call("status") == {
        "subagents": [],
        "total": 0,
        "cost_usd": 0,
        "detail": "summary",
    }
    assert not daemon.list_subagent_processes()


def test_name_conflicts_until_subagent_is_removed(daemon):
    daemon.start_subagent("a", stall := Stall())
    daemon.run_subagent("a-2")
    message = daemon.expect_tool_error("start", name="a", prompt="p", dir=daemon.folder)
    assert message.startswith("conflict:")
    assert all(part in message for part in (str(daemon.folder), "running", "'a-3'"))
    assert daemon.expect_tool_error("remove", name="a").startswith("conflict:")
    stall.release()
    first_view = daemon.wait_until_settled("a")
    daemon.call("remove", name="a")
    assert len(daemon.list_claude_processes()) == 1
    assert daemon.expect_tool_error("continue", name="a", prompt="p").startswith("not_found:")
    assert daemon.run_subagent("a")["session_id"] != first_view["session_id"]
    assert [entry["kind"] for entry in daemon.read_log("a")].count("prompt") == 1


def test_each_run_has_unique_token_that_is_not_leaked(rig):
    wrapper = rig.root / "claude-wrapper"
    wrapper.write_text(
        f'#!/bin/bash\nexec {get_bundled_claude_path()} "$@" < <(tee {rig.root}/stdin)'
    )
    wrapper.chmod(0o755)
    daemon = rig.serve(sandbox="off", claude=wrapper)
    daemon.run_subagent("a", goal_reached("s"))
    daemon.add_script("more", stall := Stall())
    daemon.call("continue", name="a", prompt="<more>")
    wait_until(lambda: len(list_signal_paths(daemon)) == 2)
    old_path, new_path = list_signal_paths(daemon)
    list_request = build_rpc_request("tools/list")
    tools = daemon.http.post(daemon.url + new_path, json=list_request).json()["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["goal_reached", "need_help"]
    for path in (old_path, "/signal/mcp/made-up"):
        assert daemon.http.post(daemon.url + path, json=list_request).status_code == 404
    assert stall.reached.wait(30)
    claude_process = daemon.list_claude_processes()[0]
    observable_data = [
        claude_process.cmdline(),
        claude_process.environ(),
        daemon.api.requests,
        daemon.read_log("a"),
        daemon.get_status("a", detail="full"),
        daemon.home.log_path.read_text(),
        daemon.stderr_path.read_text(),
    ]
    for secret in (old_path.rpartition("/")[2], new_path.rpartition("/")[2], daemon.home.token):
        assert secret not in str(observable_data)


def test_disconnect_during_wait_does_not_affect_run(daemon):
    daemon.start_subagent("a", stall := Stall(Say("Done.")))
    call = build_rpc_request("tools/call", name="wait", arguments={"names": ["a"]})
    with pytest.raises(httpx2.ReadTimeout):
        daemon.send_request("POST", "/mcp", json=call, timeout=httpx2.Timeout(30, read=0.2))
    stall.release()
    assert daemon.wait_until_settled("a")["result"] == "Done."


def test_second_writer_in_directory_gets_note(daemon):
    daemon.start_subagent("first", Stall(bash("true")))
    assert "first" in daemon.run_subagent("second")["notes"][0]
