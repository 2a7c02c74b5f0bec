import json
import shutil
from types import SimpleNamespace

import psutil
import pytest

from hive_subagent.cli.commands import attach
from hive_subagent.core.errors import ConflictError
from hive_subagent.testing import Say, Stall
from tests.cli.support import get_error_message, get_stdout, write_script


def skip_onboarding(rig):
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [rig.env["ANTHROPIC_API_KEY"][-20:]]},
        "projects": {str(rig.folder): {"hasTrustDialogAccepted": True}},
    }
    (rig.user_home / ".claude.json").write_text(json.dumps(state))


def test_attach_locks_subagent(daemon, open_terminal):
    skip_onboarding(daemon)
    daemon.run_subagent("a", Say("Heron."))
    terminal = open_terminal("attach", "a")
    terminal.wait_for_text("Heron.")
    assert not daemon.list_claude_processes()
    assert "attach" in daemon.expect_tool_error("continue", name="a", prompt="hi")
    assert "another `attach`" in get_error_message(daemon.run_cli("attach", "a"), 1)
    (interactive_claude,) = psutil.Process(terminal.process.pid).children()
    terminal.process.terminate()
    terminal.wait_for_exit()
    assert not interactive_claude.is_running()
    assert daemon.continue_subagent("a", "again")["state"] == "done"


def test_claude_runs_in_work_directory_and_not_as_nested_session(daemon):
    view = daemon.run_subagent("a")
    daemon.configure_daemon(
        claude=write_script(daemon.root / "fake-claude", 'echo "$PWD $* ${CLAUDECODE-unset}"')
    )
    stdout = get_stdout(daemon.run_cli("attach", "a", cwd=daemon.root, env={"CLAUDECODE": "1"}))
    assert stdout == f"{daemon.folder} --resume {view['session_id']} unset\n"


def test_attach_rejects_live_subagent_missing_directory_and_unknown_name(daemon):
    daemon.start_subagent("live", Stall())
    (deleted_directory := daemon.root / "deleted").mkdir()
    daemon.run_subagent("no-directory", dir=deleted_directory)
    shutil.rmtree(deleted_directory)
    assert "interrupt it first" in get_error_message(daemon.run_cli("attach", "live"), 1)
    assert f"{deleted_directory} no longer exists" in get_error_message(
        daemon.run_cli("attach", "no-directory"), 1
    )
    get_error_message(daemon.run_cli("attach", "absent"), 4)
    assert not (daemon.home.path / "attached/absent").exists()


def test_attach_rejects_subagent_on_remote_host(monkeypatch):
    client = SimpleNamespace(get_status=lambda _: {"host": "node-2", "dir": "/"})
    monkeypatch.setattr(attach, "Client", lambda: client)
    with pytest.raises(ConflictError, match="runs on node-2"):
        attach.attach_session("a")
