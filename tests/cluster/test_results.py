"""A run's changes reach the branch on the daemon's machine, or stay in the node's directory."""

import shutil

from hive_subagent.testing import Say, bash, wait_until


def create_clones(daemon, node):
    """Return the path of a repository that exists only on the daemon's machine and on `node`."""
    daemon.commit_files({"a": "a"})
    for root in (daemon.root, node.root):
        shutil.copytree(daemon.folder, root / "code")
    return daemon.root / "code"


def test_run_fails_if_branch_in_local_clone_cannot_be_updated(daemon, west):
    repository = create_clones(daemon, west)
    daemon.run_subagent("a", bash("touch one"), dir=repository, worktree=True)
    daemon.run_git("switch", "hive/a", cwd=repository)
    view = daemon.continue_subagent("a", "checked out", bash("touch two"))
    assert (view["state"], view["cause"]) == ("failed", "commit")
    assert "refs/returned/hive/a" in view["summary"]
    node_commit = west.run_git("rev-parse", "hive/a", cwd=west.root / "code")
    assert daemon.run_git("rev-parse", "refs/returned/hive/a", cwd=repository) == node_commit

    daemon.run_git("switch", "main", cwd=repository)
    view = daemon.continue_subagent("a", "fixed", Say("Nothing more."))
    assert (view["state"], view.get("notes")) == ("done", None)
    assert daemon.run_git("rev-parse", "hive/a", cwd=repository) == node_commit
    assert daemon.run_git("for-each-ref", "refs/returned", cwd=repository) == ""

    # The parent's commits do not fail a run that adds no commit.
    daemon.run_git("switch", "hive/a", cwd=repository)
    daemon.run_git("commit", "--allow-empty", "--message=Mine", cwd=repository)
    assert daemon.continue_subagent("a", "a question", Say("An answer."))["state"] == "done"
    assert daemon.run_git("log", "-1", "--format=%s", "hive/a", cwd=repository) == "Mine"

    shutil.rmtree(repository)
    view = daemon.continue_subagent("a", "no clone", bash("touch three"))
    assert view["state"] == "done"
    assert view["notes"][0].startswith("hive/a is only on west")


def test_commits_of_interrupted_run_are_returned(daemon, west):
    repository = create_clones(daemon, west)
    daemon.start_subagent("a", bash("touch half; sleep 6101"), dir=repository, worktree=True)
    wait_until(lambda: west.find_processes("6101"))
    assert daemon.call("interrupt", name="a")["state"] == "interrupted"
    assert daemon.run_git("ls-tree", "--name-only", "hive/a", cwd=repository).split() == [
        "a",
        "half",
    ]


def test_restore_reverts_directory_on_node(daemon, west):
    def post_restore(**arguments):
        return daemon.send_request("POST", "/api/subagents/a/restore", json=arguments)

    def read_files():
        return {path.name: path.read_text() for path in (west.root / "private").iterdir()}

    directory = west.create_private_directory("private")
    (west.root / "private/kept").write_text("before\n")
    view = daemon.run_subagent("a", bash("echo after > kept; touch added"), dir=directory)
    assert (view["host"], view["changes"]["files"]) == ("west", 2)

    assert post_restore().status_code == 200
    assert read_files() == {"kept": "before\n"}
    assert post_restore(undo=True).status_code == 200
    assert read_files() == {"kept": "after\n", "added": ""}
    assert post_restore(run=7).json()["kind"] == "not_found"
