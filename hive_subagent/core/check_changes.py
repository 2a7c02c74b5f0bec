"""The flag on a subagent that changed its own check.

The flag belongs to the diff: a passing `verify` adds files to it, and a file leaves it only when
its change is undone.
"""

from dataclasses import replace

from hive_subagent.core.events import CommandEnded
from hive_subagent.core.records import Changes, Subagent
from hive_subagent.core.updates import update_run

MAX_FLAGGED_FILES = 100


def record_verification(agent: Subagent, result: CommandEnded) -> Subagent:
    """Store `result` of `verify`, and flag the files that it names."""
    if not agent.location.worktree and result.exit_code == 0:  # otherwise the commit lists them
        agent = replace(agent, check_files=result.check_files)
    flagged_paths = tuple(dict.fromkeys((*agent.run.checks_changed, *result.checks_changed)))
    return update_run(
        agent,
        verification=result.to_verification_result(),
        checks_changed=flagged_paths[:MAX_FLAGGED_FILES],
    )


def record_changes(agent: Subagent, changes: Changes | None) -> Subagent:
    """Store `changes` if they were counted, and unflag the files that are no longer changed."""
    if not changes:
        return agent
    agent = replace(agent, changes=changes)
    if not agent.run.checks_changed or len(changes.paths) < changes.file_count:
        return agent
    # `paths` has only the new name of a renamed file.
    changed_paths = {*changes.paths, *agent.check_files} if changes.file_count else set()
    flagged_paths = (path for path in agent.run.checks_changed if path in changed_paths)
    return update_run(agent, checks_changed=tuple(flagged_paths))
