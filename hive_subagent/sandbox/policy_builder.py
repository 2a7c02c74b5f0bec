"""Builds one process's sandbox policy and environment from the machine's current state."""

import hashlib
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio

from hive_subagent.claude import (
    instructions,
    launch,
    permissions,
    startup_checks,
    user_settings,
    variables,
)
from hive_subagent.claude.placeholders import PlaceholderScope
from hive_subagent.claude.sandbox_policy import ClonePaths, SandboxPolicy
from hive_subagent.config import Settings
from hive_subagent.core import access
from hive_subagent.core.errors import UnavailableError
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.ecosystems.base import CacheContext
from hive_subagent.ecosystems.registry import ECOSYSTEMS
from hive_subagent.ecosystems.relocation import Relocation
from hive_subagent.fs import text_files
from hive_subagent.git.command import GitError
from hive_subagent.git.repository import discover_repository, may_be_in_repository
from hive_subagent.processes.children import ProcessSpec
from hive_subagent.sandbox import (
    caches,
    environment,
    git_environment,
    path_rules,
    tool_configs,
    toolchains,
)
from hive_subagent.sandbox.claude_selection import ClaudeSelection, ClaudeSelector
from hive_subagent.sandbox.config_lock import ConfigLockReleaser
from hive_subagent.sandbox.shell_scripts import write_shell_scripts
from hive_subagent.sandbox.temp_directory import ProcessTempDirectory, can_restrict_unix_sockets
from hive_subagent.sandbox.trust import is_project_trusted, list_project_directories
from hive_subagent.workspace.clone import edit_log
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.storage_paths import StoragePaths

MAX_INSTRUCTIONS_LENGTH = 64_000
# Git outside the sandbox would obey these, or mistake another checkout's for its own.
_READ_ONLY_GIT_ENTRIES = ("config", "config.worktree", "hooks", "commondir", "gitdir", "modules")


@dataclass(frozen=True)
class BasePolicy:
    """The part of a launch that can be computed before the workspace exists."""

    claude_selection: ClaudeSelection
    policy: SandboxPolicy  # its paths are not set yet
    inherited_env: dict[str, str]
    override_env: dict[str, str]  # the parent's and the daemon's, which no setting may override

    @property
    def effective_env(self) -> dict[str, str]:
        """The environment of `claude` with its settings applied, less the daemon's additions."""
        settings = self.policy.user_settings
        return self.inherited_env | settings.env | settings.project_env | self.policy.options.env


@dataclass(frozen=True)
class LaunchSpec:
    """Everything that is needed to start one process under a policy."""

    base_policy: BasePolicy
    policy: SandboxPolicy
    # For commands only. These name paths that the subagent can write, from which hooks and MCP
    # servers, which run outside the sandbox, must load nothing.
    shell_env: dict[str, str]
    temp_directory: ProcessTempDirectory
    placeholder_scope: PlaceholderScope | None
    local_instructions: str
    config_lock_releaser: ConfigLockReleaser | None = field(compare=False)
    workspace: Clone | None

    def build_settings(self, env: Mapping[str, str] = {}) -> dict[str, Any]:
        """Return the settings for `claude`. `env` adds or overrides variables."""
        temp_env = self.temp_directory.build_env(self.policy)
        # Do not rely on `claude mcp serve` to apply the `env` of the copied project settings.
        project_env = self.policy.user_settings.project_env if self.policy.launch_directory else {}
        settings_env = {**project_env, **self.base_policy.override_env, **temp_env, **env}
        return self.policy.build_settings() | {"env": settings_env}

    def prepare_claude_process(
        self, arguments: Sequence[str], env: Mapping[str, str] = {}
    ) -> ProcessSpec:
        """Write the settings file, and return the spec that runs `claude` with `arguments`.

        `env` adds or overrides variables.
        """
        settings = self.build_settings(env)
        self.temp_directory.write_settings(settings)
        argv = [
            self.base_policy.claude_selection.path,
            *self.policy.build_settings_flags(self.temp_directory.settings_file),
            *arguments,
        ]
        return ProcessSpec(
            argv,
            self.policy.launch_directory or self.policy.work_directory,
            self.base_policy.inherited_env | settings["env"],
            self.temp_directory.path,
            self.placeholder_scope,
        )

    def build_unsandboxed_process(self, argv: Sequence[str]) -> ProcessSpec:
        """Return the spec that runs `argv` without `claude`, for when there is no sandbox."""
        env = _omit_withheld_variables(self.base_policy.effective_env, self.policy) | self.shell_env
        return ProcessSpec(argv, self.policy.work_directory, env, self.temp_directory.path)

    def register_command(self, call_id: str) -> None:
        """Record that the tool call `call_id` is about to start a sandbox."""
        if self.config_lock_releaser:
            self.config_lock_releaser.register_command(call_id)

    def record_edit(self, path: Path) -> None:
        """Add `path` to the clone's edit log, if there is a clone."""
        if self.workspace:
            edit_log.record_edited_path(self.workspace, path)

    @asynccontextmanager
    async def run_config_lock_releaser(self) -> AsyncIterator[None]:
        """Run `config_lock_releaser`, if there is one, until the context exits."""
        async with anyio.create_task_group() as tasks:
            if self.config_lock_releaser:
                tasks.start_soon(self.config_lock_releaser.run_release_loop)
            yield
            tasks.cancel_scope.cancel()


