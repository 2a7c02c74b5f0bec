"""Node selection, and queueing when a node has no free resources."""

import signal

from hive_subagent.testing import Say, Stall, bash, goal_reached, wait_until


def test_subagent_runs_on_node_that_has_its_directory(daemon, east, west):
    for name, node in (("east", east), ("west", west)):
        directory = node.create_private_directory(f"only-{name}")
        plan = daemon.call("start", name=name, prompt="p", dir=directory, dry_run=True)
        view = daemon.run_subagent(
            name, bash("hostname > here"), goal_reached("ran"), dir=directory
        )
        assert (plan["host"], view["host"], view["state"]) == (name, name, "goal_reached")
        assert (node.root / directory.name / "here").read_text() == f"{node.name}\n"
        assert node.get_transcript_path(view).exists()
    assert not (daemon.user_home / ".claude").exists()

    (daemon.root / "only-daemon").mkdir()
    error = daemon.expect_tool_error("start", name="c", prompt="p", dir=daemon.root / "only-daemon")
    assert error.startswith("not_found")
    assert "(east, west)" in error
    (west.user_home / "mine").mkdir()
    assert daemon.run_subagent("c", dir="~/mine")["host"] == "west"


def test_subagents_are_balanced_and_queued_until_idle_process_is_evicted(daemon, cluster):
    stalls = {name: Stall() for name in "abcd"}
    for name, stall in stalls.items():
        daemon.start_subagent(name, stall)
    assert all(stall.reached.wait(60) for stall in stalls.values())
    hosts = {name: daemon.get_status(name)["host"] for name in stalls}
    assert sorted(hosts.values()) == ["east", "east", "west", "west"]

    for name in ("e", "cancelled"):
        daemon.start_subagent(name, Say("My turn."))
        wait_until(lambda name=name: "to be free" in daemon.get_status(name)["summary"])
    view = daemon.get_status("e")
    assert view["summary"].startswith(
        f"Queued: waiting for 1 CPU and 1024 MB to be free on {view['host']};"
    )
    assert daemon.call("interrupt", name="cancelled")["state"] == "interrupted"
    stalls[next(name for name in stalls if hosts[name] == view["host"])].release()
    assert daemon.wait_until_settled("e")["result"] == "My turn."
    assert sum(len(node.list_claude_processes()) for node in cluster.nodes) == 4


def test_oversized_reservation_is_reported_and_fixed_by_reload(cluster, rig, west):
    cluster.start_nodes()
    rig.home.config_path.write_text("ray_memory_mb = 4096")
    daemon = rig.serve()
    directory = west.create_private_directory("only")
    daemon.start_subagent("a", dir=directory)
    wait_until(lambda: "west has only 2 CPUs and 2048 MB" in daemon.get_status("a")["summary"])
    assert daemon.get_status("a")["state"] == "queued"
    daemon.home.config_path.write_text("ray_memory_mb = 0\nray_cpus = 0")
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.wait_until_settled("a")["state"] == "done"


def test_subagent_keeps_its_host_when_ray_address_changes(cluster, rig):
    cluster.start_nodes()
    daemon = rig.serve(ray_address="")
    assert "host" not in daemon.run_subagent("old")
    daemon.stop_daemon()
    daemon.serve(ray_address=cluster.address)
    assert daemon.run_subagent("new")["host"] in ("east", "west")
    view = daemon.continue_subagent("old", "more", bash("touch local"))
    assert (view["state"], view.get("host")) == ("done", None)
    assert (daemon.folder / "local").exists()

    daemon.stop_daemon()
    error = daemon.serve(ray_address="").expect_tool_error("continue", name="new", prompt="more")
    assert error.startswith("unavailable")
    assert "ray_address is not set" in error


def test_node_with_mismatched_or_missing_package_is_reported(cluster, rig, east, west):
    startup_code = {
        east: "import hive_subagent; hive_subagent.__version__ = '0.0.0'",
        west: "import sys; sys.modules['hive_subagent'] = None",
    }
    for node, code in startup_code.items():
        node.node_env["PYTHONPATH"] = str(node.create_private_directory("site"))
        (node.root / "site/sitecustomize.py").write_text(code)
    cluster.start_nodes()
    error = rig.serve().expect_tool_error("start", name="a", prompt="p", dir=rig.folder)
    assert error.startswith("unavailable: no node that answers has")
    assert "east: RuntimeError: it has hive-subagent 0.0.0" in error
    assert "west: ModuleNotFoundError" in error
