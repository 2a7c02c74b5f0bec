"""A real `claude` parent, connected by `hive-subagent connect`, delegates to real subagents.

Only the models are scripted. `run_delegation_scenario` runs every command through
`rig.command`, so it also works with an installed copy.
"""

import json
import shlex
import subprocess

import pytest

from hive_subagent.claude.program import get_bundled_claude_path
from hive_subagent.cli.commands.demo import scenario
from hive_subagent.testing import (
    Call,
    Say,
    Stall,
    bash,
    goal_reached,
    need_help,
    wait_until,
    write_file,
)
from tests.support import require_program

PARENT_ARGUMENTS = ("-p", "--permission-mode", "default", "--allowedTools", "mcp__hive,Bash")
BLOCKING_COMMAND = "touch begun; sleep 987"
TRANSCRIPT_GLOB = ".claude/projects/*/*.jsonl"


def call_tool(tool_name, /, **arguments):
    return Call(f"mcp__hive__{tool_name}", arguments)


def connect_parent(rig):
    result = rig.run_cli("connect")
    assert result.returncode == 0, result.stderr


def run_delegation_scenario(rig):
    """Have a parent start, answer and interrupt subagents. `rig` must have no daemon running."""
    require_program("git")
    rig.configure_daemon(sandbox="external")
    rig.commit_files({"notes.txt": "zero\n"})
    directory, notes_path = str(rig.folder), rig.folder / "notes.txt"
    editor_script = rig.add_script(
        "editor",
        bash("echo one >> notes.txt"),
        Say("One is in."),
        bash("echo two >> notes.txt"),
        Say("Two is in."),
        bash("echo three >> notes.txt"),
        goal_reached("Three lines added."),
    )
    asker_script = rig.add_script(
        "asker",
        need_help("Which colour?"),
        Say("I keep heron in mind."),
        write_file(rig.folder / "colour.txt", "ochre"),
        goal_reached("It is ochre."),
    )
    sleeper_script = rig.add_script("sleeper", bash(BLOCKING_COMMAND), goal_reached("Woke up."))

    def interrupt_mid_command(_):
        wait_until(lambda: rig.find_processes("987"))
        return call_tool("interrupt", name="sleeper")

    surviving_processes = []

    def continue_afterwards(_):
        surviving_processes.extend(rig.find_processes("987"))
        return call_tool("continue", name="sleeper", prompt="Skip the sleep.", wait_s=60)

    parent_script = rig.add_script(
        "parent",
        call_tool(
            "start", name="editor", prompt="<editor>", dir=directory, goal="three more lines"
        ),
        call_tool("start", name="asker", prompt="<asker>", dir=directory),
        call_tool("wait", names=["editor", "asker"], until="all"),
        call_tool("continue", name="asker", prompt="Use ochre."),
        call_tool("wait", names=["editor", "asker"], until="all"),
        call_tool("start", name="sleeper", prompt="<sleeper>", dir=directory),
        interrupt_mid_command,
        continue_afterwards,
        Say("All three are finished."),
    )
    try:
        connect_parent(rig)
        result = rig.run_command([get_bundled_claude_path(), *PARENT_ARGUMENTS], input="<parent>")
    finally:
        rig.run_cli("daemon", "stop")
    assert result.stdout.strip() == "All three are finished.", result.stderr

    replies = [
        json.JSONDecoder().raw_decode(text)[0] for text in parent_script.requests[-1].results
    ]
    _, _, first_wait, _, second_wait, _, interrupted_view, continued_view = replies
    assert "Which colour?" in [view.get("question") for view in first_wait["settled"]]
    editor_view, asker_view = second_wait["settled"]
    assert (editor_view["state"], editor_view["turn"]) == ("goal_reached", 3)
    assert notes_path.read_text() == "zero\none\ntwo\nthree\n"
    assert "Turn 3 of 5" in editor_script.requests[-1].text

    assert (asker_view["state"], asker_view["result"]) == ("goal_reached", "It is ochre.")
    assert (rig.folder / "colour.txt").read_text() == "ochre"
    context = json.dumps(asker_script.requests[2].body["messages"])
    assert all(text in context for text in ("<asker>", "I keep heron in mind.", "Use ochre."))

    assert (interrupted_view["state"], surviving_processes) == ("interrupted", [])
    assert (continued_view["state"], continued_view["result"]) == ("goal_reached", "Woke up.")
    assert continued_view["session_id"] == interrupted_view["session_id"]
    assert BLOCKING_COMMAND in json.dumps(sleeper_script.requests[1].body["messages"])


def test_parent_delegates_answers_and_interrupts(rig):
    run_delegation_scenario(rig)


