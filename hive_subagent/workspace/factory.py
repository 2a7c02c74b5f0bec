"""Selects the kind of workspace: a clone for a subagent with a worktree, otherwise in-place."""

from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.api.requests import Start
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.git.command import require_git
from hive_subagent.workspace.base import Workspace
from hive_subagent.workspace.clone import clone_plan
from hive_subagent.workspace.clone.workspace import CloneWorkspace
from hive_subagent.workspace.in_place.external_git_dirs import find_external_git_dirs
from hive_subagent.workspace.in_place.workspace import (
    InPlaceWorkspace,
    needs_checkpoint,
    require_git_unless_empty,
)
from hive_subagent.workspace.storage_paths import StoragePaths


@dataclass(frozen=True)
class WorkspaceFactory:
    storage_paths: StoragePaths
    max_checkpoint_mb: int
    excluded_paths: tuple[Path, ...] = ()  # never checkpointed, like `storage_paths` themselves

    def plan_location(self, request: Start, location: WorkLocation) -> WorkLocation:
        """Return `location`, the requested directory, completed for the workspace of `request`.

        It creates nothing. Raises HiveError if that workspace cannot be created.
        """
        directory = Path(location.working_directory)
        if not request.worktree:
            if needs_checkpoint(request.read_only, location.sandbox, self.max_checkpoint_mb):
                require_git_unless_empty(directory)
            return replace(location, git_dirs=find_external_git_dirs(directory))
        require_git()
        path = self.storage_paths.worktrees_directory / request.name
        worktree = clone_plan.plan_worktree(directory, request.name, request.base, path)
        return replace(
            location,
            working_directory=str(path / directory.relative_to(worktree.checkout)),
            worktree=worktree,
            notes=clone_plan.get_uncommitted_file_notes(worktree),
        )

    def build_workspace(self, agent: Subagent) -> Workspace:
        """Return the workspace of `agent`, without modifying any file."""
        if worktree := agent.location.worktree:
            return CloneWorkspace(agent, worktree, self.storage_paths.get_cache_directory(agent))
        excluded_paths = (*self.excluded_paths, *self.storage_paths.all_directories)
        return InPlaceWorkspace(
            agent, self.storage_paths.checkpoints_directory, excluded_paths, self.max_checkpoint_mb
        )
