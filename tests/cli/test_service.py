"""`service install`. The tests only write and read the files, and call no service manager."""

import plistlib
import sys

import pytest

from tests.cli.support import get_stdout, run_json_command

SPECIAL_CHARACTER_PATH = '/a b/100%/$HOME/"q"/back\\slash/<&>/é'
SERVE_COMMAND = [sys.executable, "-P", "-m", "hive_subagent", "serve"]


def install_service(rig, manager, *flags, path=SPECIAL_CHARACTER_PATH):
    return get_stdout(
        rig.run_cli("service", "install", "--manager", manager, *flags, env={"PATH": path})
    )


def test_systemd_unit_escapes_special_characters(rig):
    unit = install_service(
        rig, "systemd", "--print", path=f"{SPECIAL_CHARACTER_PATH}\nUser=root"
    ).splitlines()
    assert r'Environment="PATH=/a b/100%%/$HOME/\"q\"/back\\slash/<&>/é\x0aUser=root"' in unit
    assert f'Environment="HIVE_SUBAGENT_HOME={rig.home.path}"' in unit
    assert f'ExecStart="{sys.executable}" -P -m hive_subagent serve' in unit
    assert "ExecReload=kill -HUP $MAINPID" in unit
    assert "OOMPolicy=continue" in unit
    assert "RestartPreventExitStatus=2" in unit
    assert not list(rig.user_home.iterdir())


def test_launchd_plist_has_path_and_home_but_no_api_key(rig):
    plist = plistlib.loads(install_service(rig, "launchd", "--print").encode())
    assert plist["ProgramArguments"] == SERVE_COMMAND
    expected_env = {"PATH": SPECIAL_CHARACTER_PATH, "HIVE_SUBAGENT_HOME": str(rig.home.path)}
    assert plist["EnvironmentVariables"] == expected_env


def test_install_writes_printed_file_and_shows_next_command(rig):
    expected_by_manager = {
        "systemd": (".config/systemd/user/hive-subagent.service", "systemctl --user enable --now"),
        "launchd": ("Library/LaunchAgents/hive-subagent.plist", "launchctl bootstrap gui/"),
    }
    for manager, (relative_path, next_command) in expected_by_manager.items():
        assert next_command in install_service(rig, manager)
        assert (rig.user_home / relative_path).read_text() == install_service(
            rig, manager, "--print"
        )


@pytest.mark.parametrize(
    ("loginctl_script", "expected_status"),
    [("echo yes", "ok"), ("echo no", "warn"), ("exit 1", "warn")],
)
def test_install_and_doctor_check_lingering(rig, loginctl_script, expected_status):
    (loginctl := rig.root / "loginctl").write_text(f"#!/bin/sh\n{loginctl_script}\n")
    loginctl.chmod(0o755)
    output = install_service(rig, "systemd", path=str(rig.root))
    assert ("loginctl enable-linger" in output) == (expected_status == "warn")
    checks = run_json_command(rig, "doctor", env={"PATH": str(rig.root)})["checks"]
    assert [check["status"] for check in checks if check["name"] == "service"] == [expected_status]


def test_invalid_setting_exits_0_under_launchd(rig):
    rig.home.config_path.write_text("lingers = 1")
    assert rig.run_cli("serve").returncode == 2
    result = rig.run_cli("serve", env={"XPC_SERVICE_NAME": "hive-subagent"})
    assert (result.returncode, "lingers" in result.stderr) == (0, True)
