"""The default timeout of a blocking call depends on the client."""

import json

import anyio
import pytest
from mcp.types.version import MODERN_PROTOCOL_VERSIONS, SUPPORTED_PROTOCOL_VERSIONS

from hive_subagent.api import requests
from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.core.field_types import Seconds
from hive_subagent.core.options import RunOptions
from hive_subagent.core.validation import Request
from hive_subagent.server.client_timeouts import SHORT_TIMEOUT_S, get_short_timeout_defaults
from hive_subagent.testing import Call
from tests.unit.server.support import build_rpc_request, serve_on_port

pytestmark = pytest.mark.anyio
LONG_WAIT_S = requests.Wait.model_fields["timeout_s"].default
STREAM_ACCEPT_HEADER = {"accept": "application/json, text/event-stream"}


async def send_mcp_request(client, caller, version, method, **params):
    """Send one MCP request, with the client name `caller` where protocol `version` puts it."""
    headers = dict(STREAM_ACCEPT_HEADER)
    if version >= "2025-06-18":
        headers["mcp-protocol-version"] = version
    if version in MODERN_PROTOCOL_VERSIONS:
        headers |= {"mcp-method": method, "mcp-name": params.get("name", "")}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": caller, "version": "1"},
        }
    else:
        headers["user-agent"] = f"{caller}/1"
    response = await client.post("/mcp", headers=headers, json=build_rpc_request(method, **params))
    return json.loads(response.text.rpartition("data: ")[2])


@pytest.mark.parametrize("version", SUPPORTED_PROTOCOL_VERSIONS)
@pytest.mark.parametrize(("caller", "default_s"), [("other", 50), ("claude-code", LONG_WAIT_S)])
async def test_default_timeout_depends_on_client(client, recorder, version, caller, default_s):
    for timeout_argument in ({}, {"timeout_s": None}, {"timeout_s": 0}, {"timeout_s": 900}):
        arguments = {"names": ["a"], **timeout_argument}
        await send_mcp_request(
            client, caller, version, "tools/call", name="wait", arguments=arguments
        )
    assert [wait.timeout_s for wait in recorder.requests] == [default_s, default_s, 0, 900]
    tools = (await send_mcp_request(client, caller, version, "tools/list"))["result"]["tools"]
    (wait,) = (tool for tool in tools if tool["name"] == "wait")
    assert wait["inputSchema"]["properties"]["timeout_s"]["default"] == default_s


@pytest.mark.parametrize("version", SUPPORTED_PROTOCOL_VERSIONS)
async def test_unknown_tool_is_protocol_error(client, version):
    for arguments in ({}, {"wait_s": 1}):
        response = await send_mcp_request(
            client, "other", version, "tools/call", name="nope", arguments=arguments
        )
        assert response["error"]["code"] == -32602


async def test_script_client_gets_long_default_timeout(client, recorder):
    await client.post(
        "/mcp", json=build_rpc_request("tools/call", name="wait", arguments={"names": ["a"]})
    )
    await client.post("/api/wait", headers=STREAM_ACCEPT_HEADER, json={"names": ["a"]})
    assert [wait.timeout_s for wait in recorder.requests] == [LONG_WAIT_S] * 2


@pytest.mark.parametrize("negotiation", ["auto", "legacy"])
async def test_real_claude_gets_long_default_timeout(rig, recorder, negotiation):
    rig.add_script("parent", Call("mcp__hive__wait", {"names": ["a"]}))
    rig.env["MCP_PROTOCOL_NEGOTIATION"] = negotiation
    async with serve_on_port(recorder) as url:
        server = {"type": "http", "url": f"{url}/mcp", "headers": {"authorization": "Bearer write"}}
        config = json.dumps({"mcpServers": {"hive": {**server, "alwaysLoad": True}}})
        argv = [
            get_bundled_claude_path(),
            "-p",
            "<parent>",
            "--allowedTools=mcp__hive",
            f"--mcp-config={config}",
        ]
        await anyio.to_thread.run_sync(rig.run_command, argv)
    assert [wait.timeout_s for wait in recorder.requests] == [LONG_WAIT_S]


def test_only_long_call_timeouts_are_shortened():
    class LongWaitRequest(RunOptions):
        wait_s: Seconds = 600

    class UnboundedWaitRequest(Request):
        wait_s: Seconds | None = None

    for request_type in (LongWaitRequest, UnboundedWaitRequest):
        assert get_short_timeout_defaults(request_type) == {"wait_s": SHORT_TIMEOUT_S}
    for request_type in (requests.Start, requests.Continue, requests.Status):
        assert get_short_timeout_defaults(request_type) == {}
