"""Moves a branch in a process that stands for the daemon, and that a test's git kills."""

import signal
import subprocess
import sys

from tests.support import REPOSITORY_ROOT

_DAEMON_SCRIPT = """
import sys
from pathlib import Path
import anyio
from hive_subagent.git.repository import discover_repository
from hive_subagent.merge import checkout
from hive_subagent.processes.children import ProcessManager

registry_directory, root, ref, revision = sys.argv[1:]

def move_branch():
    repository = discover_repository(Path(root))
    old, new = map(repository.git.resolve_commit, (ref, revision))
    checkout.move_branch(repository, ref, old, new, "test")

anyio.run(ProcessManager(Path(registry_directory)).run_job, move_branch)
"""


def move_branch_until_killed(project, repository, ref, revision):
    (registry_directory := project.root / "process-registry").mkdir()
    arguments = [registry_directory, repository.root, ref, revision]
    argv = [sys.executable, "-c", _DAEMON_SCRIPT, *arguments]
    assert subprocess.run(argv, cwd=REPOSITORY_ROOT, check=False).returncode == -signal.SIGKILL
