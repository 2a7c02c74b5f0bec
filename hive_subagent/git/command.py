"""Runs the daemon's git commands with allowlisted config, so that they run no subagent's code."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple, Self

from hive_subagent.core.errors import UnavailableError
from hive_subagent.git.config import allowlist, overlay, programs, snapshot
from hive_subagent.processes import jobs

MINIMUM_VERSION = (2, 38)  # the first with `merge-tree --write-tree`

# These override booleans and defaults, which the allowlist accepts.
_SAFE_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "diff.ignoreSubmodules": "dirty",  # a git in a submodule would read that repository's config
    "gc.auto": "0",
    "maintenance.auto": "false",
    "protocol.ext.allow": "never",
    "submodule.recurse": "false",
}
_FIXED_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
}
_NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
_NO_NETWORK = {"GIT_ALLOW_PROTOCOL": ""}  # a partial clone would fetch what it lacks
_PROTECTED_SCOPES = ("system", "global", "command")

# Maps the path of each git that meets MINIMUM_VERSION to its --version output.
_version_cache: dict[str, str] = {}


class GitError(UnavailableError):
    """A git command failed or could not be started."""


class _Inherited(NamedTuple):
    """What git gets of the daemon's environment, which is slow to read."""

    allowed: dict[str, str]
    config: dict[str, str]  # the user's GIT_CONFIG_* variables, for queries only

    @classmethod
    def read(cls) -> Self:
        environ = os.environ.copy()
        allowed = allowlist.select_variables(environ) | _FIXED_ENVIRONMENT
        config = {name: value for name, value in environ.items() if name.startswith("GIT_CONFIG_")}
        return cls(allowed | {"PATH": programs.get_search_path()}, config)


