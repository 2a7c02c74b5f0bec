"""Scenarios for test_restore_full_disk.py, which runs each in a namespace with a small tmpfs."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from hive_subagent.core.errors import UnavailableError
from hive_subagent.git.command import GitError
from hive_subagent.workspace.in_place import ignored
from tests.unit.project import Project, snapshot_directory


def fill_disk(agent, source, path):
    """End a run that edits `a` and fills the disk. Its final state cannot be saved."""
    with pytest.raises((OSError, GitError)):
        agent.end_run(f"echo agent > a; cat {source} > {path} || true")
    agent.project.run_shell(f"cat {source} >> {path} || true")
    assert shutil.disk_usage(agent.project.root).free == 0


def check_compressible_file(project):
    project.commit_changes("echo big > .gitignore")
    ignored.MAX_IGNORED_BYTES = 1 << 20  # so that `big` exceeds the limit for ignored files
    initial = snapshot_directory(project.directory)
    agent = project.start_in_place()
    fill_disk(agent, "/dev/zero", "big")
    size = (project.directory / "big").stat().st_size
    assert agent.restore_checkpoint().discarded == ()
    assert snapshot_directory(project.directory) == initial
    assert shutil.disk_usage(project.root).free > size / 2
    project.run_shell(f"mount --options-mode ignore -o remount,size=128m {project.root}")
    agent.restore_checkpoint(undo=True)
    assert project.run_shell("cat a; stat -c %s big") == f"agent\n{size}"


def check_incompressible_file(project):
    initial = snapshot_directory(project.directory)
    agent = project.start_in_place()
    fill_disk(agent, "/dev/urandom", "big")
    overwritten = snapshot_directory(project.directory)
    with pytest.raises(UnavailableError, match=r"nothing was restored.*discard.*big"):
        agent.restore_checkpoint()
    assert snapshot_directory(project.directory) == overwritten
    assert agent.restore_checkpoint(discard=True).discarded == ("big",)
    assert snapshot_directory(project.directory) == initial
    assert shutil.disk_usage(project.root).free > len(overwritten["big"][0]) / 2
    assert agent.restore_checkpoint(undo=True).written == ("a",)
    assert project.run_shell("cat a") == "agent"


def check_disk_filled_by_another_program(project):
    project.run_shell("head -c 10000000 /dev/urandom > b")  # larger than the reserve file
    initial = snapshot_directory(project.directory)
    agent = project.start_in_place()
    agent.end_run("echo agent | tee a b")
    project.run_shell("cat /dev/zero > ../filler || true")
    with pytest.raises(OSError, match="No space"):
        agent.restore_checkpoint()
    assert project.run_shell("cat a b; ls -A") == "one\nagent\n.git\na\nb"
    project.run_shell("rm ../filler")
    agent.restore_checkpoint()
    assert snapshot_directory(project.directory) == initial
    agent.restore_checkpoint(undo=True)
    assert project.run_shell("cat a b") == "agent\nagent"


if __name__ == "__main__":
    tempfile.tempdir = sys.argv[2]  # temporary files are on the full disk too
    globals()[sys.argv[1]](Project(Path(sys.argv[2])))
