"""The base of a new worktree: from `into`, or joined from the work of dependencies."""

from dataclasses import replace

import pytest

from hive_subagent.api.requests import Merge, Start
from hive_subagent.core.errors import ForceRequiredError, InvalidInputError
from hive_subagent.core.events import MergeCompleted, RunFinished
from hive_subagent.core.run import OntoRef
from hive_subagent.git.repository import Repository
from hive_subagent.merge import targets


def run_subagent(project, name, script):
    agent = project.start_subagent(name)
    agent.deliver_work(script)
    return agent


def plan_delivery(project, **options):
    location = project.plan_subagent(base=options.get("base")).agent.location
    request = Start(
        name="a", prompt="x", dir=str(project.directory), worktree=True, verify="true", **options
    )
    repository = Repository.from_record(location.worktree)
    return project.run_job(targets.plan_delivery, repository, request, location)


@pytest.mark.parametrize("method", ["merge", "squash", "user's squash"])
def test_joined_base_survives_gc_and_needs_no_consent_once_dependencies_land(project, method):
    dependencies = [run_subagent(project, name, f"touch {name}") for name in "xy"]
    project.commit_changes("touch later")
    agent = project.plan_subagent("z", after=("x", "y"))
    assert agent.plan_base("main", "hive/x", "hive/y") == ()
    project.run_shell("git gc -q --prune=now")
    result = agent.begin_run().deliver_work("test -e later; rm x; echo z > y")
    assert project.run_shell("git for-each-ref refs/hive-bases") == ""
    assert (result.changes.paths, result.changes.commit_count) == (("x", "y"), 1)
    with pytest.raises(ForceRequiredError, match="would also bring 2 commits"):
        agent.request_merge()
    for dependency in dependencies:
        if method == "user's squash":
            project.commit_changes(f"git merge -q --squash hive/{dependency.agent.name}")
        else:
            dependency.merge_branch(squash=method == "squash")
    assert [file["path"] for file in agent.get_diff()["files"]] == ["x", "y"]
    assert isinstance(agent.merge_branch(squash=method == "user's squash"), MergeCompleted)
    assert project.run_shell("ls; cat y").split() == ["a", "b", "later", "y", "z"]


def test_contained_ref_is_skipped_newer_ref_is_used_and_conflicting_ref_is_returned(project):
    squashed = run_subagent(project, "squashed", "touch new")
    run_subagent(project, "clashing", "echo clashing > a")
    old_main = project.run_shell("git rev-parse main")
    squashed.merge_branch(squash=True)
    project.commit_changes("rm new; echo user > a")
    main, clashing = project.run_shell("git rev-parse main hive/clashing").split()
    agent = project.plan_subagent("z", after=("squashed",))
    for refs in (["main", "hive/squashed", old_main], [old_main, "hive/squashed", "main"]):
        assert agent.plan_base(*refs, "hive/clashing") == (OntoRef("hive/clashing", clashing),)
        assert agent.agent.location.worktree.base == main
    with pytest.raises(InvalidInputError, match="'hive/gone'"):
        agent.plan_base("main", "hive/gone")


@pytest.mark.parametrize("has_base", [False, True])
def test_subagent_that_never_had_a_worktree_can_end_and_be_removed(project, has_base):
    run_subagent(project, "x", "touch x")
    agent = project.plan_subagent("z", after=("x",))
    if has_base:
        agent.plan_base("main", "hive/x")
    agent.directory = project.directory  # for the shell of `interrupt_run`
    assert agent.interrupt_run() == RunFinished()
    assert agent.get_diff()["files"] == []
    agent.remove_workspace()
    refs = project.run_shell("git for-each-ref --format='%(refname:short)'")
    assert refs.split() == ["hive/x", "main"]


def test_reviewer_has_no_branch_that_could_count_as_a_copy(project):
    author = run_subagent(project, "author", "touch new")
    reviewer = project.plan_subagent("reviewer", "hive/author^0", read_only=True)
    reviewer.agent = replace(reviewer.agent, author="author")
    assert (reviewer.begin_run().begin_run().directory / "new").exists()
    with pytest.raises(ForceRequiredError):
        author.remove_workspace()
    reviewer.remove_workspace()


def test_target_defaults_to_checked_out_branch_and_into_is_the_default_base(project):
    project.run_shell("git branch release")
    project.commit_changes("touch later")
    main, release = project.run_shell("git rev-parse main release").split()
    for options, expected in [
        ({"auto_merge": True}, ("main", main)),
        ({"auto_merge": True, "into": "release"}, ("release", release)),
        ({"auto_merge": True, "into": "release", "base": "main"}, ("release", main)),
        ({"pull_request": True, "into": "only-remote"}, ("only-remote", main)),
    ]:
        target, location = plan_delivery(project, **options)
        assert (target.branch, location.worktree.base) == expected
    assert plan_delivery(project)[0] is None
    for into in ("nowhere", "main~1"):
        with pytest.raises(InvalidInputError, match="is not a branch"):
            plan_delivery(project, auto_merge=True, into=into)


def test_base_behind_its_upstream_is_noted_except_for_pull_request(project):
    project.run_shell("git remote add origin .; git fetch -q origin; git branch -qu origin/main")
    assert plan_delivery(project)[1].notes == ()
    project.commit_changes("touch later")
    project.run_shell("git fetch -q origin; git reset -q --hard HEAD~")
    (note,) = plan_delivery(project)[1].notes
    assert "main is 1 commit behind origin/main" in note
    assert plan_delivery(project, pull_request=True)[1].notes == ()


def test_pull_request_ignores_the_local_checkout(project):
    agent = run_subagent(project, "a", "echo two > a").agent
    project.run_shell("echo user > a")
    repository = Repository.from_record(agent.location.worktree)
    request = Merge(names=["a"], pull_request=True)
    assert project.run_job(targets.plan_merge, repository, agent, request).branch == "main"
