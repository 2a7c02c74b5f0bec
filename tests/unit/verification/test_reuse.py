"""What one check may pass on to another: a result, dependencies, downloads and `cache_dirs`."""

from dataclasses import replace

import anyio
import pytest
from anyio.to_thread import run_sync

from hive_subagent.core.events import CommandEnded
from hive_subagent.execution.errors import RunError
from hive_subagent.testing import wait_until
from hive_subagent.verification import in_place, result_cache, slot_pool
from hive_subagent.verification.result_cache import ResultCache
from hive_subagent.verification.slot import Slot
from tests.unit.verification.support import (
    list_stored_paths,
    plan_record,
    run_with_maintenance,
    set_command,
)

PASS, FAILURE = CommandEnded("verify", 0, "ran"), CommandEnded("verify", 1, "ran")


def verify_head(project, agent):
    commit = project.run_shell("git rev-parse HEAD")
    return anyio.run(project.verifier.verify_commit, agent, commit, None)


def test_pass_is_shared_by_tree_and_failure_is_not_stored(project):
    first, second = (plan_record(project, "test -e c", name) for name in "ab")
    assert [verify_head(project, agent).exit_code for agent in (first, first)] == [1, 1]
    project.commit_changes("touch c")
    assert verify_head(project, first).exit_code == 0
    project.run_shell("git commit -qm Same --allow-empty")
    assert verify_head(project, second).output_tail == result_cache.CACHED_OUTPUT
    assert len(project.executed_commands) == 3


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ({"env": {"A": "b"}}, ":"),
        ({"setup": ":"}, ":"),
        ({"allowed_domains": ("example.org",)}, ":"),
        ({"cache_dirs": ("out",)}, ":"),
        ({}, "mkdir -p node_modules/x"),
        ({}, "echo changed > .env"),
        ({}, "echo changed > ../shared/a.h"),
    ],
)
def test_pass_is_not_reused_if_an_input_differs(project, options, script):
    project.commit_changes("echo .env > .worktreeinclude; echo .env > .gitignore; mkdir ../shared")
    project.run_shell("touch .env ../shared/a.h")
    common_options = {"read_dirs": (str(project.root / "shared"),)}
    verify_head(project, plan_record(project, "echo ran", **common_options))
    project.run_shell(script)
    agent = plan_record(project, "echo ran", "b", **common_options, **options)
    assert verify_head(project, agent).output_tail == "ran\n"
    assert verify_head(project, agent).output_tail == result_cache.CACHED_OUTPUT


@pytest.mark.parametrize("outcome", ["pass", "failure", "cancelled", "background"])
def test_equal_check_waits_for_running_one(outcome, monkeypatch):
    monkeypatch.setattr(result_cache, "BACKGROUND_WAIT_S", 0)
    cache, results = ResultCache(), []

    async def run_checks():
        release, first_scope = anyio.Event(), anyio.CancelScope()

        async def run_first():
            await release.wait()
            return FAILURE if outcome == "failure" else PASS

        async def run_second():
            return replace(PASS, output_tail="second")

        async def call_first():
            with first_scope:
                await cache.get_result("key", run_first, is_background=outcome == "background")

        async def call_second():
            results.append(await cache.get_result("key", run_second, is_background=False))
            release.set()

        async with anyio.create_task_group() as tasks:
            for call in (call_first, call_second):
                tasks.start_soon(call)
                await anyio.wait_all_tasks_blocked()
            if outcome != "background":
                assert results == []
                first_scope.cancel() if outcome == "cancelled" else release.set()

    anyio.run(run_checks)
    assert results[0].output_tail == (result_cache.CACHED_OUTPUT if outcome == "pass" else "second")


@pytest.mark.parametrize(("limit", "value"), [("MAX_CACHED_PASSES", 2), ("MAX_PASS_AGE_S", 0)])
def test_old_pass_is_evicted(monkeypatch, limit, value):
    monkeypatch.setattr(result_cache, limit, value)
    cache = ResultCache()

    async def run_check():
        return PASS

    async def list_results():
        return [await cache.get_result(key, run_check, is_background=False) for key in "abca"]

    assert anyio.run(list_results) == [PASS] * 4