@dataclass(frozen=True)
class Git:
    """Runs git in `cwd`, with the extra variables `env` and the overrides `config`.

    The environment selects one repository's config, so do not reach another repository with `-C` or
    `--git-dir`. Pass `--ignore-submodules` to `status`, since git in a submodule would read
    unfiltered config. Only with `uses_network` may git fetch objects.
    """

    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    uses_network: bool = False

    def __call__(
        self, *args: str, input: str | IO[bytes] = "", output: IO[bytes] | None = None
    ) -> str:
        """Run git with `args` and `input`, and return its stdout without the final newline.

        If `output` is given, stdout is written there instead. Raises GitError.
        """
        if args[0] in ("init", "--version"):
            env = self._build_environment(_Inherited.read(), _NO_USER_CONFIG)
            return self._run(args, env, input, output)
        if _is_layout_query(args):
            return self._run(args, self._build_query_environment(_Inherited.read()), input, output)
        try:
            return self._run(args, self.build_environment(), input, output)
        except GitError as error:
            if self.uses_network and (
                keys := allowlist.list_untrusted_program_keys(self.list_config())
            ):
                raise GitError(
                    f"{', '.join(keys)} was ignored, as it names no installed program with known"
                    f" arguments, and {error.message}"
                ) from None
            raise

    def build_environment(self) -> dict[str, str]:
        """Return variables under which git sees only allowlisted config, and `self.config`.

        They are valid only for the repository that `cwd`, or GIT_DIR in `env`, selects. A caller
        that sets GIT_CONFIG_GLOBAL and GIT_CONFIG_SYSTEM to /dev/null declares the repository
        private to the daemon, and git then reads its config file directly.
        """
        inherited = _Inherited.read()
        if _NO_USER_CONFIG.items() <= self.env.items():
            return self._build_environment(inherited, {})
        config = self._read_config(inherited)
        try:
            variables = overlay.prepare_overlay(config)
        except OSError as error:
            raise GitError(f"cannot write the git config for {self.cwd}: {error}") from error
        env = self._build_environment(inherited, _NO_USER_CONFIG | variables)
        # Git ignores safe.* in a repository's config, and so in the overlay's.
        for scope, key, value in config.entries:
            if key in ("safe.directory", "safe.barerepository") and scope in _PROTECTED_SCOPES:
                env |= build_config_variables(env, {key: value})
        return env

    def read_config(self) -> snapshot.Snapshot:
        """Return the user's unfiltered configuration. Git runs only if that has changed."""
        return self._read_config(_Inherited.read())

    def _read_config(self, inherited: _Inherited) -> snapshot.Snapshot:
        env = self._build_query_environment(inherited)
        if "GIT_DIR" not in env and self.cwd.name == ".git":  # for safe.bareRepository=explicit
            env["GIT_DIR"] = str(self.cwd)
        return snapshot.get_snapshot(self.cwd, env, lambda: self._run(snapshot.LIST_ARGUMENTS, env))

    def _build_environment(
        self, inherited: _Inherited, variables: Mapping[str, str]
    ) -> dict[str, str]:
        config_variables = build_config_variables({}, {**_SAFE_CONFIG, **self.config})
        network_variables = {} if self.uses_network else _NO_NETWORK
        return {
            **inherited.allowed,
            **network_variables,
            **variables,
            **self.env,
            **config_variables,
        }

    def _build_query_environment(self, inherited: _Inherited) -> dict[str, str]:
        """Return variables under which git reads the user's real config files."""
        return {**inherited.allowed, **_NO_NETWORK, **inherited.config, **self.env}

    def _run(
        self,
        args: Sequence[str],
        env: Mapping[str, str],
        input: str | IO[bytes] = "",
        output: IO[bytes] | None = None,
    ) -> str:
        try:
            result = jobs.run_subprocess(
                ["git", *args],
                self.cwd,
                env,
                input=os.fsencode(input) if isinstance(input, str) else input,
                output=output,
                uses_network=self.uses_network,
            )
        except OSError as error:
            raise GitError(
                f"git cannot run ({error}). Install it, or check the directory."
            ) from None
        if result.returncode:
            stderr = result.stderr.decode(errors="replace").strip()
            raise GitError(f"git {args[0]} failed: {stderr}")
        return os.fsdecode(result.stdout).removesuffix("\n")

    def try_run(self, *args: str, input: str = "") -> str | None:
        """Return the stdout of git with `args`, or None if the command fails."""
        try:
            return self(*args, input=input)
        except GitError:
            return None

    def run_nul_separated(self, command: str, *args: str, input: str = "") -> list[str]:
        """Run `command` with -z and `args`, and return the NUL-terminated fields of its stdout."""
        return self(command, "-z", *args, input=input).split("\0")[:-1]

    def run_on_paths(self, command: str, *args: str, paths: Iterable[str]) -> list[str]:
        """Like `run_nul_separated`, with `paths` on stdin. Git does not run if there are none."""
        stdin = "".join(f"{path}\0" for path in paths)
        return self.run_nul_separated(command, *args, "--stdin", input=stdin) if stdin else []

    def resolve_commit(self, name: str) -> str | None:
        """Return the id of the commit that the revision `name` resolves to, or None."""
        return self.try_run("rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")

    def list_commits(
        self, tips: Iterable[str], excluded_tips: Iterable[str], *options: str
    ) -> list[str]:
        """Return the commits reachable from `tips` but not from `excluded_tips`, newest first.

        `options` are passed to `git rev-list`. Missing commits are ignored.
        """
        exclusions = (f"^{tip}" for tip in set(excluded_tips))
        revisions = "".join(f"{revision}\n" for revision in (*tips, *exclusions))
        return self("rev-list", "--ignore-missing", *options, "--stdin", input=revisions).split()

    def list_refs(self) -> dict[str, str]:
        """Return the object id of each ref by name, omitting refs whose object is missing."""
        lines = self("for-each-ref", "--format=%(refname) %(objectname)").split("\n")
        return {name: tip for name, _, tip in (line.partition(" ") for line in lines) if name}

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return (
            ancestor == descendant
            or self.try_run("merge-base", "--is-ancestor", ancestor, descendant) is not None
        )

    def list_config(self) -> list[tuple[str, str]]:
        """Return the user's unfiltered config entries. Later entries override earlier ones."""
        entries = self.read_config().entries
        return [(key, value) for scope, key, value in entries if scope != "command"]

    def with_env(self, **env: str | Path) -> Self:
        return replace(self, env={**self.env, **{name: str(value) for name, value in env.items()}})

    def with_config(self, config: Mapping[str, str]) -> Self:
        return replace(self, config={**self.config, **config})

    def without_filters(self, names: Iterable[str]) -> Self:
        """Return a copy for which the filter drivers `names` are disabled."""
        disabled = {"clean": "", "smudge": "", "process": "", "required": "false"}
        return self.with_config(
            {f"filter.{name}.{key}": value for name in names for key, value in disabled.items()}
        )


def _is_layout_query(args: Sequence[str]) -> bool:
    """Return whether git with `args` would report the overlay instead of the repository.

    These commands read no index or file content and move no ref, so git starts no program.
    """
    if args[0] == "rev-parse":
        return "--git-common-dir" in args or "--git-path" in args
    return args[0] == "config" or tuple(args[:2]) == ("worktree", "list")


def build_config_variables(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    """Return the GIT_CONFIG_* variables that append `config` to the entries in `env`."""
    first_index = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first_index + len(config))}
    for index, (key, value) in enumerate(config.items(), first_index):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


def get_git_version_error(version_output: str) -> str | None:
    """Return an error message if `version_output`, of `git --version`, is below the minimum."""
    if tuple(map(int, re.findall(r"\d+", version_output)[:2])) >= MINIMUM_VERSION:
        return None
    minimum = ".".join(map(str, MINIMUM_VERSION))
    installed = version_output or "none"
    return f"worktrees and checkpoints need git {minimum} or newer, and this is {installed}"


def require_git() -> None:
    """Raise UnavailableError unless git is installed and meets MINIMUM_VERSION."""
    program = shutil.which("git", path=programs.get_search_path()) or ""
    version_output = _version_cache.pop(program, "") or Git(Path("/")).try_run("--version") or ""
    if error_message := get_git_version_error(version_output):
        raise UnavailableError(f"{error_message}. Install a current git.")
    _version_cache[program] = version_output
