"""`start`, `continue`, `approve`, `interrupt`, `remove` and `diff`."""

import json
import os
import sys

import pytest

from hive_subagent.testing import Fail, Say, Stall, bash, goal_reached, need_help, write_file
from tests.cli.support import get_error_message, get_stdout, run_json_command
from tests.support import require_program


def test_start_uses_current_directory_and_does_not_block(daemon):
    daemon.add_script("a", Stall())
    view = run_json_command(daemon, "start", "a", "<a>")
    assert (view["state"], view["dir"]) == ("running", str(daemon.folder))


def test_start_sends_every_option(daemon):
    require_program("git")
    daemon.commit_files({"docs/a": "", "schema.json": '{"type": "integer"}'})
    flags = (
        "--dry-run --goal g --max-turns 3 --verify true --max-cost-usd 1.5 --timeout-s 60"
        " --worktree --base main --setup make --model m --effort low --instructions i"
        " --env A=b=c --env HIVE_SUBAGENT_PORT --permission-mode plan --allowed-tools Read"
        " --allowed-tools Grep --disallowed-tools Write --read-only --read-dirs docs"
        " --allowed-domains example.org --output-schema schema.json"
    )
    plan = run_json_command(daemon, "start", "a", "hi", *flags.split())
    assert plan["limits"] == {"max_turns": 3, "max_cost_usd": 1.5, "timeout_s": 60}
    assert plan["options"] == {
        "goal": "g",
        "verify": "true",
        "max_cost_usd": 1.5,
        "timeout_s": 60,
        "worktree": True,
        "base": "main",
        "setup": "make",
        "model": "m",
        "effort": "low",
        "instructions": "i",
        "env": ["A", "HIVE_SUBAGENT_PORT"],
        "permission_mode": "plan",
        "allowed_tools": ["Read", "Grep"],
        "disallowed_tools": ["Write"],
        "read_only": True,
        "read_dirs": [str(daemon.folder / "docs")],
        "allowed_domains": ["example.org"],
        "output_schema": {"type": "integer"},
    }
    assert "hive/a" in get_stdout(daemon.run_cli("start", "a", "hi", *flags.split()))
    assert daemon.call("status")["total"] == 0


def test_relative_directory_and_env_options_reach_subagent(daemon):
    script = daemon.add_script("a", bash('echo "$PWD $GIVEN $PASSED"'))
    flags = "--dir", "project/../project", "--env", "GIVEN=a=b", "--env", "PASSED", "--wait"
    run_json_command(daemon, "start", "a", "<a>", *flags, cwd=daemon.root, env={"PASSED": "on"})
    assert script.requests[1].results[0].startswith(f"{daemon.folder} a=b on")


def test_prompt_is_read_verbatim_from_argument_file_or_stdin(daemon):
    text = "- café\r\n--json  "
    (daemon.folder / "plain").write_bytes(text.encode())
    (daemon.folder / "with-bom").write_bytes(text.encode("utf-8-sig"))
    input_methods = [(["--", text], ""), (["-f", "plain"], ""), (["-f", "with-bom"], "")]
    input_methods += [([], text), (["-"], f"\ufeff{text}"), (["-f", "-"], text)]
    for index, (arguments, stdin) in enumerate(input_methods):
        run_json_command(daemon, "start", f"p{index}", *arguments, input=stdin)
        assert daemon.read_log(f"p{index}")[0]["text"] == text


def test_invalid_input_reports_cause_and_starts_nothing(daemon):
    (daemon.folder / "latin").write_bytes("first\ncafé".encode("latin-1"))
    (daemon.folder / "utf16").write_bytes("hello".encode("utf-16"))
    (daemon.folder / "huge").write_bytes("é".encode() * 600_000)
    arguments_by_error = {
        "latin is not UTF-8 text (line 2)": ["-f", "latin"],
        "utf16 is not UTF-8 text": ["-f", "utf16"],
        "huge is over 1 MiB": ["-f", "huge"],
        "cannot read absent (No such file": ["-f", "absent"],
        "cannot read . (Is a directory": ["-f", "."],
        "Give one of them": ["hi", "-f", "latin"],
        "prompt: is blank": [],
        "an argument is not UTF-8": [os.fsdecode(b"caf\xe9")],
        "--env ABSENT has no value": ["hi", "--env", "ABSENT"],
        "--output-schema is not JSON": ["hi", "--output-schema", "{type}"],
        "inf is not a finite number": ["hi", "--timeout-s", "inf"],
        "max_turns: Input should be greater": ["hi", "--max-turns", "0"],
    }
    for expected_error, arguments in arguments_by_error.items():
        assert expected_error in get_error_message(daemon.run_cli("start", "a", *arguments), 2)
    assert daemon.call("status")["total"] == 0


def test_missing_prompt_on_terminal_is_usage_error(daemon, open_terminal):
    terminal = open_terminal("start", "a")
    assert terminal.wait_for_exit() == 2
    assert "there is no prompt" in terminal.read_text()