@pytest.mark.parametrize(
    ("script", "is_reused"),
    [
        ("mkdir node_modules/.cache; touch node_modules/x/new", True),
        ("cd node_modules/x; touch -r f ../../t; echo bad > f; touch -r ../../t f", False),
        ("rm node_modules/x/f", False),
        ("chmod 500 node_modules/x", False),
        ("mv node_modules real; ln -s real node_modules", False),
    ],
)
def test_dependencies_are_pristine_in_reused_slot(project, script, is_reused):
    project.run_shell("mkdir -p node_modules/x; echo old > node_modules/x/f")
    agent, commit = plan_record(project, ""), project.run_shell("git rev-parse HEAD")

    async def run_check(command):
        result = await project.verifier.verify_commit(set_command(agent, command), commit, None)
        return result.output_tail.splitlines()

    async def test():
        print_ctime = "stat -c %z node_modules/x/f"
        (old_ctime,) = await run_check(f"{print_ctime}; {script}")
        assert not list(project.storage_paths.worktrees_directory.glob("[!.]*.check"))
        ctime, *lines = await run_check(f"{print_ctime}; find node_modules; cat node_modules/x/f")
        assert lines == ["node_modules", "node_modules/x", "node_modules/x/f", "old"]
        assert (ctime == old_ctime) == is_reused
        project.run_shell("mkdir node_modules/y")
        assert await run_check("ls node_modules") == ["x", "y"]
        await project.verifier.delete_subagent_data(agent)
        assert list_stored_paths(project) == []

    run_with_maintenance(project, test)


def test_overlapping_checks_have_separate_directories_and_cancellation_deletes_them(
    project, monkeypatch
):
    monkeypatch.setattr(slot_pool, "EXECUTOR_IDLE_TIMEOUT_S", 0)
    monkeypatch.setattr(slot_pool, "SLOT_IDLE_TIMEOUT_S", 0)
    agent, commit = plan_record(project, ""), project.run_shell("git rev-parse HEAD")
    directory = project.storage_paths.worktrees_directory

    async def test():
        with anyio.fail_after(60):
            async with anyio.create_task_group() as tasks:
                for name in "ab":
                    record = set_command(agent, f"touch started-{name}; sleep 600")
                    tasks.start_soon(project.verifier.verify_commit, record, commit, None)
                await run_sync(wait_until, lambda: len(list(directory.glob("*/started-*"))) == 2)
                paths = list(directory.glob("*/started-*"))
                assert paths[0].parent != paths[1].parent
                tasks.cancel_scope.cancel()
            assert not any(path.parent.exists() for path in paths)
            await run_sync(wait_until, lambda: not any(directory.iterdir()))

    run_with_maintenance(project, test)


def test_slot_of_killed_process_is_deleted_and_a_locked_one_is_not(project):
    paths = project.storage_paths
    live_slot = project.run_job(Slot.try_lock, "live.0.check", paths)
    for directory in (paths.worktrees_directory, paths.caches_directory):
        (directory / "dead.0.check/x").mkdir(parents=True)
    live_slot.root.mkdir()

    async def test():
        await run_sync(wait_until, lambda: not (paths.caches_directory / "dead.0.check").exists())

    run_with_maintenance(project, test)
    assert list(paths.worktrees_directory.iterdir()) == [live_slot.root]
    project.run_job(live_slot.delete)


def test_verification_clone_of_earlier_release_is_deleted(project):
    agent = project.start_subagent()
    old_paths = [agent.directory.with_name(name) for name in ("a.check", ".a.check")]
    for path in old_paths:
        (path / "x").mkdir(parents=True)
    project.run_job(in_place.delete_named_copy, agent.agent, project.storage_paths)
    assert [path.exists() for path in (*old_paths, agent.directory)] == [False, False, True]


def test_downloads_and_cache_dirs_stay_with_their_subagent(project):
    first, second = (plan_record(project, "", name, cache_dirs=("out",)) for name in "ab")
    writing_command = "mkdir out other; touch {out,other,$XDG_CACHE_HOME{,/tmp}}/kept"
    listing_command = "find . $XDG_CACHE_HOME -name kept | sed 's,.*/cache,cache,'"
    assert verify_head(project, set_command(first, writing_command)).exit_code == 0
    assert verify_head(project, set_command(second, listing_command)).output_tail == ""
    result = verify_head(project, set_command(first, listing_command))
    assert result.output_tail.split() == ["./out/kept", "cache/kept"]
    for agent in (first, second):
        anyio.run(project.verifier.delete_subagent_data, agent)
    assert list_stored_paths(project) == []


