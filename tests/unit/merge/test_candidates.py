"""Candidates on an unlanded parent, batches, and what a landing reports."""

import pytest

from hive_subagent.core.events import MergeCompleted
from hive_subagent.core.outcomes import Interrupted
from hive_subagent.core.run import Finishing, MergeSpec
from hive_subagent.core.updates import update_run
from hive_subagent.merge import landing, resolutions
from tests.unit.merge.test_message_hook import install_hook


def queue_subagent(project, name, script=None, base=None, **merge_options):
    """Queue the merge of a new subagent, without the checks of a request."""
    agent = project.start_subagent(name, base)
    agent.deliver_work(script or f"touch {name}.txt")
    agent.request_merge(force=True)
    spec = MergeSpec(agent.agent.run.merge.target, (0, 0), **merge_options)
    agent.agent = update_run(agent.agent, merge=spec)
    return agent


def list_candidate_refs(project):
    return project.run_shell("git for-each-ref --format='%(refname)' refs/hive-candidates").split()


@pytest.mark.parametrize("squash", [False, True])
def test_candidates_stack_survive_gc_and_land_only_in_order(project, squash):
    lower = queue_subagent(project, "lower", "touch new lower", squash=squash)
    upper = queue_subagent(project, "upper", "rm new", "hive/lower", squash=squash)
    project.commit_changes("touch later")
    assert project.build_candidate([upper])[1]["upper"].allowance == "base_commits"
    first, _ = project.build_candidate([lower])
    second, _ = project.build_candidate([upper], first.commit)
    project.run_shell("git gc -q --prune=now")
    assert project.land_candidate([upper], second) is None
    assert project.land_candidate([lower], first)["lower"].commit == first.commit
    assert project.land_candidate([upper], second)["upper"].commit == second.commit
    assert project.run_shell("git status --porcelain; ls").split() == ["a", "b", "later", "lower"]
    for agent in (lower, upper):
        project.run_job(landing.discard_candidate, agent.agent)
    assert list_candidate_refs(project) == []


@pytest.mark.parametrize("moved_branch", ["main", "hive/a"])
def test_candidate_is_outdated_if_target_or_branch_moves(project, moved_branch):
    agent = queue_subagent(project, "a")
    candidate, _ = project.build_candidate([agent])
    assert not project.run_job(landing.is_candidate_outdated, [agent.agent], candidate)
    project.commit_changes("touch later") if moved_branch == "main" else agent.deliver_work("rm b")
    main = project.run_shell("git rev-parse main")
    assert project.run_job(landing.is_candidate_outdated, [agent.agent], candidate)
    assert project.land_candidate([agent], candidate) is None
    assert project.run_shell("git rev-parse main") == main


@pytest.mark.parametrize("squash", [False, True])
def test_batch_is_one_commit_that_is_recognised_after_a_kill(project, squash):
    agents = [
        queue_subagent(project, name, squash=squash, report=f"Add {name} file.") for name in "xyz"
    ]
    candidate, exclusions = project.build_candidate(agents)
    assert (list(candidate.tips), exclusions) == (["x", "y", "z"], {})
    events = project.land_candidate(agents, candidate)
    parents = [candidate.parent, *([] if squash else candidate.tips.values())]
    assert project.run_shell("git log -1 --format=%P").split() == parents
    assert project.run_shell("git log -1 --format=%B").startswith(
        "Merge x, y and z\n\n* x: Add x file\n* y: Add y file\n* z: Add z file\n\nSubagent: x\n"
    )
    assert project.list_files("main") == ["a", "b", "x.txt", "y.txt", "z.txt"]

    project.commit_changes("rm y.txt")  # no record has the landing
    assert project.build_candidate(agents) == (None, events)
    for agent in agents:
        aborted = update_run(agent.agent, phase=Finishing(Interrupted()))
        expected = MergeCompleted(candidate.commit, candidate.tips[aborted.name])
        assert project.run_job(landing.recover_completed_merge, aborted) == expected
        agent.remove_workspace()
    assert list_candidate_refs(project) == []


