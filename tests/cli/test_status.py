"""The table, the card, and the escaping of terminal control characters."""

import re

import pytest

from hive_subagent.cli.render import values
from hive_subagent.testing import Say, Stall, bash, need_help, write_file
from tests.cli.support import get_stdout, run_json_command

LONG_NAME = "n" * 64
CONTROL_TEXT = (
    "\x1b]0;title\x07\x1b[2J\x9b31m\x7f\u202e\u2066\rover\x08 [blink]x[/blink] [/] :smile:"
)
CONTROL_PATTERN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2066]")


def test_table_fits_80_columns_without_truncating_names(daemon):
    assert "No subagents yet" in get_stdout(daemon.run_cli("status"))
    daemon.run_subagent("asks", need_help("哪个端口? " * 40 + "\nAnd why?"))
    daemon.run_subagent("a-name-of-22-letters--", write_file(daemon.root / "outside", ""))
    daemon.run_subagent("plain")
    daemon.start_subagent(LONG_NAME, Stall(), goal="g", max_turns=1000)
    lines = get_stdout(daemon.run_cli("status")).splitlines()
    assert lines[0].split() == ["NAME", "STATE", "TURN", "TIME", "COST", "DETAIL"]
    assert [line.split()[:2] for line in lines[1:]] == [
        ["a-name-of-22-letters--", "needs_approval"],
        ["asks", "need_help"],
        [LONG_NAME],
        ["running", "1/1000"],
        ["plain", "done"],
    ]
    assert "哪个端口?" in lines[2]
    assert max(len(line) + len(re.findall("[哪个端口]", line)) for line in lines) <= 80


def test_status_filters_and_paginates(daemon):
    (daemon.folder / "sub").mkdir()
    daemon.run_subagent("a")
    daemon.run_subagent("b", need_help("?"), dir=daemon.folder / "sub")

    def list_names(*flags):
        return [view["name"] for view in run_json_command(daemon, "status", *flags)["subagents"]]

    assert (
        list_names("--dir", "sub")
        == list_names("--state", "need_help")
        == list_names("-n", "1")
        == ["b"]
    )
    assert list_names("--cursor", "1") == ["a"]
    assert "1 of 2; --cursor 1" in daemon.run_cli("status", "-n", "1").stderr
    assert "No subagent matches" in get_stdout(daemon.run_cli("status", "--state", "failed"))
    assert run_json_command(daemon, "status") == daemon.call("status")


def test_truncated_result_suggests_full_flag(daemon):
    view = daemon.run_subagent("a", Say("word " * 1000 + "THE END"))
    stdout = get_stdout(daemon.run_cli("status", "a"))
    assert "THE END" not in stdout
    assert "hive-subagent status a --full" in stdout
    full_stdout = get_stdout(daemon.run_cli("status", "a", "--full"))
    assert full_stdout.count("word") == 1000
    assert "THE END" in full_stdout
    assert view["session_id"] in full_stdout
    assert view["session_id"] in get_stdout(daemon.run_cli("status", "--full"))
    expected = daemon.get_status("a", detail="full")
    assert run_json_command(daemon, "status", "a", "--detail", "full") == expected


def test_control_characters_in_subagent_text_are_escaped(daemon, open_terminal):
    daemon.run_subagent(
        "asks", bash(f"printf %s '{CONTROL_TEXT}'"), need_help(CONTROL_TEXT), Say(CONTROL_TEXT)
    )
    daemon.run_subagent("wants", write_file(daemon.root / "outside", CONTROL_TEXT))
    commands = ["status", "status asks --full", "status wants", "wait asks wants", "log asks"]
    for command in commands:
        for flags in ([], ["--json"]):
            result = daemon.run_cli(*command.split(), *flags)
            assert "title" in result.stdout
            assert not CONTROL_PATTERN.search(result.stdout + result.stderr)
    assert r"\x08 [blink]x[/blink] [/] :smile:" in get_stdout(daemon.run_cli("status", "asks"))
    assert run_json_command(daemon, "status", "asks")["question"] == CONTROL_TEXT

    terminal = open_terminal("log", "asks")
    assert terminal.wait_for_exit() == 0
    uncoloured = re.sub(r"\x1b\[[0-9;]*m", "", terminal.read_raw_output()).replace("\r\n", "\n")
    assert r"\x1b[2J" in uncoloured
    assert not CONTROL_PATTERN.search(uncoloured)


def test_control_characters_in_errors_are_escaped(daemon):
    result = daemon.run_cli("start", "a", "hi", "--dir", CONTROL_TEXT.replace("/", ""))
    assert "[blink]" in result.stderr
    assert not CONTROL_PATTERN.search(result.stderr)


def test_unencodable_text_is_escaped(daemon):
    daemon.run_subagent("a", Say("bee \U0001f41d"))
    stdout = get_stdout(daemon.run_cli("status", "a", env={"PYTHONIOENCODING": "ascii"}))
    assert r"bee \U0001f41d" in stdout


@pytest.mark.parametrize(
    ("end_time", "expected"), [("00:00:59", "59s"), ("00:01:05", "1m05s"), ("12:03:59", "12h03m")]
)
def test_format_elapsed_time(end_time, expected):
    run = {"started_at": "2030-01-01T00:00:00.000Z", "ended_at": f"2030-01-01T{end_time}.000Z"}
    assert values.format_elapsed_time(run) == expected
