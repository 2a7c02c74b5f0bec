"""What the seeded property tests share: seeds, markers and simulated kills.

Each write contains a unique marker, `work-N`, so an oracle needs only a text search to tell where
that content is. RULE_SEEDS sets the number of sequences that each test tries.
"""

import itertools
import os
import re
from contextlib import contextmanager, suppress

import pytest

from hive_subagent.fs import text_files
from hive_subagent.processes import jobs
from tests.unit.project import run_shell, snapshot_directory

_GIT_CONTENT_SCRIPT = (
    "git log -m -p --format= --all $(git stash list --format=%H); git grep -h --cached work- || :"
)


class KilledError(BaseException):
    """Simulates SIGKILL: no `except` clause in the code under test catches it."""


def get_seeds(default_count):
    return range(int(os.environ.get("RULE_SEEDS", default_count)))


def find_markers(text):
    return set(re.findall(r"work-\d+", str(text)))


def find_checkout_markers(directory):
    """Return the markers in the files, the index, the stashes and the history of `directory`."""
    return find_markers((snapshot_directory(directory), run_shell(_GIT_CONTENT_SCRIPT, directory)))


@contextmanager
def kill_at_step(step_index):
    """Abort the block just before or after it runs a subprocess or writes a file."""
    step_indexes = itertools.count()

    def wrap_function(function):
        def call(*arguments, **keywords):
            if next(step_indexes) == step_index:
                raise KilledError
            result = function(*arguments, **keywords)
            if next(step_indexes) == step_index:
                raise KilledError
            return result

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(KilledError):
        patch.setattr(jobs, "run_subprocess", wrap_function(jobs.run_subprocess))
        patch.setattr(text_files, "write_atomically", wrap_function(text_files.write_atomically))
        yield


def write_kill_hook(hooks_directory, transaction_index, extra_pid=""):
    """Write a hook that sends SIGKILL to its git, and to `extra_pid`, while git holds its locks.

    It lets `transaction_index` ref transactions pass first.
    """
    hooks_directory.mkdir(exist_ok=True)
    (hooks_directory / "count").write_text("")
    (hook := hooks_directory / "reference-transaction").write_text(
        f'#!/bin/sh\ntest "$1" = prepared && test -n "$(cat)" || exit 0\ncd "{hooks_directory}"\n'
        f"echo >> count; test $(wc -l < count) = {transaction_index + 1} || exit 0\n"
        f"kill -9 {extra_pid} $PPID\n"
    )
    hook.chmod(0o755)


@contextmanager
def kill_in_ref_transaction(hooks_directory, transaction_index):
    """Send a real SIGKILL to a git that holds ref locks, and abort the block with it."""
    write_kill_hook(hooks_directory, transaction_index)
    run_subprocess = jobs.run_subprocess

    def run_with_hook(argv, *arguments, **keywords):
        if argv[0] == "git":
            argv = ["git", "-c", f"core.hooksPath={hooks_directory}", *argv[1:]]
        result = run_subprocess(argv, *arguments, **keywords)
        if result.returncode < 0:
            raise KilledError
        return result

    with pytest.MonkeyPatch.context() as patch, suppress(KilledError):
        patch.setattr(jobs, "run_subprocess", run_with_hook)
        yield
