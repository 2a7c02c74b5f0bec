"""Local ports, Unix sockets, and the hosts that `setup` and `verify` request."""

import socket
import socketserver
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from hive_subagent.sandbox import temp_directory
from hive_subagent.testing import bash, wait_until
from tests.support import require_program

MANAGER_SCRIPT = "import multiprocessing as m; m.Manager().dict(); print('own socket works')"


@pytest.fixture
def redis_port(rig):
    """The port of a real Redis server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = require_program("redis-server")
    argv = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    ping_argv = ["redis-cli", "-p", str(port), "ping"]
    with subprocess.Popen(argv, cwd=rig.root, env={}, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: "PONG" in rig.run_command(ping_argv).stdout)
            yield port
        finally:
            server.kill()


def test_local_ports_open_only_listed_port(sandboxed_daemon, redis_port, launch_mode):
    daemon = sandboxed_daemon
    increment_command = f"redis-cli -h localhost -p {redis_port} incr runs"
    probe_command = f"curl -sS -d x {daemon.api.url}/probe"
    options = {
        "local_ports": [redis_port],
        "setup": increment_command,
        "verify": f"test $({increment_command}) = 3",
    }
    outputs = daemon.collect_tool_results(
        bash(f"{increment_command}; sleep 0 & wait"), bash(probe_command), **options
    )
    assert outputs[0].startswith("2")
    assert "not scripted" not in outputs[1]
    view = daemon.get_status("a")
    assert view["verified"]
    assert [denial["value"] for denial in view["blocked"]] == [urlsplit(daemon.api.url).port]


def test_client_receives_close_of_local_port(sandboxed_daemon):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"ping")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        port = server.server_address[1]
        # Shorter than the 60 s after which the forwarder gives up on a half-closed connection.
        read_to_end = bash(f'timeout 40 cat < /dev/tcp/127.0.0.1/{port}; echo " exit $?"')
        (output,) = sandboxed_daemon.collect_tool_results(read_to_end, local_ports=[port])
    assert output.startswith("ping exit 0")


def test_command_requests_approval_for_new_host(sandboxed_daemon, launch_mode):
    view = sandboxed_daemon.run_subagent("a", bash("curl -sS https://index.invalid/simple"))
    assert view["approval"]["input"]["host"] == "index.invalid"


def test_command_sees_no_proxy_socket_of_sibling(sandboxed_daemon):
    sandboxed_daemon.run_subagent("sibling", bash("true"))
    count_call = bash("find /tmp -name 'claude-http-*.sock' | wc -l")
    (output,) = sandboxed_daemon.collect_tool_results(count_call)
    assert output.startswith("1")


def test_daemon_port_is_never_opened(sandboxed_daemon):
    daemon, port = sandboxed_daemon, urlsplit(sandboxed_daemon.url).port
    assert "blocked" not in daemon.run_subagent("a", bash(f"curl -sS {daemon.url}/api/version"))
    arguments_by_tool = {"start": {"name": "b", "dir": daemon.folder}, "continue": {"name": "a"}}
    for tool, arguments in arguments_by_tool.items():
        error = daemon.expect_tool_error(tool, prompt="p", local_ports=[port], **arguments)
        assert "daemon's own port" in error


@pytest.mark.parametrize("worktree", [False, True])
def test_setup_requests_approval_for_index_on_loopback(sandboxed_daemon, worktree):
    daemon = sandboxed_daemon
    daemon.commit_files({"a": "a"})
    # The scripted API is the only server that tests may reach, so it acts as the index.
    fetch_command = f"curl -sS -d x {daemon.api.url}/simple"
    view = daemon.run_subagent("a", setup=fetch_command, verify=fetch_command, worktree=worktree)
    assert (view["state"], view["approval"]["tool"]) == ("needs_approval", "SandboxNetworkAccess")
    assert view["approval"]["input"] == {"host": "127.0.0.1", "port": urlsplit(daemon.api.url).port}
    view = daemon.decide_approval(view, True)
    assert (view["state"], view["verified"]) == ("done", True)
    view = daemon.continue_subagent("a", "again", bash("touch b"))
    daemon.decide_approval(view, True, remember=True)
    assert daemon.continue_subagent("a", "once more", bash("touch c"))["state"] == "done"


def test_denied_host_fails_setup_and_is_reported(sandboxed_daemon):
    view = sandboxed_daemon.run_subagent("a", setup="curl -sS https://index.invalid/simple")
    assert view["approval"]["input"] == {"host": "index.invalid"}
    view = sandboxed_daemon.decide_approval(view, False)
    assert (view["state"], view["cause"]) == ("failed", "setup")
    assert view["blocked"] == [
        {"what": "the host index.invalid", "option": "allowed_domains", "value": "index.invalid"}
    ]


def test_verify_approval_survives_restart_until_continue(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.run_subagent("a", verify="curl -sS https://index.invalid/")
    daemon.kill_daemon()
    assert daemon.serve(on_restart="resume").wait_until_settled("a")["state"] == "needs_approval"
    assert daemon.continue_subagent("a", "other", verify="true")["verified"]


def test_only_unix_sockets_created_in_sandbox_are_reachable(sandboxed_daemon):
    daemon = sandboxed_daemon
    connect_template = "socat -u /dev/null UNIX-CONNECT:{} && echo REACHED"
    manager_command = f"python3 -c {MANAGER_SCRIPT!r}"
    if not temp_directory.can_restrict_unix_sockets():
        view = daemon.run_subagent("plain", bash(manager_command))
        assert [denial["option"] for denial in view["blocked"]] == ["unix_sockets"]
    paths = [daemon.folder / "s", daemon.root / "s"]
    with (
        socket.socket(socket.AF_UNIX) as inner_socket,
        socket.socket(socket.AF_UNIX) as outer_socket,
    ):
        for server, path in zip((inner_socket, outer_socket), paths, strict=True):
            server.bind(str(path))
            server.listen()
        steps = bash(manager_command), *(bash(connect_template.format(path)) for path in paths)
        link_call = bash("mkdir -p d/e && touch d/f && ln d/f d/e/f && yes | head -1")
        options = {} if temp_directory.can_restrict_unix_sockets() else {"unix_sockets": True}
        outputs = daemon.collect_tool_results(
            *steps, link_call, verify=manager_command, max_turns=1, **options
        )
    assert outputs[0].startswith("own socket works")
    assert "REACHED" not in str(outputs)
    assert outputs[3].split("\n")[0] == "y"
