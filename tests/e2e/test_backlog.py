"""A real `claude` parent hands over twelve tasks and exits. They land without it."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hive_subagent.testing import Call, Say, Stall, bash, goal_reached, need_help, wait_until
from tests.support import require_program, skip_without_sandbox

# Each file in calls/ names a function in functions/. The task `flaky` also asks a server.
CHECK_SCRIPT = """
for call in calls/*; do test -f "functions/$(cat "$call")" || exit 1; done
if git log -1 --format=%B | grep -q 'Subagent: flaky'; then
    curl --silent --fail "http://127.0.0.1:{port}/$(git rev-parse HEAD)"
fi
"""
AFTER_BY_NAME = {
    "root": [],
    "left": ["root"],
    "right": ["root"],
    "join": ["left", "right"],
    "log-1": [],
    "log-2": [],
    "rename": [],
    "caller": [],
    "flaky": ["join"],
    "reviewed": [],
    "asker": [],
    "follower": ["asker"],
}


@pytest.fixture
def flaky_port():
    """The port of a server that fails the first request for each path."""
    requested_paths = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in requested_paths else 500)
            requested_paths.add(self.path)
            self.send_header("content-length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def build_model(choose_command):
    """Return a step that runs one command for each prompt, then reports.

    It keeps no state, so a killed daemon cannot make it skip a step. `choose_command` gets the
    text of all prompts, and returns a command or a signal.
    """

    def respond(request):
        messages = [item for item in request.body["messages"] if item["role"] != "system"]
        blocks = messages[-1]["content"]
        if isinstance(blocks, str) or blocks[-1]["type"] != "tool_result":
            command = choose_command("\n".join(request.prompts))
            return bash(command) if isinstance(command, str) else command
        if messages[-2]["content"][-1]["name"] == "Bash":
            return goal_reached(f"Finished the work of {len(messages)} messages.")
        return Say("Done.")

    return respond


def choose_verdict(prompts):
    findings = [] if "final" in prompts else [{"message": "It is a draft.", "path": "text"}]
    return goal_reached("Reviewed.", output={"approved": not findings, "findings": findings})


def add_scripts(rig, join_stall):
    def resolve_or(command):
        return lambda text: (
            "sed -i '/^[<=>]/d' log; git add log" if "conflicts" in text else command
        )

    choosers = {
        "root": lambda _: "touch root",
        "left": lambda _: "cp root left",
        "right": lambda _: "cp root right",
        "join": lambda _: "cat left right > join && touch joined",
        "log-1": resolve_or("echo 1 > log"),
        "log-2": resolve_or("echo 2 > log"),
        # Whichever of these two lands second breaks the check, and fixes that.
        "rename": lambda _: "git mv functions/old functions/new; sed -i s/old/new/ calls/*",
        "caller": lambda _: "ls functions > calls/second",
        "flaky": lambda _: "touch flaky",
        "reviewed": lambda text: f"echo {'final' if 'rejected' in text else 'draft'} > text",
        "asker": lambda text: "touch answer" if "Ochre" in text else need_help("Which colour?"),
        "follower": lambda _: "cp answer follower",
        "reviewer": choose_verdict,
    }
    for name, choose_command in choosers.items():
        steps = [join_stall] if name == "join" else []
        rig.add_script(name, *steps, then=build_model(choose_command))


@pytest.mark.timeout(900)
def test_backlog_lands_without_its_parent_across_a_kill(rig, flaky_port):
    skip_without_sandbox()
    require_program("curl")
    files = {"functions/old": "", "calls/first": "old\n", "log": ""}
    rig.commit_files({**files, "check.sh": CHECK_SCRIPT.format(port=flaky_port)})
    add_scripts(rig, join_stall := Stall())
    rig.serve(on_restart="resume", max_running=4)
    assert rig.run_cli("connect").returncode == 0
    options = {"dir": str(rig.folder), "group": "night", "worktree": True, "auto_merge": True}
    options |= {"verify": "sh check.sh", "local_ports": [flaky_port], "max_parallel_checks": 2}
    options["base"] = rig.run_git("rev-parse", "HEAD")  # so that conflicts do not depend on timing
    calls = [
        Call(
            "mcp__hive__start",
            {"name": name, "prompt": f"<{name}>", "after": after, **options}
            | ({"review": "<reviewer>"} if name == "reviewed" else {}),
        )
        for name, after in AFTER_BY_NAME.items()
    ]
    rig.add_script("parent", *calls, Say("Good night."))
    parent = rig.run_claude("-p", "<parent>", "--allowedTools", "mcp__hive")
    assert "Good night." in parent.stdout, parent.stderr

    assert join_stall.reached.wait(600)
    rig.kill_daemon()
    wait_until(lambda: not rig.list_subagent_processes())
    rig.serve()
    views = wait_for_group(rig)
    states = {name: view["state"] for name, view in views.items()}
    expected_states = dict.fromkeys(AFTER_BY_NAME, "merged")
    assert states == expected_states | {"asker": "need_help", "follower": "waiting"}, views
    assert "asker, which is need_help" in views["follower"]["summary"]
    assert views["flaky"]["flaky_checks"] == ["sh check.sh"]
    assert views["reviewed"]["review"]["approved"]
    resolved_paths = [views[name]["merged"].get("resolved") for name in ("log-1", "log-2")]
    assert resolved_paths in ([None, ["log"]], [["log"], None])

    rig.call("continue", name="asker", prompt="Ochre.")
    assert {name: view["state"] for name, view in wait_for_group(rig).items()} == expected_states
    assert rig.run_shell("cat text calls/*; sort log; ls joined follower").split() == [
        *("final", "new", "new", "1", "2", "follower", "joined")
    ]
    assert rig.run_git("status", "--porcelain") == ""
    commits = rig.run_git("rev-list", "--first-parent", "HEAD").split()
    assert len(commits) == 1 + len(AFTER_BY_NAME)
    rig.run_git("clone", "--quiet", ".", str(clone := rig.root / "independent"))
    for commit in commits:
        rig.run_shell(f"git checkout --quiet {commit} && sh check.sh", clone)


def wait_for_group(rig):
    pending = True
    while pending:
        response = rig.call("wait", group="night", until="idle", timeout_s=60)
        pending = response["pending"]
    return {view["name"]: view for view in response["settled"]}
