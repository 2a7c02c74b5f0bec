"""The Ray behaviour that the host relies on: cancellation, error propagation and backpressure."""

import signal

from hive_subagent.testing import Say, bash, wait_until

# If the node's home has a file named after a LocalHost method, that method blocks once in a job.
CANCELLABLE_METHODS = (
    "prepare_workspace",
    "get_delivered_message_ids",
    "run_command",
    "commit_changes",
    "finish_workspace",
)
BLOCKING_METHODS_PATCH = f"""
import os
from pathlib import Path
from hive_subagent.host.local import LocalHost
from hive_subagent.processes import jobs

def patch_method(name):
    method = getattr(LocalHost, name)

    async def blocking_method(self, *args):
        if (flag_path := Path.home() / name).exists():
            flag_path.unlink()
            argv = ["sleep", "6201"]
            await self.processes.run_job(
                lambda: jobs.run_subprocess(argv, Path("/"), os.environ, uses_network=True)
            )
        return await method(self, *args)

    setattr(LocalHost, name, blocking_method)

for name in {CANCELLABLE_METHODS!r}:
    patch_method(name)
"""

FAILING_PREPARE_PATCH = """
from hive_subagent.host.local import LocalHost

original_method = LocalHost.prepare_workspace

async def failing_method(self, agent):
    return 1 / 0 if agent.name == "broken" else await original_method(self, agent)

LocalHost.prepare_workspace = failing_method
"""

# A fake claude that writes numbered messages until its stdout has been blocked for a second.
CONTINUOUS_OUTPUT_SCRIPT = """
import select
read_prompt()
open("started", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
count = 0
while count < 10_000 and select.select([], [1], [], 1)[1]:
    emit(type="assistant", message={"content": [{"type": "text", "text": f"{count} {'x' * 3000}"}]})
    count += 1
with open("draft", "w") as file:
    file.write(str(count))
os.rename("draft", "count")
emit(type="result", subtype="success", is_error=False, result="finished")
"""


def patch_actor(node, code):
    """Run `code` at startup in the Ray workers of `node`, but not in its other processes."""
    node.node_env["PYTHONPATH"] = str(node.create_private_directory("site"))
    worker_guard = "import sys\nif any(a.endswith('default_worker.py') for a in sys.orig_argv[:2]):"
    (node.root / "site/sitecustomize.py").write_text(f"{worker_guard} exec({code!r}, {{}})")


def test_every_host_call_is_cancelled_on_node(cluster, rig, east, west):
    patch_actor(west, BLOCKING_METHODS_PATCH)
    east.folder.rmdir()
    west.commit_files({"a": "a"})
    cluster.start_nodes()
    daemon = rig.serve()
    for method_name in CANCELLABLE_METHODS:
        (west.user_home / method_name).touch()
        daemon.start_subagent(method_name, bash("touch work"), worktree=True, verify="true")
        wait_until(lambda: west.find_processes("6201"))
        if method_name == "finish_workspace":  # only a new prompt cancels it
            assert daemon.continue_subagent(method_name, "more", Say("Done."))["state"] == "done"
        else:
            assert daemon.call("interrupt", name=method_name)["state"] == "interrupted"
        assert not west.find_processes("6201"), method_name
    assert "node.lost" not in daemon.home.log_path.read_text()


def test_interrupt_succeeds_while_head_is_unresponsive(daemon, cluster, west):
    daemon.start_subagent("a", bash("sleep 6202"), dir=west.create_private_directory("a"))
    wait_until(lambda: west.find_processes("6202"))
    gcs_server = cluster.get_gcs_server()
    gcs_server.send_signal(signal.SIGSTOP)
    assert daemon.call("interrupt", name="a")["state"] == "interrupted"
    assert not west.list_subagent_processes()
    assert "node.lost" not in daemon.home.log_path.read_text()
    gcs_server.send_signal(signal.SIGCONT)


def test_exception_on_node_fails_only_its_run_as_internal(cluster, rig, west):
    patch_actor(west, FAILING_PREPARE_PATCH)
    cluster.start_nodes()
    daemon = rig.serve()
    daemon.start_subagent(
        "unaffected", bash("sleep 6203"), dir=west.create_private_directory("unaffected")
    )
    wait_until(lambda: west.find_processes("6203"))
    view = daemon.run_subagent("broken", dir=west.create_private_directory("broken"))
    assert (view["state"], view["cause"]) == ("failed", "internal")
    assert "ZeroDivisionError" in view["summary"]
    assert daemon.get_status("unaffected")["state"] == "running"


def test_stopped_daemon_applies_backpressure_without_losing_output(cluster, rig, west):
    west.install_fake_claude(CONTINUOUS_OUTPUT_SCRIPT)
    cluster.start_nodes()
    daemon, directory = rig.serve(claude=rig.root / "fake-claude"), west.root / "a"
    daemon.start_subagent("a", dir=west.create_private_directory("a"))
    wait_until((directory / "started").exists)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        (directory / "go").touch()
        wait_until((directory / "count").exists)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    count = int((directory / "count").read_text())
    assert 0 < count < 10_000
    assert daemon.wait_until_settled("a")["state"] == "done"
    message_numbers = [
        entry["text"].split()[0] for entry in daemon.read_log("a") if entry["kind"] == "text"
    ]
    assert message_numbers == list(map(str, range(count)))
