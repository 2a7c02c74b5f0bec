"""`run` and `report`, with the real daemon."""

import json
import shlex
import signal

from hive_subagent import Client
from hive_subagent.testing import Stall, bash, goal_reached, need_help
from tests.cli.support import get_error_message, get_stdout, run_json_command


def write_tasks(rig, defaults="", **options_by_name):
    tables = [
        f'[[tasks]]\nname = "{name}"\nprompt = "<{name}>"\n{options}\n'
        for name, options in options_by_name.items()
    ]
    (path := rig.root / "night.toml").write_text(f"[defaults]\n{defaults}\n{''.join(tables)}")
    return str(path)


def test_run_stops_at_question_and_second_run_finishes(background_rig):
    rig = background_rig
    rig.commit_files({"README": ""})
    rig.add_script("a", need_help("Which `name`?\n# Heading \x1b[2J"))
    rig.add_script("answer", bash("touch a"), goal_reached("Add a."))
    rig.add_script("b", bash("cp a b"), goal_reached("Add b."))
    defaults = 'worktree = true\nauto_merge = true\nverify = "true"\ngroup_budget_usd = 20'
    path = write_tasks(rig, defaults, b='after = ["a"]', a="")

    result = rig.run_cli("run", path)
    report = get_stdout(result, 5)
    assert "Submitted 2 tasks." in result.stderr
    assert "a: need_help" in result.stderr
    assert "\x1b" not in report + result.stderr
    assert report.index("## Needs you") < report.index("Holds up: `b`") < report.index("of $20.00")
    (question,) = run_json_command(rig, "report", "night")["needs_you"]
    get_stdout(rig.run_cli(*shlex.split(question["command"].replace("ANSWER", "'<answer>'"))[1:]))

    result = rig.run_cli("run", path, "--json")
    assert "Submitted 0 tasks; 2 submitted before." in result.stderr
    landed = json.loads(get_stdout(result))["landed"]
    commits = rig.run_git("rev-list", "--first-parent", "--reverse", "HEAD").split()[1:]
    assert [(task["result"], task["commit"], task["changes"]["paths"]) for task in landed] == [
        ("Add a.", commits[0], ["a"]),
        ("Add b.", commits[1], ["b"]),
    ]
    assert get_stdout(rig.run_cli("remove", "--group", "night")) == "Removed 2 subagents.\n"


def test_invalid_file_submits_nothing(daemon):
    daemon.commit_files({"README": ""})
    daemon.run_subagent("taken")
    for tasks, exit_code, expected_message in [
        ({"b": 'after = ["firts"]'}, 2, "task 'b': after: no task or subagent is named 'firts'"),
        ({"b": "worktree = true\nauto_merge = true"}, 2, "task 'b': auto_merge"),
        ({"b": 'dir = "missing"'}, 4, "task 'b': "),
        ({"taken": ""}, 1, "task 'taken': name: it is taken by a subagent of no group"),
    ]:
        result = daemon.run_cli("run", write_tasks(daemon, first="", **tasks))
        assert expected_message in get_error_message(result, exit_code)
    assert Client(daemon.home.path).list_subagents()["total"] == 1


def test_run_detaches_and_survives_daemon_restart(rig, open_terminal, spawn_cli):
    rig.add_script("a", stall := Stall())
    rig.serve(sandbox="external", on_restart="resume")
    path = write_tasks(rig, a="")
    assert get_stdout(rig.run_cli("run", path, "--detach")) == ""
    assert stall.reached.wait(60)

    terminal = open_terminal("run", path)
    terminal.wait_for_text("1 running. Ctrl-C detaches.")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait_for_exit() == 128 + signal.SIGINT
    assert rig.get_status("a")["state"] == "running"

    process = spawn_cli("run", path)
    assert any("a: running" in line for line in process.stderr)
    rig.kill_daemon()
    rig.serve()
    assert "## Finished with nothing to merge" in process.stdout.read()
    assert process.wait(60) == 0


def test_group_is_continued_and_merged_by_report_command(daemon):
    daemon.commit_files({"README": ""})
    daemon.run_subagent("a", need_help("Which?"), group="g", worktree=True)
    daemon.add_script("answer", bash("touch a"), goal_reached("Add a."))
    get_stdout(daemon.run_cli("continue", "--group", "g", "<answer>", "--wait"))
    (task,) = Client(daemon.home.path).get_report("g")["needs_you"]
    assert task["command"] == "hive-subagent merge a"
    assert "a  merged" in get_stdout(daemon.run_cli("merge", "--group", "g", "--batch-size", "2"))
    assert "No member of g" in get_error_message(daemon.run_cli("merge", "--group", "g"), 0)
