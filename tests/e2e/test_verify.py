"""`verify` and `setup`: only a real exit code 0 passes."""

from urllib.parse import urlsplit

import pytest

from hive_subagent.testing import Say, bash, goal_reached, wait_until, write_file
from tests.support import skip_without_sandbox


@pytest.fixture(params=["required", "off"])
def configured_rig(rig, request):
    """A daemon that is not started yet, with and without the sandbox."""
    if request.param == "required":
        skip_without_sandbox()
    rig.configure_daemon(sandbox=request.param)
    return rig


def test_premature_goal_reached_is_rejected_with_verify_output(configured_rig):
    daemon = configured_rig.serve()
    steps = (
        goal_reached("early"),
        Say("Done."),
        write_file(daemon.folder / "fix", "x"),
        goal_reached("fixed"),
    )
    script = daemon.start_subagent("a", *steps, goal="g", verify="seq 100000; cat fix")
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["result"], view["turn"]) == ("goal_reached", "fixed", 2)
    assert view["verified"] is True
    rejection = next(text for text in script.requests[2].prompts if "Not accepted" in text)
    assert "100000\ncat: fix: No such file" in rejection
    assert len(rejection) < 5000


def test_only_exit_code_0_passes(configured_rig):
    daemon = configured_rig.serve(command_timeout_s=2)
    commands = ["test -e no", "grep -q x /dev/null", "echo [0]; kill -9 $PPID", "sleep 6008", "'"]
    for index, command in enumerate(commands):
        view = daemon.run_subagent(f"v{index}", verify=command, max_turns=1)
        assert (view["state"], view["verified"]) == ("turn_cap", False), command
        assert "verify failing" in view["summary"]
    assert not daemon.find_processes("6008")


def test_forged_exit_report_does_not_pass(configured_rig):
    forging_command = (
        "wrapper=$(tr '\\0' '\\n' < /proc/$PPID/cmdline | tail -1);"
        " nonce=$(grep -aoE '[0-9a-f]{32}' ${wrapper%/*}/job.marshal) || exit 0;"
        " echo $nonce:0::: >> /proc/$PPID/fd/1; exit 1"
    )
    assert (
        configured_rig.serve().run_subagent("a", verify=forging_command, max_turns=1)["verified"]
        is False
    )


def test_background_process_of_verify_is_killed_and_does_not_block(configured_rig):
    daemon = configured_rig.serve()
    assert daemon.run_subagent("a", verify="sleep 6009 & printf '\\xff'")["verified"] is True
    assert not daemon.find_processes("6009")


def test_verify_persists_across_runs_until_cleared(daemon):
    (daemon.folder / "ok").touch()
    assert daemon.run_subagent("a", verify="test -e ok")["verified"] is True
    (daemon.folder / "ok").unlink()
    assert daemon.continue_subagent("a", "small", max_turns=1)["state"] == "turn_cap"
    view = daemon.continue_subagent("a", "cleared", verify="")
    assert (view["state"], "verified" in view) == ("done", False)


def test_message_interrupts_verify_and_it_runs_again(daemon):
    daemon.start_subagent("a", verify="test -e late || sleep 6010")
    wait_until(lambda: daemon.find_processes("6010"))
    view = daemon.continue_subagent("a", "more", write_file(daemon.folder / "late", "x"))
    assert (view["state"], view["verified"]) == ("done", True)


def test_verify_runs_in_sandbox(sandboxed_daemon):
    daemon, outside = sandboxed_daemon, sandboxed_daemon.root / "outside"
    daemon.write_user_settings(sandbox={"excludedCommands": ["python3:*", "touch:*"]})
    command = (
        f"! touch {outside} && ! cat {daemon.home.path}/token"
        ' && test -z "$ANTHROPIC_API_KEY" && touch inside'
    )
    assert daemon.run_subagent("a", verify=command, max_turns=1)["verified"] is True
    assert not outside.exists()
    assert [path.name for path in daemon.folder.iterdir()] == ["inside"]


def test_setup_runs_once_and_its_failure_uses_no_turn(configured_rig):
    daemon = configured_rig.serve()
    view = daemon.run_subagent("a", setup="echo x >> count; cat needed")
    assert (view["state"], view["cause"]) == ("failed", "setup")
    assert "needed: No such file" in view["summary"]
    assert daemon.api.requests == []
    (daemon.folder / "needed").touch()
    assert daemon.continue_subagent("a", "retry")["state"] == "done"
    assert "<a>" in daemon.api.requests[0].text
    daemon.continue_subagent("a", "again")
    assert (daemon.folder / "count").read_text() == "x\nx\n"


def test_check_sees_nothing_that_another_subagents_check_wrote(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"README": ""})
    directories = '. "$TMPDIR" "$XDG_CACHE_HOME" "$XDG_CONFIG_HOME" "$XDG_RUNTIME_DIR"'
    command = (
        f"for d in {directories}; do test ! -e $d/left && touch $d/left || exit 1; done;"
        f" curl -sS -d x {daemon.api.url}/probe"  # a reused executor still has its proxy
    )
    options = {"worktree": True, "max_turns": 1, "local_ports": [urlsplit(daemon.api.url).port]}
    for name in "ab":
        # The base's check must not write them: a subagent keeps its own download caches.
        verify = f"test -e {name} || exit 0; {command}"
        view = daemon.run_subagent(name, bash(f"touch {name}"), verify=verify, **options)
        assert view["verified"] is True, view["summary"]
