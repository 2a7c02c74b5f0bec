"""Find the daemon that runs on a home directory."""

import json
from dataclasses import dataclass

import psutil

from hive_subagent.home import Home
from hive_subagent.processes.open_files import iter_open_paths


@dataclass(frozen=True)
class RunningDaemon:
    url: str
    process: psutil.Process


def find_daemon(home: Home) -> RunningDaemon | None:
    """Return the daemon in the daemon.json of `home`, if that process has the lock file open.

    daemon.json remains after a daemon is killed, and an unrelated process may reuse its port or
    pid. That process must receive neither the token nor a signal. Acquiring the lock as a test
    could make a starting daemon fail.
    """
    try:
        daemon_info = json.loads(home.daemon_json_path.read_bytes())
        process = psutil.Process(daemon_info["pid"])
        if str(home.lock_path) in iter_open_paths(process):
            return RunningDaemon(daemon_info["url"], process)
    except FileNotFoundError, ValueError, KeyError, psutil.Error:
        pass
    return None
