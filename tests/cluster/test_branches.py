"""A worktree's branch is returned to the daemon's machine, and `remove` checks both machines."""

import shutil

import pytest

from hive_subagent.testing import Say, bash


@pytest.fixture
def cloned_daemon(daemon, east, west):
    """A daemon whose repository is cloned on east, where it is one commit ahead."""
    daemon.commit_files({"a": "a"})
    shutil.copytree(daemon.folder, east.folder, dirs_exist_ok=True)
    east.commit_files({"ahead": "x"})
    west.folder.rmdir()
    return daemon


def list_branches(machine):
    return machine.run_git("for-each-ref", "--format=%(refname:short)").split()


def test_branch_is_returned_and_remove_accepts_merge_on_either_machine(cloned_daemon, east):
    daemon = cloned_daemon
    view = daemon.run_subagent("a", bash("head -c 3000000 /dev/urandom > big"), worktree=True)
    assert (view["host"], view.get("notes")) == ("east", None)
    assert daemon.run_git("rev-parse", "hive/a") == east.run_git("rev-parse", "hive/a")
    error = daemon.expect_tool_error("remove", name="a")
    assert error.startswith("conflict: hive/a has 1 unmerged commit.")

    daemon.continue_subagent("a", "reword", bash("git commit --amend -qm Reworded"))
    daemon.run_git("merge", "hive/a")
    assert daemon.run_git("log", "-1", "--format=%s") == "Reworded"
    assert (daemon.folder / "big").stat().st_size == 3_000_000
    daemon.continue_subagent("a", "more", bash("touch more"))
    error = daemon.expect_tool_error("remove", name="a")
    assert error.startswith("conflict: hive/a has 1 unmerged commit.")
    daemon.run_git("merge", "hive/a")
    daemon.call("remove", name="a")
    assert list_branches(daemon) == list_branches(east) == ["main"]

    daemon.run_subagent("b", bash("touch b"), worktree=True)
    east.run_git("merge", "hive/b")
    daemon.call("remove", name="b")
    assert list_branches(daemon) == ["main"]


def test_parent_commits_on_branch_are_preserved(cloned_daemon, east):
    daemon = cloned_daemon
    daemon.run_git("branch", "hive/taken")
    error = daemon.expect_tool_error(
        "start", name="taken", prompt="p", dir=daemon.folder, worktree=True
    )
    assert error.startswith("conflict")
    assert list_branches(east) == ["main"]

    daemon.run_subagent("a", bash("touch one"), worktree=True)
    daemon.run_git("switch", "hive/a")
    view = daemon.continue_subagent("a", "while checked out", bash("touch two"))
    assert "refs/returned/hive/a" in view["notes"][0]
    assert daemon.run_git("status", "--porcelain") == ""
    daemon.commit_files({"mine": "x"})
    parent_commit = daemon.run_git("rev-parse", "HEAD")
    daemon.run_git("switch", "main")
    daemon.continue_subagent("a", "after a commit", bash("touch three"))
    assert daemon.run_git("rev-parse", "hive/a") == parent_commit

    daemon.run_git("merge", "refs/returned/hive/a")
    assert (daemon.folder / "three").exists()
    error = daemon.expect_tool_error("remove", name="a")
    assert "1 unmerged commit on the daemon's machine" in error
    assert "hive/a" in list_branches(east)
    daemon.call("remove", name="a", force=True)
    assert list_branches(daemon) == ["hive/taken", "main"]


def test_branch_is_returned_only_to_clone_of_same_repository(daemon, east, west):
    east.folder.rmdir()
    daemon.commit_files({"unrelated": "x"})
    daemon.run_git("branch", "hive/a")
    west.commit_files({"a": "a"})
    view = daemon.run_subagent("a", bash("touch work"), worktree=True)
    assert view["notes"][0].startswith("hive/a is only on west")
    assert "unmerged" in daemon.expect_tool_error("remove", name="a")
    daemon.call("remove", name="a", force=True)
    assert list_branches(daemon) == ["hive/a", "main"]
    assert list_branches(west) == ["main"]

    # If the home directories differ, the same path relative to them matches.
    daemon.stop_daemon()
    daemon.env["HOME"] = str(daemon.user_home.rename(daemon.root / "other-home"))
    for home in (daemon.root / "other-home", west.user_home):
        shutil.copytree(west.folder, home / "code")
    daemon.serve().run_subagent("b", bash("touch work"), dir="~/code", worktree=True)
    assert daemon.run_git("show", "hive/b:work", cwd=daemon.root / "other-home/code") == ""


