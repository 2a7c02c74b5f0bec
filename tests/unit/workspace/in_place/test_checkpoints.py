"""A restore reverts whatever a run did to the user's directory, and can be undone."""

import pytest

from hive_subagent.core.errors import InvalidInputError, NotFoundError
from hive_subagent.workspace.in_place.file_scan import CheckpointTooLargeError
from tests.support import require_program
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell, snapshot_directory

GIT_STATE_SCRIPT = (
    "git for-each-ref refs/heads/main refs/heads/topic refs/tags refs/stash; git stash list;"
    " git symbolic-ref HEAD; git status --short; git diff --cached; git log --format=%H -- a;"
    " git fsck --no-dangling 2>&1; git -C nested log --format=%H"
)


@pytest.fixture
def dirty_project(project):
    """A checkout with each kind of uncommitted work."""
    project.commit_changes(
        "printf 'build\\n.env\\n' > .gitignore; echo '* text=auto' > .gitattributes"
    )
    project.run_shell(
        "git branch topic; git tag v1; echo stashed > a; git stash -q; git gc -q"
        "; echo staged > a; git add a; printf 'edited\\r\\n' > a"
        "; echo key > private; chmod 600 private"
        "; mkdir -p notes build; echo new > notes/$'\\xff x'; ln -s notes link; touch build/x .env"
        f"; git init -q nested; cd nested; {GIT_IDENTITY_SCRIPT}"
        "; touch x y; git add x; git commit -qm One"
    )
    return project


@pytest.mark.parametrize(
    "run_script",
    [
        "git reset -q --hard; git clean -qffd",
        "git clean -qffdx",
        "rm -rf a b notes link private nested .git .gitignore",
        "git add a; git commit -qm Agent; git checkout -qb other; git branch -qD main topic",
        "git stash clear; git tag -d v1; git reset -q --hard HEAD~"
        "; git reflog expire --expire=now --all; git gc -q --prune=now",
        "rm -rf .git/objects/*",
        "chmod -R u+w .git/objects; for f in .git/objects/pack/*.pack; do echo > $f; done",
        "rm .gitignore; echo notes > .git/info/exclude; echo x > a",
        "rm -r a notes; mkdir a; touch a/x; mkdir ../outside; ln -s ../outside notes",
        "git reset -q --hard; echo x > b; git stash -q; git checkout -q --detach"
        "; chmod 644 private",
    ],
)
def test_restore_reverts_files_refs_and_history(dirty_project, run_script):
    before = snapshot_directory(dirty_project.directory), dirty_project.run_shell(GIT_STATE_SCRIPT)
    agent = dirty_project.start_in_place()
    agent.end_run(run_script)
    agent.restore_checkpoint()
    assert (
        snapshot_directory(dirty_project.directory),
        dirty_project.run_shell(GIT_STATE_SCRIPT),
    ) == before
    assert not list(dirty_project.root.glob("outside/*"))


def test_restore_recovers_only_unpushed_lfs_objects(project):
    require_program("git-lfs")
    project.commit_changes("git lfs install; git lfs track '*.bin'; echo pushed > a.bin")
    project.run_shell("git update-ref refs/remotes/origin/main HEAD")
    project.commit_changes("echo unpushed > a.bin")
    project.run_shell("echo staged > a.bin; git add a.bin; echo current > a.bin")
    agent = project.start_in_place()
    agent.end_run("rm -r .git/lfs")
    agent.restore_checkpoint()
    assert project.run_shell("cat .git/lfs/objects/*/*/* | sort") == "staged\nunpushed"
    assert project.run_shell("git show HEAD:a.bin | git lfs smudge") == "unpushed"


def test_undo_returns_overwritten_state(dirty_project):
    agent = dirty_project.start_in_place()
    agent.end_run("echo agent > a; touch new; git add a; git commit -qm Agent")
    dirty_project.run_shell("echo later > b")
    after = snapshot_directory(dirty_project.directory), dirty_project.run_shell(GIT_STATE_SCRIPT)
    restored = agent.restore_checkpoint()
    assert (restored.written, restored.deleted) == (("a", "b"), ("new",))
    assert restored.refs == ("refs/heads/main",)
    agent.restore_checkpoint(undo=True)
    assert (
        snapshot_directory(dirty_project.directory),
        dirty_project.run_shell(GIT_STATE_SCRIPT),
    ) == after


def test_changes_cover_latest_run_and_any_run_is_restorable(dirty_project):
    agent = dirty_project.start_in_place()
    finished = agent.end_run("rm -r notes; touch build/y.o; git reset -q --soft HEAD~")
    assert finished.changes.paths == ("notes/\ufffd x",)
    assert "Commits were dropped from main" in finished.notes[0]
    changes = agent.begin_run().end_run("echo more >> b; git commit -qm More b").changes
    assert (changes.paths, changes.commit_count, changes.insertions) == (("b",), 1, 1)
    assert agent.restore_checkpoint(run=1, paths=["notes/"]).written == ("notes/\ufffd x",)
    assert dirty_project.run_shell("git log -1 --format=%s; tail -1 b") == "More\nmore"
    for request, error in [
        ({"run": 3}, NotFoundError),
        ({"paths": ["typo"]}, NotFoundError),
        ({"paths": [".."]}, InvalidInputError),
    ]:
        with pytest.raises(error):
            agent.restore_checkpoint(**request)


def test_other_subagents_branches_are_not_rewound(project):
    sibling, agent = project.start_subagent("sibling"), project.start_in_place()
    sibling.deliver_work("touch agent")
    assert agent.end_run("rm a").notes == ()
    agent.restore_checkpoint()
    assert "agent" in project.list_files("hive/sibling")


@pytest.mark.parametrize("name", ["outside git", "project/ignored", "project/tracked"])
def test_checkpoint_covers_directory_that_is_no_repository_root(project, name):
    project.commit_changes("echo ignored > .gitignore; mkdir tracked; touch tracked/x")
    directory = project.root / name
    (directory / "deep").mkdir(parents=True)
    run_shell("echo user > deep/file; mkfifo pipe", directory)
    before = snapshot_directory(directory)
    agent = project.start_in_place(directory)
    assert "deep/file" in agent.end_run("rm -r ./*; touch new").changes.paths
    agent.restore_checkpoint()
    assert snapshot_directory(directory) == before


def test_store_is_incremental_and_deleted_with_last_subagent(project):
    def measure_store_kb():
        return int(run_shell("du -sk checkpoints | cut -f1", project.root))

    project.run_shell("head -c 3000000 /dev/urandom > big")
    first = project.start_in_place()
    initial_kb = measure_store_kb()
    second = project.start_in_place().begin_run()
    assert initial_kb > 2900 > 100 > measure_store_kb() - initial_kb
    first.remove_workspace()
    second.end_run("rm big")
    assert second.restore_checkpoint().written == ("big",)
    second.remove_workspace()
    assert not list((project.root / "checkpoints").iterdir())


def test_oversized_directory_is_refused_before_copying(project):
    project.run_shell("truncate -s 1T huge")
    with pytest.raises(CheckpointTooLargeError, match="over 100 MB"):
        project.start_in_place()
