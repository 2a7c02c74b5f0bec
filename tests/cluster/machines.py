"""Real Ray clusters on this machine, with a separate directory tree and hostname per node."""

import importlib.util
import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from hive_subagent.host.ray.connection import DRIVER_MODULE
from hive_subagent.testing import ScriptedAPI, wait_until
from tests.support import DaemonRig

RAY_EXECUTABLE = Path(sys.executable).with_name("ray")
# Below the ephemeral port range, with a separate block for each pytest worker.
_port_counter = itertools.count(
    20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
)
# Detect a closed port immediately. A slow node still gets Ray's default timeout.
_HEALTH_CHECK_ENV = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "300"}


def get_missing_requirement():
    if not importlib.util.find_spec("ray"):
        return "the extra hive-subagent[ray]"
    if {name for name, stats in psutil.net_if_stats().items() if stats.isup} != {"lo"}:
        return "a network with nothing but loopback"
    return None


def exclude_variables(env, prefix):
    return {name: value for name, value in env.items() if not name.startswith(prefix)}


def write_auth_token(machine, token):
    (machine.user_home / ".ray").mkdir(exist_ok=True)
    (machine.user_home / ".ray/auth_token").write_text(token)


class ClusterNode(DaemonRig):
    """One Ray node. In its mount namespace, `root` is bind-mounted at `mount_point`."""

    def __init__(self, cluster, name, options, mount_point=None):
        super().__init__(cluster.root / name, cluster.api)
        self.name = name
        self.ray_temp_directory = self.root.with_suffix(".ray")
        self._ray_options = options
        self._mount_point = mount_point or self.root
        base_env = exclude_variables(self.env, "HIVE_SUBAGENT_")
        self.node_env = base_env | cluster.env | {"HOME": str(self._mount_point / "home")}

    def create_private_directory(self, name):
        """Create a directory that exists only on this node, and return its path on the node."""
        (self.root / name).mkdir()
        return self._mount_point / name

    def start_ray(self):
        assert not get_missing_requirement(), get_missing_requirement()
        namespace_script = 'mount --bind "$1" "$2" && hostname "$3" && shift 3 && exec "$@"'
        command = ["unshare", "--mount", "--uts", "sh", "-c", namespace_script, "sh"]
        command += [
            self.root,
            self._mount_point,
            self.name,
            RAY_EXECUTABLE,
            "start",
            *self._ray_options,
        ]
        command += [f"--temp-dir={self.ray_temp_directory}", f"--object-store-memory={80 << 20}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--disable-usage-stats"]
        command += ["--dashboard-agent-listen-port=0", "--node-ip-address=127.0.0.1"]
        # The daemon uses neither the autoscaler nor forwarded logs, and each is slow to start.
        command += ["--no-monitor", "--include-log-monitor=false"]
        with self.stderr_path.open("w") as log_file:
            self._start_process = subprocess.Popen(
                command,
                env=self.node_env,
                cwd="/",
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        return self

    def wait_until_started(self):
        assert self._start_process.wait(120) == 0, self.stderr_path.read_text()

    def kill_processes(self, predicate=lambda process: True):
        """Kill the node's processes that match `predicate`, and wait until they have exited."""

        def kill_remaining():
            processes = _filter_processes(self, predicate)
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            return not processes

        wait_until(kill_remaining)

    def list_actor_processes(self):
        return _filter_processes(self, is_actor)


def is_actor(process):
    return process.name().startswith("ray::Actor")


def is_raylet(process):
    return process.name() == "raylet"


def list_driver_processes(daemon):
    return _filter_processes(daemon, lambda process: DRIVER_MODULE in process.cmdline())


def _filter_processes(rig, predicate):
    matches = []
    for process in rig.list_processes():
        with suppress(psutil.Error):
            if predicate(process):
                matches.append(process)
    return matches


class LocalCluster(ExitStack):
    """A head node without CPUs, which represents the daemon's machine, and its worker nodes."""

    def __init__(self, api):
        super().__init__()
        self.api = api
        self.root = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, for Ray's sockets
        self.callback(shutil.rmtree, self.root, ignore_errors=True)
        self.token = secrets.token_hex(32)
        self.env = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        port = next(_port_counter)
        self.address = f"127.0.0.1:{port}"
        options = ["--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false"]
        self.head = self._create_node("head", options)
        self.head.node_env |= _HEALTH_CHECK_ENV
        self.nodes = []

    def add_node(self, name, *options, cpus=2, mount_point=None):
        resource_options = [f"--num-cpus={cpus}", f"--memory={(cpus * 1024) << 20}"]
        node = self._create_node(
            name, [f"--address={self.address}", *resource_options, *options], mount_point
        )
        self.nodes.append(node)
        return node

    def start_nodes(self):
        self.head.start_ray().wait_until_started()
        for node in [node.start_ray() for node in self.nodes]:
            node.wait_until_started()
        return self

    def kill_processes(self):
        for machine in (self.head, *self.nodes):
            machine.kill_processes()

    def list_subagent_processes(self):
        return [process for node in self.nodes for process in node.list_subagent_processes()]

    def get_gcs_server(self):
        (process,) = _filter_processes(self.head, lambda process: process.name() == "gcs_server")
        return process

    def _create_node(self, *arguments):
        machine = self.enter_context(ClusterNode(self, *arguments))
        self.callback(machine.kill_processes)
        return machine


@contextmanager
def open_large_cluster():
    """Yield a cluster for RayDaemonRig, with so many CPUs that only `max_running` is a limit."""
    with ScriptedAPI() as unused_api, LocalCluster(unused_api) as cluster:
        cluster.add_node("node", cpus=64)
        yield cluster.start_nodes()


class RayDaemonRig(DaemonRig):
    """Runs host-independent tests on Ray. The node shares the rig's files and environment.

    Starting a node per test would be slow, so the actor gets the environment from the Ray job's
    `runtime_env`. The daemon's API URL is unreachable, so a subagent that ran locally would fail.
    """

    def __init__(self, root, api, cluster):
        super().__init__(root, api)
        self._cluster = cluster

    def serve(self, **settings):
        self.configure_daemon(**settings)
        original_env = self.env
        job_config = {"runtime_env": {"env_vars": original_env}}
        self.env = exclude_variables(original_env, "ANTHROPIC_")
        self.env |= self._cluster.env | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job_config)}
        self.env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:1"
        try:
            return super().serve(ray_address=self._cluster.address)
        finally:
            self.env = original_env
