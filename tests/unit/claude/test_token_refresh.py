"""Which refresh locks delay the termination of a child, and for how long."""

import json
import os
from pathlib import Path

import anyio
import pytest

from hive_subagent.claude import token_refresh
from hive_subagent.execution.reaper import CLEANUP_HOOKS
from hive_subagent.processes import children, reaper
from hive_subagent.processes.children import ProcessManager, ProcessSpec


def write_lock(directory, owner_pid=None):
    lock_path = directory / ".oauth_refresh.lock"
    lock_path.mkdir(exist_ok=True)
    if owner_pid is not None:
        Path(f"{lock_path}.owner").write_text(json.dumps({"pid": owner_pid}))
    return lock_path


def spawn_child(directory):
    (registry_directory := directory / "registry").mkdir()
    env = {"PATH": os.defpath, "CLAUDE_CONFIG_DIR": str(directory)}
    (temp_directory := directory / "temp").mkdir()
    return ProcessManager(registry_directory, CLEANUP_HOOKS).spawn_child(
        ProcessSpec(["sleep", "600"], directory, env, temp_directory)
    )


@pytest.mark.parametrize(
    ("env", "expected_directory"),
    [
        ({"HOME": "/home"}, "/home/.claude"),
        ({"HOME": "/home", "CLAUDE_CONFIG_DIR": "relative"}, "/cwd/relative"),
        ({"CLAUDE_CONFIG_DIR": "/config", "CLAUDE_SECURESTORAGE_CONFIG_DIR": "/store"}, "/store"),
    ],
)
def test_lock_is_beside_the_credentials(env, expected_directory):
    assert token_refresh.get_lock_path(env, Path("/cwd")).parent == Path(expected_directory)


@pytest.mark.anyio
async def test_lock_counts_only_if_the_child_may_own_it(tmp_path):
    async with spawn_child(tmp_path) as child:
        assert not child.holds_stop_lock
        lock_path = write_lock(tmp_path)
        assert child.holds_stop_lock  # the owner file is not written yet
        os.utime(lock_path, (0, 0))
        assert not child.holds_stop_lock  # the lock is too old for that
        write_lock(tmp_path, child.process.pid)
        assert child.holds_stop_lock
        for other_pid in (os.getpid(), -1, 1 << 70):
            write_lock(tmp_path, other_pid)
            assert not child.holds_stop_lock


@pytest.mark.anyio
@pytest.mark.parametrize("uses_reaper", [False, True])
async def test_refresh_that_never_completes_times_out(tmp_path, monkeypatch, uses_reaper):
    monkeypatch.setattr(reaper if uses_reaper else children, "STOP_LOCK_TIMEOUT_S", 0.2)
    async with spawn_child(tmp_path) as child:
        write_lock(tmp_path, child.process.pid)
        started_at = anyio.current_time()
        if uses_reaper:
            await anyio.to_thread.run_sync(
                reaper.reap_registry, tmp_path / "registry", CLEANUP_HOOKS
            )
            assert await child.wait_for_exit(30)
    assert anyio.current_time() - started_at >= 0.2
    assert child.process.returncode is not None
