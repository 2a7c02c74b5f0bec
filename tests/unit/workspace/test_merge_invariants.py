"""Invariants of merge and remove, over random stacked branches, squashes, git commands and kills.

1. A merge lands exactly the lines that `diff` showed, apart from those that the target already has.
   A batch lands as one first-parent commit, with the tree that its members give one by one.
2. A merge that is refused or killed leaves the checkout consistent with its branch, and no lock.
3. Without force, no merge, freed directory or removal makes the content of a checkout or a branch
   unreachable.
"""

import itertools
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from hive_subagent.core.errors import ConflictError
from hive_subagent.core.events import MergeCompleted
from tests.unit.project import snapshot_directory
from tests.unit.workspace.random_steps import (
    find_checkout_markers,
    find_markers,
    get_seeds,
    kill_at_step,
)

USER_COMMANDS = [
    *["echo work-{number} > user-{number}; git add user-{number}; git commit -qm User"] * 2,
    "echo work-{number} > a; git commit -qm User a",
    "echo work-{number} > b",
    "echo work-{number} > b; git commit -q --amend -m Amended b",
    "git switch -qc topic-{number}",
    "git switch -q main",
    "git stash -q",
    "git merge -q --squash {branch} && git commit -qm Squashed || git reset -q --hard",
    "git merge -q {branch} || git merge --abort",
    "git reflog expire --expire-unreachable=now --all; git gc -q --prune=now",
]


def parse_changed_lines(patch):
    """Return the added and the removed lines of `patch`, each with its sign."""
    lines = patch.split("\n")
    return {line for line in lines if line[:1] in ("+", "-") and line[1:].startswith("work-")}


class MergeSequence:
    def __init__(self, project, seed):
        self.project, self.rng, self.numbers = project, random.Random(seed), itertools.count(2)
        project.commit_changes("echo work-0 > a; echo work-1 > b")
        self.agents = []

    def run_steps(self, step_count):
        steps = [
            self.run_subagent,
            self.run_user_command,
            self.merge,
            self.merge_batch,
            self.remove,
        ]
        for _ in range(step_count):
            step = self.rng.choices(steps, [5, 3, 3, 2, 2])[0] if self.agents else self.run_subagent
            step()

    def run_subagent(self):
        rng, number = self.rng, next(self.numbers)
        if not self.agents or (len(self.agents) < 3 and rng.random() < 0.7):
            base = rng.choice([None, *[get_branch(agent) for agent in self.agents] * 2])
            print("start", number, "from", base)
            self.agents.append(agent := self.project.start_subagent(f"s{number}", base=base))
        else:
            agent = rng.choice(self.agents).begin_run()
        script = f"echo work-{number} > file-{number}"
        if paths := sorted(snapshot_directory(agent.directory).keys() - {"b"}):
            path = rng.choice(paths)
            script += rng.choice(["", f"; rm {path}", f"; echo work-{next(self.numbers)} > {path}"])
        print(agent.agent.name, script)
        result = agent.deliver_work(script)
        assert not result.commit_error
        agent.agent = replace(agent.agent, changes=result.changes)

    def run_user_command(self):
        branch = get_branch(self.rng.choice(self.agents))
        script = self.rng.choice(USER_COMMANDS).format(number=next(self.numbers), branch=branch)
        print("user", script)
        self.project.run_shell(script, check=False)

    def merge(self):
        project, agent = self.project, self.rng.choice(self.agents)
        squash, kill_index = self.rng.random() < 0.6, self.rng.randrange(200)
        print("merge", agent.agent.name, "squash" * squash, "kill at", kill_index)
        patches = [file.get("patch", "") for file in agent.get_diff()["files"]]
        diff_lines = parse_changed_lines("\n".join(patches))
        old_tip = project.run_shell("git rev-parse HEAD")
        old_status = project.run_shell("git status --porcelain")
        markers, result = self.find_current_markers(), None
        with suppress(ConflictError):
            with kill_at_step(kill_index):
                result = agent.merge_branch(squash=squash)
            assert project.run_shell("git status --porcelain") == old_status
            result = result or agent.merge_branch(squash=squash)
        assert project.run_shell("git status --porcelain; find .git -name '*.lock'") == old_status
        assert markers <= self.find_reachable_markers()
        if not isinstance(result, MergeCompleted):
            assert project.run_shell("git rev-parse HEAD") == old_tip
            return
        landed_lines = parse_changed_lines(project.run_shell(f"git diff {old_tip} HEAD"))
        assert landed_lines <= diff_lines
        assert diff_lines - landed_lines <= self.list_applied_lines(old_tip, diff_lines)
        with kill_at_step(self.rng.randrange(60)):
            agent.free_directory()

    def merge_batch(self):
        project, squash, agents = self.project, self.rng.random() < 0.5, []
        for agent in self.rng.sample(self.agents, len(self.agents)):
            with suppress(ConflictError):
                agents.append(agent.request_merge(squash=squash))
        print("batch", [agent.agent.name for agent in agents], "squash" * squash)
        if not agents or not (candidate := project.build_candidate(agents)[0]):
            return
        members = [agent for agent in agents if agent.agent.name in candidate.tips]
        commit = candidate.parent
        for member in members:
            single, _ = project.build_candidate([member], commit)
            commit = single.commit if single else commit
        assert project.run_shell(f"git rev-parse {commit}^{{tree}}") == candidate.tree
        events = project.land_candidate(members, candidate)
        if isinstance(events, dict):
            assert project.run_shell("git rev-parse HEAD^") == candidate.parent
            for member in members:
                assert member.run_requested_merge() == events[member.agent.name]

    def list_applied_lines(self, tip, lines):
        """Return those `lines` that `tip` has added at some time, or that it does not contain."""
        added = find_markers(self.project.run_shell(f"git log -m -p --format= {tip}"))
        present = find_markers(self.project.run_shell(f"git grep -h work- {tip} || :"))
        return {
            line
            for line in lines
            if (line[1:] in added if line[0] == "+" else line[1:] not in present)
        }

    def remove(self):
        agent, markers = self.rng.choice(self.agents), self.find_current_markers()
        print("remove", agent.agent.name)
        with suppress(ConflictError):
            agent.remove_workspace()
            self.agents.remove(agent)
        assert markers <= self.find_reachable_markers()

    def find_current_markers(self):
        """Return the markers that no writer has overwritten: those in a checkout or at a tip."""
        tips = "$(git for-each-ref --format='%(objectname)' refs/heads)"
        output = self.project.run_shell(f"git grep -h work- {tips} || :")
        return find_markers((output, snapshot_directory(self.project.directory)))

    def find_reachable_markers(self):
        return find_checkout_markers(self.project.directory)


def get_branch(agent):
    return f"hive/{agent.agent.name}"


@pytest.mark.parametrize("seed", get_seeds(2))
def test_random_merges_land_the_diff_and_lose_no_content(project, seed):
    MergeSequence(project, seed).run_steps(16)
    project.run_shell("git fsck --no-dangling")