def test_batch_excludes_each_member_that_cannot_join(project):
    scripts = {
        "merged": "touch merged",
        "first": "echo first > a",
        "clashing": "echo clashing > a",
        "settings": "touch .Hive-Subagent.toml",
        "deleted": "touch deleted",
        "last": "touch last",
    }
    agents = [queue_subagent(project, *item) for item in scripts.items()]
    project.run_shell("git merge -q hive/merged; git branch -qD hive/deleted")
    candidate, exclusions = project.build_candidate(agents)
    assert project.list_files(candidate.commit) == ["a", "b", "last", "merged"]
    assert list(candidate.tips) == ["first", "last"]
    assert exclusions["merged"] == MergeCompleted(candidate.parent, candidate.parent)
    assert exclusions["clashing"].conflicts == ("a",)
    assert exclusions["clashing"].target_tip == candidate.parent
    assert exclusions["settings"].allowance == "settings_changes"
    assert "there is no branch hive/deleted" in exclusions["deleted"].merge_error


@pytest.mark.parametrize("squash", [False, True])
def test_member_whose_work_an_earlier_member_has_lands_with_the_batch(project, squash):
    lower = queue_subagent(project, "lower", squash=squash)
    upper = queue_subagent(
        project, "upper", base="hive/lower", squash=squash, allow=("base_commits",)
    )
    candidate, exclusions = project.build_candidate([upper, lower])
    assert (list(candidate.tips), exclusions) == (["upper", "lower"], {})
    assert project.list_files(candidate.commit) == ["a", "b", "lower.txt", "upper.txt"]


def test_batch_message_passes_hook_or_blocks_every_member(project):
    agents = [queue_subagent(project, name) for name in "xy"]
    install_hook(project, 'head -1 "$1" | grep -q "^chore: "')
    candidate, _ = project.build_candidate(agents)
    assert project.run_shell(f"git log -1 --format=%s {candidate.commit}") == "chore: merge x and y"
    install_hook(project, "exit 1")
    candidate, exclusions = project.build_candidate(agents)
    assert (candidate, list(exclusions)) == (None, ["x", "y"])
    assert all("hook rejected" in event.merge_error for event in exclusions.values())


@pytest.mark.parametrize(
    ("block", "unblock"),
    [
        ("echo user > a", "git checkout -q a"),
        ("git -c sequence.editor='echo break >' rebase -qi HEAD", "git rebase --abort"),
        ("touch .git/index.lock", "rm .git/index.lock"),
    ],
)
def test_blocked_checkout_is_reported_until_it_is_free(project, block, unblock):
    agent = queue_subagent(project, "a", "echo two > a")
    candidate, _ = project.build_candidate([agent])
    project.run_shell(block)
    assert project.land_candidate([agent], candidate).is_checkout_blocked
    assert project.run_job(landing.is_checkout_blocked, agent.agent)
    project.run_shell(f"{unblock}; echo unrelated > b")
    assert not project.run_job(landing.is_checkout_blocked, agent.agent)
    assert project.land_candidate([agent], candidate)["a"].commit == candidate.commit


@pytest.mark.parametrize("squash", [False, True])
def test_conflict_markers_name_both_sides_and_resolution_is_reported_once(project, squash):
    agent = queue_subagent(project, "b", "echo subagent > a; chmod +x a; touch other")
    project.commit_changes("echo user > a; echo user > b")
    assert agent.update_onto().conflicts == ("a",)
    assert agent.run_shell("test -x a; cat a").split("\n") == [
        *("<<<<<<< hive/b", "subagent", "=======", "user", ">>>>>>> main")
    ]
    agent.deliver_work("echo both > a")
    event = agent.merge_branch(squash=squash)
    assert event.resolved_paths == ("a",)
    assert {"-subagent", "-user", "+both"} <= set(event.resolution.split("\n"))
    agent.deliver_work("touch more")
    event = agent.merge_branch(squash=squash)
    assert (event.resolved_paths, event.resolution) == ((), "")


def test_long_resolution_is_truncated(project):
    agent = queue_subagent(project, "b", "echo subagent > a")
    project.commit_changes("echo user > a")
    agent.update_onto()
    agent.deliver_work("yes é | head -20000 > a")
    resolution = agent.merge_branch().resolution
    assert 15_000 < len(resolution.encode()) <= resolutions.MAX_RESOLUTION_BYTES
    assert resolution.endswith("+é\n[truncated]\n")
