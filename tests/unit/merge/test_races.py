"""Merges that run concurrently with the user's own git, or on a full disk."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_subagent.core.events import MergeCompleted
from hive_subagent.core.run import RunSpec
from hive_subagent.core.updates import update_run
from hive_subagent.merge import atomic_checkout
from hive_subagent.testing import wait_until
from tests.support import require_program, skip_missing_dependency

# Each pauses `git switch` once: while it holds the index lock, or between that and updating HEAD.
PAUSE_SCRIPTS = {
    "writing_files": "echo 'b filter=pause' > .git/info/attributes"
    "; git config filter.pause.smudge 'sh {script}; cat'",
    "before_head_update": "install {script} .git/hooks/post-index-change",
}

FULL_DISK_SCRIPT = """
import os, subprocess, sys
from pathlib import Path
from hive_subagent.core.errors import HiveError
from hive_subagent.core.events import MergeCompleted
from tests.unit.project import Project

root = Path(sys.argv[1])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", root], check=True)
project = Project(root)
agent = project.start_subagent()
agent.deliver_work("echo two > a; seq 3000 > new")
project.commit_changes("touch later")
status = "git rev-parse main; git status --porcelain; cat a"
before = project.run_shell(status)
for free_kb in range(0, 200, 4):
    project.run_shell("git prune; rm -f ../filler")
    usage = os.statvfs(root)
    (root / "filler").write_bytes(bytes(usage.f_bavail * usage.f_frsize - free_kb * 1024))
    try:
        result = agent.merge_branch()
    except (HiveError, OSError) as error:
        result = error
    (root / "filler").unlink()
    leftovers = project.run_shell("find .git -name '*.lock' -o -name hive-merge")
    leftovers += project.run_shell("git for-each-ref refs/hive-candidates")
    assert not leftovers, (free_kb, leftovers)
    if isinstance(result, MergeCompleted):
        break
    assert project.run_shell(status) == before, (free_kb, result)
assert project.run_shell("git status --porcelain; cat a") == "two"
print(free_kb)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="a running switch is detected through /proc")
@pytest.mark.parametrize("pause", PAUSE_SCRIPTS)
@pytest.mark.parametrize(("source", "destination"), [("wip", "main"), ("main", "wip")])
def test_merge_waits_for_running_switch(project, monkeypatch, pause, source, destination):
    agent = project.start_subagent()
    agent.deliver_work("touch new")
    agent.request_merge()
    project.commit_changes("git switch -qc wip; echo wip > b")
    script, paused, resume = (project.root / name for name in ("pause", "paused", "resume"))
    script.write_text(f"#!/bin/sh\ntouch {paused}; until test -e {resume}; do sleep 0.02; done\n")
    project.run_shell(f"git switch -q {source}; {PAUSE_SCRIPTS[pause].format(script=script)}")
    is_waiting, is_switching = threading.Event(), atomic_checkout.is_switching
    monkeypatch.setattr(
        atomic_checkout, "is_switching", lambda *args: is_switching(*args) and not is_waiting.set()
    )
    with ThreadPoolExecutor() as pool:
        try:
            switch = pool.submit(project.run_shell, f"git switch -q {destination}")
            wait_until(paused.exists)
            merge = pool.submit(agent.run_requested_merge)
            wait_until(lambda: is_waiting.is_set() or merge.done())
        finally:
            resume.touch()
        switch.result()
        assert isinstance(merge.result(), MergeCompleted)
    assert project.run_shell("git branch --show-current; git status --porcelain") == destination
    assert "new" in project.list_files("main")
    assert (project.directory / "new").exists() == (destination == "main")


def test_index_lock_of_any_checkout_blocks_move_of_branch_that_is_not_checked_out(project):
    """The lock may be that of a switch which is not visible as a process."""
    agent = project.start_subagent()
    agent.deliver_work("touch new")
    project.run_shell(
        "git switch -qc wip; git worktree add -q ../other; touch .git/worktrees/other/index.lock"
    )
    assert "other/index.lock exists" in agent.merge_branch("main").merge_error
    assert project.list_files("main") == ["a", "b"]
    assert project.run_shell("find .git -name '*.lock'") == ".git/worktrees/other/index.lock"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("is_ref_ignored", [False, True])
def test_gc_during_verification_does_not_fail_merge(project, squash, is_ref_ignored):
    """A gc that computed reachability before the candidate's ref existed ignores that ref."""
    agent, script = project.start_subagent(), project.root / "gc"
    agent.deliver_work("touch new")
    project.commit_changes("touch later")
    delete_ref = "git update-ref -d refs/hive-candidates/a\n"
    script.write_text(f"cd {project.directory}\n{delete_ref * is_ref_ignored}git gc --prune=now")
    agent.agent = update_run(agent.agent, spec=RunSpec(verify=f"sh {script}"))
    assert isinstance(agent.merge_branch(squash=squash), MergeCompleted)
    assert len(project.executed_commands) == 1
    assert project.run_shell("git fsck --no-dangling; git for-each-ref refs/hive-candidates") == ""
    assert project.list_files("main") == ["a", "b", "later", "new"]


def test_gc_during_baseline_run_does_not_fail_merge(project):
    project.commit_changes(
        f"echo 'git -C {project.directory} gc --prune=now' > check.sh; touch Makefile"
    )
    agent = project.start_subagent()
    agent.deliver_work("echo '# comment' > Makefile")
    project.commit_changes("touch later")
    agent.agent = update_run(agent.agent, spec=RunSpec(verify="sh check.sh"))
    assert isinstance(agent.merge_branch(), MergeCompleted)
    assert len(project.executed_commands) == 2


def test_merge_on_full_disk_leaves_no_lock_at_any_amount_of_free_space(project):
    unshare = [require_program("unshare", "util-linux"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        skip_missing_dependency("user namespaces")
    (mount_point := project.root / "small").mkdir()
    argv = [*unshare, sys.executable, "-c", FULL_DISK_SCRIPT, mount_point]
    result = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 12
