"""Validates a `start` request against this machine. It blocks, so it runs as a job."""

import os
from dataclasses import replace
from pathlib import Path

from hive_subagent.api.requests import Start
from hive_subagent.claude import transcripts
from hive_subagent.core.errors import InvalidInputError, NotFoundError
from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.records import WorkLocation
from hive_subagent.core.text import format_single_line
from hive_subagent.execution import user_extensions
from hive_subagent.git.repository import Repository
from hive_subagent.home import expand_path
from hive_subagent.host.interface import StartPlan
from hive_subagent.merge import targets
from hive_subagent.sandbox import availability
from hive_subagent.sandbox.policy_builder import PolicyBuilder
from hive_subagent.sandbox.trust import is_project_trusted
from hive_subagent.workspace.factory import WorkspaceFactory


def plan_start(
    request: Start, policy_builder: PolicyBuilder, workspace_factory: WorkspaceFactory
) -> StartPlan:
    """Return the plan for `request`, or raise HiveError. It creates only a fork's transcript."""
    settings, directory = policy_builder.get_settings(), _require_directory("dir", request.dir)
    for read_directory in request.read_dirs:
        _require_existing_path("read_dirs", read_directory)
    if directory.is_relative_to(policy_builder.daemon_home):
        raise InvalidInputError(
            f"dir {directory} is inside the daemon's own home. Choose another directory."
        )
    declares_sandbox = os.environ.get("IS_SANDBOX") or request.env.get("IS_SANDBOX")
    is_unsandboxed_root = os.geteuid() == 0 and not declares_sandbox
    if request.permission_mode == "bypassPermissions" and is_unsandboxed_root:
        raise InvalidInputError(
            "claude refuses bypassPermissions as root. Choose another permission_mode."
        )
    sandbox_mode = availability.resolve_sandbox_mode(settings.sandbox)
    claude_path = policy_builder.claude_selector.select_program(sandbox_mode).path
    requested_location = WorkLocation(str(directory), str(directory), sandbox_mode)
    location = workspace_factory.plan_location(request, requested_location)
    user_extensions.load_user_extensions(request, location, policy_builder)
    if request.review_agent:
        reviewer_options = SubagentOptions(agent=request.review_agent)
        user_extensions.load_user_extensions(reviewer_options, location, policy_builder)
    target = None
    if location.worktree:
        repository = Repository.from_record(location.worktree)
        target, location = targets.plan_delivery(repository, request, location)
    is_trusted = is_project_trusted(location, settings)
    plan = StartPlan(location, claude_path, is_trusted, merge_target=target)
    if not request.fork:
        return plan
    transcripts.require_transcript(request.fork)
    if request.dry_run:
        return plan
    title = transcripts.format_session_title(policy_builder.daemon_id, request.name)
    session_id = transcripts.fork_transcript(request.fork, title, location.working_directory)
    return replace(plan, forked_session_id=session_id)


def _require_existing_path(argument_name: str, value: str) -> Path:
    path = expand_path(value)
    if not os.path.exists(path):  # noqa: PTH110 - no error on a name that is too long
        raise NotFoundError(
            f"{argument_name} {format_single_line(value, 300)} does not exist."
            " Create it, or name another."
        )
    return path


def _require_directory(argument_name: str, value: str) -> Path:
    if not (path := _require_existing_path(argument_name, value)).is_dir():
        raise InvalidInputError(f"{argument_name} {value} is a file. Name a directory.")
    return path
