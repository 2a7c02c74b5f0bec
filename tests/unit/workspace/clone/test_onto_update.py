"""Merging a commit into a clone, for `onto` and for a merge that is returned to the subagent."""

import pytest

from tests.unit.project import snapshot_directory


def test_clean_merge_is_committed_with_protected_files(project):
    project.commit_changes(
        "mkdir .vscode; echo one > .vscode/settings.json; echo one > .vscode/gone"
    )
    agent = project.start_subagent()
    agent.deliver_work("echo two > a")
    project.run_shell("git switch -qc other")
    project.commit_changes(
        "echo two > .vscode/settings.json; rm .vscode/gone; echo new > .mcp.json"
    )
    project.run_shell("git switch -q main")
    assert agent.update_onto("other").conflicts == ()
    assert agent.run_shell("cat .vscode/* .mcp.json; git status --porcelain") == "two\nnew"
    changes = agent.deliver_work().changes
    assert changes.paths == ("a",)
    assert project.run_shell("git show hive/a:.vscode/settings.json") == "two"


@pytest.mark.parametrize("final_script", [":", "git add -A", "git commit -qam Resolved"])
def test_conflict_stays_open_until_resolution_is_committed(project, final_script):
    agent = project.start_subagent()
    agent.deliver_work("echo its > a")
    project.commit_changes("echo users > a; echo users > b")
    assert agent.update_onto().conflicts == ("a",)
    assert "conflicts" in agent.deliver_work().commit_error.message
    assert "markers" in agent.deliver_work("echo more >> a").commit_error.message
    assert agent.deliver_work(f"echo both > a; {final_script}").changes.paths == ("a",)
    assert project.run_shell("git merge -q --ff-only hive/a; cat a b") == "both\nusers"
    assert agent.run_shell("git status --porcelain; test ! -e .git/MERGE_HEAD") == ""


def test_conflict_without_markers_needs_explicit_resolution(project):
    agent = project.start_subagent()
    agent.deliver_work(r"printf 'its\0' > a; rm b")
    project.commit_changes(r"printf 'users\0' > a; echo users > b")
    assert agent.update_onto().conflicts == ("a", "b")
    assert "a, b still have conflicts" in agent.deliver_work().commit_error.message
    assert agent.deliver_work("git add a; rm b").commit_error is None


def test_interrupted_run_keeps_branch_tip_and_open_merge(project):
    agent = project.start_subagent()
    tip = agent.deliver_work("echo its > a; echo its > b").commit
    project.commit_changes("echo users > a; echo users > b")
    agent.update_onto()
    agent.interrupt_run("echo both > a; git add a")
    assert project.run_shell("git rev-parse hive/a") == tip
    assert agent.update_onto().conflicts == ("b",)
    assert agent.run_shell("cat a") == "both"


@pytest.mark.parametrize("script", ["echo draft > a", "echo draft > c", "git bisect start"])
def test_merge_that_would_overwrite_work_does_not_begin(project, script):
    agent = project.start_subagent()
    agent.run_shell(script)
    project.commit_changes("echo users > a; echo users > c")
    state_before = snapshot_directory(agent.directory), agent.run_shell("git status --porcelain")
    assert agent.update_onto().merge_error
    state_after = snapshot_directory(agent.directory), agent.run_shell("git status --porcelain")
    assert state_after == state_before


def test_setup_output_does_not_block_merge(project):
    agent = project.start_subagent(setup="s")
    agent.run_setup("echo rewritten > b; echo made > c")
    project.commit_changes("echo users > b; echo users > c")
    assert not agent.update_onto().merge_error
    assert agent.deliver_work("echo two > a").changes.paths == ("a",)
    assert agent.run_shell("cat b c") == "users\nusers"


def test_hooks_run_on_merge_commit(project):
    project.run_shell(
        "printf '#!/bin/sh\\ntouch .git/ran' | install /dev/stdin .git/hooks/pre-commit"
    )
    agent = project.start_subagent()
    agent.deliver_work("echo its > a")
    project.commit_changes("echo users > a")
    agent.update_onto()
    agent.run_shell("echo its > a")  # the subagent's version, so the tree equals HEAD
    hook_command = project.run_job(agent.steps.get_hook_command)
    result = agent.deliver_work(f"{hook_command}; test -e .git/ran")
    second_parent = project.run_shell(f"git rev-parse {result.commit}^2")
    assert second_parent == project.run_shell("git rev-parse main")