@pytest.mark.parametrize(
    "script", ["mkdir -p d/out; echo tracked > d/out/f", "ln -s ../outside d", "echo tracked > d"]
)
def test_cache_dir_never_replaces_tracked_file_or_follows_symlink(project, script):
    agent = plan_record(project, "mkdir -p d/out; echo cached > d/out/f", cache_dirs=("d/out",))
    verify_head(project, agent)
    project.commit_changes(script)
    result = verify_head(project, set_command(agent, "! grep -r cached d"))
    assert result.exit_code == 0
    assert "d/out in cache_dirs was not kept" in result.notes[0]


def test_symlink_that_check_creates_is_not_kept_as_cache_dir(project):
    agent = plan_record(project, f"ln -s {project.root} d", cache_dirs=("d/home",))
    verify_head(project, agent)
    assert (project.root / "home").is_dir()
    assert verify_head(project, set_command(agent, "test ! -e d")).exit_code == 0


@pytest.mark.parametrize(("setup_inputs", "setup_count"), [((), 3), (("req*",), 2), (("no",), 3)])
def test_setup_is_reused_only_while_declared_inputs_are_unchanged(
    project, setup_inputs, setup_count
):
    project.commit_changes("printf 'x\\ny\\n' > requirements.txt")
    setup = "mkdir -p lib; cd lib; xargs touch < ../requirements.txt; touch $XDG_CACHE_HOME/z"
    first, second = (
        project.start_subagent(name, setup=setup, setup_inputs=setup_inputs) for name in "ab"
    )
    command = "rm lib/y $XDG_CACHE_HOME/z"
    assert first.run_verification(command, "echo two > a").exit_code == 0
    assert second.run_verification(command, "echo two > b").exit_code == 0
    assert second.run_verification(command, "echo x > requirements.txt").exit_code == 1
    assert project.executed_commands.count(setup) == setup_count
    for subagent in (first, second):
        anyio.run(project.verifier.delete_subagent_data, subagent.agent)
    assert list_stored_paths(project) == []


def test_subagent_cannot_poison_shared_setup_snapshot(project):
    project.commit_changes("touch lock; echo 'echo clean > installed' > install.sh")
    first, second = (
        project.start_subagent(name, setup="sh install.sh", setup_inputs=("lock",)) for name in "ab"
    )
    first.run_verification("echo bad > installed", "echo 'echo bad > installed' > install.sh")
    assert second.run_verification("cat installed", "touch c").output_tail == "clean\n"


def test_setup_snapshot_never_overwrites_committed_change(project):
    agent = project.start_subagent(setup="echo setup >> b", setup_inputs=("a",))
    assert agent.run_verification("cat b", "touch c").output_tail == "one\nsetup\n"
    assert agent.run_verification("cat b", "echo two > b").output_tail == "two\nsetup\n"


def test_setup_snapshot_with_absolute_path_stays_in_its_slot(project):
    agent = plan_record(project, 'test "$(cat p)" = "$PWD"', setup="pwd > p", setup_inputs=("a",))
    commit = project.run_shell("git rev-parse HEAD")

    async def verify_in_second_slot():
        async with project.verifier.open_checkout(agent, commit):
            return await project.verifier.verify_commit(agent, commit, None)

    assert anyio.run(verify_in_second_slot).exit_code == 0
    assert project.executed_commands.count("pwd > p") == 2


def test_changed_dependency_is_installed_first(project, monkeypatch):
    project.commit_changes("echo node_modules > .gitignore; echo '{}' > package.json")
    project.run_shell("mkdir node_modules ../bin; echo 'echo no such version; exit 7' > ../bin/npm")
    (project.root / "bin/npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    agent = project.start_subagent()
    result = agent.run_verification("true", """echo '{"version": "2"}' > package.json""")
    assert result.exit_code == 0
    result = agent.run_verification(
        "true", """echo '{"dependencies": {"x": "99"}}' > package.json"""
    )
    assert (result.exit_code, result.failed_in_setup) == (7, True)


def test_changed_dependency_that_cannot_be_installed_is_not_verified(project):
    project.commit_changes("echo Django > requirements.txt")
    with pytest.raises(RunError, match=r"dependencies in requirements\.txt changed"):
        project.start_subagent().run_verification("true", "echo 'Django>=99' > requirements.txt")
