"""The macOS code paths, with the documented behaviour of macOS simulated on this platform."""

import os
import runpy
import socket
import sys
from pathlib import Path

import anyio
import psutil
import pytest

from hive_subagent.claude import access_denials
from hive_subagent.claude.sandbox_policy import SandboxPolicy
from hive_subagent.core.options import SubagentOptions
from hive_subagent.ecosystems.python import uv_cache
from hive_subagent.fs import files
from hive_subagent.processes import jobs, tags
from hive_subagent.processes.children import ProcessManager
from hive_subagent.processes.sockets import list_unix_socket_addresses


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")


def test_own_sockets_are_listed_without_root(monkeypatch, tmp_path):
    def deny_access(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", deny_access)
    monkeypatch.setattr(psutil, "pids", lambda: [1, os.getpid()])
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address := str(tmp_path / "s"))
        assert address in list_unix_socket_addresses()


def test_unreadable_environment_has_no_tag(macos, monkeypatch):
    def raise_system_error(_):
        raise SystemError

    monkeypatch.setattr(psutil.Process, "environ", raise_system_error)
    assert tags.find_tagged_processes(tags.generate_tag()) == []


@pytest.mark.anyio
async def test_hung_child_is_detected_despite_running_status(macos, monkeypatch, tmp_path):
    get_status = psutil.Process.status
    monkeypatch.setattr(
        psutil.Process, "status", lambda process: get_status(process).replace("sleeping", "running")
    )
    monkeypatch.setattr(jobs, "HANG_TIMEOUT_S", 0.6)
    with anyio.fail_after(30), pytest.raises(jobs.ProcessHungError):
        await ProcessManager(tmp_path).run_job(
            lambda: jobs.run_subprocess(["sleep", "600"], tmp_path, os.environ)
        )


def get_sandbox_settings(*domains):
    policy = SandboxPolicy(Path("/w"), SubagentOptions(), "on", allowed_domains=domains)
    return policy.build_settings()["sandbox"]


def test_sandbox_allows_new_repositories_and_tls_to_allowed_hosts(macos):
    settings = get_sandbox_settings("example.org")
    assert settings["allowNewRepositories"] is True
    assert settings["network"]["allowMachLookup"] == ["com.apple.trustd.agent"]
    assert "allowMachLookup" not in get_sandbox_settings()["network"]


def test_bsd_options_are_passed_to_the_system_programs(macos):
    assert runpy.run_path(files.__file__)["_COPY_COMMAND"][0] == "/bin/cp"
    assert runpy.run_path(uv_cache.__file__)["_BIRTH_TIME_COMMAND"][0] == "/usr/bin/stat"


@pytest.mark.parametrize("output", ["cat: {}: Operation not permitted", "EPERM: open '{}'"])
def test_denied_read_names_read_dirs(tmp_path, output):
    (path := tmp_path / "data").touch()
    policy = SandboxPolicy(Path("/w"), SubagentOptions(), "on", denied_paths=(tmp_path,))
    (denial,) = access_denials.find_access_denials(policy, output.format(path))
    assert (denial.option, denial.value) == ("read_dirs", str(path))
