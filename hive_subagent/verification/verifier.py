"""Runs `verify` on a commit, and then the baseline run: the base's check on the new code."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from hive_subagent.core.events import CommandEnded, ErrorOccurred
from hive_subagent.core.records import Subagent
from hive_subagent.core.text import format_truncated_list, replace_invalid_utf8
from hive_subagent.ecosystems import declared_dependencies
from hive_subagent.execution.errors import RunError
from hive_subagent.execution.executor import CommandResult
from hive_subagent.git import history
from hive_subagent.git.repository import Repository
from hive_subagent.processes.children import ProcessManager
from hive_subagent.verification import baseline, missing_files, setup_snapshots, slot
from hive_subagent.verification.check import Check, get_relative_directory, get_worktree
from hive_subagent.verification.command_paths import rewrite_command_paths
from hive_subagent.verification.result_cache import ResultCache
from hive_subagent.verification.setup_snapshots import SetupSnapshot
from hive_subagent.verification.slot_pool import SlotLease, SlotPool, reset_lease
from hive_subagent.verification.trees import read_tree
from hive_subagent.workspace.clone import staged_tree

MAX_LISTED_FILES = 100

# Runs a command in the sandbox and the working directory of the given subagent.
type CommandCallback = Callable[[Subagent, str], Awaitable[CommandResult]]


@dataclass(frozen=True)
class Checkout:
    """A commit that is checked out in a slot."""

    context: Subagent  # the subagent, moved to the slot
    run_command: CommandCallback


@dataclass(frozen=True)
class Verifier:
    """Checks the commits of all subagents of one machine. Calls may overlap."""

    processes: ProcessManager
    slot_pool: SlotPool
    get_settings_digest: Callable[[], str] = str
    _results: ResultCache = field(default_factory=ResultCache)
    _snapshot_locks: WeakValueDictionary[str, anyio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    async def verify_commit(
        self, agent: Subagent, commit: str, base: str | None, *, is_background: bool = False
    ) -> CommandEnded:
        """Run the check of `agent` on `commit`. If it differs from that of `base`, run that too."""
        cache_dirs, settings_digest = agent.options.cache_dirs, self.get_settings_digest()
        check = Check(agent, commit, base, cache_dirs, settings_digest, is_background)
        result = await self._get_result(check)
        if not base:
            return result
        changes = await self.processes.run_job(partial(_find_changes, agent, base, commit))
        has_baseline_passed = True
        if result.exit_code == 0 and changes.revert_edits:
            reverted_commit = await self.processes.run_job(partial(_commit_edits, check, changes))
            # A build cache would hide a change to the build's flags.
            baseline_check = replace(check, commit=reverted_commit, base=None, cache_dirs=())
            has_baseline_passed = (await self._get_result(baseline_check)).exit_code == 0
        return add_check_changes(result, changes, has_baseline_passed=has_baseline_passed)

    async def list_check_files(self, agent: Subagent, base: str, commit: str) -> tuple[str, ...]:
        """Return the tests and other files of the check that differ from `base` to `commit`."""
        changes = await self.processes.run_job(partial(_find_changes, agent, base, commit))
        return _format_paths(changes.paths)

    @asynccontextmanager
    async def open_checkout(
        self, agent: Subagent, commit: str, *, run_setup: bool = True
    ) -> AsyncIterator[Checkout]:
        """Yield a fresh checkout of `commit`. Only a check reports a failure of `setup`."""
        check = Check(agent, commit, settings_digest=self.get_settings_digest())
        async with self.slot_pool.lease_slot(check) as lease:
            if run_setup:
                await self._prepare_slot(check, lease, [])
            else:
                await self.processes.run_job(partial(lease.slot.check_out_commit, check, commit))
            yield Checkout(lease.slot.build_context(check), lease.executor.run_command)

    async def delete_subagent_data(self, agent: Subagent) -> None:
        """Delete the caches, snapshots and slots that only `agent` has used."""
        await self.slot_pool.remove_user(agent)
        await self.delete_caches(agent)

    async def delete_caches(self, agent: Subagent) -> None:
        """Like `delete_subagent_data`, but leave idle slots to later checks, until they expire."""
        storage_paths = self.slot_pool.get_storage_paths()
        for delete_data in (slot.delete_stashed_caches, setup_snapshots.release_snapshots):
            await self.processes.run_job(partial(delete_data, storage_paths, agent))

    async def _get_result(self, check: Check) -> CommandEnded:
        key = await self.processes.run_job(lambda: check.result_key)
        run_check = partial(self._run_check, check)
        return await self._results.get_result(key, run_check, is_background=check.is_background)

    async def _run_check(self, check: Check) -> CommandEnded:
        notes: list[str] = []
        async with self.slot_pool.lease_slot(check) as lease:
            if failure := await self._prepare_slot(check, lease, notes):
                result = replace(failure, failed_in_setup=True)
            else:
                worktree = get_worktree(check.agent)
                roots = [Path(worktree.path), Path(worktree.checkout)]
                command = rewrite_command_paths(check.agent.run.spec.verify, roots, lease.slot.root)
                result = await _run_command(check, lease, command)
            if result.exit_code != 0 and check.base:  # without one, the model may be at work
                list_files = partial(missing_files.list_missing_files, check.agent, lease.slot.root)
                paths = await self.processes.run_job(partial(list_files, result.output_tail))
                result = replace(result, missing_files=paths)
        return replace(result, notes=tuple(notes))

    async def _prepare_slot(
        self, check: Check, lease: SlotLease, notes: list[str]
    ) -> CommandEnded | None:
        """Check out the commit and install its dependencies. Return the failure, if any."""
        run_job, agent = self.processes.run_job, check.agent
        snapshot = None
        if agent.options.setup and agent.options.setup_inputs:
            snapshot = await run_job(partial(SetupSnapshot.plan, check, lease.slot))
        failure = await self._create_snapshot(snapshot, lease) if snapshot else None
        if failure and snapshot and snapshot.tree.digest == check.tree.digest:
            return failure

        def create_checkout() -> bool:
            lease.slot.check_out_commit(check, check.commit)
            is_restored = bool(snapshot and snapshot.restore_output())
            if not is_restored:
                lease.slot.restore_downloads(agent)
            notes.extend(lease.slot.restore_cache_dirs(check))
            return is_restored

        if await run_job(create_checkout):
            return None
        if agent.options.setup:
            return await _run_setup(check, lease)
        return await self._install_dependencies(check, lease)

    async def _create_snapshot(
        self, snapshot: SetupSnapshot, lease: SlotLease
    ) -> CommandEnded | None:
        """Create `snapshot` unless it exists, and leave the slot empty. Return any failure."""
        run_job = self.processes.run_job
        # Others wait for this, so it has the normal CPU priority.
        check = replace(snapshot.check, is_background=False)
        async with self._snapshot_locks.setdefault(snapshot.key, anyio.Lock()):
            if await run_job(snapshot.find_directory):
                return None
            await run_job(partial(lease.slot.check_out_commit, check, snapshot.tree.revision))
            old_states = await run_job(snapshot.record_states)
            if not (failure := await _run_setup(check, lease)):
                await run_job(partial(snapshot.save_output, old_states))
        await run_job(partial(reset_lease, lease))
        return failure

    async def _install_dependencies(self, check: Check, lease: SlotLease) -> CommandEnded | None:
        """Update the copies of the user's packages to what the commit declares."""
        root = lease.slot.root

        def plan_install() -> tuple[str, list[str]]:
            verify = check.agent.run.spec.verify
            plan = declared_dependencies.plan_install(check.dependency_changes, root, verify)
            return plan.command, sorted({*plan.unsupported_paths} & {*check.own_dependency_paths})

        command, unsupported_paths = await self.processes.run_job(plan_install)
        if unsupported_paths:
            paths = replace_invalid_utf8(format_truncated_list(unsupported_paths))
            detail = f"the dependencies in {paths} changed, and no known command installs them here"
            hint = "fork it with a `setup` that installs them"
            raise RunError(ErrorOccurred("verify", detail, hint=hint))  # no turn could fix it
        if not command:
            return None
        levels = len(Path(get_relative_directory(check.agent)).parts)
        result = await _run_command(
            check, lease, f"cd {'../' * levels} && " * bool(levels) + command
        )
        output = (
            f"{result.output_tail}\n[The declared dependencies changed, so this ran: {command}]"
        )
        return None if result.exit_code == 0 else replace(result, output_tail=output)


