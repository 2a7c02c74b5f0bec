"""What a subagent can read: the system directories, and elsewhere only what its work needs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hive_subagent.claude import config_files, permissions, transcripts
from hive_subagent.claude.sandbox_policy import SandboxPolicy, is_inside
from hive_subagent.config import Settings
from hive_subagent.core.records import Subagent, WorkLocation
from hive_subagent.home import get_config_home
from hive_subagent.processes.sockets import list_unix_socket_addresses
from hive_subagent.sandbox import temp_directory, toolchains
from hive_subagent.sandbox.toolchains import iter_traversed_symlinks
from hive_subagent.workspace.clone import dependencies
from hive_subagent.workspace.storage_paths import StoragePaths

# These two lists name the user's files and credentials, which may be outside the home directory.
_USER_DIRECTORY_VARIABLES = (
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_RUNTIME_DIR",
)
_CREDENTIAL_FILE_VARIABLES = (
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "CLAUDE_CODE_CLIENT_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "NETRC",
)
# The top-level directories that hold the system and its programs. Every other one is denied.
_SYSTEM_DIRECTORIES = {
    *("bin", "dev", "etc", "gnu", "lib", "lib32", "lib64", "libx32", "nix", "opt", "proc", "run"),
    *("sbin", "snap", "sys", "usr", "var", "Applications", "Library", "System", "private"),
}
# Their subdirectories that hold users' files and credentials.
_SENSITIVE_SYSTEM_DIRECTORIES = (
    *("/run/media", "/run/secrets", f"/run/user/{os.getuid()}", "/var/mail", "/var/tmp"),
    "/Library/Keychains",
)


def restrict_read_access(
    policy: SandboxPolicy,
    agent: Subagent,
    settings: Settings,
    env: Mapping[str, str],
    daemon_paths: Iterable[Path],
    storage_paths: StoragePaths,
    tool_paths: Iterable[Path],
) -> SandboxPolicy:
    """Return `policy` with its readable and denied paths set for `agent`.

    `env` is the environment of `claude`. No option can make `daemon_paths` readable.
    `tool_paths` are further paths of the user's that the tools were configured to read.
    """
    location = agent.location
    always_denied_paths = (
        *daemon_paths,
        *storage_paths.private_directories,
        *config_files.list_claude_private_paths(),
        temp_directory.TEMP_ROOT.resolve(),
        *_list_denied_sockets(policy),
    )
    denied_paths = (
        *_list_denied_paths(policy, location, env),
        storage_paths.worktrees_directory.parent,
    )
    writable_paths = (policy.workspace_root, *policy.writable_paths)
    requested_paths = _filter_safe_paths(_iter_requested_paths(policy, settings), writable_paths)
    candidates = (
        *toolchains.find_toolchain_paths(env, denied_paths, writable_paths),
        *toolchains.iter_installation_paths(temp_directory.PYTHON_EXECUTABLE),
        *_iter_extension_paths(),
        *_iter_project_paths(location),
        *tool_paths,
    )
    discovered_paths = _filter_safe_paths(candidates, writable_paths)
    # An unusual PATH or variable must not make a whole denied directory readable.
    default_paths = (
        path
        for path in map(Path.resolve, discovered_paths)
        if is_inside(path, denied_paths)
        and not any(is_inside(denied_path, [path]) for denied_path in denied_paths)
    )
    readable_paths = dict.fromkeys((*map(Path.resolve, requested_paths), *default_paths))
    session_directory = transcripts.get_session_directory(
        agent.session_id, location.working_directory
    )
    policy = replace(
        policy,
        private_paths=(*policy.private_paths, session_directory),
        readable_paths=tuple(
            path for path in readable_paths if not is_inside(path, always_denied_paths)
        ),
        denied_paths=denied_paths,
        always_denied_paths=always_denied_paths,
    )
    links = {
        link
        for path in (*requested_paths, *discovered_paths)
        for link in iter_traversed_symlinks(path)
    }
    unreadable_links = sorted(link for link in links if not policy.can_read(link.parent))
    return replace(
        policy,
        symlinks=tuple(unreadable_links),
        path_aliases=build_path_aliases(policy, requested_paths),
    )


def build_path_aliases(policy: SandboxPolicy, paths: Iterable[Path]) -> dict[Path, Path]:
    """Return the links that let a relative path such as `../lib` lead from a clone to `paths`.

    They exist only inside the sandbox, in the empty directories that replace the denied ones.
    """
    if not (clone := policy.clone):
        return {}
    targets = set[Path]()
    for path in paths:  # both forms, since `../lib` may be a symbolic link
        targets |= {path.resolve(), Path(os.path.normpath(path.parent.resolve() / path.name))}
    # The alias of a directory above the checkout is above the clone, and so cannot be a link.
    for directory in reversed(clone.source_checkout.parents):
        if directory in targets:
            targets.remove(directory)
            with suppress(OSError):
                targets.update(directory.iterdir())
    return {
        alias: target
        for target in sorted(targets)  # outer paths first
        if not policy.can_read(alias := clone.map_from_source(target))
        and policy.can_read(target.resolve())
    }


def _filter_existing_paths(paths: Iterable[Path]) -> list[Path]:
    return list(filter(os.path.exists, paths))  # unlike Path.exists, it never raises


def _filter_safe_paths(paths: Iterable[Path], writable_paths: Sequence[Path]) -> list[Path]:
    """Return those `paths` that exist, and traverse no symbolic link under `writable_paths`.

    The subagent may have created such a link, with any target.
    """
    return [
        path
        for path in _filter_existing_paths(paths)
        if not any(is_inside(link, writable_paths) for link in iter_traversed_symlinks(path))
    ]


def _iter_requested_paths(policy: SandboxPolicy, settings: Settings) -> Iterator[Path]:
    for path in (*settings.read_dirs, *policy.options.read_dirs):
        yield Path(os.path.expanduser(path))  # noqa: PTH111 - never raises
    yield from permissions.iter_allow_rule_paths(policy.options, is_edit=False)


def _list_denied_paths(
    policy: SandboxPolicy, location: WorkLocation, env: Mapping[str, str]
) -> list[Path]:
    home, workspace_root = Path.home().resolve(), policy.workspace_root
    path_variables = (
        *_USER_DIRECTORY_VARIABLES,
        *(name for name in _CREDENTIAL_FILE_VARIABLES if name in policy.withheld_variables),
    )
    values = (env.get(name, "") for name in path_variables)
    paths = [Path(value).resolve() for value in values if value.startswith("/")]
    paths.append(home)
    paths += (path for path in _list_shared_directories() if not is_inside(path, [workspace_root]))
    # Claude Code would make these readable again, with any credentials in them. Commands get a
    # filtered copy; see tool_configs.py.
    config_home = get_config_home(env)
    paths += (path.resolve() for path in (home / ".gitconfig", config_home / "git/config"))
    if worktree := location.worktree:
        paths += map(Path, (worktree.checkout, worktree.common_dir))
    # The parent has then granted access to the user's files, but not to their credentials.
    if home.is_relative_to(workspace_root):
        paths += (*home.glob(".*"), home / "Library")
    exempt_paths = (Path("/"), workspace_root / ".git")
    existing_paths = _filter_existing_paths(path for path in paths if path not in exempt_paths)
    return list(dict.fromkeys((*existing_paths, config_files.get_claude_config_directory())))


def _list_shared_directories() -> list[Path]:
    """Return where users keep files outside their home directories, such as /tmp, /mnt and /srv."""
    system_paths = {Path("/", name) for name in _SYSTEM_DIRECTORIES}
    other_paths = set(Path("/").iterdir()) - system_paths
    directories = filter(os.path.isdir, (*other_paths, *map(Path, _SENSITIVE_SYSTEM_DIRECTORIES)))
    return sorted(set(map(Path.resolve, directories)) - system_paths)  # one may link to /usr


def _iter_extension_paths() -> Iterator[Path]:
    """Yield skill and plugin directories, but not plugin data, which may hold credentials."""
    for name in ("skills", "agents", "commands", "plugins/cache", "plugins/marketplaces"):
        yield (directory := config_files.get_claude_config_directory() / name)
        yield from toolchains.iter_directory_symlinks(directory)


def _iter_project_paths(location: WorkLocation) -> Iterator[Path]:
    project_directory = Path(location.project_directory)
    if worktree := location.worktree:
        # `setup` may link to these, and a command may name the user's .venv/bin/pytest.
        for directory in dict.fromkeys((project_directory, Path(worktree.checkout))):
            with suppress(OSError):
                yield from filter(dependencies.is_dependency_directory, sorted(directory.iterdir()))
    else:
        yield from map(Path, location.git_dirs)
        if repository_root := config_files.find_repository_root(project_directory):
            yield repository_root


def _list_denied_sockets(policy: SandboxPolicy) -> list[Path]:
    """Return the currently bound sockets, if `unix_sockets` is set and Landlock is unavailable."""
    if not policy.options.unix_sockets or temp_directory.can_restrict_unix_sockets():
        return []
    addresses = map(Path, list_unix_socket_addresses())
    return _filter_existing_paths(path.resolve() for path in addresses if path.is_absolute())
