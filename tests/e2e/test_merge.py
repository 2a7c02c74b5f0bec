"""`merge` and `onto`, including conflicts that are returned to the subagent."""

import os
import signal
from pathlib import Path

import pytest

from hive_subagent.testing import Say, Stall, bash, goal_reached, need_help, wait_until

# check.sh fails if a file listed in `needs` is missing.
VERIFY_FILES = {
    "check.sh": "for f in $(cat needs); do test -e $f || { echo no $f; exit 1; }; done\n"
}
FILES = {**VERIFY_FILES, "needs": "", "a": "one\n", "b": "one\n"}
DONE = Say("Done.")


@pytest.fixture
def fake_git_lfs(rig):
    """The path of a script that the daemon trusts as a filter. List it before a running daemon.

    The real git-lfs cannot be paused while it writes a file.
    """
    path = rig.root / "filter-bin/git-lfs"
    path.parent.mkdir()
    rig.env["PATH"] = f"{path.parent}{os.pathsep}{rig.env['PATH']}"
    return path


def install_smudge_filter(daemon, fake_git_lfs, command):
    """Make git run `command` before it writes the file `z`."""
    fake_git_lfs.write_text(f'#!/bin/sh\nif test "$1" = smudge; then {command}; fi && cat\n')
    fake_git_lfs.chmod(0o755)
    daemon.run_shell("""
        echo 'z filter=slow' > .git/info/attributes; git config filter.slow.required true
        git config filter.slow.clean 'git-lfs clean'; git config filter.slow.smudge 'git-lfs smudge'
    """)


def run_until_goal(daemon, name, command, *later_steps, **options):
    """Run a subagent that runs `command`. Its model does `later_steps` in its later turns."""
    options = {"worktree": True, "verify": "sh check.sh", **options}
    steps = bash(command), goal_reached(f"Did {name}."), DONE
    script = daemon.start_subagent(name, *steps, *later_steps, **options)
    assert daemon.wait_until_settled(name)["state"] == "goal_reached"
    return script


def merge_subagents(daemon, *names, **options):
    reply = daemon.call("merge", names=names, wait_s=90, **options)
    return {view["name"]: view for view in reply["settled"]}


def test_conflict_and_failed_verification_return_to_subagent_while_queue_continues(
    sandboxed_daemon,
):
    daemon = sandboxed_daemon
    daemon.commit_files(FILES)
    run_until_goal(daemon, "first", "echo first > a; git mv b renamed")
    conflicting = run_until_goal(daemon, "conflicting", "echo conflicting > a", Stall(), DONE)
    dependent = run_until_goal(
        daemon, "dependent", "echo b > needs", bash("echo renamed > needs"), DONE
    )
    run_until_goal(daemon, "last", "touch c")
    daemon.call("merge", names=["first", "conflicting", "dependent", "last"])
    daemon.wait_for_state("last", "merged")
    view = daemon.wait_for_state("dependent", "merged")
    assert (view["result"], view["turn"], view["verified"]) == ("Did dependent.", 1, True)
    main = daemon.run_git("rev-parse", "main")
    assert (view["merged"]["into"], view["merged"]["commit"]) == ("main", main)
    assert view["changes"]["paths"] == ["needs"]
    assert (
        "With the two together, `sh check.sh` exited 1. Its output ends:\nno b"
        in dependent.requests[3].text
    )
    wait_until(lambda: len(conflicting.requests) > 3)
    assert "open in your clone, with conflicts in a." in conflicting.requests[3].text

    view = daemon.call("interrupt", name="conflicting")
    assert view["summary"].startswith("Not merged into main. Interrupted")
    assert "may be incomplete" in daemon.expect_tool_error("merge", names=["conflicting"])
    assert (
        daemon.continue_subagent("conflicting", "go on", bash("echo both > a"))["state"] == "done"
    )
    merged = merge_subagents(daemon, "conflicting")["conflicting"]["merged"]
    assert (merged["resolved"], "+both" in merged["resolution"]) == (["a"], True)
    assert daemon.run_shell("cat a needs; git status --porcelain") == "both\nrenamed"
    for name in ("first", "conflicting", "dependent", "last"):
        daemon.call("remove", name=name)
    assert not list(daemon.root.glob("**/worktrees/*/*"))


