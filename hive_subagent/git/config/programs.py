"""Decides whether a configured command runs only code that no subagent can have edited."""

import os
import re
import shlex
import shutil
from functools import lru_cache
from pathlib import Path

_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/opt", "/nix/store", "/snap", "/Applications", "/Library")
_SHELL_SYNTAX = re.compile(r"[;&|<>`$(){}*?\[\n]")
_SSH_OPTION = (
    r"(?i:AddKeysToAgent|BatchMode|ConnectTimeout|Control(Master|Path|Persist)|HostName|LogLevel"
    r"|IdentitiesOnly|Identity(Agent|File)|Port|ServerAlive(CountMax|Interval)"
    r"|StrictHostKeyChecking|User|UserKnownHostsFile)"
)
# By program name, a pattern for its arguments, each preceded by NUL. Any other program may be an
# interpreter, whose arguments name a script.
_KNOWN_ARGUMENTS = {
    r"git-(lfs|crypt)": r"(\0[a-z-]+)+(\0%f)?",
    r"git-credential-.+": r".*",
    r"gh|glab": r"\0auth\0git-credential",
    r"aws": r"(\0--profile\0[\w.-]+)?\0codecommit\0credential-helper",
    r"ssh-add": r"\0-L",
    r"ssh": (
        rf"(\0-[46ACTaqvx]+|\0-[Jilp]\0?[^\0]+|\0-o\0?{_SSH_OPTION}[= ][^\0]+"
        r"|\0-F\0?(none|/dev/null|(~|/[^\0]*)/\.ssh/[\w.-]+))+"
    ),
}


def is_trusted_command(command: str) -> bool:
    """Return whether the shell command `command` runs an installed program with known arguments."""
    command = command.removesuffix(" $@").removesuffix(' "$@"')
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return False
    if _SHELL_SYNTAX.search(command) or not is_installed_program(program):
        return False
    joined_arguments = "".join(f"\0{argument}" for argument in arguments)
    return not arguments or any(
        re.fullmatch(name, Path(program).name) and re.fullmatch(pattern, joined_arguments)
        for name, pattern in _KNOWN_ARGUMENTS.items()
    )


def is_installed_program(program: str) -> bool:
    """Return whether `program` is on PATH or in a system directory, and in no git checkout.

    A name that is not on PATH is accepted: git finds it among its own programs, or fails.
    """
    search_path = get_search_path()
    if re.fullmatch(r"[\w.+-]+", program):
        location = shutil.which(program, path=search_path)
        return not location or not _is_in_checkout(Path(location))
    path = Path(os.path.normpath(os.path.expanduser(program)))  # noqa: PTH111 - never raises
    is_on_path = str(path.parent) in search_path.split(os.pathsep)
    is_in_system = any(map(path.is_relative_to, _SYSTEM_DIRECTORIES))
    return (is_on_path or is_in_system) and not _is_in_checkout(path)


def get_search_path() -> str:
    """Return PATH without relative entries and entries in a checkout, such as `.venv/bin`."""
    return _filter_search_path(os.environ.get("PATH", os.defpath))


@lru_cache(maxsize=4)
def _filter_search_path(search_path: str) -> str:
    directories = map(Path, search_path.split(os.pathsep))
    trusted_directories = [
        str(path) for path in directories if path.is_absolute() and not _is_in_checkout(path)
    ]
    return (
        os.pathsep.join(trusted_directories) or os.defpath
    )  # an empty PATH means the working directory


def _is_in_checkout(path: Path) -> bool:
    """Return whether `path` is in a git checkout other than HOME or Homebrew's prefix."""
    return any(
        os.path.lexists(directory / ".git")
        and directory not in (Path.home(), Path.home().resolve())
        and not os.path.lexists(directory / "Cellar")
        for start in {path, path.resolve()}
        for directory in (start, *start.parents)
    )