@dataclass(frozen=True)
class PolicyBuilder:
    """Builds the policies of one daemon. Its methods block, so they run as jobs."""

    get_settings: Callable[[], Settings]
    daemon_id: str
    daemon_home: Path
    always_denied_paths: tuple[Path, ...]
    signal_base_url: str
    daemon_port: int
    claude_selector: ClaudeSelector

    @property
    def storage_paths(self) -> StoragePaths:
        return StoragePaths(self.get_settings().work_dir, self.daemon_id)

    @property
    def daemon_ports(self) -> tuple[int, ...]:
        """The signal port and the API port. They differ on a Ray node, which relays signals."""
        return urlsplit(self.signal_base_url).port or 0, self.daemon_port

    def build_base_policy(self, agent: Subagent, *, is_disposable: bool = False) -> BasePolicy:
        """Return the part of the policy for `agent` that does not depend on its workspace.

        Raises UnavailableError if managed settings conflict with it, or no `claude` can be used.
        """
        policy = self._build_initial_policy(agent, is_disposable)
        for managed_settings in user_settings.read_managed_settings():
            if conflict := startup_checks.check_managed_settings(policy, managed_settings):
                raise UnavailableError(conflict)
        claude_selection = self.claude_selector.select_program(policy.sandbox)
        inherited_env = variables.omit_forge_tokens(
            variables.get_inherited_env(), self.get_settings().pass_env
        )
        base_policy = BasePolicy(claude_selection, policy, inherited_env, {})
        signal_host = urlsplit(self.signal_base_url).hostname or ""
        no_proxy_env = variables.build_no_proxy_env(base_policy.effective_env, signal_host)
        override_env = policy.options.env | launch.LAUNCH_VARIABLES | no_proxy_env
        return replace(base_policy, override_env=override_env)

    def build_launch_spec(
        self, agent: Subagent, temp_directory: ProcessTempDirectory, *, is_disposable: bool = False
    ) -> LaunchSpec:
        """Build the whole policy for `agent`, and write its commands' files to `temp_directory`.

        The workspace must exist. Raises UnavailableError as `build_base_policy` does.

        `is_disposable` means that the workspace is deleted after a check, and that nothing outside
        the sandbox obeys a file in it. It then needs no placeholders, so `claude` runs elsewhere,
        and each command must change to `work_directory` itself.
        """
        base_policy = self.build_base_policy(agent, is_disposable=is_disposable)
        settings, storage_paths, location = self.get_settings(), self.storage_paths, agent.location
        env = base_policy.effective_env
        policy, shell_env = _withhold_variables(base_policy.policy, env, settings)
        command_env = _omit_withheld_variables(env, policy) | shell_env

        clone = None
        if worktree := location.worktree:
            clone = Clone.from_worktree(worktree, agent.session_id)
            policy = _add_clone_paths(policy, clone)
            project_directory = Path(location.project_directory)
            relocation = Relocation(Path(worktree.checkout), Path(worktree.path))
            for ecosystem in ECOSYSTEMS:
                shell_env |= ecosystem.build_clone_env(project_directory, relocation, command_env)
        else:
            policy = _add_in_place_paths(policy, location, storage_paths)
        shell_env["HIVE_WORKSPACE_ID"] = _compute_workspace_id(policy.workspace_root)
        private_paths = (*policy.private_paths, temp_directory.readable_directory)
        policy = replace(policy, private_paths=private_paths)

        scope, lock_releaser, tool_paths = None, None, list[Path]()
        if policy.is_sandboxed:
            scope = _build_placeholder_scope(location)
            git_config = git_environment.UserGitConfig(Path(location.project_directory))
            if scope.is_in_place and not (is_disposable or policy.options.read_only):
                hook_paths = tuple(git_environment.list_writable_hook_paths(scope, git_config))
                scope = replace(scope, hook_paths=hook_paths)
                policy = replace(policy, hook_paths=hook_paths)
            cache_directory = storage_paths.get_cache_directory(agent)
            cache_context = _build_cache_context(agent, scope, cache_directory, command_env)
            tool_env, tool_paths = _prepare_tools(
                location, scope, git_config, cache_context, temp_directory, env
            )
            shell_env |= environment.apply_parent_overrides(tool_env, policy.options.env)
            tool_directories = (cache_directory, temp_directory.config_directory)
            policy = replace(policy, writable_paths=(*policy.writable_paths, *tool_directories))
            if is_disposable:
                scope, policy = None, _add_launch_directory(policy, location, temp_directory)
            elif scope.is_in_place and scope.git_dirs:
                fifo_path = temp_directory.create_fifo("started")
                lock_releaser = ConfigLockReleaser(scope.git_dirs[0] / "config.lock", fifo_path)

        activation_env, environment_paths = toolchains.activate_project_environments(agent, env)
        shell_env |= activation_env
        tool_paths += environment_paths
        policy = path_rules.restrict_read_access(
            policy, agent, settings, env, self.always_denied_paths, storage_paths, tool_paths
        )
        unsafe_files = instructions.find_unsafe_instruction_files(policy, policy.work_directory)
        policy = replace(policy, skipped_instructions=tuple(unsafe_files))
        preamble = (
            tool_configs.SHELL_SETUP if policy.is_sandboxed else "",
            lock_releaser.shell_preamble if lock_releaser else "",
        )
        write_shell_scripts(temp_directory, policy, env, shell_env, "\n".join(preamble))
        return LaunchSpec(
            base_policy,
            policy,
            shell_env,
            temp_directory,
            scope,
            _read_local_instructions(policy),
            lock_releaser,
            clone,
        )

    def _build_initial_policy(self, agent: Subagent, is_disposable: bool) -> SandboxPolicy:
        settings, location = self.get_settings(), agent.location
        work_directory = Path(location.working_directory)
        is_trusted = is_project_trusted(location, settings)
        # A commit may hold settings that the subagent wrote.
        settings_directory = Path(location.project_directory) if is_disposable else work_directory
        domains, ports = access.get_network_allowlist(agent, settings.allowed_domains)
        return SandboxPolicy(
            work_directory,
            agent.options,
            location.sandbox,
            trusted=is_trusted,
            requires_approval=agent.is_recovered,
            user_settings=user_settings.read_user_settings(
                list_project_directories(location), settings_directory if is_trusted else None
            ),
            approved_files=tuple(permissions.iter_granted_files(agent.grants)),
            allowed_domains=domains,
            allowed_ports=tuple(port for port in ports if port not in self.daemon_ports),
            daemon_ports=self.daemon_ports,
            allows_unix_sockets=agent.options.unix_sockets or can_restrict_unix_sockets(),
        )


