"""One cluster per test: a head and two nodes that use the same paths but share no files."""

import pytest

from hive_subagent.testing import wait_until
from tests.cluster.machines import LocalCluster, write_auth_token
from tests.support import DaemonRig


@pytest.fixture
def cluster(ray_prerequisites, api, tmp_path):
    """An unstarted cluster. One node is named by its label, the other by its hostname."""
    with LocalCluster(api) as cluster:
        cluster.add_node("pod-7f9c", "--labels=hive-subagent/name=east", mount_point=tmp_path)
        cluster.add_node("west", mount_point=tmp_path)
        yield cluster


@pytest.fixture
def east(cluster):
    return cluster.nodes[0]


@pytest.fixture
def west(cluster):
    return cluster.nodes[1]


@pytest.fixture
def rig(cluster, api, tmp_path):
    """An unstarted daemon, with Ray's token at its default path."""
    with DaemonRig(tmp_path, api) as rig:
        rig.configure_daemon(ray_address=cluster.address, sandbox="external")
        write_auth_token(rig, cluster.token)
        yield rig
        rig.stop_daemon()
        wait_until(lambda: not cluster.list_subagent_processes() and not rig.list_processes())


@pytest.fixture
def daemon(cluster, rig):
    cluster.start_nodes()
    return rig.serve()
