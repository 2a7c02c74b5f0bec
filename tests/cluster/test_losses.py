"""After any crash, no process leaks, the run fails, and `continue` uses the same node."""

import signal
from contextlib import suppress

import pytest

from hive_subagent.testing import Say, Stall, ToolError, bash, wait_until
from tests.cluster.machines import is_actor, is_raylet, list_driver_processes
from tests.e2e.test_stopping import DETACH_COMMAND


def start_long_command(daemon, node, name="a"):
    daemon.start_subagent(name, Say("The word is heron."), dir=node.create_private_directory(name))
    daemon.wait_until_settled(name)
    daemon.add_script(f"busy {name}", bash(f"{DETACH_COMMAND} sleep 6003"))
    daemon.call("continue", name=name, prompt=f"<busy {name}>")
    wait_until(lambda: all(node.find_processes(argument) for argument in ("6001", "6002", "6003")))


def assert_node_lost(daemon, node):
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["cause"]) == ("failed", "host")
    assert f"the Ray node {view['host']} was lost" in view["summary"]
    wait_until(lambda: not node.list_subagent_processes())


def assert_continue_succeeds(daemon, node):
    view = daemon.continue_subagent("a", "back", Say("Back."))
    assert (view["state"], view.get("result")) == ("done", "Back."), view
    assert "heron." in str(daemon.api.requests[-1].body["messages"])
    assert len(node.list_claude_processes()) == 1


def test_killed_daemon_leaks_no_process_and_next_daemon_finds_node(daemon, cluster, east, west):
    start_long_command(daemon, west)
    start_long_command(daemon, east, "b")
    daemon.kill_daemon()
    wait_until(lambda: not cluster.list_subagent_processes())
    wait_until(lambda: not east.list_actor_processes() + west.list_actor_processes())
    wait_until(lambda: not daemon.list_processes())
    assert daemon.serve().wait_until_settled("a")["cause"] == "restart"
    assert_continue_succeeds(daemon, west)

    daemon.stop_daemon()
    assert not cluster.list_subagent_processes()
    for path in daemon.home.path.glob("journal.db*"):
        path.unlink()
    assert_continue_succeeds(daemon.serve(), west)
    assert daemon.get_status("a")["host"] == "west"


def test_killed_actor_or_driver_leaks_no_process(daemon, east, west):
    daemon.start_subagent(
        "unaffected", stall := Stall(), dir=east.create_private_directory("unaffected")
    )
    start_long_command(daemon, west)
    west.kill_processes(is_actor)
    assert_node_lost(daemon, west)
    assert_continue_succeeds(daemon, west)
    assert daemon.get_status("unaffected")["state"] == "running"

    list_driver_processes(daemon)[0].kill()
    assert daemon.wait_until_settled("unaffected")["cause"] == "host"
    wait_until(lambda: not east.list_subagent_processes())
    stall.release()
    assert_continue_succeeds(daemon, west)


def test_lost_node_fails_its_runs_and_resumes_them_under_new_node_id(rig, cluster, east):
    cluster.start_nodes()
    daemon = rig.serve(ray_cpus=2)
    start_long_command(daemon, east)
    daemon.start_subagent("queued", dir=east.create_private_directory("queued"))
    east.kill_processes(is_raylet)
    assert_node_lost(daemon, east)
    assert daemon.wait_until_settled("queued")["cause"] == "host"
    east.kill_processes()

    error = daemon.expect_tool_error("continue", name="a", prompt="too early")
    assert error.startswith("unavailable")
    assert "east is not in the Ray cluster" in error
    assert daemon.expect_tool_error("remove", name="queued").startswith("unavailable")
    assert daemon.call("remove", name="queued", force=True)["removed"]
    assert daemon.run_subagent("elsewhere")["host"] == "west"

    east.name = "pod-2b41"  # the label identifies the node, not the hostname
    east.start_ray().wait_until_started()
    assert_continue_succeeds(daemon, east)


def test_node_restarted_before_health_check_fails_is_reused(rig, cluster, west):
    cluster.head.node_env["RAY_health_check_period_ms"] = "3000"  # Ray's default
    cluster.start_nodes()
    daemon = rig.serve()
    start_long_command(daemon, west)
    west.kill_processes()
    west.start_ray().wait_until_started()
    assert_node_lost(daemon, west)
    assert_continue_succeeds(daemon, west)


def test_daemon_survives_cluster_loss_and_reconnects(rig, cluster, west):
    daemon = rig.serve()
    arguments = {"name": "x", "prompt": "p", "dir": daemon.folder, "dry_run": True}
    expected_error = f"unavailable: the Ray cluster at {cluster.address} cannot be reached"
    assert daemon.expect_tool_error("start", **arguments).startswith(expected_error)
    assert daemon.call("status")["total"] == 0

    cluster.start_nodes()
    start_long_command(daemon, west)
    cluster.kill_processes()
    assert_node_lost(daemon, west)
    assert daemon.expect_tool_error("start", **arguments).startswith(expected_error)

    def try_dry_run():
        with suppress(ToolError):  # the first call can fail on the stale driver
            return daemon.call("start", **arguments)

    cluster.start_nodes()
    assert wait_until(try_dry_run)["host"] in ("east", "west")
    assert_continue_succeeds(daemon, west)


def test_unresponsive_head_fails_no_run(daemon, cluster, west):
    daemon.start_subagent(
        "a", stall := Stall(Say("Unharmed.")), dir=west.create_private_directory("a")
    )
    assert stall.reached.wait(60)
    gcs_server = cluster.get_gcs_server()
    gcs_server.send_signal(signal.SIGSTOP)
    with pytest.raises(ToolError, match=r"^unavailable: .* cannot be reached \(no answer"):
        daemon.start_subagent("b")
    stall.release()
    assert daemon.wait_until_settled("a")["result"] == "Unharmed."
    gcs_server.send_signal(signal.SIGCONT)
    assert daemon.run_subagent("b")["state"] == "done"