def test_parent_merges_five_subagents_in_seven_calls(sandboxed_daemon):
    """The demo's scenario: one branch fails its check at first, and two conflict."""
    daemon = sandboxed_daemon
    daemon.commit_files(scenario.REPOSITORY_FILES)
    licence_steps = write_file("LICENSE", "Public domain.\n"), goal_reached("Add a licence.")
    tasks = [*scenario.TASKS[:4], scenario.DemoTask("licence", "Add a licence.", licence_steps)]
    scripts = {task.name: daemon.api.script(task.prompt, *task.steps) for task in tasks}
    options = {"dir": str(daemon.folder), "worktree": True, "verify": scenario.VERIFY_COMMAND}
    parent_script = daemon.add_script(
        "parent",
        *(call_tool("start", name=task.name, prompt=task.prompt, **options) for task in tasks),
        call_tool("wait", names=list(scripts), until="all"),
        call_tool("merge", names=list(scripts), wait_s=120),
        Say("All five are on main."),
    )
    connect_parent(daemon)
    result = daemon.run_command([get_bundled_claude_path(), *PARENT_ARGUMENTS], input="<parent>")
    assert result.stdout.strip() == "All five are on main.", result.stderr

    *_, merge_response = replies = parent_script.requests[-1].results
    views = json.JSONDecoder().raw_decode(merge_response)[0]["settled"]
    assert (len(replies), [view["state"] for view in views]) == (7, ["merged"] * 5)
    assert "with conflicts in README.md" in scripts["tags"].requests[-1].text
    assert "FAIL slug" in scripts["slug"].requests[-1].text
    output = daemon.run_shell(f"git status --porcelain; {scenario.VERIFY_COMMAND}")
    assert output == "ok excerpt minutes slug stats tags"
    assert daemon.run_shell("grep -c '^- ' README.md") == "3"
    commits = daemon.run_git("rev-list", "--first-parent", "main").split()
    assert set(commits[:-1]) == {view["merged"]["commit"] for view in views}
    for commit in commits:
        daemon.run_shell(f"git checkout -q {commit}; {scenario.VERIFY_COMMAND}")


@pytest.mark.parametrize("trusted", [False, True])
def test_subagent_gets_no_parent_tool_from_the_user_config(rig, trusted):
    daemon = rig.serve(sandbox="external", trusted_dirs=[str(rig.folder)] if trusted else [])
    connect_parent(daemon)
    start_call = call_tool("start", name="sibling", prompt="hi", dir=str(daemon.folder))
    script = daemon.start_subagent(
        "a", Call("ToolSearch", {"query": "select:mcp__hive__start"}), start_call
    )
    assert daemon.wait_until_settled("a")["state"] == "done"
    tool_names = {name for name in script.requests[-1].tool_names if name.startswith("mcp__")}
    assert tool_names == {"mcp__hive__goal_reached", "mcp__hive__need_help"}
    search_result, call_result = script.requests[-1].results
    assert "No matching" in search_result
    assert "No such tool" in call_result
    assert daemon.call("status")["total"] == 1


def test_background_wait_wakes_an_idle_parent(daemon):
    daemon.start_subagent("slow", stall := Stall(Say("Forty-two.")))

    def read_output_file(request):
        path = request.text.rpartition("<output-file>")[2].partition("</output-file>")[0]
        return bash(shlex.join(["cat", path]))

    script = daemon.add_script(
        "parent",
        bash(shlex.join([*daemon.command, "wait", "slow"]), run_in_background=True),
        Say("Idle."),
        read_output_file,
        Say("Woken."),
    )
    streaming_arguments = (
        "--input-format",
        "stream-json",
        "--output-format",
        "stream-json",
        "--verbose",
    )
    with subprocess.Popen(
        [get_bundled_claude_path(), *PARENT_ARGUMENTS, *streaming_arguments],
        env=daemon.env,
        cwd=daemon.folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as parent:
        try:
            message = {"type": "user", "message": {"role": "user", "content": "<parent>"}}
            print(json.dumps(message), file=parent.stdin, flush=True)
            frames = map(json.loads, parent.stdout)
            turn_results = (frame["result"] for frame in frames if frame["type"] == "result")
            assert next(turn_results) == "Idle."
            assert len(script.requests) == 2
            stall.release()
            assert next(turn_results) == "Woken."
        finally:
            parent.terminate()
    assert "exit code 0" in script.requests[2].text
    assert "Forty-two." in script.requests[3].results[-1]


def test_parent_forks_its_session_while_waiting_for_the_fork(rig):
    rig.configure_daemon(sandbox="external")
    fork_script = rig.add_script("fork", goal_reached("Tried it."))

    def start_fork(request):
        session_id = request.results[0].split()[0]
        # A real model takes longer to answer than `claude` takes to write its transcript.
        home = rig.user_home
        wait_until(
            lambda: any("tool_result" in path.read_text() for path in home.glob(TRANSCRIPT_GLOB))
        )
        return call_tool(
            "start", name="a", prompt="<fork>", dir=str(rig.folder), fork=session_id, wait_s=60
        )

    parent_script = rig.add_script(
        "parent", bash("echo $CLAUDE_CODE_SESSION_ID; echo heron"), start_fork
    )
    try:
        connect_parent(rig)
        rig.run_command([get_bundled_claude_path(), *PARENT_ARGUMENTS], input="<parent>")
    finally:
        rig.run_cli("daemon", "stop")
    assert "Tried it." in parent_script.requests[-1].results[-1]
    assert "heron" in fork_script.requests[0].results[0]