def test_merge_is_verified_and_fixed_on_node_and_applied_on_daemon_machine(cloned_daemon, east):
    daemon, start_options = cloned_daemon, {"worktree": True, "verify": "test -e ahead"}
    steps = bash("echo its > a"), Say("Done."), bash("echo both > a")
    daemon.start_subagent("a", *steps, **start_options)
    assert daemon.wait_until_settled("a")["verified"] is True
    daemon.run_subagent("b", bash("touch b"), **start_options)
    daemon.commit_files({"a": "users\n", "tests/test_new.sh": "true"})
    node_main_commit = east.run_git("rev-parse", "main")
    options = {"names": ["a", "b"], "squash": True, "wait_s": 90}
    assert "base_commits" in daemon.expect_tool_error("merge", **options)  # the node's extra commit
    view_a, view_b = daemon.call("merge", allow=["base_commits"], **options)["settled"]
    assert (view_a["state"], view_a["turn"]) == ("merged", 1)
    assert (view_b["state"], view_b["verified"]) == ("merged", True)
    assert daemon.run_shell("cat a b; git status --porcelain") == "both"
    assert "tests/test_new.sh" not in view_a["changes"]["paths"]
    assert "+both" in daemon.run_cli("diff", "a").stdout

    daemon.commit_files({"later": "only here\n"})
    view = daemon.continue_subagent("b", "more", bash("cp later copy"), onto="main")
    assert view["changes"]["paths"] == ["copy"]
    assert daemon.run_git("show", "hive/b:copy") == "only here"
    daemon.call("remove", name="a")
    assert list_branches(east) == ["hive/b", "main"]
    assert east.run_git("rev-parse", "main") == node_main_commit


def test_merge_is_applied_on_node_without_local_clone(daemon, east, west):
    east.folder.rmdir()
    west.commit_files({"a": "a"})
    daemon.run_subagent("a", bash("touch work"), worktree=True, verify="test -e work")
    (view,) = daemon.call("merge", names=["a"], wait_s=90)["settled"]
    assert view["merged"]["commit"] == west.run_git("rev-parse", "main")
    assert (west.folder / "work").exists()
    daemon.call("remove", name="a")


def test_backlog_on_two_full_nodes_lands_on_daemon_machine(daemon, east, west):
    """Each subagent takes a whole node, so a check competes with idle processes."""
    daemon.commit_files({"a": "a\n"})
    for node in (east, west):
        shutil.copytree(daemon.folder, node.folder, dirs_exist_ok=True)
    daemon.run_shell("git switch -qc release; touch only-here; git add .; git commit -qm Release")
    daemon.stop_daemon()
    daemon.serve(ray_cpus=2)
    hosts = {daemon.run_subagent(name)["host"] for name in ("idle-1", "idle-2")}
    assert hosts == {"east", "west"}
    daemon.run_subagent("manual", bash("touch manual"), worktree=True, verify="test -e a")
    daemon.run_subagent("idle-3")
    daemon.run_subagent("idle-4")
    assert daemon.call("merge", names=["manual"], wait_s=90)["settled"][0]["state"] == "merged"

    options = {"worktree": True, "verify": "test -e only-here", "auto_merge": True}
    options |= {"into": "release"}
    for name in ("left", "right"):
        daemon.start_subagent(name, bash(f"echo {name} > {name}"), **options)
    daemon.start_subagent("both", bash("cat left right > both"), after=["left", "right"], **options)
    views = [daemon.wait_until_settled(name) for name in ("left", "right", "both")]
    assert [view["state"] for view in views] == ["merged"] * 3
    assert {view["host"] for view in views} == hosts
    assert daemon.run_shell("cat both; git status --porcelain") == "left\nright"
    for node in (east, west):
        assert not list(node.user_home.glob("**/worktrees/*/both"))
        assert node.run_git("for-each-ref", "refs/hive-bases") == ""
    for view in views:
        daemon.call("remove", name=view["name"])
