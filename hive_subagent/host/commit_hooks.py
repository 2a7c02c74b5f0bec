"""Commits in a clone, with the project's hooks running in the subagent's sandbox."""

from dataclasses import replace
from functools import partial

from hive_subagent.core import commit_messages, events, prompts
from hive_subagent.core.outcomes import CommitFailure
from hive_subagent.execution.executor_pool import ExecutorPool
from hive_subagent.git.repository import Repository
from hive_subagent.merge import message_hook
from hive_subagent.processes.children import ProcessManager
from hive_subagent.workspace.clone.workspace import CloneWorkspace

_HOOKS_SKIPPED_NOTE = "With no sandbox, its work was committed without the project's hooks."


async def commit_changes(
    processes: ProcessManager, executor_pool: ExecutorPool, workspace: CloneWorkspace
) -> events.CommitAttempted:
    """Make the run's final commit in `workspace`, and deliver it to the source branch."""
    agent = workspace.agent
    command = await processes.run_job(workspace.get_hook_command)
    if isinstance(command, CommitFailure):
        return events.CommitAttempted(commit_error=command)
    may_run_hooks = message_hook.can_run_hooks(agent)
    if command and may_run_hooks:
        exit_code, output_tail, *_ = await executor_pool.run_command(agent, command)
        if exit_code != 0:
            message = f"`git commit` {prompts.format_command_result(exit_code, output_tail)}"
            return events.CommitAttempted(commit_error=CommitFailure("hook", message))
    after_hooks = bool(command) and may_run_hooks
    event = await processes.run_job(
        partial(workspace.deliver_commit, is_final=True, after_hooks=after_hooks)
    )
    if command and not may_run_hooks:
        return replace(event, notes=(*event.notes, _HOOKS_SKIPPED_NOTE))
    return event


async def merge_onto(
    processes: ProcessManager, executor_pool: ExecutorPool, workspace: CloneWorkspace
) -> events.WorkspaceUpdated:
    """Merge the run's `onto` into `workspace`, with a message that the commit-msg hook accepts."""
    agent, worktree = workspace.agent, workspace.worktree
    assert agent.run.onto
    messages = commit_messages.build_update_messages(agent, agent.run.onto.name, worktree.branch)
    message, source = messages[0], Repository.from_record(worktree)
    if await processes.run_job(partial(message_hook.has_message_hook, source)):
        hook = message_hook.MessageHook(processes, executor_pool.run_command)
        message = (await hook.run_in_worktree(agent, messages)).message
    return await processes.run_job(partial(workspace.update_workspace, message))