def add_check_changes(
    result: CommandEnded, changes: baseline.CheckChanges, *, has_baseline_passed: bool
) -> CommandEnded:
    """Return `result` with the changed files of the check, and those that need consent."""
    consent_paths = changes.get_consent_paths(has_baseline_passed=has_baseline_passed)
    return replace(
        result,
        checks_changed=_format_paths(consent_paths) if result.exit_code == 0 else (),
        check_files=_format_paths(changes.paths),
    )


async def _run_command(check: Check, lease: SlotLease, command: str) -> CommandEnded:
    context = lease.slot.build_context(check)
    result = await lease.executor.run_command(context, command, is_background=check.is_background)
    return CommandEnded("verify", *result)


async def _run_setup(check: Check, lease: SlotLease) -> CommandEnded | None:
    """Return the failure, if any. Paths into the user's checkout stay, as `setup` may copy them."""
    roots = [Path(get_worktree(check.agent).path)]
    command = rewrite_command_paths(check.agent.options.setup or "", roots, lease.slot.root)
    result = await _run_command(check, lease, command)
    return None if result.exit_code == 0 else replace(result, missing_program="")


def _find_changes(agent: Subagent, base: str, commit: str) -> baseline.CheckChanges:
    git = Repository.from_record(get_worktree(agent)).git
    old_tree, new_tree = read_tree(git, base), read_tree(git, commit)
    directory = get_relative_directory(agent)
    return baseline.find_check_changes(old_tree, new_tree, agent.run.spec.verify, directory)


def _commit_edits(check: Check, changes: baseline.CheckChanges) -> str:
    git = check.source.git
    tree = history.write_edited_tree(git, check.commit, changes.revert_edits)
    return staged_tree.commit_tree(git, tree, [check.commit], "Verification baseline")


def _format_paths(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(replace_invalid_utf8, paths))[:MAX_LISTED_FILES]
