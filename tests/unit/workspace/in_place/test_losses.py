"""Without force, a removal keeps saved states that have the only copy of the user's work."""

import shutil

import pytest

from hive_subagent.core.errors import ForceRequiredError
from tests.unit.workspace.in_place.helpers import list_states, remove_workspace


@pytest.fixture
def project(project):
    project.commit_changes("echo .env > .gitignore")
    return project


def get_refusal(agent):
    with pytest.raises(ForceRequiredError) as error:
        remove_workspace(agent)
    return error.value.extra_fields


@pytest.mark.parametrize(
    "run_script",
    [
        "echo agent | tee a new .env",
        "echo 1 > a; git commit -qam First; echo 2 > a; git add a",
        "git switch -qc topic; echo 1 > a; git commit -qam First",
        "echo 1 > a; git stash -q; mv draft moved",
        "rm -rf .git a",
    ],
)
def test_run_restore_remove_needs_no_force(project, run_script):
    project.run_shell("echo draft > draft; echo secret > .env")
    agent = project.start_in_place()
    agent.end_run(run_script)
    agent.restore_checkpoint()
    remove_workspace(agent)
    assert not list((project.root / "checkpoints").iterdir())


@pytest.mark.parametrize(
    ("user_script", "expected_path"),
    [
        ("echo user > notes", "notes"),
        ("echo user >> a", "a"),
        ("echo user >> .env", ".env"),
        ("echo user > b; git add b; echo one > b", "b"),
    ],
)
def test_overwritten_user_content_needs_force_until_recovered(project, user_script, expected_path):
    agent = project.start_in_place()
    agent.end_run("echo agent | tee a .env")
    project.run_shell(user_script)
    agent.restore_checkpoint()
    expected = f"saved state 1 has the only copy of a version of {expected_path}"
    assert get_refusal(agent)["at_stake"] == expected
    agent.restore_checkpoint(state=1)
    remove_workspace(agent)


def test_at_stake_id_identifies_the_content_and_force_deletes_it(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a")
    ids = []
    for text in ("first", "second"):
        project.run_shell(f"echo {text} > notes")
        agent.restore_checkpoint()
        ids += get_refusal(agent)["at_stake_id"], get_refusal(agent)["at_stake_id"]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert len(list_states(agent)) == 2
    remove_workspace(agent, force=True)
    assert not list((project.root / "checkpoints").iterdir())


@pytest.mark.parametrize(
    "script",
    [
        "echo user > copy",
        "echo user > b; git stash -q; echo later > b; git stash -q",
        "echo user > b; git commit -qam One; echo later > b; git commit -qam Two",
    ],
)
def test_content_with_another_copy_needs_no_force(project, script):
    agent = project.start_in_place()
    agent.end_run("echo agent > a")
    project.run_shell("echo user > notes")
    agent.restore_checkpoint()
    project.run_shell(script)
    remove_workspace(agent)


def test_content_that_the_user_edits_after_undo_needs_no_force(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a")
    project.run_shell("echo user > notes")
    agent.restore_checkpoint()
    agent.restore_checkpoint(undo=True)
    project.run_shell("echo edited > notes")
    remove_workspace(agent)


def test_user_file_that_the_run_moved_needs_force(project):
    project.run_shell("echo user > notes")
    agent = project.start_in_place()
    agent.end_run("mv notes moved")
    agent.restore_checkpoint(paths=["moved"])
    assert get_refusal(agent)["at_stake"].endswith("moved")


def test_user_commit_that_a_forced_restore_dropped_needs_force(project):
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent")
    commit = project.run_shell("git commit -q --allow-empty -m User; git rev-parse HEAD")
    agent.restore_checkpoint(force=True)
    assert "saved state 1 has 1 commit that" in get_refusal(agent)["at_stake"]
    project.run_shell(f"git branch kept {commit}")
    remove_workspace(agent)


@pytest.mark.parametrize("has_user_file", [False, True])
def test_removal_after_directory_is_deleted(project, has_user_file):
    agent = project.start_in_place()
    agent.end_run("echo agent > a; git commit -qam Agent")
    project.run_shell("echo user > notes" if has_user_file else ":")
    agent.restore_checkpoint()
    shutil.rmtree(project.directory)
    if has_user_file:
        assert get_refusal(agent)["at_stake"].endswith("a version of notes")
    remove_workspace(agent, force=has_user_file)
