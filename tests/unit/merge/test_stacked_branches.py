"""A merge adds what `diff` showed: for stacked branches, squashes and a switched checkout."""

from dataclasses import replace

import pytest

from hive_subagent.core.errors import ForceRequiredError
from hive_subagent.core.events import MergeCompleted


def run_subagent(project, name, script, **options):
    return run_script(project.start_subagent(name, **options), script)


def run_script(agent, script):
    agent.agent = replace(agent.agent, changes=agent.deliver_work(script).changes)
    return agent


def get_diff_paths(agent):
    return [file["path"] for file in agent.get_diff()["files"]]


def get_merged_paths(project):
    return project.run_shell("git diff --name-only main^ main").split()


@pytest.mark.parametrize("squash", [True, False])
@pytest.mark.parametrize(
    ("script", "expected"), [("rm new", "missing"), ("echo upper > new", "upper")]
)
def test_branch_stacked_on_squash_merges_its_diff(project, script, expected, squash):
    lower = run_subagent(project, "lower", "echo lower > new")
    upper = run_subagent(project, "upper", script, base="hive/lower")
    lower.merge_branch(squash=True)
    lower.remove_workspace()
    project.commit_changes("echo later > b")
    assert isinstance(upper.merge_branch(squash=squash), MergeCompleted)
    assert project.run_shell("cat new || echo missing") == expected
    assert get_merged_paths(project) == get_diff_paths(upper) == ["new"]


def test_branch_stacked_on_earlier_commit_of_squashed_branch(project):
    lower = run_subagent(project, "lower", "echo 1 > kept; touch deleted")
    upper = run_subagent(project, "upper", "rm deleted", base="hive/lower")
    run_script(lower.begin_run(), "echo 2 > kept").merge_branch(squash=True)
    upper.merge_branch(squash=True)
    assert (project.list_files("main"), project.run_shell("cat kept")) == (["a", "b", "kept"], "2")


@pytest.mark.parametrize("is_squashed_by_user", [False, True])
def test_update_from_target_with_squashed_base_keeps_deletion(project, is_squashed_by_user):
    lower = run_subagent(project, "lower", "touch new")
    upper = run_subagent(project, "upper", "rm new; echo upper > a", base="hive/lower")
    if is_squashed_by_user:
        project.commit_changes("git merge --squash hive/lower")
    else:
        lower.merge_branch(squash=True)
    project.commit_changes("echo user > a")
    assert upper.update_onto().conflicts == ("a",)
    run_script(upper, "echo both > a").merge_branch(squash=True)
    assert (project.list_files("main"), project.run_shell("cat a")) == (["a", "b"], "both")


def test_diff_after_squash_shows_only_later_work(project):
    agent = run_subagent(project, "a", "touch first second")
    agent.merge_branch(squash=True)
    run_script(agent.begin_run(), "rm first")
    assert [file["path"] for file in agent.get_diff(live=True)["files"]] == ["first"]
    assert get_diff_paths(agent) == ["first"]
    agent.merge_branch(squash=True)
    assert get_merged_paths(project) == ["first"]


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize(
    ("before_start", "after_start"),
    [
        ("git switch -qc wip", "git switch -q main"),
        ("git switch -qc wip", "git switch -q main; git branch -D wip"),
        ("git switch -q --detach", "git switch -q main"),
        (":", "git reset -q --hard HEAD~"),
    ],
)
def test_commits_outside_diff_need_base_commits(project, before_start, after_start, squash):
    project.commit_changes(f"{before_start}; touch unfinished")
    commit = project.run_shell("git rev-parse --short HEAD")
    agent = run_subagent(project, "a", "touch new")
    project.run_shell(after_start)
    assert get_diff_paths(agent) == ["new"]
    with pytest.raises(ForceRequiredError, match=f"1 commit .*{commit}.*base_commits") as refusal:
        agent.merge_branch(squash=squash, allow=("check_changes", "settings_changes", "unfinished"))
    assert refusal.value.extra_fields["allow"] == ["base_commits"]
    agent.merge_branch(squash=squash, allow=("base_commits",))
    assert get_merged_paths(project) == ["new", "unfinished"]


def test_commits_from_onto_need_base_commits(project):
    agent = run_subagent(project, "a", "touch new")
    project.commit_changes("git switch -qc wip; touch unfinished")
    project.run_shell("git switch -q main")
    agent.update_onto("wip")
    assert get_diff_paths(run_script(agent, ":")) == ["new"]
    with pytest.raises(ForceRequiredError, match="base_commits"):
        agent.merge_branch()
    assert isinstance(agent.merge_branch(force=True), MergeCompleted)


def test_base_dropped_after_request_blocks_merge(project):
    project.commit_changes("touch dropped")
    agent = run_subagent(project, "a", "touch new").request_merge()
    project.run_shell("git reset -q --hard HEAD~")
    assert "base_commits" in agent.run_requested_merge().hint
    assert project.list_files("main") == ["a", "b"]


def test_rewritten_base_merges_only_as_squash(project):
    project.commit_changes("echo base > new")
    agent = run_subagent(project, "a", "echo agent > new")
    project.run_shell("git commit -q --amend -m Reworded")
    with pytest.raises(ForceRequiredError, match="or with squash"):
        agent.merge_branch()
    assert isinstance(agent.merge_branch(squash=True), MergeCompleted)
    assert project.run_shell("cat new") == "agent"


def test_allow_from_start_applies_to_merge(project):
    run_subagent(project, "lower", "touch lower")
    upper = run_subagent(project, "upper", "touch upper", base="hive/lower", allow=["base_commits"])
    assert isinstance(upper.merge_branch(), MergeCompleted)