def _withhold_variables(
    policy: SandboxPolicy, env: Mapping[str, str], settings: Settings
) -> tuple[SandboxPolicy, dict[str, str]]:
    """Return `policy` with `withheld_variables` set, and public replacements for some of them."""
    passed_globs = (*settings.pass_env, *policy.user_settings.project_env, *policy.options.env)
    index_env = environment.strip_index_credentials(env, passed_globs)
    withheld_variables = (*environment.list_withheld_variables(env, passed_globs), *index_env)
    return replace(policy, withheld_variables=withheld_variables), index_env


def _omit_withheld_variables(env: Mapping[str, str], policy: SandboxPolicy) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in policy.withheld_variables}


def _compute_workspace_id(workspace_root: Path) -> str:
    """Return a valid database name. The host's name is included, as machines may share a server."""
    digest = hashlib.sha256(ascii((socket.gethostname(), str(workspace_root))).encode())
    return f"hive_{digest.hexdigest()[:10]}"


def _add_launch_directory(
    policy: SandboxPolicy, location: WorkLocation, temp_directory: ProcessTempDirectory
) -> SandboxPolicy:
    """Give `claude` a current directory that holds only a trusted project's settings."""
    directory = temp_directory.path / "launch"
    directory.mkdir(exist_ok=True)
    if policy.trusted:
        user_settings.copy_project_settings(Path(location.project_directory), directory)
    return replace(
        policy,
        launch_directory=directory,
        private_paths=(*policy.private_paths, directory),
        read_only_paths=(*policy.read_only_paths, directory),
    )


