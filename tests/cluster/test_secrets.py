"""Ray requires its token, and neither the token nor the daemon's secrets reach a subagent."""

import re
from pathlib import Path

import httpx2

from hive_subagent.testing import Call, bash, wait_until
from tests.cluster.machines import exclude_variables, write_auth_token
from tests.support import skip_without_sandbox


def test_missing_or_wrong_token_is_rejected_until_fixed(cluster, rig):
    cluster.start_nodes()
    (rig.user_home / ".ray/auth_token").unlink()
    daemon = rig.serve()
    for next_token in ("0" * 64, cluster.token):
        error = daemon.expect_tool_error("start", name="a", prompt="p", dir=daemon.folder)
        assert error.startswith("unavailable")
        assert "does not accept the daemon's token" in error
        write_auth_token(daemon, next_token)
    assert daemon.run_subagent("a")["state"] == "done"
    assert cluster.token not in daemon.home.log_path.read_text() + daemon.stderr_path.read_text()


def test_subagent_inherits_node_environment_without_ray_variables(cluster, rig, west):
    west.node_env |= {"PYTHONPATH": "/opt/of-the-node", "ON_NODE": "yes"}
    cluster.start_nodes()
    rig.env |= {"ON_DAEMON": "yes", "ANTHROPIC_API_KEY": "the-daemons-own"}
    daemon = rig.serve()
    daemon.run_subagent(
        "a", dir=west.create_private_directory("a"), setup="grep SigBlk /proc/self/status > blocked"
    )
    (claude,) = west.list_claude_processes()
    env = claude.environ()
    expected_env = exclude_variables(west.node_env, "RAY_")
    assert expected_env.items() <= env.items()
    injected_prefixes = ("CLAUDE_CODE_", "CLAUDE_ENV_FILE", "HIVE_MARK_", "NO_PROXY", "no_proxy")
    shell_variables = {"PWD", "SHLVL", "LC_CTYPE", "_"}
    assert exclude_variables(env, injected_prefixes).keys() - expected_env.keys() <= shell_variables
    assert int((west.root / "a/blocked").read_text().split()[1], 16) == 0

    def find_relay_url():
        log_paths = west.user_home.glob(".cache/claude-cli-nodejs/*/mcp-logs-hive/*")
        return re.search(r"(http://127.0.0.1:\d+)/signal", "".join(map(Path.read_text, log_paths)))

    with httpx2.Client(base_url=wait_until(find_relay_url)[1], trust_env=False) as relay:
        headers = {"authorization": f"Bearer {daemon.home.token}"}
        for path in ("/mcp", "/api/subagents", "/signal/mcp/x%2F..%2F..%2F..%2Fmcp"):
            response = relay.post(path, headers=headers, content="{}")
            assert (response.status_code, response.text) == (404, "")
        response = relay.post("/signal/mcp/unknown", content="{}")
        assert (response.status_code, response.json()["kind"]) == (404, "not_found")


def test_sandbox_hides_token_and_ray_files(cluster, rig, west):
    skip_without_sandbox()
    write_auth_token(west, cluster.token)
    cluster.start_nodes()
    daemon = rig.serve(sandbox="required")
    token_path = daemon.user_home / ".ray/auth_token"
    shell_step = bash(
        f"echo looked; env; cat {token_path}; ls {west.ray_temp_directory}/session_latest/"
    )
    read_step = Call("Read", {"file_path": str(token_path)})
    script = daemon.start_subagent(
        "a", shell_step, read_step, dir=west.create_private_directory("a"), read_dirs=["~"]
    )
    assert daemon.wait_until_settled("a")["state"] == "done"
    tool_output = "\n".join(script.requests[-1].results)
    assert "looked" in tool_output
    assert (west.ray_temp_directory / "session_latest/sockets").exists()
    assert cluster.token not in tool_output
    assert "sockets" not in tool_output
