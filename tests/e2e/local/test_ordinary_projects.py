"""What ordinary projects expect of their directory holds in the sandbox."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hive_subagent.testing import Call, bash, goal_reached, wait_until, write_file
from tests.support import require_program, skip_without_sandbox

LIST_DOTFILES = "find . -path ./.git -prune -o -name '.?*' -print -o ! -type f ! -type d -print"


def test_check_sees_only_the_files_of_the_commit(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"src/a.txt": "a"})
    verify = f'files=$({LIST_DOTFILES}); echo "$files"; test -z "$files" && test -f src/a.txt'
    steps = (bash("echo b > src/a.txt"), goal_reached("Edit"))
    view = daemon.run_subagent("a", *steps, worktree=True, verify=verify, max_turns=1)
    assert view["state"] == "goal_reached", view.get("verify_output")


def test_relative_path_to_read_dirs_works_in_worktree_and_check(sandboxed_daemon):
    daemon, shared = sandboxed_daemon, sandboxed_daemon.root / "shared"
    daemon.commit_files({"src/a.txt": "a"})
    daemon.run_shell("mkdir ../shared '../other dir'; echo header > ../shared/a.h")
    daemon.run_shell("echo private > '../other dir/x'")
    command = "cd src && grep header ../../shared/a.h && ! touch ../../shared/b.h"
    steps = (bash(command), bash("cat '../other dir/x'"), goal_reached("Read"))
    script = daemon.start_subagent(
        "a", *steps, worktree=True, verify=command, read_dirs=[shared], max_turns=1
    )
    view = daemon.wait_until_settled("a")
    assert view["state"] == "goal_reached", view.get("verify_output")
    assert script.requests[1].results[0].startswith("header")
    assert "private" not in script.requests[2].results[1]
    assert [(denial["option"], denial["value"]) for denial in view["blocked"]] == [
        ("read_dirs", str(daemon.root / "other dir/x"))
    ]


def test_each_directory_has_its_own_workspace_id(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"a.txt": "a"})
    ids = set()
    for name in "ab":
        script = daemon.start_subagent(
            name,
            bash("echo $HIVE_WORKSPACE_ID; cat id"),
            worktree=True,
            setup="echo ${HIVE_WORKSPACE_ID:?} > id",
        )
        daemon.wait_until_settled(name)
        command_id, setup_id = script.requests[1].results[0].split()
        assert command_id == setup_id
        assert re.fullmatch(r"[a-z][a-z0-9_]{7,19}", command_id)
        ids.add(command_id)
    assert len(ids) == 2


def test_remembered_write_outside_directory_is_allowed_again(rig):
    daemon, path = rig.serve(sandbox="off", linger_s=0), rig.root / "outside"
    view = daemon.run_subagent("a", write_file(path, "one"), write_file(path, "two"))
    assert daemon.decide_approval(view, True, remember=True)["state"] == "done"
    assert path.read_text() == "two"
    steps = (Call("Read", {"file_path": str(path)}), write_file(path, "three"))
    assert daemon.continue_subagent("a", "again", *steps)["state"] == "done"
    assert path.read_text() == "three"
    view = daemon.run_subagent("b", *steps)
    assert (view["state"], path.read_text()) == ("done", "three")
    assert "three" not in daemon.api.requests[-1].results[0]


def test_check_obeys_the_users_project_settings_and_not_the_commits(rig):
    skip_without_sandbox()
    daemon = rig.serve(trusted_dirs=[str(rig.folder)])
    daemon.commit_files({"a.txt": "a"})
    daemon.run_git("checkout", "-qb", "other")
    daemon.commit_files({".claude/settings.json": json.dumps({"env": {"FROM_COMMIT": "1"}})})
    daemon.run_git("checkout", "-q", "main")
    daemon.commit_files({".claude/settings.json": json.dumps({"env": {"FROM_USER": "1"}})})
    verify = 'env | grep FROM_; test "$FROM_USER,$FROM_COMMIT" = 1, && grep FROM_COMMIT .claude/*'
    view = daemon.run_subagent(
        "a", goal_reached("Done"), worktree=True, base="other", verify=verify, max_turns=1
    )
    assert view["state"] == "goal_reached", view.get("verify_output")


@pytest.fixture
def database_port():
    """A server on which a PUT replaces the database of that name, as Django's test runner does."""
    databases = {}

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            databases[self.path] = self.rfile.read(int(self.headers["content-length"]))
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(databases[self.path])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_three_subagents_share_one_database_server(sandboxed_daemon, database_port):
    daemon, curl = sandboxed_daemon, require_program("curl")
    url = f"localhost:{database_port}/$1"
    script = f'{curl} -sX PUT -d "$PWD" {url} && sleep 0.5 && test "$({curl} -s {url})" = "$PWD"'
    daemon.commit_files({"test.sh": script})
    scripts = [
        daemon.start_subagent(
            name,
            bash(f"touch {name}; sh test.sh $HIVE_WORKSPACE_ID && echo PASSED"),
            goal_reached("Done"),
            worktree=True,
            verify="sh test.sh test_app",
            local_ports=[database_port],
            max_turns=1,
        )
        for name in "abc"
    ]
    assert [daemon.wait_until_settled(name)["state"] for name in "abc"] == ["goal_reached"] * 3
    for script in scripts:
        assert "HIVE_WORKSPACE_ID" in script.requests[0].system_prompt
        assert "PASSED" in script.requests[1].results[0]


def test_project_config_in_the_users_checkout_changes_only_with_approval(sandboxed_daemon):
    daemon, path = sandboxed_daemon, sandboxed_daemon.folder / ".hive-subagent.toml"
    daemon.commit_files({"a.txt": "a"})
    overwrite = bash(f"rm -f {path}; echo 'max_turns = 9' > {path}; git add -A && echo STAGED")
    assert "STAGED" in daemon.collect_tool_results(overwrite)[0]
    wait_until(lambda: not path.exists())
    assert not daemon.run_git("status", "--porcelain")
    view = daemon.run_subagent("b", write_file(path, "max_turns = 3\n"), overwrite)
    assert view["state"] == "needs_approval"
    assert daemon.decide_approval(view, True)["state"] == "done"
    assert path.read_text() == "max_turns = 3\n"
