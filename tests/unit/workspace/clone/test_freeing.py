"""A merged subagent's directory is deleted, unless it has the only copy of some work."""

from dataclasses import replace

import pytest

from hive_subagent.core.events import MergeCompleted
from hive_subagent.core.outcomes import Merged


def merge_subagent(project, **options):
    project.commit_changes("echo '*.log' > .gitignore; echo node_modules >> .gitignore")
    agent = project.start_subagent()
    agent.deliver_work("echo two > a; mkdir node_modules; touch node_modules/x")
    agent.merge_branch(**options)
    return agent


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("user_script", [":", "git branch -qD hive/a"])
def test_freed_subagent_can_be_read_continued_merged_and_removed(project, squash, user_script):
    agent = merge_subagent(project, squash=squash)
    first_merge = agent.agent.last_merge
    assert agent.free_directory() == ()
    remaining_files = {path.name for path in (project.root / "worktrees").rglob("*")}
    assert remaining_files == {".a", "memory.json", "half-made"}
    assert agent.merge_branch(squash=squash).commit == first_merge.commit
    project.run_shell(user_script)
    assert [file["path"] for file in agent.get_diff()["files"]] == ["a"]
    assert agent.begin_run().prepare_result.is_new
    assert agent.deliver_work("cp a b").changes.paths == ("b",)
    assert isinstance(agent.merge_branch(squash=squash), MergeCompleted)
    assert project.run_shell("cat b") == "two"
    agent.free_directory()
    agent.remove_workspace()
    assert list((project.root / "worktrees").iterdir()) == []
    assert project.run_shell("git branch --list 'hive/*'") == ""


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo notes > x.log", "files that git ignores: x.log"),
        ("echo three > a", "uncommitted files: a"),
        ("echo three > a; git add a; echo two > a", "uncommitted files: a"),
        ("echo three > a; git stash -q", "stash@{0}"),
        ("git switch -qc side; echo three > a; git commit -qam Side; git switch -q -", "side"),
    ],
)
def test_directory_with_only_copy_of_work_is_kept_with_note(project, script, expected):
    agent = merge_subagent(project)
    agent.run_shell(script)
    (note,) = agent.free_directory()
    assert expected in note
    assert agent.directory.exists()


def test_squash_on_remote_tracking_ref_needs_no_force_to_remove(project):
    """A forge's squash may have changes of others, so that no patch comparison would match."""
    agent = project.start_subagent()
    tip = agent.deliver_work("echo two > a").commit
    commit = project.run_shell("git commit-tree -p main -m Squash main^{tree}")
    project.run_shell(f"git update-ref refs/remotes/origin/main {commit}")
    agent.agent = replace(agent.agent, last_merge=Merged("main", commit, tip))
    assert agent.free_directory() == ()
    agent.remove_workspace()
    assert project.run_shell("git branch --list 'hive/*'") == ""
