"""The environment that `claude` inherits from the daemon.

`claude` gets nearly every variable, since a credential helper or a hook may need any of them.
Its commands get far fewer; see `sandbox/environment.py`.
"""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

# With these, `claude` would act as a child of the session that started the daemon.
_PARENT_SESSION_VARIABLES = {
    "CLAUDECODE",
    "CLAUDE_CODE_BRIDGE_SESSION_ID",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
    "CLAUDE_EFFORT",
    "CLAUDE_PID",
}
# These describe the project whose shell started the daemon, and would affect `claude` itself.
_PROJECT_VARIABLES = {
    *("VIRTUAL_ENV", "VIRTUAL_ENV_PROMPT", "UV_PROJECT_ENVIRONMENT", "BASH_ENV", "SANDBOX_RUNTIME"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "PWD", "OLDPWD"),
}
_FORGE_TOKEN_VARIABLES = {
    *("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    *("GITEA_TOKEN", "FORGEJO_TOKEN"),
}


def get_inherited_env(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return `environ` without the state of the shell or session that started the daemon."""
    env = {
        name: value
        for name, value in environ.items()
        if name not in _PARENT_SESSION_VARIABLES
        and name not in _PROJECT_VARIABLES
        and is_variable_name(name)
        and not name.startswith(("HIVE_SUBAGENT_", "RAY_AUTH_"))
    }
    return env | {"PATH": _strip_project_path_entries(environ)}


def omit_forge_tokens(env: Mapping[str, str], passed_globs: Sequence[str]) -> dict[str, str]:
    """Return `env` without the daemon's forge tokens, except those that match `passed_globs`."""
    return {
        name: value
        for name, value in env.items()
        if name not in _FORGE_TOKEN_VARIABLES
        or any(fnmatchcase(name, glob) for glob in passed_globs)
    }


def is_variable_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def build_no_proxy_env(env: Mapping[str, str], host: str) -> dict[str, str]:
    """Return variables that add `host` to the proxy exemptions in `env`.

    Through a proxy, the signal server would silently fail to connect, and expose its token.
    """
    exemptions = ",".join(filter(None, (env.get("NO_PROXY"), env.get("no_proxy"))))
    hosts = "*" if "*" in exemptions.split(",") else ",".join(filter(None, (exemptions, host)))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def _strip_project_path_entries(environ: Mapping[str, str]) -> str:
    """Return PATH without what a virtual environment, conda, direnv or npm added for a project."""
    prefixes = [environ.get("VIRTUAL_ENV"), environ.get("DIRENV_DIR", "").removeprefix("-")]
    if environ.get("CONDA_DEFAULT_ENV", "base") != "base":
        prefixes.append(environ.get("CONDA_PREFIX"))
    roots = [Path(root) for root in prefixes if root and not Path.home().is_relative_to(root)]
    return os.pathsep.join(
        entry
        for entry in environ.get("PATH", os.defpath).split(os.pathsep)
        if entry.startswith("/")
        and not entry.endswith("/node_modules/.bin")
        and not any(map(Path(entry).is_relative_to, roots))
    )
