"""Interrupts and background commands: a stopped subagent leaves no process running."""

import pytest

from hive_subagent.testing import Say, Stall, bash, goal_reached, wait_until, write_file

# Starts two detached processes: one in a new session, and one that ignores SIGTERM.
DETACH_COMMAND = (
    'python3 -c \'import os; os.setsid(); os.execvp("sleep", ["sleep", "6001"])\' >/dev/null 2>&1 &'
    " (trap '' TERM; sleep 6002) >/dev/null 2>&1 &"
)


def assert_interrupted_then_continues(daemon, **options):
    view = daemon.call("interrupt", name="a", **options)
    assert (view["state"], view["cause"]) == ("interrupted", "request")
    assert not daemon.list_subagent_processes()
    request_count = len(daemon.api.requests)
    view = daemon.continue_subagent("a", "again", Say("Back."), verify="")
    assert (view["state"], view["result"]) == ("done", "Back.")
    assert len(daemon.api.requests) == request_count + 1


@pytest.mark.parametrize("force", [False, True])
def test_interrupt_immediately_after_start(daemon, force):
    daemon.start_subagent("a", Stall())
    assert_interrupted_then_continues(daemon, force=force)


def test_interrupt_mid_stream(daemon):
    daemon.start_subagent("a", stall := Stall(mid_stream=True))
    assert stall.reached.wait(30)
    daemon.call("continue", name="a", prompt="withdrawn with the run")
    assert_interrupted_then_continues(daemon)
    assert "withdrawn" not in daemon.api.requests[-1].text


@pytest.mark.parametrize("force", [False, True])
def test_interrupt_mid_command(daemon, force):
    daemon.start_subagent("a", bash(f"{DETACH_COMMAND} sleep 6003"))
    wait_until(
        lambda: all(daemon.find_processes(argument) for argument in ("6001", "6002", "6003"))
    )
    assert "sleep" in daemon.get_status("a")["activity"]
    assert_interrupted_then_continues(daemon, force=force)


def test_interrupt_mid_verify(daemon):
    daemon.start_subagent("a", verify="sleep 6004")
    wait_until(lambda: daemon.find_processes("6004"))
    assert_interrupted_then_continues(daemon)


def test_interrupt_awaiting_approval(daemon):
    view = daemon.run_subagent("a", write_file(daemon.root / "outside", "x"))
    assert view["state"] == "needs_approval"
    assert_interrupted_then_continues(daemon)
    assert not (daemon.root / "outside").exists()


def test_interrupt_while_queued(rig):
    daemon = rig.serve(sandbox="external", max_running=1)
    daemon.start_subagent("busy", stall := Stall())
    script = daemon.start_subagent("a")
    view = daemon.call("interrupt", name="a")
    assert view["state"] == "interrupted"
    assert "before it began" in view["summary"]
    stall.release()
    assert daemon.continue_subagent("a", "again")["state"] == "done"
    assert script.requests == []


def test_interrupt_of_a_finished_run_is_a_no_op(daemon):
    view = daemon.run_subagent("a")
    assert daemon.call("interrupt", name="a") == view


def test_detached_processes_are_terminated_when_the_run_ends(daemon):
    wait_for_sleep = "until pgrep -f 'slee[p] 6001' >/dev/null; do sleep 0.01; done"
    assert daemon.run_subagent("a", bash(f"{DETACH_COMMAND} {wait_for_sleep}"))["state"] == "done"
    assert daemon.list_subagent_processes() == daemon.list_claude_processes()


def test_killed_claude_leaves_no_orphans_and_is_resumed(daemon):
    script = daemon.start_subagent("a", bash(f"{DETACH_COMMAND} sleep 6003"), Say("Recovered."))
    old_processes = wait_until(
        lambda: (
            daemon.find_processes("6003")
            and daemon.find_processes("6001")
            and daemon.list_subagent_processes()
        )
    )
    daemon.list_claude_processes()[0].kill()
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["result"]) == ("done", "Recovered.")
    assert not set(old_processes) & set(daemon.list_subagent_processes())
    assert script.requests[-1].text.count("<a>") == 1


def test_run_waits_for_a_background_command(daemon):
    build = bash("until [ -e go ]; do sleep 0.02; done", run_in_background=True)
    daemon.start_subagent("a", build, Say("Building."), Say("Built."))
    wait_until(lambda: any(entry["text"] == "Building." for entry in daemon.read_log("a")))
    assert daemon.get_status("a")["state"] == "running"
    (daemon.folder / "go").touch()
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["result"]) == ("done", "Built.")


def test_signal_terminates_background_command_before_verify(daemon):
    server = bash("echo $$ > pid; sleep 6005; touch late", run_in_background=True)
    steps = server, bash("until [ -s pid ]; do sleep 0.01; done"), goal_reached("up")
    view = daemon.run_subagent(
        "a", *steps, verify='[ -z "$(ps -o stat= -p $(cat pid) | grep -v Z)" ]'
    )
    assert (view["state"], view["verified"]) == ("goal_reached", True)
    assert not daemon.list_subagent_processes()
    assert not (daemon.folder / "late").exists()
    view = daemon.continue_subagent("a", "next", Say("The new answer."), verify="")
    assert view["result"] == "The new answer."


def test_background_command_is_terminated_after_its_timeout(rig):
    daemon = rig.serve(sandbox="external", background_timeout_s=0.3)
    view = daemon.run_subagent("a", bash("sleep 6006", run_in_background=True), Say("Serving."))
    assert (view["state"], view["result"]) == ("done", "Serving.")
    assert "background command was stopped" in str(view["notes"])
    assert not daemon.list_subagent_processes()
    assert len(daemon.api.requests) == 2