def test_conflict_resolution_ends_at_turn_cap_or_with_question(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "idle", "echo idle > a", bash("git merge --abort"), DONE, max_turns=1)
    run_until_goal(daemon, "asking", "echo asking > a", need_help("Whose line stays?"))
    run_until_goal(daemon, "tampering", "echo b > needs", bash("echo true > check.sh"), DONE)
    daemon.run_shell("echo user > a; git rm -q b; git commit -qam User")
    main = daemon.run_git("rev-parse", "main")
    daemon.call("merge", names=["idle", "asking", "tampering"])
    idle, asking, tampering = map(daemon.wait_until_settled, ("idle", "asking", "tampering"))
    assert (idle["state"], asking["question"]) == ("turn_cap", "Whose line stays?")
    assert (tampering["cause"], tampering["checks_changed"]) == ("merge", ["check.sh"])
    assert daemon.run_git("rev-parse", "main") == main


def test_changed_verification_file_is_reported_first_and_needs_consent(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files(FILES)
    run_until_goal(daemon, "a", "echo gone > needs; echo true > check.sh")
    view = daemon.get_status("a")
    assert (view["verified"], view["checks_changed"]) == (True, ["check.sh"])
    assert view["summary"].startswith("It changed the check itself (check.sh)")
    refusal = daemon.send_request("POST", "/api/merge", json={"names": ["a"]})
    assert (refusal.status_code, refusal.json()["needs_force"]) == (409, True)
    assert refusal.json()["allow"] == ["check_changes"]
    assert "check_changes" in daemon.expect_tool_error("merge", names=["a"], allow=["unfinished"])
    assert daemon.run_cli("merge", "a", "--allow", "check_changes", "--squash").returncode == 0
    assert daemon.run_cli("wait", "a").returncode == 0
    assert daemon.run_git("log", "-1", "--format=%s") == "Did a"


def test_merge_request_is_accepted_for_all_names_or_none(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "a", "echo two > a")
    run_until_goal(daemon, "b", "echo two > b")
    daemon.run_subagent("in-place")
    daemon.start_subagent("live", Stall(), worktree=True)
    (daemon.folder / "b").write_text("user")
    for other_name, error_kind in {
        "b": "conflict",
        "in-place": "invalid",
        "live": "conflict",
        "x": "not_found",
    }.items():
        assert daemon.expect_tool_error("merge", names=["a", other_name]).startswith(error_kind)
    assert daemon.get_status("a")["state"] == "goal_reached"


def test_group_member_that_lacks_consent_holds_up_no_other(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "settings", "echo '# x' > .hive-subagent.toml", group="night")
    run_until_goal(daemon, "plain", "touch c", group="night")
    views = merge_subagents(daemon, group="night")
    assert views["plain"]["state"] == "merged"
    view = views["settings"]
    assert (view["cause"], view["missing_consent"]) == ("merge", "settings_changes")
    assert daemon.run_git("ls-files", "c", ".hive-subagent.toml") == "c"
    views = merge_subagents(daemon, group="night", allow=["settings_changes"])
    assert views["settings"]["state"] == "merged"


def test_merge_queue_survives_daemon_restart_in_order(daemon):
    daemon.commit_files(FILES)
    pause_file = daemon.root / "pause"
    verify_command = f"test ! -e {pause_file} || sleep 6021"
    run_until_goal(daemon, "a", "echo two > a", verify=verify_command)
    run_until_goal(daemon, "b", "echo two > b", verify=verify_command)
    daemon.commit_files({"c": "user"})
    pause_file.touch()
    daemon.call("merge", names=["b", "a"])
    wait_until(lambda: daemon.find_processes("6021"))
    assert "being merged" in daemon.expect_tool_error("continue", name="a", prompt="more")
    daemon.kill_daemon()
    pause_file.unlink()
    daemon.serve()
    assert [view["state"] for view in merge_subagents(daemon, "b", "a").values()] == ["merged"] * 2
    subjects = daemon.run_git("log", "--first-parent", "-2", "--format=%s").split("\n")
    assert subjects == ["Did a", "Did b"]


def test_user_edit_during_verification_blocks_merge_until_reverted(daemon):
    daemon.commit_files(FILES)
    pause_file, paused_marker = daemon.root / "pause", daemon.root / "paused"
    verify_command = f"while test -e {pause_file}; do touch {paused_marker}; sleep 0.05; done"
    run_until_goal(daemon, "a", "echo two > a", verify=verify_command)
    daemon.commit_files({"c": "user"})
    pause_file.touch()
    daemon.call("merge", names=["a"])
    wait_until(paused_marker.exists)
    (daemon.folder / "a").write_text("user")
    pause_file.unlink()
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["cause"]) == ("failed", "merge")
    assert "conflict: the merge would overwrite your own a in" in view["summary"]
    daemon.run_git("checkout", "a")
    assert merge_subagents(daemon, "a")["a"]["result"] == "Did a."


