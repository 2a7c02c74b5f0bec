"""The daemon, its journal, the worktrees and the repository share one disk, which fills up."""

from pathlib import Path

import pytest

from hive_subagent.testing import bash, wait_until
from tests.small_disk import fill_disk, run_on_small_disk

WRITE_4_MB = "head -c 4000000 /dev/urandom > data"


@pytest.fixture
def daemon(rig):
    """A daemon that is not started yet, with its temporary files on the same disk."""
    rig.env["TMPDIR"] = str(rig.root)
    rig.configure_daemon(sandbox="external", linger_s=0)
    return rig


def delete_reserve(daemon):
    """Simulate a writer that has also taken the space which the daemon released."""
    fill_disk()
    (daemon.home.path / "disk-reserve").unlink()
    fill_disk()


@run_on_small_disk
def test_daemon_start_reports_full_disk(daemon):
    def assert_start_reports_full_disk():
        for command in (["serve"], ["daemon", "start"]):
            result = daemon.run_cli(*command)
            assert result.returncode
            assert "the disk is full" in " ".join(result.stderr.split())
            assert "Traceback" not in result.stderr

    filler_path = fill_disk()
    assert_start_reports_full_disk()
    filler_path.unlink()
    daemon.serve().stop_daemon()
    delete_reserve(daemon)
    assert_start_reports_full_disk()
    filler_path.unlink()
    assert daemon.serve().call("status")["total"] == 0


@run_on_small_disk
def test_forced_remove_frees_a_disk_with_no_reserve(daemon):
    daemon.serve().commit_files({"a": "a"})
    view = daemon.run_subagent("a", bash(WRITE_4_MB), worktree=True)
    daemon.run_git("pack-refs", "--all")
    wait_until(lambda: not daemon.list_subagent_processes())
    delete_reserve(daemon)
    refusal = daemon.expect_tool_error("remove", name="a")
    assert "the disk is full" in refusal
    assert "force" in refusal
    assert Path(view["dir"], "data").exists()
    fill_disk()
    assert daemon.run_cli("remove", "a", "--force").stdout == "Removed a.\n"
    assert list(Path(view["dir"]).parent.iterdir()) == []
    assert daemon.run_git("branch", "--list", "hive/*") == ""
    daemon.kill_daemon()
    assert daemon.serve().call("status")["total"] == 0


@run_on_small_disk
def test_reserve_lets_daemon_start_and_check_a_removal(daemon):
    daemon.serve().commit_files({"a": "a"})
    for name in "ab":
        daemon.run_subagent(name, bash(f"touch {name}.txt"), worktree=True)
    daemon.run_git("merge", "hive/a")
    filler_path = fill_disk()
    assert daemon.call("remove", name="a")["removed"]
    refusal = daemon.expect_tool_error("remove", name="b")
    assert refusal.startswith("conflict: hive/b has 1 unmerged commit.")

    filler_path.unlink()
    wait_until((daemon.home.path / "disk-reserve").exists)
    daemon.stop_daemon()
    fill_disk()
    daemon.serve(min_free_disk_mb=20).start_subagent("c", worktree=True)
    view = daemon.get_status("c")
    assert view["state"] == "queued"
    assert view["activity"] == (
        f"waiting for disk space: {filler_path.parent} has less than 20 MB free (min_free_disk_mb)"
    )
    filler_path.unlink()
    assert daemon.wait_until_settled("c")["state"] == "done"
