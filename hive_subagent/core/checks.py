"""A check apart from its subagent, so that later merges can be held to it."""

import hashlib
import json
import os
from dataclasses import dataclass, replace

from hive_subagent.core.records import StoredOptions, Subagent
from hive_subagent.core.updates import update_run

# The options that decide how a check runs.
_CHECK_OPTIONS = (
    "setup",
    "setup_inputs",
    "env",
    "read_dirs",
    "allowed_domains",
    "local_ports",
    "unix_sockets",
)


@dataclass(frozen=True, slots=True)
class Check:
    """The `verify` of the subagent `owner`, and all that it needs to run on any commit."""

    owner: str
    command: str
    subdirectory: str  # in which it runs, relative to the root of the repository
    options: StoredOptions
    grants: tuple[str, ...] = ()

    @classmethod
    def from_subagent(cls, agent: Subagent) -> Check:
        """Return the check of `agent`, which has a worktree."""
        location = agent.location
        assert location.worktree
        subdirectory = os.path.relpath(location.working_directory, location.worktree.path)
        fields = {name: getattr(agent.options, name) for name in _CHECK_OPTIONS}
        options = type(agent.options).model_construct(**fields)
        return cls(agent.name, agent.run.spec.verify, subdirectory, options, agent.grants)

    @property
    def key(self) -> str:
        """Equal for two checks only if they do the same."""
        values = [getattr(self.options, name) for name in _CHECK_OPTIONS]
        text = json.dumps([self.command, self.subdirectory, *values], sort_keys=True)
        return hashlib.blake2s(text.encode(), digest_size=16).hexdigest()

    def apply_to(self, agent: Subagent) -> Subagent:
        """Return a copy of `agent` that runs this check in place of its own."""
        worktree = agent.location.worktree
        assert worktree
        location = replace(
            agent.location,
            project_directory=os.path.normpath(f"{worktree.checkout}/{self.subdirectory}"),
            working_directory=os.path.normpath(f"{worktree.path}/{self.subdirectory}"),
        )
        fields = {name: getattr(self.options, name) for name in _CHECK_OPTIONS}
        options = agent.options.model_copy(update={**fields, "cache_dirs": ()})
        grants = (*agent.grants, *self.grants)
        agent = replace(agent, location=location, options=options, grants=grants)
        return update_run(agent, spec=replace(agent.run.spec, verify=self.command))

    def is_output_private(self, agent: Subagent) -> bool:
        """Return whether this check can read variables or files that `agent` cannot."""
        return not (
            self.options.env.items() <= agent.options.env.items()
            and set(self.options.read_dirs) <= set(agent.options.read_dirs)
        )
