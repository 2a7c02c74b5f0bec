"""A source repository and fake subagents that run shell commands: real git, and no `claude`."""

import os
import subprocess
import uuid
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import anyio

from hive_subagent.api.requests import Diff, Merge, Restore
from hive_subagent.core.errors import HiveError
from hive_subagent.core.events import MergeBlocked, MergeCompleted
from hive_subagent.core.merge_transitions import get_allowances
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.outcomes import Interrupted, Merged
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.run import Conversing, Finishing, MergeSpec, OntoRef, RunSpec
from hive_subagent.core.transitions import create_subagent
from hive_subagent.core.updates import update_run
from hive_subagent.execution.errors import RunError
from hive_subagent.git.repository import Repository
from hive_subagent.merge import bases, candidates, landing, targets
from hive_subagent.merge.message_hook import MessageHook
from hive_subagent.processes.children import ProcessManager
from hive_subagent.verification import in_place
from hive_subagent.workspace.clone import clone_plan
from hive_subagent.workspace.clone.removal import delete_freed_directories
from hive_subagent.workspace.clone.workspace import CloneWorkspace
from hive_subagent.workspace.in_place.workspace import InPlaceWorkspace
from hive_subagent.workspace.storage_paths import StoragePaths
from tests.unit.verification.support import ShellExecutor, create_verifier

GIT_IDENTITY_SCRIPT = "git config user.name Test && git config user.email test@example.org"


def run_shell(script, directory, *, check=True):
    result = subprocess.run(
        ["bash", "-ec" if check else "-c", script],
        cwd=directory,
        env={**os.environ, "GIT_EDITOR": "true"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="surrogateescape",
    )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result.stdout.strip()


def snapshot_directory(directory, skip=(".git",)):
    """Return each file's bytes and mode and each symlink's target, by relative path."""
    snapshot = {}
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if name not in skip]
        for path in (Path(parent, name) for name in (*names, *subdirectories)):
            if path.is_symlink():
                snapshot[str(path.relative_to(directory))] = str(path.readlink())
            elif path.is_file():
                snapshot[str(path.relative_to(directory))] = path.read_bytes(), path.stat().st_mode
    return snapshot


class Project:
    def __init__(self, root):
        self.root, self.directory = root, root / "project"
        self.storage_paths, self.executed_commands = StoragePaths(str(root / "work"), "id"), []
        self.directory.mkdir()
        (root / "processes").mkdir()
        self.run_shell(f"git init -qb main && {GIT_IDENTITY_SCRIPT}")
        self.commit_changes("echo one > a; echo one > b")

    def run_shell(self, script, **options):
        return run_shell(script, self.directory, **options)

    def commit_changes(self, script):
        self.run_shell(f"{script}\ngit add -A && git commit -qm User")

    def list_files(self, commit):
        output = self.run_shell(f"git -c core.quotePath=false ls-tree -r --name-only {commit}")
        return output.split("\n")

    def run_job(self, function, *arguments, **keywords):
        async def run_in_thread():
            return await self.processes.run_job(lambda: function(*arguments, **keywords))

        return anyio.run(run_in_thread)

    @property
    def processes(self):
        return ProcessManager(self.root / "processes")

    @cached_property
    def verifier(self):
        return create_verifier(self)

    def build_candidate(self, subagents, parent=None):
        """Return the candidate and the exclusions. `parent` defaults to the target's tip."""

        async def run_hook(agent, commit, messages):
            async with self.verifier.open_checkout(agent, commit) as checkout:
                hook = MessageHook(self.processes, checkout.run_command)
                return await hook.run_in_worktree(checkout.context, messages)

        agents = [subagent.agent for subagent in subagents]
        parent = parent or self.run_job(targets.get_target_tip, agents[0].run.merge.target)
        return anyio.run(candidates.build_candidate, self.processes, agents, parent, run_hook)

    def land_candidate(self, subagents, candidate):
        agents = [subagent.agent for subagent in subagents]
        return self.run_job(landing.land_candidate, agents, candidate)

    def plan_subagent(self, name="a", base=None, directory=None, **options):
        directory, path = directory or self.directory, self.root / "worktrees" / name
        worktree = self.run_job(clone_plan.plan_worktree, directory, name, base, path)
        location = WorkLocation(str(directory), str(path), "on", worktree)
        options = SubagentOptions(worktree=True, **options)
        agent = create_subagent(name, str(uuid.uuid4()), location, options, 0)
        return WorktreeSubagent(self, agent)

    def start_subagent(self, *arguments, **options):
        return self.plan_subagent(*arguments, **options).begin_run()

    def start_in_place(self, directory=None, max_mb=100):
        directory = str(directory or self.directory)
        location = WorkLocation(directory, directory, "on")
        agent = create_subagent("a", str(uuid.uuid4()), location, SubagentOptions(), 0)
        return InPlaceSubagent(self, agent, max_mb).begin_run()


class FakeSubagent:
    def get_diff(self, *, live=False, **request):
        agent = self.agent
        self.agent = update_run(agent, phase=Conversing()) if live else agent
        workspace, self.agent = self.steps, agent
        return self.project.run_job(workspace.get_diff, Diff(name=agent.name, **request))