def _add_clone_paths(policy: SandboxPolicy, clone: Clone) -> SandboxPolicy:
    return replace(
        policy,
        clone=ClonePaths(clone.path, clone.source.root),
        private_paths=(clone.private_directory, clone.object_store.resolve()),
        read_only_paths=tuple(clone.list_read_only_paths()),
    )


def _add_in_place_paths(
    policy: SandboxPolicy, location: WorkLocation, storage_paths: StoragePaths
) -> SandboxPolicy:
    if policy.options.read_only:
        return policy
    git_dirs = tuple(map(Path, location.git_dirs))
    read_only_paths = [git_dir / name for git_dir in git_dirs for name in _READ_ONLY_GIT_ENTRIES]
    for git_dir in git_dirs:
        read_only_paths += (path for path in git_dir.glob("worktrees/*") if path not in git_dirs)
    worktrees_directory = storage_paths.worktrees_directory
    if policy.work_directory in worktrees_directory.parents:  # such as the home directory
        worktrees_directory.mkdir(parents=True, exist_ok=True)
        read_only_paths.append(worktrees_directory)
    protected_paths = tuple(map(Path, location.protected_paths))
    return replace(
        policy,
        protected_paths=protected_paths,
        writable_paths=git_dirs,
        # The sandbox would create a placeholder for a missing read-only path, and break git.
        read_only_paths=tuple(filter(Path.exists, (*read_only_paths, *protected_paths))),
    )


def _build_placeholder_scope(location: WorkLocation) -> PlaceholderScope:
    work_directory = Path(location.working_directory)
    if worktree := location.worktree:
        root = Path(worktree.path)
        return PlaceholderScope(work_directory, root, (root / ".git",), is_in_place=False)
    root, git_dirs = work_directory, tuple(map(Path, location.git_dirs))
    with suppress(GitError):
        if not git_dirs and may_be_in_repository(work_directory):
            repository = discover_repository(work_directory)
            root, git_dirs = repository.root, (repository.common_dir,)
    return PlaceholderScope(work_directory, root, git_dirs, is_in_place=True)


def _build_cache_context(
    agent: Subagent, scope: PlaceholderScope, cache_directory: Path, command_env: Mapping[str, str]
) -> CacheContext:
    location = agent.location
    source_directories = {}
    if not agent.options.setup:  # otherwise `setup` installs the dependencies
        checkout = Path(location.worktree.checkout) if location.worktree else scope.repository_root
        source_directories[Path(location.project_directory)] = scope.work_directory
        source_directories[checkout] = scope.repository_root
    project_directories = (scope.work_directory, scope.repository_root)
    return CacheContext(
        cache_directory, project_directories, command_env, source_directories, scope.is_in_place
    )


def _prepare_tools(
    location: WorkLocation,
    scope: PlaceholderScope,
    git_config: git_environment.UserGitConfig,
    cache_context: CacheContext,
    temp_directory: ProcessTempDirectory,
    claude_env: Mapping[str, str],
) -> tuple[dict[str, str], list[Path]]:
    """Set up the cache and the configuration of git and the build tools.

    Return the variables that select them, and the user's paths that they refer to.
    """
    cache_env = caches.prepare_cache_env(cache_context)
    tool_paths = [
        *caches.list_user_cache_paths(cache_env),
        *git_config.referenced_paths,
        *git_environment.list_hook_targets(location, scope, git_config.referenced_paths),
    ]
    config_env, config_paths = tool_configs.prepare_tool_configs(
        temp_directory.config_directory, claude_env, git_config
    )
    git_env = git_environment.prepare_git_env(
        scope, temp_directory.readable_directory, cache_context.env, git_config
    )
    return cache_env | config_env | git_env, [*tool_paths, *config_paths]


def _read_local_instructions(policy: SandboxPolicy) -> str:
    """Return an untrusted project's CLAUDE.local.md.

    `claude` reads that file only together with settings.local.json, which requires trust.
    """
    if policy.trusted:
        return ""
    texts = (
        text_files.read_regular_file(directory / "CLAUDE.local.md")[:MAX_INSTRUCTIONS_LENGTH]
        for directory in dict.fromkeys((policy.workspace_root, policy.work_directory))
    )
    return "\n".join(map(replace_invalid_utf8, filter(None, texts)))
