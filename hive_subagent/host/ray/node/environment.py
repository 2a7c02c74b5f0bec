"""Keeps Ray from subagents: whoever has its token can run anything on every node."""

import os
import signal
from pathlib import Path

_RAY_VARIABLE_PREFIXES = ("RAY_", "_RAY_", "KUBERAY_")
# What Ray sets for its workers, unless the node was started with a value of its own.
_RAY_WORKER_DEFAULTS = {
    "OMP_NUM_THREADS": "1",
    "PYTHONBREAKPOINT": "ray.util.rpdb.set_trace",
    "SPT_NOENV": "1",
}
_SEARCH_PATH_VARIABLES = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def list_ray_token_paths() -> tuple[Path, ...]:
    """Return the paths at which Ray looks for its token."""
    configured_path = os.environ.get("RAY_AUTH_TOKEN_PATH")
    return Path.home() / ".ray", *([Path(configured_path).resolve()] if configured_path else [])


def reset_worker_environment(ray_package: Path) -> None:
    """Have this thread's children start as if the node's shell had started them."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks SIGINT, and children inherit that
    for name, value in list(os.environ.items()):
        if name.startswith(_RAY_VARIABLE_PREFIXES) or _RAY_WORKER_DEFAULTS.get(name) == value:
            del os.environ[name]
    for name in _SEARCH_PATH_VARIABLES:
        entries = os.environ.pop(name, "").split(os.pathsep)
        if remaining_entries := [
            entry for entry in entries if entry and not Path(entry).is_relative_to(ray_package)
        ]:
            os.environ[name] = os.pathsep.join(remaining_entries)
