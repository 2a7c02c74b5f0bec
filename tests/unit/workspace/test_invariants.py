"""Invariants of a worktree, over random git commands, ends of runs, kills and removals.

1. The user's repository and checkout change only in hive/<name>.
2. That branch gets only complete work, and a success has put all of the run's work there.
3. Without force no only copy of any work is deleted, and with nothing at stake none is needed.
"""

import itertools
import random

import pytest

from hive_subagent.core.errors import ConflictError
from tests.unit.project import snapshot_directory
from tests.unit.workspace.random_steps import find_markers, get_seeds, kill_at_step

COMMIT_SCRIPT = "git add -A; git commit -qm Work"
SUBAGENT_COMMANDS = [
    *["echo {marker} > {marker}"] * 3,
    *["echo {marker} > a"] * 2,
    *[COMMIT_SCRIPT] * 4,
    "git commit -qa --amend --no-edit",
    "git checkout -qb {name}",
    "git checkout -q --detach",
    "git checkout -q HEAD~",
    "git checkout -q main",
    *["git checkout -q hive/a"] * 2,
    "git tag {name}",
    "git stash -qu",
    "git stash pop -q",
    "git merge -q main",
    "git rebase -q main",
    "git cherry-pick main",
    "git merge --abort; git rebase --abort; git cherry-pick --abort",
    "echo {marker} > a; git add a; git rebase --continue || git commit -q --no-edit",
    "git reset -q --hard HEAD~",
    "git add -f from-setup CLAUDE.local.md",
    "git init -q {name}; echo {marker} > {name}/file",
    "mkdir -p lib; echo {marker} > lib/{name}",
]
USER_COMMANDS = [
    *["echo {name} > a; git commit -qm User a"] * 2,
    "echo {name} > b; git commit -q --amend -m Rewritten b",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    *["git merge -q hive/a || git merge --abort"] * 2,
    "git merge -q --squash hive/a && git commit -qm Squashed || git reset -q --hard",
    "git rev-parse -q --verify HEAD~2 && git reset -q --hard HEAD~",
]
HISTORY_SCRIPT = "git log -m -p --format= {}"
TIPS_SCRIPT = (
    "git rev-parse HEAD; git for-each-ref --format='%(objectname)'; git stash list --format='%H %P'"
)


class WorktreeSequence:
    def __init__(self, project, seed):
        self.project, self.rng, self.numbers = project, random.Random(seed), itertools.count()
        project.commit_changes("git config rerere.enabled false; echo CLAUDE.local.md > .gitignore")
        project.run_shell("echo lib >> .git/info/exclude")
        project.run_shell("echo not-its-work > CLAUDE.local.md")
        self.agent = None

    def run_steps(self, run_count):
        for _ in range(run_count):
            self.begin_run()
            for _ in range(self.rng.randrange(7)):
                self.run_command(self.agent, SUBAGENT_COMMANDS)
            self.end_run()
            for _ in range(self.rng.randrange(3)):
                self.run_command(self.project, USER_COMMANDS)
            if self.rng.random() < 0.6:
                self.remove_workspace()

    def run_command(self, actor, scripts):
        number = next(self.numbers)
        script = self.rng.choice(scripts).format(marker=f"work-{number}", name=f"name-{number}")
        print(type(actor).__name__, script)
        actor.run_shell(script, check=False)

    def run_daemon_step(self, step):
        """Check invariant 1. Half the time `step` is killed first, and then repeated."""

        def snapshot_user_state():
            files = ("HEAD", "index", "config", "info/exclude", "logs/HEAD")
            state = [(self.project.directory / ".git" / name).read_bytes() for name in files]
            refs = self.project.run_shell("git for-each-ref | grep -v 'refs/heads/hive/a$'")
            return state, refs, snapshot_directory(self.project.directory)

        before = snapshot_user_state()
        try:
            if self.rng.random() < 0.5:
                with kill_at_step(kill_index := self.rng.randrange(70)):
                    print("daemon", step, "killed at", kill_index)
                    return step()
            print("daemon", step)
            return step()
        finally:
            assert snapshot_user_state() == before

    def begin_run(self):
        if is_new := self.agent is None:
            self.agent = self.project.plan_subagent(setup="below")
        self.run_daemon_step(self.agent.begin_run)
        if is_new:
            self.agent.run_setup("echo not-its-work | tee from-setup > b")

    def end_run(self):
        """Check invariant 2."""
        project, agent = self.project, self.agent
        open_operation = agent.run_shell(
            "git ls-files -u; ls .git | grep -E '^(rebase-|MERGE_HEAD|CHERRY)' || :"
        )
        before = project.run_shell("git rev-parse hive/a")
        if self.rng.random() < 0.5:
            self.run_daemon_step(agent.interrupt_run)
        elif not self.run_daemon_step(agent.deliver_work).commit_error:
            branch_markers = find_markers(project.run_shell(HISTORY_SCRIPT.format("--branches")))
            assert (
                find_markers(snapshot_directory(agent.directory, skip=(".git", "lib")))
                <= branch_markers
            )
            assert project.run_shell("git rev-parse hive/a") == agent.run_shell(
                "git rev-parse hive/a"
            )
            assert not open_operation
        assert not open_operation or project.run_shell("git rev-parse hive/a") == before
        assert not project.run_shell("git grep -l -e '^<<<<<<<' hive/a || :")
        assert "not-its-work" not in project.run_shell(HISTORY_SCRIPT.format("hive/a"))

    def remove_workspace(self):
        """Check invariant 3."""
        project, agent = self.project, self.agent
        worktree_markers = find_markers(
            agent.run_shell(
                f"git grep -h work- $({TIPS_SCRIPT}) || :; git grep -h --cached work- || :"
            )
        )
        files = snapshot_directory(agent.directory)
        worktree_markers |= find_markers(files) | find_markers(
            project.run_shell("git grep -h work- hive/a || :")
        )
        landed_markers = find_markers(project.run_shell(HISTORY_SCRIPT.format("main")))
        status_and_commits = agent.run_shell(
            "git status --short; ls lib || :; git rev-list --all --reflog"
        ).split()
        is_merged = set(status_and_commits) <= set(project.run_shell("git rev-list main").split())
        try:
            self.run_daemon_step(agent.remove_workspace)
        except ConflictError:
            assert not is_merged
            assert snapshot_directory(agent.directory) == files
            if self.rng.random() < 0.7:
                return
            self.run_daemon_step(lambda: agent.remove_workspace(force=True))
        else:
            assert worktree_markers <= landed_markers
        assert not list(agent.directory.parent.iterdir())
        assert not project.run_shell("git branch --list hive/a")
        self.agent = None


@pytest.mark.parametrize("seed", get_seeds(3))
def test_random_worktree_runs_keep_invariants(project, seed):
    WorktreeSequence(project, seed).run_steps(run_count=6)
    project.run_shell("git fsck --no-dangling")
