"""Clean-up of the registry that a dead daemon left behind."""

import json
import signal
import subprocess
import sys

import pytest

from hive_subagent.execution.reaper import CLEANUP_HOOKS
from hive_subagent.processes import tags
from hive_subagent.processes.children import open_process_manager


@pytest.fixture
def stale_registry(tmp_path):
    """Yield a registry without the key `refresh_lock`, and the orphan that it lists."""
    registry_directory, temp_directory = tmp_path / "registries/stale", tmp_path / "temp"
    registry_directory.mkdir(parents=True)
    temp_directory.mkdir()
    (tmp_path / ".bashrc").touch(0o444)
    tag = tags.generate_tag()
    entry = {"temp": str(temp_directory), "folders": [str(tmp_path)]}
    (registry_directory / f"{tag}.json").write_text(json.dumps(entry))
    (registry_directory / f"{tags.generate_tag()}.json").touch()  # a job's entry is empty
    argv = [sys.executable, "-c", "import time; time.sleep(600)"]
    with subprocess.Popen(argv, env={tags.format_tag_variable(tag): "1"}) as orphan:
        yield registry_directory, orphan
        orphan.kill()


def assert_reaped(tmp_path, orphan):
    assert orphan.wait(30) == -signal.SIGTERM
    assert list(tmp_path.rglob("*")) == [tmp_path / "registries"]


@pytest.mark.anyio
async def test_next_daemon_reaps_registry_without_refresh_lock_key(stale_registry, tmp_path):
    registry_directory, orphan = stale_registry
    async with open_process_manager(registry_directory.parent, CLEANUP_HOOKS):
        assert not registry_directory.exists()
    assert_reaped(tmp_path, orphan)


def test_reaper_process_reaps_registry_at_eof(stale_registry, tmp_path):
    registry_directory, orphan = stale_registry
    argv = [sys.executable, "-m", CLEANUP_HOOKS.reaper_module, registry_directory]
    subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)
    assert_reaped(tmp_path, orphan)
