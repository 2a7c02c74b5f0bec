"""A repository whose commits are sets of changes, and the Host methods that need one.

A change that starts with `bad` fails every check. Two changes that differ only after a colon
conflict, unless one branch has both.
"""

from collections import defaultdict
from dataclasses import replace

from hive_subagent.core import events
from hive_subagent.core.run import Candidate
from hive_subagent.host.interface import BasePlan, CandidatePlan


def passes_default_check(changes):
    return not any(change.startswith("bad") for change in changes)


def find_conflicts(ours, theirs):
    def list_paths(changes):
        return {change.partition(":")[0] for change in changes if ":" in change}

    return tuple(sorted(list_paths(ours - theirs) & list_paths(theirs - ours)))


class FakeRepository:
    def __init__(self):
        self.commits = {"root": frozenset()}
        self.main_history = ["root"]  # its first-parent line
        self.branch_tips = {}  # by subagent name
        self.work = defaultdict(set)  # the changes that each subagent commits next
        self.checks = defaultdict(lambda: passes_default_check)  # by command
        self.check_runs = []  # of (command, changes)
        self.running_check_count = self.max_running_check_count = 0
        self.is_checkout_dirty = False
        self.blocks_checks = False

    @property
    def main_changes(self):
        return self.commits[self.main_history[-1]]

    def create_commit(self, changes):
        self.commits[commit := f"commit-{len(self.commits)}"] = frozenset(changes)
        return commit

    def commit_to_main(self, changes):
        self.main_history.append(self.create_commit(changes))

    def resolve_commit(self, ref):
        if ref == "refs/heads/main":
            return self.main_history[-1]
        return self.branch_tips[ref.removeprefix("hive/")] if ref.startswith("hive/") else ref

    def commit_work(self, agent):
        base = self.commits[agent.location.worktree.base]
        changes = base | self.work[agent.name] | {f"work of {agent.session_id}"}
        if changes != self.commits.get(self.branch_tips.get(agent.name)):
            self.branch_tips[agent.name] = self.create_commit(changes)
        return self.branch_tips[agent.name]

    async def plan_base(self, agent, refs):
        await self.wait_if_blocked()
        changes = frozenset().union(*(self.commits[self.resolve_commit(ref)] for ref in refs))
        worktree = replace(agent.location.worktree, base=self.create_commit(changes))
        return BasePlan(replace(agent.location, worktree=worktree))

    async def get_target_tip(self, agent):
        await self.wait_if_blocked()
        return self.main_history[-1]

    async def build_candidate(self, agents, parent):
        await self.wait_if_blocked()
        changes, tips, excluded = self.commits[parent], {}, {}
        for agent in agents:
            tip = self.branch_tips.get(agent.name, "root")
            if self.commits[tip] <= self.commits[parent]:
                excluded[agent.name] = events.MergeCompleted(parent, tip)
            elif conflicts := find_conflicts(changes, self.commits[tip]):
                excluded[agent.name] = events.MergeBlocked(parent, conflicts=conflicts)
            else:
                changes, tips[agent.name] = changes | self.commits[tip], tip
        tree = " ".join(sorted(changes))
        candidate = Candidate(self.create_commit(changes), parent, tree, tips) if tips else None
        return CandidatePlan(candidate, excluded)

    async def verify_commit(self, agent, commit, base, *, is_background=False):
        self.running_check_count += 1
        self.max_running_check_count = max(self.max_running_check_count, self.running_check_count)
        try:
            await self.wait_if_blocked(force=self.blocks_checks)
        finally:
            self.running_check_count -= 1
        command, changes = agent.run.spec.verify, self.commits[commit]
        self.check_runs.append((command, changes))
        new_changes = changes - self.commits[base] if base else ()
        return events.CommandEnded(
            "verify",
            0 if self.checks[command](changes) else 1,
            f"output of {command}",
            checks_changed=tuple(change for change in new_changes if change == "check.sh"),
        )

    async def is_candidate_outdated(self, agents, candidate):
        return candidate.parent != self.main_history[-1]

    async def land_candidate(self, agents, candidate):
        await self.wait_if_blocked()
        if await self.is_candidate_outdated(agents, candidate):
            return None
        if self.is_checkout_dirty:
            return events.MergeBlocked(
                merge_error="notes.txt is in the way", is_checkout_blocked=True
            )
        self.main_history.append(candidate.commit)
        await self.wait_if_blocked()  # a daemon that stops here has not recorded the move
        tips = candidate.tips.items()
        return {name: events.MergeCompleted(candidate.commit, tip) for name, tip in tips}

    async def discard_candidate(self, agent):
        pass

    async def is_checkout_blocked(self, agent):
        return self.is_checkout_dirty
