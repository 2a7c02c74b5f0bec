"""Runs a test with its `tmp_path` on a small tmpfs, which an ordinary user can mount and fill."""

import errno
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import require_program, skip_missing_dependency

DISK_MB = 64
_MOUNT_VARIABLE = "HIVE_TEST_SMALL_DISK"
_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")


def run_on_small_disk(test):
    """Decorate `test` so that a second pytest runs it, in a mount namespace of its own."""

    @functools.wraps(test)
    def run_test(**fixtures):
        if _MOUNT_VARIABLE in os.environ:
            return test(**fixtures)
        require_program("unshare", "util-linux")
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            skip_missing_dependency("user namespaces")
        node_id = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        with tempfile.TemporaryDirectory() as mount_point:
            script = f'mount -t tmpfs -o size={DISK_MB}m tmpfs "$0" && exec "$@"'
            pytest_command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
            pytest_command += [node_id, "--basetemp", f"{mount_point}/t"]
            result = subprocess.run(
                [*_UNSHARE, "sh", "-c", script, mount_point, *pytest_command],
                env={**os.environ, _MOUNT_VARIABLE: mount_point},
                capture_output=True,
                text=True,
            )
        assert "1 passed" in result.stdout, result.stdout + result.stderr
        return None

    return run_test


def fill_disk():
    """Allocate every free block of the small disk to one file, and return its path."""
    path = Path(os.environ[_MOUNT_VARIABLE], "filler")
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as error:
        while True:
            file.write(bytes(1 << 20))
    assert error.value.errno == errno.ENOSPC
    return path