def test_start_with_wait_uses_exit_codes_of_wait(daemon):
    daemon.add_script("ok", Say("Four."))
    daemon.add_script("slow", Stall())
    daemon.add_script("bad", then=Fail(404, "not_found_error"))
    assert "Four." in get_stdout(daemon.run_cli("start", "ok", "<ok>", "--wait"))
    view = run_json_command(daemon, "start", "slow", "<slow>", "--wait-s", "0.1", code=124)
    assert view["name"] == "slow"
    assert run_json_command(daemon, "start", "bad", "<bad>", "--wait", code=1)["cause"] == "model"


def test_question_is_shown_and_answered(daemon):
    daemon.add_script(
        "a", need_help("Which port?"), Say("Asked."), goal_reached("On it.", output=80)
    )
    schema = json.dumps({"type": "integer"})
    stdout = get_stdout(daemon.run_cli("start", "a", "<a>", "--output-schema", schema, "-w"), 5)
    assert "Which port?" in stdout
    assert "hive-subagent continue a" in stdout
    view = run_json_command(
        daemon, "continue", "a", "80", "--verify", "true", "--max-turns", "2", "-w"
    )
    assert (view["output"], view["verified"], view["max_turns"]) == (80, True, 2)
    daemon.add_script("more", goal_reached("Again.", output=81))
    view = run_json_command(daemon, "continue", "a", "<more>", "--verify", "", "-w")
    assert "verified" not in view


def test_suggested_approve_commands_work(daemon):
    denied_path, allowed_path = daemon.root / "refused", daemon.root / "allowed"
    script = daemon.add_script("a", write_file(denied_path, "no"), write_file(allowed_path, "yes"))

    def get_suggested_command(stdout, flag):
        (line,) = (line for line in stdout.splitlines() if line.endswith(flag))
        return line.partition("$ hive-subagent ")[2].split()

    stdout = get_stdout(daemon.run_cli("start", "a", "<a>", "-w"), 5)
    assert f"file_path: {denied_path}" in stdout
    stdout = get_stdout(
        daemon.run_cli(*get_suggested_command(stdout, "--deny"), "--reason", "Not there.", "-w"), 5
    )
    stdout = get_stdout(
        daemon.run_cli(*get_suggested_command(stdout, "--allow"), "--remember", "-w")
    )
    assert f"Write: {denied_path}" in stdout
    assert "Not there." in script.requests[1].results[0]
    assert (denied_path.exists(), allowed_path.read_text()) == (False, "yes")


def test_interrupt_and_remove(daemon):
    require_program("git")
    daemon.commit_files({"a": ""})
    daemon.start_subagent("a", write_file("b", "b"), stall := Stall(), worktree=True)
    assert stall.reached.wait(30)
    assert run_json_command(daemon, "interrupt", "a", "--force")["state"] == "interrupted"
    assert get_error_message(daemon.run_cli("remove", "a"), 1).startswith("conflict: ")
    assert run_json_command(daemon, "remove", "a", "--force") == {"name": "a", "removed": True}
    get_error_message(daemon.run_cli("status", "a"), 4)


def test_reason_without_allow_or_deny_is_rejected(daemon):
    view = daemon.run_subagent("a", write_file(daemon.root / "outside", "x"))
    request = view["approval"]["request"]
    message = get_error_message(daemon.run_cli("approve", "a", request, "--reason", "no"), 2)
    assert "Add --allow or --deny" in message
    assert daemon.get_status("a")["state"] == "needs_approval"
    assert run_json_command(daemon, "approve", "a", request, "-w")["state"] == "done"
    assert (daemon.root / "outside").exists()


def test_non_utf8_directory_name_is_invalid(daemon):
    if sys.platform != "linux":
        pytest.skip("only Linux allows such a name")
    (non_utf8_directory := daemon.root / os.fsdecode(b"caf\xe9")).mkdir()
    (link := daemon.root / "link").symlink_to(non_utf8_directory)
    for arguments in (["--dir", non_utf8_directory], ["--dir", link], ["--read-dirs", link]):
        assert "not UTF-8" in get_error_message(daemon.run_cli("start", "a", "hi", *arguments), 2)
    for directory in (non_utf8_directory, link):
        assert "not UTF-8" in get_error_message(daemon.run_cli("status", "--dir", directory), 2)
    assert daemon.call("status")["total"] == 0


def test_diff_escapes_control_characters(daemon):
    daemon.commit_files({"a": "one\n", "b": "one\n"})
    daemon.run_subagent("d", bash(r"printf 'two\033[2J\n' > a; rm b"), worktree=True)
    stdout = daemon.run_cli("diff", "d").stdout
    assert "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-one\n+two\\x1b[2J\n" in stdout
    diffstat = daemon.run_cli("diff", "d", "--stat", daemon.folder / "b", "b").stdout
    assert diffstat == "b  +0 -1, deleted\n"
    assert daemon.run_cli("diff", "d", "../elsewhere").returncode == 2
