"""One run of `setup` and `verify` on one commit, with everything that decides its result."""

import glob
import itertools
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hive_subagent.core import access
from hive_subagent.core.options import Access, SubagentOptions
from hive_subagent.core.records import Subagent, Worktree
from hive_subagent.ecosystems import declared_dependencies, file_classification
from hive_subagent.ecosystems.base import DependencyChange
from hive_subagent.ecosystems.registry import compile_patterns
from hive_subagent.git.command import GitError
from hive_subagent.git.repository import Repository
from hive_subagent.verification import file_states
from hive_subagent.verification.trees import Tree, compute_digest, read_tree
from hive_subagent.workspace.clone import dependencies

# The options that affect a command. Subagents that agree on them share executors and results.
_COMMAND_OPTIONS = (
    *Access.model_fields,
    *("setup", "permission_mode", "allowed_tools", "disallowed_tools"),
)
_MAX_READ_DIRECTORY_ENTRIES = 20_000
_EXTENSION_PATTERN = compile_patterns(lambda ecosystem: ecosystem.native_extension_patterns)


def get_worktree(agent: Subagent) -> Worktree:
    assert agent.location.worktree
    return agent.location.worktree


def get_relative_directory(agent: Subagent) -> str:
    """Return the directory in which the commands of `agent` start, relative to the repository."""
    return os.path.relpath(agent.location.working_directory, get_worktree(agent).path)


@dataclass(frozen=True)
class Check:
    """Its properties block when they are first read, and keep their values."""

    agent: Subagent
    commit: str
    base: str | None = None  # the commit from which the subagent's own changes are counted
    cache_dirs: tuple[str, ...] = ()
    settings_digest: str = ""  # of the daemon's settings
    is_background: bool = False

    @property
    def source(self) -> Repository:
        return Repository.from_record(get_worktree(self.agent))

    @cached_property
    def tree(self) -> Tree:
        return read_tree(self.source.git, self.commit)

    @cached_property
    def start_tree(self) -> Tree:
        """The tree from which the subagent started, or `tree` if git has pruned that."""
        return self._read_tree_or_default(get_worktree(self.agent).base, self.tree)

    @cached_property
    def user_tree(self) -> Tree:
        """The tree of the user's HEAD, or `start_tree` if there is none."""
        return self._read_tree_or_default("HEAD", self.start_tree)

    @property
    def command_options(self) -> SubagentOptions:
        values = {name: getattr(self.agent.options, name) for name in _COMMAND_OPTIONS}
        return SubagentOptions.model_construct(worktree=True, **values)

    @cached_property
    def _untracked_paths(self) -> list[str]:
        return dependencies.list_untracked_paths(self.source)

    @cached_property
    def installed_versions(self) -> dict[str, int]:
        """The fingerprint of each of the user's installed paths that the check gets a copy of."""
        if self.agent.options.setup:
            return {}
        paths = dependencies.list_installed_paths(self.source, self._untracked_paths)
        # The user's build would pass the tests in place of the changed sources.
        if any(map(_EXTENSION_PATTERN.search, paths)) and all(
            any(map(file_classification.is_native_source, tree.list_changed_paths(self.tree)))
            for tree in (self.start_tree, self.user_tree)
        ):
            paths = [path for path in paths if not _EXTENSION_PATTERN.search(path)]
        return {path: dependencies.compute_fingerprint(self.source.root / path) for path in paths}

    @cached_property
    def dependency_changes(self) -> list[DependencyChange]:
        """How the commit's declared dependencies may differ from the user's installed packages."""
        if self.agent.options.setup:
            return []
        old_trees = {tree.digest: tree for tree in (self.start_tree, self.user_tree)}
        changes = (change for old in old_trees.values() for change in self._compare_manifests(old))
        return list({change.path: change for change in changes}.values())

    @cached_property
    def own_dependency_paths(self) -> list[str]:
        """The manifests in which the commit declares other dependencies than `base`."""
        if not (self.base and self.dependency_changes):
            return []
        changes = self._compare_manifests(read_tree(self.source.git, self.base))
        return [change.path for change in changes]

    @cached_property
    def environment_digest(self) -> str:
        """A hash of the options and the user's included files, with which commands run."""
        agent, source = self.agent, self.source
        included_paths = dependencies.list_included_paths(source, self._untracked_paths)
        return compute_digest(
            source,
            get_relative_directory(agent),
            agent.location.sandbox,
            self.command_options.model_dump(),
            [
                (path, dependencies.compute_fingerprint(source.root / path))
                for path in included_paths
            ],
        )

    @cached_property
    def result_key(self) -> str:
        """Checks with the same key have the same result, unless they are flaky."""
        agent = self.agent
        return compute_digest(
            self.tree.digest,
            agent.run.spec.verify.replace(get_worktree(agent).path, "\0"),
            self.environment_digest,
            self.settings_digest,
            access.get_network_allowlist(agent, ()),
            sorted(agent.grants),
            [_compute_directory_digest(Path(path)) for path in agent.options.read_dirs],
            self.installed_versions,
            self.dependency_changes,
            self.own_dependency_paths,
            agent.options.setup_inputs,
            self.cache_dirs and (self.cache_dirs, agent.session_id),
        )

    def list_setup_inputs(self, tree: Tree) -> list[tuple[str, str]]:
        """Return the entries of `tree` that a glob in `setup_inputs` matches, or a parent of."""
        directory = get_relative_directory(self.agent)
        patterns = [
            glob.translate(
                os.path.normpath(f"{glob.escape(directory)}/{pattern}{suffix}"),
                recursive=True,
                include_hidden=True,
            )
            for pattern in self.agent.options.setup_inputs
            for suffix in ("", "/**")
        ]
        matcher = re.compile("|".join(patterns) or "(?!)")
        return [(path, entry) for path, entry in tree.entries.items() if matcher.match(path)]

    def _compare_manifests(self, old: Tree) -> list[DependencyChange]:
        return declared_dependencies.find_dependency_changes(
            old.list_changed_paths(self.tree), old.read_text, self.tree.read_text
        )

    def _read_tree_or_default(self, revision: str, default: Tree) -> Tree:
        try:
            return read_tree(self.source.git, revision)
        except GitError:
            return default


def _compute_directory_digest(path: Path) -> str:
    """Return a hash that changes with any file under `path`. It is random if there are too many."""
    states = file_states.iter_file_states(path.expanduser().resolve())
    first_states = sorted(itertools.islice(states, _MAX_READ_DIRECTORY_ENTRIES))
    return os.urandom(16).hex() if next(states, None) else compute_digest(first_states)
