"""A linked worktree of format 1 is migrated to a clone without losing work."""

import sqlite3
from contextlib import closing

import pytest

from hive_subagent.testing import bash
from tests.support import FIXTURES

OLD_WORKTREE_PATH = "home/.local/share/hive-subagent-work/worktrees/06c84c6c/merged"
OLD_BASE = "409869956052bfbf7443ee0bcae9b030cd054b9a"
# What format 1 did at the start of each run.
DETACH = "git update-ref refs/worktree/hive-began HEAD; git checkout -q --detach"


@pytest.fixture
def worktree(rig):
    """The fixture's subagent `merged`, with one commit on its branch."""
    path = rig.root / OLD_WORKTREE_PATH
    rig.commit_files({"a": "a", ".gitignore": "built"})
    rig.run_shell(f"git branch --no-track hive/merged; git worktree add -q {path} hive/merged")
    rig.run_shell("echo 1 > one; git add one; git commit -qm One", path)
    dump = (FIXTURES / "journal-1.sql").read_text().replace("/srv", str(rig.root))
    dump = dump.replace(OLD_BASE, rig.run_git("rev-parse", "main"))
    dump = dump.replace('"established":true', '"established":false')
    with closing(sqlite3.connect(rig.home.journal_path)) as connection:
        connection.executescript(dump + "DELETE FROM subagents WHERE name != 'merged';")
    return path


def run_follow_up(rig, *steps):
    return rig.serve(sandbox="external").continue_subagent("merged", "more", *steps, goal="")


@pytest.mark.parametrize(
    "interrupted_run_script", ["", f"{DETACH}; touch cut; git add cut; git commit -qm Cut;"]
)
def test_migration_keeps_uncommitted_files(rig, worktree, interrupted_run_script):
    rig.run_shell(f"{interrupted_run_script} echo staged > a; git add a; touch new built", worktree)
    view = run_follow_up(
        rig, bash("git status --short; git stash -q; git stash pop -q; touch more")
    )
    assert rig.api.requests[-1].results[0].startswith("M  a\n?? new")
    assert (view["state"], view["dir"]) == ("done", str(worktree))
    assert view["changes"]["paths"] == [
        "a",
        *(["cut"] if interrupted_run_script else []),
        "more",
        "new",
        "one",
    ]
    assert (worktree / "built").exists()
    assert len(rig.run_git("worktree", "list").splitlines()) == 1
    rig.run_git("merge", "hive/merged")
    assert "files that git ignores: built" in rig.expect_tool_error("remove", name="merged")
    (worktree / "built").unlink()
    rig.call("remove", name="merged")
    assert (worktree.exists(), rig.run_git("branch", "--list", "hive/*")) == (False, "")


def test_migration_keeps_open_rebase(rig, worktree):
    rig.commit_files({"one": "2"})
    rig.run_shell(f"{DETACH}; git rebase main || :", worktree)
    view = run_follow_up(
        rig, bash("echo 3 > one; git add one; git rebase --continue; git checkout -B hive/merged")
    )
    assert (view["state"], rig.run_git("show", "hive/merged:one")) == ("done", "3")


def test_migration_keeps_manually_checked_out_submodule(rig, worktree):
    add_submodule = f"git -c protocol.file.allow=always submodule -q add {rig.folder} lib"
    rig.run_shell(f"{add_submodule}; git commit -qm Lib; echo mine > lib/a", worktree)
    run_follow_up(rig, bash("git -C lib status --short"))
    assert rig.api.requests[-1].results[0].strip().startswith("M a")
    assert "uncommitted files: lib" in rig.expect_tool_error("remove", name="merged")


def test_migration_keeps_files_of_pruned_worktree(rig, worktree):
    rig.run_shell(f"touch {worktree}/new; rm -r .git/worktrees")
    assert run_follow_up(rig)["changes"]["paths"] == ["new", "one"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_linked_worktree_can_be_removed_without_a_run(rig, worktree, is_deleted):
    rig.run_shell(f"rm -r {worktree}" if is_deleted else f"touch {worktree}/new")
    expected_text = "1 unmerged commit" if is_deleted else "uncommitted files: new"
    assert expected_text in rig.serve(sandbox="off").expect_tool_error("remove", name="merged")
    rig.call("remove", name="merged", force=True)
    assert (worktree.exists(), rig.run_git("branch", "--list", "hive/*")) == (False, "")
    assert len(rig.run_git("worktree", "list").splitlines()) == 1
