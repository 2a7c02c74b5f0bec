import json
import subprocess

from hive_subagent.home import Home
from tests.cli.support import get_error_message, get_stdout


def read_registration(rig):
    return json.loads((rig.user_home / ".claude.json").read_text())["mcpServers"]["hive"]


def test_connect_starts_daemon_and_keeps_token_out_of_claude_config(background_rig):
    rig = background_rig
    stdout = get_stdout(rig.run_cli("connect"))
    assert "Started the daemon" in stdout
    assert "Registered" in stdout
    assert read_registration(rig)["url"] == f"{rig.url}/mcp"
    assert "Connected" in rig.run_claude("mcp", "get", "hive").stdout
    files = [path for path in rig.user_home.rglob("*") if path.is_file()]
    assert not [path for path in files if rig.home.token.encode() in path.read_bytes()]


def test_headers_helper_needs_no_environment_and_quotes_home_path(rig):
    home = rig.root / "it's a $HOME 100%"
    rig.home = Home(home)
    get_stdout(rig.serve(home=home).run_cli("connect"))
    helper = read_registration(rig)["headersHelper"]
    headers = subprocess.check_output(["/bin/sh", "-c", helper], env={"PATH": "/absent"}, cwd="/")
    assert json.loads(headers) == {"Authorization": f"Bearer {rig.home.token}"}
    assert "Connected" in rig.run_claude("mcp", "get", "hive").stdout


def test_reconnect_updates_registration_only_if_url_changed(daemon):
    get_stdout(daemon.run_cli("connect"))
    assert "already registered" in get_stdout(daemon.run_cli("connect"))
    daemon.stop_daemon()
    assert "Updated" in get_stdout(daemon.serve().run_cli("connect"))
    assert read_registration(daemon)["url"] == f"{daemon.url}/mcp"


def test_replacing_another_server_requires_force(daemon):
    get_stdout(daemon.run_claude("mcp", "add", "--scope", "user", "hive", "true"))
    assert "--force" in get_error_message(daemon.run_cli("connect"), 1)
    assert read_registration(daemon)["command"] == "true"
    get_stdout(daemon.run_cli("connect", "--force"))
    assert read_registration(daemon)["url"] == f"{daemon.url}/mcp"


def test_connect_prints_only_failing_diagnostics(rig):
    stdout = get_stdout(rig.serve(sandbox="off").run_cli("connect"))
    assert "warn  sandbox" in stdout
    assert "registration" not in stdout


def test_missing_claude_starts_no_daemon(background_rig):
    background_rig.configure_daemon(claude=background_rig.root / "absent")
    assert "there is no claude program" in get_error_message(background_rig.run_cli("connect"), 1)
    assert not background_rig.home.daemon_json_path.exists()


def test_print_outputs_working_settings_without_registering(background_rig):
    server = json.loads(get_stdout(background_rig.run_cli("connect", "--print")))["mcpServers"][
        "hive"
    ]
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "status"}}
    response = background_rig.http.post(server["url"], headers=server["headers"], json=message)
    assert response.json()["result"]["structuredContent"]["total"] == 0
    assert not (background_rig.user_home / ".claude.json").exists()
