"""A restore undoes the subagent's runs, keeps later commits, and can itself be undone."""

from contextlib import suppress

import pytest

from hive_subagent.core.errors import ForceRequiredError, NotFoundError
from hive_subagent.core.updates import update_run
from hive_subagent.workspace.in_place import file_writer, repositories, restoration
from tests.unit.project import run_shell, snapshot_directory
from tests.unit.workspace.in_place.helpers import list_states
from tests.unit.workspace.random_steps import KilledError


def restore_until_killed(agent, step_count, **request):
    """Abort a restore after `step_count` writes, deletions or repository updates."""
    remaining_steps = iter(range(step_count))

    def limit_calls(function):
        def call(*arguments):
            if next(remaining_steps, None) is None:
                raise KilledError
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in [
            (restoration, "_delete_files"),
            (file_writer, "_replace_file"),
            (repositories, "restore_repository"),
        ]:
            patch.setattr(module, name, limit_calls(getattr(module, name)))
        with suppress(KilledError):
            agent.restore_checkpoint(**request)


def test_undo_after_repeated_restore_returns_user_file(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a")
    project.run_shell("echo user > user.txt")
    overwritten = snapshot_directory(project.directory)
    assert agent.restore_checkpoint().state == 1
    project.run_shell("git status")  # rewrites the index
    assert agent.restore_checkpoint().state is None
    agent.restore_checkpoint(undo=True)
    assert snapshot_directory(project.directory) == overwritten


def test_each_overwritten_state_is_listed_and_restorable(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a")
    snapshots = {}
    for number in (1, 2, 3):
        project.run_shell(f"echo {number} > user.txt")
        snapshots[number] = snapshot_directory(project.directory)
        agent.restore_checkpoint()
    assert [
        (state["state"], state["restored_to"], state["paths"]) for state in list_states(agent)
    ] == [
        (3, "run 1", ["user.txt"]),
        (2, "run 1", ["user.txt"]),
        (1, "run 1", ["a", "user.txt"]),
    ]
    for number in (1, 3, 2):
        agent.restore_checkpoint(state=number)
        assert snapshot_directory(project.directory) == snapshots[number]
    with pytest.raises(NotFoundError, match="no state 9"):
        agent.restore_checkpoint(state=9)


@pytest.mark.parametrize("restore_order", ["ba", "ab"])
@pytest.mark.parametrize("undo_order", ["ab", "ba"])
def test_undoing_two_subagents_returns_state_before_first_restore(
    project, restore_order, undo_order
):
    initial, agents = snapshot_directory(project.directory), {}
    for name in "ab":
        agents[name] = project.start_in_place()
        agents[name].end_run(f"echo edited > {name}; touch new-{name}")
    overwritten = snapshot_directory(project.directory)
    for name in restore_order:
        agents[name].restore_checkpoint()
    assert snapshot_directory(project.directory) == initial
    for name in undo_order:
        agents[name].restore_checkpoint(undo=True)
    assert snapshot_directory(project.directory) == overwritten


@pytest.mark.parametrize("step_count", [1, 2, 3])
def test_undo_skips_partial_state_of_killed_restore(project, step_count):
    initial = snapshot_directory(project.directory)
    agent = project.start_in_place()
    agent.end_run("echo two | tee a b new; git commit -qam Agent")
    overwritten = snapshot_directory(project.directory), project.run_shell("git rev-parse HEAD")
    restore_until_killed(agent, step_count)
    assert list_states(agent)[0]["interrupted"]
    agent.restore_checkpoint()
    assert snapshot_directory(project.directory) == initial
    restore_until_killed(agent, step_count, undo=True)
    agent.restore_checkpoint(undo=True)
    assert (
        snapshot_directory(project.directory),
        project.run_shell("git rev-parse HEAD"),
    ) == overwritten


def test_default_restore_skips_runs_that_changed_nothing(project):
    agent = project.start_in_place()
    agent.end_run("rm a")
    # With None, the record keeps the changes of the previous run.
    assert agent.begin_run().end_run("cat b; git status").changes is None
    agent.begin_run()
    agent.agent = update_run(agent.agent, has_run_tools=False)
    assert project.run_job(agent.steps.finish_run).changes is None
    assert [file["path"] for file in agent.get_diff()["files"]] == ["a"]
    restored = agent.restore_checkpoint()
    assert (restored.written, restored.changes.file_count) == (("a",), 0)
    assert agent.get_diff()["files"] == []
    assert agent.restore_checkpoint(undo=True).changes.paths == ("a",)


def test_changes_count_renames_and_deleted_branches(project):
    project.run_shell("git branch topic")
    agent = project.start_in_place()
    assert agent.end_run("mv a c").changes.paths == ("c",)
    changes = agent.begin_run().end_run("git branch -qD topic").changes
    assert (changes.file_count, changes.refs) == (0, ("topic",))
    assert agent.restore_checkpoint().refs == ("refs/heads/topic",)


def test_later_commits_merges_and_stashes_are_kept(project):
    project.run_shell(
        "git branch old; git switch -qc topic; touch topic; git add .; git commit -qm T"
    )
    project.run_shell("git switch -q main")
    agent = project.start_in_place()
    agent.end_run("echo agent > a; touch new; git branch -qD old")
    project.run_shell(
        "echo stashed > b; git stash -q -- b; echo user > b; git commit -qm Human b"
        "; git merge -q topic; git branch -qd topic"
    )
    git_state = "git log --format=%H; git stash list; git branch --list topic"
    expected = project.run_shell(git_state)
    assert agent.restore_checkpoint().refs == ("refs/heads/old",)
    assert project.run_shell(git_state) == expected
    assert project.run_shell("git status --short; cat a b; ls topic") == "one\nuser\ntopic"


@pytest.mark.parametrize(
    ("run_script", "user_script"),
    [
        ("echo agent > a; git commit -qam Agent", "echo user > b"),
        ("git switch -qc agent; echo agent > a; git commit -qam Agent", "echo user > b"),
        ("echo agent > a", "echo user >> a"),
    ],
)
def test_conflict_names_later_commits_and_force_is_undoable(project, run_script, user_script):
    agent = project.start_in_place()
    agent.end_run(run_script)
    commit = project.run_shell(f"{user_script}; git commit -qam Human; git rev-parse --short HEAD")
    overwritten = snapshot_directory(project.directory)
    with pytest.raises(ForceRequiredError, match=f"{commit} Human") as error:
        agent.restore_checkpoint()
    assert "Agent" not in str(error.value)
    assert (snapshot_directory(project.directory), list_states(agent)) == (overwritten, [])
    agent.restore_checkpoint(force=True)
    assert project.run_shell("cat a") == "one"
    agent.restore_checkpoint(undo=True)
    assert project.run_shell("git rev-parse --short HEAD; git status --short") == commit
    assert snapshot_directory(project.directory) == overwritten


def test_commits_between_runs_and_after_a_restore_are_not_rewound(project):
    agent = project.start_in_place()
    agent.end_run("echo 1 > a; git commit -qam First")
    project.commit_changes("echo user > b")
    agent.begin_run().end_run("echo 2 > a; git commit -qam Second")
    with pytest.raises(ForceRequiredError, match="later commits from main"):
        agent.restore_checkpoint(run=1)
    agent.restore_checkpoint()
    project.run_shell("git commit -q --allow-empty -m Later")
    with pytest.raises(ForceRequiredError, match="Later"):
        agent.restore_checkpoint(undo=True)
    assert project.run_shell("cat a b") == "1\nuser"


def test_later_commits_are_kept_in_a_subdirectory(project):
    project.commit_changes("mkdir sub; echo one | tee sub/x sub/y")
    agent = project.start_in_place(project.directory / "sub")
    agent.end_run("rm x")
    project.run_shell("echo user > sub/y; git commit -qm Human sub/y")
    assert agent.restore_checkpoint().written == ("x",)
    assert project.run_shell("git status --short") == ""


def test_repeated_gc_does_not_duplicate_history(project):
    project.commit_changes("head -c 2000000 /dev/urandom > big")
    project.run_shell("git gc -q")
    agent, sizes = project.start_in_place(), []
    for number in range(6):
        agent.end_run(f"echo {number} > a; git commit -qam {number}; git gc -q")
        agent.begin_run()
        sizes.append(
            int(run_shell("du -sb --exclude=disk-reserve checkpoints | cut -f1", project.root))
        )
    assert max(sizes) < 2_500_000
    expected = project.run_shell("git log --format=%H"), snapshot_directory(project.directory)
    agent.end_run("rm -rf .git a big")
    agent.restore_checkpoint()
    assert (
        project.run_shell("git fsck --no-dangling; git log --format=%H"),
        snapshot_directory(project.directory),
    ) == expected
