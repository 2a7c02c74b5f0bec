"""Invariants of restore and remove, over random runs, git commands of the user, and kills.

1. Content that a restore took out of the directory can be recovered with `restore --state`.
2. A file that a run deleted or overwrote, ignored or not, can be recovered with `restore --run`.
3. Without force, a restore drops no commit of the user, and a refusal changes nothing.
4. Without force, a removal discards only the undone work of that subagent.

The oracle reads markers with plain git and never opens a checkpoint.
"""

import itertools
import random
from contextlib import nullcontext

import pytest

from hive_subagent.core.errors import ForceRequiredError
from hive_subagent.workspace.in_place import recovery
from tests.unit.project import snapshot_directory
from tests.unit.workspace.in_place.helpers import list_states, remove_workspace
from tests.unit.workspace.random_steps import (
    find_checkout_markers,
    find_markers,
    get_seeds,
    kill_at_step,
    kill_in_ref_transaction,
)

PATHS = ["a", "b", "c", "dir/d", ".env", "data/e"]
GIT_COMMANDS = [
    *[":"] * 3,
    *["git add -A; git commit -q --allow-empty -m '{author} {number}'"] * 3,
    "git stash -qu",
    "git reset -q --hard",
    "git clean -qfdx",
    "git switch -qc branch-{number}",
]
USER_GIT_COMMANDS = [
    *GIT_COMMANDS,
    "git add -A; echo work-{number} > a",
    "git switch -q main",
    "git stash pop -q || git reset -q --hard",
    "git reflog expire --expire-unreachable=now HEAD main; git gc -q --prune=now",
]


class RestoreSequence:
    def __init__(self, project, seed):
        self.project, self.rng, self.numbers = project, random.Random(seed), itertools.count()
        project.commit_changes("printf '.env\\ndata\\n' > .gitignore")
        self.agents = []
        self.authors = {}  # by marker: the subagent that wrote it, or None for the user
        self.expected_markers = set()  # all but those that a script deleted or overwrote
        self.destroyed_files = []  # (subagent, run number, path, content)

    def run_steps(self, step_count):
        steps = [self.run_subagent, self.run_user_script, self.restore, self.remove]
        for _ in range(step_count):
            step = self.rng.choices(steps, [3, 3, 5, 2])[0] if self.agents else self.run_subagent
            step()

    def run_script(self, agent, git_commands):
        commands = ["mkdir -p dir data"]
        for path in self.rng.sample(PATHS, 3):
            write = f"echo work-{next(self.numbers)} > {path}"
            commands.append(self.rng.choice([write, write, write, f"rm -f {path}"]))
        author = "Agent" if agent else "Human"
        git_command = self.rng.choice(git_commands).format(author=author, number=next(self.numbers))
        script = "; ".join([*commands, git_command])
        print(author, self.agents.index(agent) if agent else "", script)
        before = find_checkout_markers(self.project.directory)
        self.project.run_shell(script, check=False)
        after = find_checkout_markers(self.project.directory)
        self.authors |= dict.fromkeys(find_markers(script), agent)
        self.expected_markers = (self.expected_markers - before) | after

    def run_user_script(self):
        self.run_script(None, USER_GIT_COMMANDS)

    def run_subagent(self):
        if not self.agents or (len(self.agents) < 2 and self.rng.random() < 0.4):
            self.agents.append(agent := self.project.start_in_place())
        else:
            agent = self.rng.choice(self.agents).begin_run()
        before = snapshot_directory(self.project.directory)
        self.run_script(agent, GIT_COMMANDS)
        agent.end_run(":")
        after = snapshot_directory(self.project.directory)
        self.destroyed_files += [
            (agent, agent.agent.run.number, path, content)
            for path, content in before.items()
            if after.get(path) != content
        ]

    def restore(self):
        rng, agent = self.rng, self.rng.choice(self.agents)
        numbers = [state["state"] for state in list_states(agent)]
        requests = [{}, {}, {}, {"run": rng.randint(1, agent.agent.run.number)}, {"paths": ["."]}]
        requests += [{"undo": True}, {"state": rng.choice(numbers)}] if numbers else []
        request = rng.choice(requests)
        kill = rng.choice([None, None, "step", "transaction"])
        kill_index = rng.randrange(90) if kill == "step" else rng.randrange(2)
        print("restore", self.agents.index(agent), request, kill, kill_index)
        user_commits = self.list_user_commits()
        before = snapshot_directory(self.project.directory)
        context = nullcontext()
        if kill == "step":
            context = kill_at_step(kill_index)
        elif kill:
            context = kill_in_ref_transaction(self.project.root / "hooks", kill_index)
        try:
            with context:
                agent.restore_checkpoint(**request)
        except ForceRequiredError:
            assert snapshot_directory(self.project.directory) == before
        assert user_commits <= self.list_user_commits()

    def remove(self):
        agent = self.rng.choice(self.agents)
        print("remove", self.agents.index(agent))
        states = list_states(agent)
        try:
            remove_workspace(agent)
        except ForceRequiredError:
            assert list_states(agent) == states
            return
        self.agents.remove(agent)
        self.expected_markers -= {
            marker for marker, author in self.authors.items() if author is agent
        } - find_checkout_markers(self.project.directory)

    def list_user_commits(self):
        return set(self.project.run_shell("git log --branches --grep=^Human --format=%H").split())

    def check_recovery(self):
        """Remove what can be removed, and recover the rest with the documented commands."""
        for _ in range(len(self.agents) if self.rng.random() < 0.5 else 0):
            self.remove()
        directory = self.project.directory
        missing_markers = self.expected_markers - find_checkout_markers(directory)
        states = [(agent, state["state"]) for agent in self.agents for state in list_states(agent)]
        for agent, number in states:
            if missing_markers:
                agent.restore_checkpoint(state=number, force=True)
                missing_markers -= find_checkout_markers(directory)
        assert not missing_markers
        cases = [case for case in self.destroyed_files if case[0] in self.agents]
        for agent, number, path, content in self.rng.sample(cases, min(3, len(cases))):
            agent.restore_checkpoint(run=number, paths=[path])
            assert snapshot_directory(directory)[path] == content


@pytest.mark.parametrize("seed", get_seeds(2))
def test_random_restores_and_removals_lose_no_content(project, monkeypatch, seed):
    monkeypatch.setattr(recovery, "STALE_LOCK_AGE_S", 0)
    sequence = RestoreSequence(project, seed)
    sequence.run_steps(16)
    sequence.check_recovery()
    project.run_shell("git fsck --no-dangling")
