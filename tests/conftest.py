"""Most tests run the real `claude` under a real daemon. Only the model is scripted."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hive_subagent.testing import Rig, ScriptedAPI, wait_until
from tests.cluster import machines
from tests.support import DaemonRig, require_program, skip_missing_dependency, skip_without_sandbox


def pytest_addoption(parser):
    parser.addoption(
        "--ray", action="store_true", help="run subagents on Ray; see scripts/test-ray"
    )


def pytest_ignore_collect(collection_path, config):
    """In CI, where a skip fails, collect the cluster tests only in the `--ray` pass."""
    ignores_cluster = os.environ.get("CI") and not config.getoption("--ray")
    return True if ignores_cluster and collection_path.name == "cluster" else None


def pytest_generate_tests(metafunc):
    if "launch_mode" in metafunc.fixturenames:
        on_ray = metafunc.config.getoption("--ray")  # Ray has no prestarted processes
        launch_modes = ["cold"] if on_ray else ["prestarted", "cold"]
        metafunc.parametrize("launch_mode", launch_modes, indirect=True)


@pytest.fixture(scope="session")
def ray_prerequisites(request):
    if not request.config.getoption("--ray"):
        skip_missing_dependency("Ray in a network namespace, which scripts/test-ray sets up")
    if requirement := machines.get_missing_requirement():
        skip_missing_dependency(requirement)


@pytest.fixture(scope="session")
def shared_cluster(ray_prerequisites):
    with machines.open_large_cluster() as cluster:
        yield cluster


def prepend_git(env, directory):
    """Make the git in `directory` the first one on the PATH of `env`."""
    if shutil.which("git", path=env["PATH"]) != str(directory / "git"):
        env["PATH"] = f"{directory}{os.pathsep}{env['PATH']}"


@pytest.fixture
def newest_git(request, monkeypatch):
    """Select git 2.54 or newer, which has hooks in config. List it before a running daemon."""
    for search_path in (os.environ["PATH"], os.environ.get("HIVE_TEST_NEWEST_GIT")):
        if search_path and (git := shutil.which("git", path=search_path)):
            version = subprocess.check_output([git, "--version"], text=True).split()[2]
            if tuple(map(int, version.split(".")[:2])) >= (2, 54):
                break
    else:
        skip_missing_dependency(
            "git 2.54 or newer, on PATH or in the directory HIVE_TEST_NEWEST_GIT"
        )
    monkeypatch.setenv("PATH", str(Path(git).parent), prepend=os.pathsep)
    if "rig" in request.fixturenames:
        prepend_git(request.getfixturevalue("rig").env, Path(git).parent)


@pytest.fixture
def api():
    with ScriptedAPI() as api:
        yield api


@pytest.fixture
def rig(request, tmp_path, api):
    """A daemon that is not started yet. Teardown checks that no subagent process outlives it."""
    if request.config.getoption("--ray"):
        rig = machines.RayDaemonRig(tmp_path, api, request.getfixturevalue("shared_cluster"))
    else:
        rig = DaemonRig(tmp_path, api)
    rig.forks_daemon = not request.node.get_closest_marker("exec_daemon")
    if git := shutil.which("git"):
        prepend_git(rig.env, Path(git).parent)
    # A standby process would add a launch to every test. `sandboxed_daemon` enables it.
    rig.configure_daemon(spare=False)
    with rig:
        yield rig
        rig.stop_daemon()
        wait_until(lambda: not rig.list_subagent_processes())


@pytest.fixture
def daemon(rig) -> Rig:
    """A running daemon whose subagents run commands with no approval and no sandbox."""
    return rig.serve(sandbox="external")


@pytest.fixture
def sandboxed_daemon(request, rig) -> Rig:
    """A running daemon with the default settings."""
    skip_without_sandbox()
    require_program("git")
    if "launch_mode" in request.fixturenames:
        request.getfixturevalue("launch_mode")
    else:
        rig.configure_daemon(spare=True)
    return rig.serve()


@pytest.fixture
def launch_mode(request, rig):
    """Run the test in both launch modes, which apply the sandbox policy differently."""
    rig.configure_daemon(spare=request.param == "prestarted")


@pytest.fixture
def anyio_backend():
    return "asyncio"
