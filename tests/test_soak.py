"""A short soak. `scripts/soak` runs the full one."""

import subprocess
import sys

import pytest

from scripts.soak_test.merge_queue import QUEUE_STEPS
from tests.support import REPOSITORY_ROOT, skip_without_sandbox

pytestmark = pytest.mark.timeout(900)


def run_soak(*arguments):
    """Run the soak, assert that it finds no error, and return its output."""
    skip_without_sandbox()
    argv = [sys.executable, "-m", "scripts.soak_test", *arguments]
    result = subprocess.run(argv, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_soak_finds_no_lost_work_or_leak():
    output = run_soak("--runs=80", "--queue-kills=0")
    assert "daemon kills" in output
    assert "ended merged" in output


def test_merge_queue_survives_kill_at_each_step():
    output = run_soak("--runs=0", "--queue-kills=1")
    assert "queue tasks ended merged" in output
    for step in QUEUE_STEPS:
        assert f"in the queue at: {step}: 1" in output