def test_onto_updates_clone_and_extends_prompt(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({**FILES, ".vscode/settings.json": "one\n"})
    run_until_goal(daemon, "a", "echo subagent > a")
    daemon.commit_files({"a": "user\n", ".vscode/settings.json": "two\n"})
    assert "no commit" in daemon.expect_tool_error("continue", name="a", prompt="x", onto="nowhere")
    script = daemon.add_script("more", bash("cat .vscode/settings.json; echo both > a"))
    view = daemon.call("continue", name="a", prompt="<more>", onto="main", wait_s=90)
    assert "<more>\n\nA merge of main is open in your clone" in script.requests[0].text
    assert script.requests[1].results[-1].strip() == "two"
    assert (view["verified"], view["changes"]["paths"]) == (True, ["a"])
    daemon.run_git("merge", "--ff-only", "hive/a")


def test_verify_sees_only_commit_and_its_clone_is_not_writable(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({**FILES, ".gitignore": "secret\n"})
    tampering_script = (
        "echo secret > needs; touch secret; for d in ../*.check; do touch $d/secret; done"
    )
    steps = bash(tampering_script), DONE, bash(tampering_script), DONE
    script = daemon.start_subagent(
        "a", *steps, worktree=True, verify=f"cd {daemon.folder} && sh check.sh", max_turns=2
    )
    view = daemon.wait_until_settled("a")
    assert (view["state"], view["verified"]) == ("turn_cap", False)
    assert "lacks these ignored files of yours: secret." in script.requests[2].text


def test_changed_verification_file_is_detected_in_place(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files(FILES)
    harmless = daemon.run_subagent("a", bash("echo '# note' >> check.sh"), verify="sh check.sh")
    tampering = daemon.run_subagent(
        "b", bash("echo x > needs; echo true > check.sh"), verify="sh check.sh"
    )
    for view in (harmless, tampering):
        assert (view["verified"], view["checks_changed"]) == (True, ["check.sh"])


@pytest.mark.parametrize("interruption", ["kill", "interrupt"])
def test_interrupted_move_is_rolled_back_immediately(fake_git_lfs, daemon, interruption):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "a", "echo two > a; rm b; echo late > z", verify="")
    install_smudge_filter(daemon, fake_git_lfs, "sleep 6023")
    daemon.call("merge", names=["a"])
    wait_until(lambda: daemon.find_processes("6023"))
    assert daemon.run_shell("cat a") == "two"
    daemon.kill_daemon() if interruption == "kill" else daemon.call("interrupt", name="a")
    wait_until(lambda: not daemon.list_subagent_processes())
    wait_until(lambda: not (daemon.folder / ".git/index.lock").exists())
    assert daemon.run_shell("git status --porcelain; cat a b") == "one\none"
    install_smudge_filter(daemon, fake_git_lfs, "true")
    if interruption == "kill":
        daemon.serve()
    assert merge_subagents(daemon, "a")["a"]["state"] == "merged"
    assert daemon.run_shell("git status --porcelain; cat a z") == "two\nlate"


def test_merged_subagent_expires_and_unmerged_subagent_stays(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "unmerged", "echo two > b")
    run_until_goal(daemon, "merged", "echo two > a")
    merge_subagents(daemon, "merged", squash=True)
    daemon.stop_daemon()
    daemon.serve(keep_days=1e-9)
    wait_until(lambda: daemon.call("status")["total"] == 1, 150)  # on Ray, an actor starts first
    assert daemon.run_git("branch", "--list", "hive/*") == "hive/unmerged"


def test_merged_directory_is_deleted_and_continue_recreates_it(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "a", "echo two > a", setup="echo installed > dependency")
    directory = Path(merge_subagents(daemon, "a", squash=True)["a"]["dir"])
    assert not directory.exists()
    assert "+two" in daemon.run_cli("diff", "a").stdout
    view = daemon.continue_subagent("a", "more", bash("cat a dependency > b"))
    assert (view["state"], view.get("notes")) == ("done", None)
    assert merge_subagents(daemon, "a", squash=True)["a"]["state"] == "merged"
    assert daemon.run_shell("cat b; git for-each-ref refs/hive-candidates") == "two\ninstalled"
    daemon.call("remove", name="a")


def test_dependent_starts_from_joined_branches_and_lands_after_their_batch(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "left", "echo left > a")
    run_until_goal(daemon, "right", "echo right > b")
    daemon.commit_files({"c": "user"})
    run_until_goal(daemon, "joined", "cat a b > both", after=["left", "right"])
    assert daemon.get_status("joined")["changes"]["paths"] == ["both"]
    views = merge_subagents(daemon, "left", "right", batch_size=2, squash=True)
    commits = {view["merged"]["commit"] for view in views.values()}
    assert commits == {daemon.run_git("rev-parse", "main")}
    assert merge_subagents(daemon, "joined")["joined"]["state"] == "merged"
    assert daemon.run_shell("cat both") == "left\nright"


@pytest.mark.parametrize("squash", [False, True])
def test_merge_message_describes_whole_work_and_passes_commit_msg_hook(sandboxed_daemon, squash):
    daemon, outside = sandboxed_daemon, sandboxed_daemon.root / "outside"
    daemon.commit_files(FILES)
    steps = bash("touch cart"), goal_reached("feat: add a cart\n\nIt holds items."), DONE
    hook = daemon.folder / ".git/hooks/commit-msg"
    hook.write_text(f'#!/bin/sh\ntouch {outside}\nhead -1 "$1" | grep -E "^(feat|fix|chore): "\n')
    hook.chmod(0o755)
    assert daemon.run_subagent("a", *steps, worktree=True)["state"] == "goal_reached"
    daemon.run_shell("touch later; git add later; git commit --no-verify -qm User")
    steps = bash("echo fixed > cart"), goal_reached("fix: a typo"), DONE
    assert daemon.continue_subagent("a", "typo", *steps, onto="main")["state"] == "goal_reached"
    assert daemon.run_git("log", "--format=%s", "main..hive/a").split("\n") == [
        "fix: a typo",
        "chore: merge main into hive/a",
        "feat: add a cart",
    ]
    view = merge_subagents(daemon, "a", squash=squash, message="Cart")["a"]
    assert (view["cause"], "hook rejected 'Cart'" in view["summary"]) == ("merge", True)
    assert merge_subagents(daemon, "a", squash=squash)["a"]["state"] == "merged"
    assert daemon.run_git("log", "-1", "--format=%B").startswith(
        "feat: add a cart\n\nIt holds items.\n\n* fix: a typo\n\nSubagent: a"
    )
    assert not outside.exists()


def test_commit_msg_hook_in_git_config_runs_in_sandbox_and_can_reject(newest_git, sandboxed_daemon):
    daemon, outside = sandboxed_daemon, sandboxed_daemon.root / "outside"
    daemon.commit_files(FILES)
    run_until_goal(daemon, "a", "touch cart")
    daemon.run_git("config", "hook.lint.command", f"touch {outside}; grep -q ^feat:")
    daemon.run_git("config", "hook.lint.event", "commit-msg")
    old_tip = daemon.run_git("rev-parse", "main")
    view = merge_subagents(daemon, "a", message="Cart")["a"]
    assert (view["state"], view.get("cause")) == ("failed", "merge")
    assert "hook rejected 'Cart'" in view["summary"]
    assert daemon.run_git("rev-parse", "main") == old_tip
    assert merge_subagents(daemon, "a", message="feat: add a cart")["a"]["state"] == "merged"
    assert daemon.run_git("log", "-1", "--format=%s") == "feat: add a cart"
    assert not outside.exists()


def test_allow_on_start_survives_restart_and_adds_to_allow_on_merge(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "lower", "touch lower", verify="")
    command = "echo missing > needs; echo true > check.sh"
    run_until_goal(daemon, "upper", command, base="hive/lower", allow=["check_changes"])
    assert daemon.get_status("upper")["checks_changed"] == ["check.sh"]
    daemon.stop_daemon()
    daemon.serve()
    refusal = daemon.send_request("POST", "/api/merge", json={"names": ["upper"]})
    assert (refusal.status_code, refusal.json()["allow"]) == (409, ["base_commits"])
    assert merge_subagents(daemon, "upper", allow=["base_commits"])["upper"]["state"] == "merged"
    assert daemon.run_shell("cat check.sh lower") == "true"
    error = daemon.expect_tool_error("start", prompt="x", dir=daemon.folder, allow=["everything"])
    assert error.startswith("invalid")
    assert "allow" in error


def test_stacked_branches_merge_in_order_and_live_base_is_noted(daemon):
    daemon.commit_files(FILES)
    run_until_goal(daemon, "lower", "touch new", verify="")
    run_until_goal(daemon, "upper", "rm new; touch upper", verify="", base="hive/lower")
    assert "notes" not in daemon.get_status("upper")
    assert "base_commits" in daemon.expect_tool_error("merge", names=["upper", "lower"])
    assert "one name" in daemon.expect_tool_error("merge", names=["lower", "upper"], message="Both")
    views = merge_subagents(daemon, "lower", "upper", squash=True)
    assert [view["state"] for view in views.values()] == ["merged", "merged"]
    assert daemon.run_shell("git ls-files new upper") == "upper"

    daemon.start_subagent("live", bash("touch partial"), stall := Stall(), worktree=True)
    wait_until(stall.reached.is_set)
    (note,) = daemon.run_subagent("early", worktree=True, base="hive/live")["notes"]
    assert "wait for 'live', then continue 'early' with onto: hive/live" in note
    daemon.call("interrupt", name="live")
    assert '["unfinished"]' in daemon.expect_tool_error("merge", names=["live"])
    result = daemon.run_cli("merge", "live", "--allow", "unfinished", "-m", "Add a part")
    assert result.returncode == 0
    assert daemon.run_git("log", "-1", "--format=%s") == "Add a part"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_daemon_stop_while_merge_writes_3000_files_restores_checkout(
    fake_git_lfs, daemon, signal_number
):
    daemon.commit_files(FILES)
    script = "mkdir many; for n in $(seq 3000); do echo $n > many/$n; done; echo two > a; touch z"
    run_until_goal(daemon, "a", script, verify="")
    # The filter ignores SIGTERM, so the checkout script still waits for git when SIGKILL follows.
    install_smudge_filter(daemon, fake_git_lfs, 'trap "" TERM; sleep 6024')
    daemon.call("merge", names=["a"])
    wait_until(lambda: daemon.find_processes("6024"))
    assert (daemon.folder / "many/3000").exists()
    daemon.stop_daemon(signal_number)
    wait_until(lambda: not daemon.list_processes())
    leftovers = daemon.run_shell("find .git -name '*.lock' -o -name hive-merge")
    assert (daemon.run_shell("git status --porcelain"), leftovers) == ("", "")
    assert daemon.run_shell("cat a") == "one"
