"""The check of a subagent with no worktree, which runs in the user's directory."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from hive_subagent.claude import placeholders
from hive_subagent.core.events import CommandEnded
from hive_subagent.core.records import Subagent
from hive_subagent.fs import files
from hive_subagent.git.command import Git
from hive_subagent.processes.children import ProcessManager
from hive_subagent.verification import baseline, directory_copy
from hive_subagent.verification.command_paths import rewrite_command_paths
from hive_subagent.verification.trees import read_tree
from hive_subagent.verification.verifier import CommandCallback, add_check_changes
from hive_subagent.workspace.in_place.workspace import InPlaceWorkspace
from hive_subagent.workspace.storage_paths import StoragePaths

_COPY_SUFFIX = ".check"  # no subagent's name has a dot


async def verify_in_place(
    processes: ProcessManager,
    workspace: InPlaceWorkspace,
    storage_paths: StoragePaths,
    run_command: CommandCallback,
) -> CommandEnded:
    """Run `verify` in the directory of `workspace`, and the baseline run if the check changed.

    The directory needs the sandbox's placeholders. If a failure names one, `verify` runs again in
    a copy, which needs none, and that result counts.
    """
    agent = workspace.agent
    verify_copy = partial(_verify_copy, processes, workspace, storage_paths, run_command)
    # Compare first, since a changed script could revert itself.
    git, changes = await processes.run_job(partial(_find_changes, workspace))
    result = CommandEnded("verify", *await run_command(agent, agent.run.spec.verify))
    if _is_placeholder_failure(agent, result):
        result = await verify_copy()
    if result.exit_code != 0 or not (git and changes.revert_edits):
        return add_check_changes(result, changes, has_baseline_passed=True)
    baseline_result = await verify_copy(
        partial(directory_copy.apply_edits_to_copy, git, edits=changes.revert_edits)
    )
    return add_check_changes(result, changes, has_baseline_passed=baseline_result.exit_code == 0)


async def _verify_copy(
    processes: ProcessManager,
    workspace: InPlaceWorkspace,
    storage_paths: StoragePaths,
    run_command: CommandCallback,
    edit_copy: Callable[[Path], None] = lambda _: None,
) -> CommandEnded:
    """Run `verify` in a temporary copy of the directory, after `edit_copy` on the copy's path."""
    agent, run_job = workspace.agent, processes.run_job
    context = _build_copy_context(agent, storage_paths)
    source, target = (Path(record.location.working_directory) for record in (agent, context))

    def create_copy() -> str:
        directory_copy.create_verification_copy(source, target, workspace.excluded_paths)
        placeholders.remove_placeholders(target)  # of a command that still runs in `source`
        edit_copy(target)
        return rewrite_command_paths(agent.run.spec.verify, [source], target)

    try:
        result = CommandEnded("verify", *await run_command(context, await run_job(create_copy)))
    finally:
        with anyio.CancelScope(shield=True):
            await run_job(partial(delete_named_copy, agent, storage_paths))
    return replace(result, output_tail=result.output_tail.replace(str(target), str(source)))


def delete_named_copy(agent: Subagent, storage_paths: StoragePaths) -> None:
    """Delete `<name>.check` and its caches. Earlier releases kept one beside each worktree."""
    context = _build_copy_context(agent, storage_paths)
    directory = Path(context.location.working_directory)
    files.delete_path(directory.with_name(f".{directory.name}"))
    files.delete_path(directory)
    files.delete_path(storage_paths.get_subagent_directory(context))


def _is_placeholder_failure(agent: Subagent, result: CommandEnded) -> bool:
    has_placeholders = agent.location.sandbox == "on" and not agent.options.read_only
    directory = Path(agent.location.working_directory)
    return (
        has_placeholders
        and bool(result.exit_code)
        and placeholders.is_placeholder_mentioned(result.output_tail, directory)
    )


def _find_changes(workspace: InPlaceWorkspace) -> tuple[Git | None, baseline.CheckChanges]:
    if not (trees := workspace.get_baseline_and_current_trees()):
        return None, baseline.CheckChanges()
    git, old_tree, new_tree = trees
    return git, baseline.find_check_changes(
        read_tree(git, old_tree), read_tree(git, new_tree), workspace.agent.run.spec.verify, "."
    )


def _build_copy_context(agent: Subagent, storage_paths: StoragePaths) -> Subagent:
    """Return `agent` moved to its copy, with a session id and so with caches of its own."""
    worktree = agent.location.worktree
    original = Path(worktree.path) if worktree else storage_paths.worktrees_directory / agent.name
    # Installed packages may refer to the original directory by absolute paths.
    read_dirs = (*agent.options.read_dirs, agent.location.working_directory)
    return replace(
        agent,
        session_id=str(uuid.uuid5(uuid.NAMESPACE_OID, agent.session_id + _COPY_SUFFIX)),
        options=agent.options.model_copy(update={"read_dirs": read_dirs}),
        location=replace(
            agent.location, working_directory=f"{original}{_COPY_SUFFIX}", git_dirs=()
        ),
    )