class WorktreeSubagent(FakeSubagent):
    def __init__(self, project, agent):
        self.project, self.agent = project, agent
        self.directory = Path(agent.location.working_directory)

    @property
    def steps(self):
        return CloneWorkspace(self.agent, self.agent.location.worktree, self.project.root / "store")

    def begin_run(self):
        self.prepare_result = self.project.run_job(self.steps.prepare_run, "on")
        return self

    def run_shell(self, script, **options):
        return run_shell(script, self.directory, **options)

    def run_setup(self, script):
        self.run_shell(script)
        self.project.run_job(self.steps.record_setup)
        self.agent = replace(self.agent, is_setup_done=True)

    def deliver_work(self, script=":"):
        """Run `script`, then attempt the final commit of a successful run."""
        self.run_shell(script)
        return self.project.run_job(self.steps.deliver_commit, is_final=True)

    def run_verification(self, command, script=":"):
        result = self.deliver_work(script)
        assert not result.commit_error, result.commit_error
        self.agent = update_run(self.agent, spec=RunSpec(verify=command))
        return self.verify_commit(result.commit, result.changes.base)

    def update_onto(self, ref="main", message="Merge"):
        onto = OntoRef(ref, self.project.run_shell(f"git rev-parse {ref}"))
        self.agent = update_run(self.agent, onto=onto)
        return self.project.run_job(self.begin_run().steps.update_workspace, message)

    def request_merge(self, into=None, **options):
        source = Repository.from_record(self.agent.location.worktree)
        arguments = {key: value for key, value in options.items() if key in Merge.model_fields}
        request = Merge(names=[self.agent.name], into=into, **arguments)
        target = self.project.run_job(targets.plan_merge, source, self.agent, request)
        self.agent = update_run(self.agent, merge=MergeSpec(target, (0, 0), **options))
        return self

    def merge_branch(self, into=None, **options):
        return self.request_merge(into, **options).run_requested_merge()

    def run_requested_merge(self):
        """Build, check and land a candidate, as the queue does for a single subagent."""
        try:
            while not (result := self._try_merge()):
                pass
        finally:
            self.project.run_job(landing.discard_candidate, self.agent)
        if isinstance(result, MergeCompleted):
            self.record_merge(result)
        return result

    def record_merge(self, event):
        merged = Merged(self.agent.run.merge.target.branch, event.commit, event.tip)
        self.agent = replace(self.agent, last_merge=merged)

    def verify_commit(self, commit, base):
        return anyio.run(self.project.verifier.verify_commit, self.agent, commit, base)

    def _try_merge(self):
        project, agent, check = self.project, self.agent, None
        candidate, exclusions = project.build_candidate([self])
        if not candidate:
            return exclusions[agent.name]
        if agent.run.spec.verify:
            allows_changes = "check_changes" in get_allowances(agent, agent.run.merge)
            base = None if allows_changes else candidate.parent
            is_outdated = partial(
                project.run_job, landing.is_candidate_outdated, [agent], candidate
            )
            try:
                check = self.verify_commit(candidate.commit, base)
            except HiveError, RunError:  # `git gc` may have pruned the candidate
                if not is_outdated():
                    raise
            if is_outdated():
                return None
            if check.exit_code != 0 or check.checks_changed:
                return MergeBlocked(candidate.parent, check)
        result = project.land_candidate([self], candidate)
        return result[agent.name] if isinstance(result, dict) else result

    def free_directory(self):
        notes = self.project.run_job(self.steps.free_directory, self.agent.last_merge.tip)
        self.project.run_job(delete_freed_directories, self.directory.parent)
        return notes

    def plan_base(self, *refs):
        """Base the planned worktree on `refs`, and return those that conflict."""
        source = Repository.from_record(self.agent.location.worktree)
        location, conflicting_refs = self.project.run_job(bases.plan_base, source, self.agent, refs)
        self.project.run_job(bases.pin_base, location.worktree)
        self.agent = replace(self.agent, location=location)
        return conflicting_refs

    def interrupt_run(self, script=":"):
        self.run_shell(script)
        self.agent = update_run(self.agent, phase=Finishing(Interrupted(), is_stopped=True))
        return self.project.run_job(self.steps.finish_run)

    def remove_workspace(self, force=False):
        self.project.run_job(self.steps.remove_workspace, force)


class InPlaceSubagent(FakeSubagent):
    def __init__(self, project, agent, max_mb):
        self.project, self.agent, self.max_mb = project, agent, max_mb

    @property
    def steps(self):
        return InPlaceWorkspace(self.agent, self.project.root / "checkpoints", (), self.max_mb)

    def begin_run(self):
        self.agent = update_run(self.agent, number=self.agent.run.number + 1)
        self.project.run_job(self.steps.prepare_run, "on")
        return self

    def end_run(self, script):
        run_shell(script, self.agent.location.working_directory)
        self.agent = update_run(self.agent, has_run_tools=True)
        return self.project.run_job(self.steps.finish_run)

    def run_verification(self, command, script=":"):
        run_shell(script, self.agent.location.working_directory)
        self.agent = update_run(self.agent, spec=RunSpec(verify=command))
        project = self.project
        arguments = project.processes, self.steps, project.storage_paths
        return anyio.run(in_place.verify_in_place, *arguments, ShellExecutor(project).run_command)

    def restore_checkpoint(self, **request):
        return self.project.run_job(self.steps.restore_checkpoint, Restore(name="a", **request))

    def remove_workspace(self, force=False):
        self.project.run_job(self.steps.remove_workspace, force)
