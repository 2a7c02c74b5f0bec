"""Daemon discovery, and the client's errors and retries."""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hive_subagent import Client, __version__
from hive_subagent.client.transport import NoDaemonError
from tests.cli.support import get_error_message, get_stdout, run_json_command


@contextmanager
def drop_responses(daemon, count, on_drop=lambda: None):
    """Put a proxy in front of `daemon` that drops the responses to the first `count` POSTs.

    Call `on_drop` for each dropped response. Yield the Idempotency-Key of each forwarded POST.
    """
    daemon_info, keys = json.loads(daemon.home.daemon_json_path.read_text()), []

    class ProxyHandler(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            response = daemon.http.request(
                self.command,
                daemon_info["url"] + self.path,
                headers=dict(self.headers),
                content=body,
            )
            if self.command == "POST":
                keys.append(self.headers["idempotency-key"])
                if len(keys) <= count:
                    on_drop()
                    return
            self.send_response(response.status_code)
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST = forward_request

    with HTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_port}"
        daemon.home.daemon_json_path.write_text(json.dumps(daemon_info | {"url": url}))
        try:
            yield keys
        finally:
            proxy.shutdown()
            if daemon.process and daemon.url == url:
                daemon.home.daemon_json_path.write_text(json.dumps(daemon_info))


def send_follow_up(daemon, reconnect_timeout_s=60):
    client = Client(daemon.home.path)
    client.transport.reconnect_timeout_s = reconnect_timeout_s
    return client.continue_subagent("a", "<more>", wait_s=60)


def count_deliveries(daemon):
    assert daemon.wait_until_settled("a")["state"] == "done"
    return daemon.api.requests[-1].text.count("<more>")


@pytest.mark.parametrize(
    "command", ["status", "wait a", "log a -f", "start a hi", "continue a hi", "daemon status"]
)
def test_missing_daemon_exits_3_with_hint(rig, command):
    assert "hive-subagent daemon start" in get_error_message(rig.run_cli(*command.split()), 3)


def test_errors_map_to_kind_and_exit_code(daemon):
    daemon.run_subagent("a")
    assert get_error_message(daemon.run_cli("status", "b"), 4).startswith("not_found: ")
    assert get_error_message(daemon.run_cli("start", "a", "hi"), 1).startswith("conflict: ")
    for name in ("A b", "a/log", "", "a?detail=full", "..", "é"):
        assert get_error_message(daemon.run_cli("status", name), 2).startswith("invalid: ")
    error = run_json_command(daemon, "wait", "b", code=4)
    assert (error["kind"], error["error"][:11]) == ("not_found", "not_found: ")


def test_reused_port_and_pid_receive_no_token_or_signal(daemon):
    daemon.stop_daemon(signal.SIGKILL)
    assert daemon.home.daemon_json_path.exists()
    get_error_message(daemon.run_cli("status"), 3)
    with socket.create_server(("127.0.0.1", 0)) as unrelated_server:
        url = f"http://127.0.0.1:{unrelated_server.getsockname()[1]}"
        daemon.home.daemon_json_path.write_text(json.dumps({"url": url, "pid": os.getpid()}))
        get_error_message(daemon.run_cli("status"), 3)
        get_error_message(daemon.run_cli("dashboard", "--print"), 3)
        assert run_json_command(daemon, "daemon stop") == {"stopped": False}
        unrelated_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            unrelated_server.accept()


def test_proxy_variables_are_ignored(daemon):
    proxy_env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), daemon.api.url)
    assert run_json_command(daemon, "status", env=proxy_env)["total"] == 0


def test_version_mismatch_warns_once_on_stderr(daemon):
    assert not daemon.run_cli("status").stderr
    old_client_program = (
        "import hive_subagent as h; h.__version__ = '0.0.1'; import hive_subagent.__main__"
    )
    result = daemon.run_command(
        [sys.executable, "-c", old_client_program, "start", "a", "hi", "--wait", "--json"]
    )
    assert json.loads(get_stdout(result))["state"] == "done"
    assert (
        result.stderr.count(f"the daemon is version {__version__} and this command is 0.0.1") == 1
    )


def test_changed_token_is_reported(daemon):
    (daemon.home.path / "token").write_text("another")
    assert "has changed since the daemon started" in get_error_message(daemon.run_cli("status"), 1)


def test_message_is_delivered_once_when_response_is_lost(daemon):
    daemon.run_subagent("a")
    with drop_responses(daemon, 2) as keys:
        assert run_json_command(daemon, "continue", "a", "<more>")["name"] == "a"
    assert (len(keys), len(set(keys)), count_deliveries(daemon)) == (3, 1, 1)
    send_follow_up(daemon)  # the same text with a new key is a new message
    assert count_deliveries(daemon) == 2


def test_message_is_delivered_once_when_daemon_dies_before_responding(daemon):
    def restart_daemon():
        daemon.kill_daemon()
        daemon.serve()

    daemon.run_subagent("a")
    with drop_responses(daemon, 1, restart_daemon):
        assert send_follow_up(daemon)["state"] == "done"
    assert count_deliveries(daemon) == 1


def test_error_says_message_may_be_delivered_when_all_responses_are_lost(daemon):
    daemon.run_subagent("a")
    with (
        drop_responses(daemon, 99),
        pytest.raises(NoDaemonError, match="may have received the message"),
    ):
        send_follow_up(daemon)
    assert count_deliveries(daemon) == 1
    with (
        drop_responses(daemon, 1, daemon.kill_daemon),
        pytest.raises(NoDaemonError, match="may have received"),
    ):
        send_follow_up(daemon, reconnect_timeout_s=0)


def test_daemon_is_found_when_its_log_file_is_inaccessible(rig):
    (log_directory := rig.root / "logs").mkdir()
    rig.stderr_path = log_directory / "daemon.log"
    daemon = rig.serve()
    log_directory.chmod(0)  # as when root has opened the file for a service
    try:
        assert daemon.run_cli("status").returncode == 0
    finally:
        log_directory.chmod(0o700)
