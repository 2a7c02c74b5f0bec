"""With no worktree, each ignored path is regenerable, saved or write-protected."""

import os
import sys
import threading
from dataclasses import replace

import pytest

from hive_subagent.core.options import SubagentOptions
from hive_subagent.core.updates import update_run
from hive_subagent.workspace.in_place import ignored
from hive_subagent.workspace.in_place.file_scan import CheckpointTooLargeError
from hive_subagent.workspace.regenerable import is_regenerable
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell, snapshot_directory


@pytest.fixture
def project(project):
    project.commit_changes("printf '%s\\n' .env uploads node_modules '*.db*' '*.bin' > .gitignore")
    return project


def prepare_next_run(agent, sandbox, **options):
    agent.agent = update_run(agent.agent, number=agent.agent.run.number + 1)
    agent.agent = replace(agent.agent, options=SubagentOptions(**options))
    return agent.project.run_job(agent.steps.prepare_run, sandbox)


@pytest.mark.parametrize(
    ("path", "script", "expected"),
    [
        ("node_modules", "mkdir node_modules", True),
        ("x.pyc", "touch x.pyc", True),
        ("env", "mkdir env; touch env/pyvenv.cfg", True),
        ("out", "mkdir out; touch out/CMakeCache.txt", True),
        ("out", "mkdir out; touch out/CMakeCache.txt out/CMakeLists.txt", False),
        ("target", "mkdir target; touch Cargo.toml", True),
        ("target", "mkdir target", False),
        ("build", "mkdir build; touch build/notes.md", False),
        ("build", "mkdir -p build/lib; touch setup.py", True),
        ("dist", "mkdir dist; touch pyproject.toml dist/x.whl", True),
        ("dist", "mkdir dist; touch pyproject.toml dist/notes.md", False),
        ("dist", """mkdir dist; echo '{"scripts": {"build": "tsc"}}' > package.json""", True),
        ("dist", "mkdir dist; echo '{}' > package.json", False),
        ("vendor", "mkdir vendor", False),
        (".env", "touch .env", False),
    ],
)
def test_is_regenerable(tmp_path, path, script, expected):
    run_shell(script, tmp_path)
    assert is_regenerable(tmp_path / path) == expected


def test_overwritten_ignored_file_is_listed_without_content_and_restored(project):
    project.commit_changes("echo KEY= > .env.example")
    project.run_shell("echo KEY=secret > .env; chmod 600 .env")
    initial = snapshot_directory(project.directory)
    agent = project.start_in_place()
    assert agent.end_run("cp .env.example .env; touch new.db").changes.paths == (".env", "new.db")
    page = agent.get_diff()
    assert [file["omitted"] for file in page["files"]] == ["ignored", "ignored"]
    assert "secret" not in str(page)
    overwritten = snapshot_directory(project.directory)
    agent.restore_checkpoint()
    assert snapshot_directory(project.directory) == initial
    agent.restore_checkpoint(undo=True)
    assert snapshot_directory(project.directory) == overwritten


def test_git_clean_of_1001_uploads_and_an_ignored_clone_is_restored(project):
    project.run_shell(
        "mkdir uploads node_modules; touch node_modules/x"
        "; for n in {0..1000}; do echo $n > uploads/$n"
        f"; done; git init -q uploads/clone; cd uploads/clone; {GIT_IDENTITY_SCRIPT}"
        "; touch x; git add x; git commit -qm Unpushed"
    )
    expected = snapshot_directory(project.directory, skip=(".git", "node_modules"))
    agent = project.start_in_place()
    finished = agent.end_run("git clean -qffdx")
    assert finished.changes.file_count == 1002
    assert finished.notes[0].startswith("Ignored files were deleted: uploads/0,")
    agent.restore_checkpoint()
    assert snapshot_directory(project.directory) == expected
    assert project.run_shell("git -C uploads/clone log --format=%s") == "Unpushed"


def test_ignored_files_that_the_run_did_not_change_are_kept(project):
    project.run_shell("echo old > .env; mkdir node_modules; touch node_modules/x")
    agent = project.start_in_place()
    agent.end_run("rm a")
    project.run_shell("echo user | tee .env user.db")
    restored = agent.restore_checkpoint()
    assert (restored.written, restored.deleted) == (("a",), ())


def test_open_database_is_restored_only_by_name(project):
    project.run_shell("echo old | tee dev.db dev.db-wal")
    agent = project.start_in_place()
    agent.end_run("echo new > dev.db; rm dev.db-wal")
    with (project.directory / "dev.db").open("r+b"):
        restored = agent.restore_checkpoint()
        assert (restored.written, restored.skipped) == ((), ("dev.db", "dev.db-wal"))
        assert agent.restore_checkpoint(paths=["dev.db"]).written == ("dev.db",)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports the mode of an open file")
@pytest.mark.parametrize(
    ("mode", "skipped"), [("r+b", ("dev.db",)), ("ab", ("dev.db",)), ("rb", ())]
)
def test_open_database_is_found_beside_an_inaccessible_open_file(project, mode, skipped):
    project.run_shell("echo old > dev.db; mkdir ../logs")
    agent, log_directory = project.start_in_place(), project.root / "logs"
    agent.end_run("echo new > dev.db")
    with (log_directory / "log").open("w"), (project.directory / "dev.db").open(mode):
        log_directory.chmod(0)
        try:
            assert agent.restore_checkpoint().skipped == skipped
        finally:
            log_directory.chmod(0o700)


def test_file_that_is_being_written_is_saved_and_is_no_change(project):
    database, stop_event = project.directory / "dev.db", threading.Event()
    database.write_bytes(bytes(20_000_000))

    def write_continuously():
        with database.open("r+b") as file:
            while not stop_event.wait(0.001):
                os.pwrite(file.fileno(), os.urandom(99), 15_000_000)

    (writer := threading.Thread(target=write_continuously)).start()
    try:
        agent = project.start_in_place()
        assert agent.end_run(":").changes is None
        agent.begin_run()
    finally:
        stop_event.set()
        writer.join()
    agent.end_run("rm dev.db")
    assert agent.restore_checkpoint().written == ("dev.db",)


@pytest.mark.parametrize(
    "script", ["echo uploads >> .gitignore", "touch uploads/.keep; git add -f uploads/.keep"]
)
def test_paths_over_the_limits_are_protected_or_else_saved(project, monkeypatch, script):
    monkeypatch.setattr(ignored, "MAX_IGNORED_FILES", 3)
    project.commit_changes("printf '!uploads\\nuploads/*\\n' >> .gitignore")
    project.run_shell("mkdir uploads; touch uploads/{1..99} .env")
    project.run_shell(script)
    agent = project.start_in_place()
    agent.end_run(":")
    uploads = str(project.directory / "uploads")
    assert prepare_next_run(agent, "on").protected_paths == (uploads,)
    assert agent.end_run(":").changes is None
    assert prepare_next_run(agent, "on", unprotected_paths=[uploads]).protected_paths == ()
    assert prepare_next_run(agent, "off").protected_paths == ()
    agent.end_run("git clean -qfdx")
    assert len(agent.restore_checkpoint().written) == 100


def test_path_that_can_be_neither_saved_nor_protected_is_refused(project):
    agent = project.start_in_place()
    project.run_shell("truncate -s 1T huge.bin")
    with pytest.raises(CheckpointTooLargeError, match="unprotected_paths"):
        prepare_next_run(agent, "off")
    prepare_next_run(agent, "off", unprotected_paths=[str(project.directory)])
    agent.end_run("rm a")
    assert agent.restore_checkpoint().deleted == ()
