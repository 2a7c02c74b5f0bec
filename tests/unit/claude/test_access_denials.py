"""An error counts as a denial only if what it names exists outside the sandbox."""

import socket
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hive_subagent.claude.access_denials import find_access_denials
from hive_subagent.claude.sandbox_policy import ClonePaths, SandboxPolicy
from hive_subagent.core.options import SubagentOptions
from tests.support import skip_missing_dependency

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux isolates loopback")


def find_denied_ports(port):
    policy = SandboxPolicy(Path("/w"), SubagentOptions(), "on")
    denials = find_access_denials(policy, f"localhost:{port}: connection refused")
    return [denial.value for denial in denials if denial.option == "local_ports"]


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_port_is_denied_only_while_it_is_listening(server):
    port = server.getsockname()[1]
    assert find_denied_ports(port) == [port]
    server.close()
    assert find_denied_ports(port) == []


def test_port_is_denied_if_its_process_cannot_be_inspected(server, monkeypatch):
    """That is the case for another user's process."""
    monkeypatch.setattr(psutil._pslinux, "pids", list)
    port = server.getsockname()[1]
    assert find_denied_ports(port) == [port]


def test_port_is_not_denied_on_macos(server, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert find_denied_ports(server.getsockname()[1]) == []


def test_connection_error_is_recognized_in_the_locale_of_commands(server):
    if not Path("/usr/share/locale/de/LC_MESSAGES/libc.mo").exists():
        skip_missing_dependency("the package libc-l10n")
    port = server.getsockname()[1]
    policy = SandboxPolicy(Path("/w"), SubagentOptions(env={"LANG": "de_DE.UTF-8"}), "on")
    (denial,) = find_access_denials(policy, f"localhost:{port}: Verbindungsaufbau abgelehnt")
    assert denial.value == port


@pytest.fixture(params=["in place", "worktree"])
def policy(request, tmp_path):
    checkout, clone = tmp_path / "src/app", tmp_path / "work/trees/a"
    for name in ("src/app/own", "src/other/x", "src/my notes/für dich.txt", "work/trees/a/own"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    policy = SandboxPolicy(checkout, SubagentOptions(), "on", denied_paths=(tmp_path,))
    if request.param == "in place":
        return policy
    return replace(policy, work_directory=clone, clone=ClonePaths(clone, checkout))


@pytest.mark.parametrize("has_failed", [True, False])
@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("cat: {src}/other/x: Datei oder Verzeichnis nicht gefunden", "other/x"),
        ("cat: {src}/other/x: そのようなファイルやディレクトリはありません", "other/x"),
        ("cat: ../other/x: No such file or directory", "other/x"),
        ("lib/m.c:1:10: fatal error: ../../other/x: Aucun fichier", "other/x"),
        ("error: cannot open lib/../../other/x.", "other/x"),
        ("error: failed to read `{work}/../other/x`", "other/x"),
        ("ls: Zugriff auf '{src}/my notes/für dich.txt' nicht möglich", "my notes/für dich.txt"),
        ("cat: ../my notes/für dich.txt: No such file", "my notes/für dich.txt"),
        ("cat: {src}/other/missing: No such file or directory", None),
        ("lib/m.c:1: error: ../own is invalid", None),
        ("note: HOME is {src}/..", None),
        ("note: see https://example.org/other/x and ..", None),
    ],
)
def test_denied_path_is_found_in_any_language(policy, tmp_path, output, expected, has_failed):
    output = output.format(src=tmp_path / "src", work=policy.work_directory)
    denials = find_access_denials(policy, output, has_failed)
    expected_denials = [("read_dirs", str(tmp_path / "src" / expected))] if expected else []
    assert [(denial.option, denial.value) for denial in denials] == expected_denials


def test_path_in_ordinary_output_counts_only_if_the_command_failed(policy, tmp_path):
    output = f"see {tmp_path}/src/other/x"
    assert find_access_denials(policy, output, has_failed=True)
    assert not find_access_denials(policy, output, has_failed=False)
