"""A restore on a full disk frees space, can be undone, and never leaves a file truncated."""

import subprocess
import sys

import pytest

from tests.support import REPOSITORY_ROOT, require_program, skip_missing_dependency

SCRIPT = (
    'mount -t tmpfs -o size=40m tmpfs "$2"'
    ' && exec "$0" -m tests.unit.workspace.in_place.full_disk "$@"'
)


@pytest.mark.parametrize(
    "scenario",
    [
        "check_compressible_file",
        "check_incompressible_file",
        "check_disk_filled_by_another_program",
    ],
)
def test_restore_on_full_disk(project, scenario):
    unshare = [require_program("unshare", "util-linux"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        skip_missing_dependency("user namespaces")
    (mount_point := project.root / "disk").mkdir()
    result = subprocess.run(
        [*unshare, "sh", "-c", SCRIPT, sys.executable, scenario, mount_point],
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
