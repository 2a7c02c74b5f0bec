import socket
import sys

import pytest

from hive_subagent.sandbox import availability
from tests.cli.support import get_stdout, run_json_command, write_script
from tests.support import require_program


def run_doctor(rig, code=0, **env):
    report = run_json_command(rig, "doctor", code=code, env=env)
    assert report["ok"] is (code == 0)
    assert all(("fix" in check) == (check["status"] != "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


def get_problems(checks):
    return {name: check["status"] for name, check in checks.items() if check["status"] != "ok"}


def test_applying_fixes_clears_all_warnings(background_rig):
    require_program("git")
    assert get_problems(run_doctor(background_rig)) == {"daemon": "warn", "registration": "warn"}
    assert "Fix: Run `hive-subagent connect`." in get_stdout(background_rig.run_cli("doctor"))
    get_stdout(background_rig.run_cli("connect"))
    checks = run_doctor(background_rig)
    assert list(checks) == ["config", "claude", "sandbox", "git", "port", "daemon", "registration"]
    assert not get_problems(checks)
    get_stdout(background_rig.run_cli("daemon", "restart"))  # on another free port
    assert get_problems(run_doctor(background_rig)) == {"registration": "warn"}


def test_old_git_is_reported(rig):
    (rig.root / "git").write_text("#!/bin/sh\necho git version 2.34.1\n")
    (rig.root / "git").chmod(0o755)
    assert "need git 2.38" in run_doctor(rig, PATH=str(rig.root))["git"]["detail"]


def test_missing_programs_are_reported(rig):
    if sys.platform != "linux":
        pytest.skip("only on Linux can the sandbox be missing")
    checks = run_doctor(rig, PATH=str(rig.root))
    assert (checks["git"]["status"], checks["sandbox"]["status"]) == ("warn", "warn")
    assert "bubblewrap and socat" in checks["sandbox"]["fix"]
    rig.configure_daemon(sandbox="required", claude=rig.root / "absent")
    checks = run_doctor(rig, 1, PATH=str(rig.root))
    assert (checks["claude"]["status"], checks["sandbox"]["status"]) == ("fail", "fail")


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        ("echo '2.0.9 (Claude Code)'", "fail", "is Claude Code 2.0.9, and sandboxing"),
        ("echo '10.0.0 (Claude Code)'", "ok", "10.0.0"),
        ("echo 'GNU true 9.1.0'", "fail", "is not Claude Code"),
        ("echo broken >&2; exit 7", "fail", "is not Claude Code"),
    ],
)
def test_claude_is_run_only_with_version_flag(rig, body, status, detail):
    rig.configure_daemon(
        claude=write_script(rig.root / "fake-claude", f'echo "$@" >> arguments; {body}')
    )
    check = run_doctor(rig, int(status == "fail"))["claude"]
    assert check["status"] == status
    assert detail in check["detail"]
    assert (rig.folder / "arguments").read_text() == "--version\n"


def test_port_in_use_is_reported(rig):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        rig.configure_daemon(port=other_server.getsockname()[1])
        assert "already in use" in run_doctor(rig, 1)["port"]["detail"]


def test_config_error_is_reported_until_successful_reload(daemon):
    daemon.home.config_path.write_text("lingers = 1")
    assert "'linger_s'" in run_doctor(daemon, 1)["config"]["detail"]
    daemon.run_cli("daemon", "reload")
    daemon.home.config_path.write_text("linger_s = 1")
    assert "'lingers'" in run_doctor(daemon, 1)["config"]["detail"]
    get_stdout(daemon.run_cli("daemon", "reload"))
    assert run_doctor(daemon)["config"]["status"] == "ok"


@pytest.mark.parametrize(
    ("marker_path", "value", "expected_hint"),
    [
        ("dockerenv", "", "--security-opt seccomp=unconfined"),
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "sudo apparmor_parser -r"),
        ("user/max_user_namespaces", "0", "sudo sysctl user.max_user_namespaces="),
    ],
)
def test_sandbox_hint_matches_cause(tmp_path, monkeypatch, marker_path, value, expected_hint):
    if sys.platform != "linux":
        pytest.skip("only on Linux can the sandbox be missing")
    for name in ("bwrap", "socat"):
        write_script(tmp_path / name, "exit 1")
    (tmp_path / marker_path).parent.mkdir(exist_ok=True)
    (tmp_path / marker_path).write_text(f"{value}\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(availability, "KERNEL_SETTINGS", tmp_path)
    monkeypatch.setattr(availability, "CONTAINER_MARKERS", [tmp_path / "dockerenv"])
    assert expected_hint in availability.get_sandbox_unavailable_reason()
