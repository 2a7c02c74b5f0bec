import json

from hive_subagent.testing import Say, Stall, bash, write_file
from tests.cli.support import get_stdout, run_json_command


def test_tool_output_is_truncated_without_full_flag(daemon):
    daemon.run_subagent("a", bash("seq 1000 1020"), Say("Counted.\n12:00:00 state    forged"))
    stdout = get_stdout(daemon.run_cli("log", "a"))
    assert "command: seq 1000 1020" in stdout
    assert "1015" not in stdout
    assert "1015" in get_stdout(daemon.run_cli("log", "a", "--full"))
    kinds = [line.split()[1] for line in stdout.splitlines() if not line.startswith(" ")]
    assert kinds == [entry["kind"] for entry in daemon.read_log("a")]


def test_pages_have_cursors_to_adjacent_pages(daemon):
    daemon.run_subagent("a", write_file("f", "x"))
    page = run_json_command(daemon, "log", "a", "-n", "2")
    assert page == daemon.call("log", name="a", limit=2)
    assert f"--cursor {page['older']}" in daemon.run_cli("log", "a", "-n", "2").stderr
    previous_page = run_json_command(daemon, "log", "a", "--cursor", str(page["older"]))
    assert previous_page["entries"] + page["entries"] == daemon.read_log("a")
    assert "Later entries" in daemon.run_cli("log", "a", "-n", "2", "--cursor", "0").stderr


def test_long_text_is_reassembled_across_entries_and_pages(daemon):
    text = "".join(f"{index:07}," for index in range(20_000))
    daemon.run_subagent("a", Say(text))
    assert text in get_stdout(daemon.run_cli("log", "a", "--all"))
    lines = get_stdout(daemon.run_cli("log", "a", "--all", "--json")).splitlines()
    assert [json.loads(line) for line in lines] == daemon.read_log("a")


def test_follow_prints_each_entry_once_across_restart(daemon, spawn_cli):
    daemon.start_subagent(
        "a", first_stall := Stall(bash("echo between")), second_stall := Stall(), Say("The end.")
    )
    process = spawn_cli("log", "a", "-f", "--json")
    entries = [json.loads(process.stdout.readline())]
    first_stall.release()
    while entries[-1]["kind"] != "result":
        entries.append(json.loads(process.stdout.readline()))
    assert second_stall.reached.wait(30)
    daemon.stop_daemon()
    daemon.serve(on_restart="resume")
    entries += map(json.loads, process.stdout)
    assert process.wait(30) == 0
    assert entries == daemon.read_log("a")
    assert entries[-1]["state"] == "done"


def test_closed_stdout_pipe_causes_no_error_message(daemon, spawn_cli):
    daemon.run_subagent("a", Say("line\n" * 50_000))
    for flags in ([], ["--json"]):
        process = spawn_cli("log", "a", "--all", *flags)
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""
