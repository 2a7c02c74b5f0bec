"""Tests of the Ray host that start no Ray process."""

import threading

import pytest

from hive_subagent.host.ray.outbox import MAX_OUTBOX_BYTES, Outbox
from hive_subagent.testing import wait_until
from tests.support import DaemonRig


@pytest.fixture
def rig(tmp_path, api):
    with DaemonRig(tmp_path, api) as rig:
        yield rig


def install_startup_code(rig, code):
    (rig.root / "sitecustomize.py").write_text(code)
    rig.env["PYTHONPATH"] = str(rig.root)


def test_ray_is_not_imported_without_ray_address(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    daemon = rig.serve(sandbox="external")
    assert "host" not in daemon.run_subagent("a")
    assert daemon.expect_tool_error("continue", name="unknown", prompt="p").startswith("not_found")
    daemon.stop_daemon()
    imported_modules = {
        line.rpartition("|")[2].strip() for line in daemon.stderr_path.read_text().splitlines()
    }
    assert "uvicorn" in imported_modules
    assert "ray" not in imported_modules


def test_missing_ray_extra_is_reported(rig):
    install_startup_code(rig, "import sys; sys.modules['ray'] = None")
    daemon = rig.serve(ray_address="127.0.0.1:1")
    error = daemon.expect_tool_error("start", name="a", prompt="p", dir=daemon.folder)
    assert error.startswith("unavailable")
    assert "Install hive-subagent[ray]" in error
    assert "hive-subagent[ray]" in daemon.home.log_path.read_text()


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "local", "127.0.0.1:port"])
def test_unsupported_address_format_is_rejected(rig, address):
    (rig.root / "ray.py").touch()  # importable, but cannot start any process
    install_startup_code(rig, "")
    daemon = rig.serve(ray_address=address)
    assert "host:port" in daemon.expect_tool_error("start", name="a", prompt="p", dir=daemon.folder)


def test_full_outbox_blocks_writer_without_losing_items():
    outbox, large_item = Outbox(), b"x" * MAX_OUTBOX_BYTES
    items = (1, 2, large_item, large_item, 3)
    writer = threading.Thread(target=lambda: [outbox.put(item) for item in items])
    writer.start()
    wait_until(lambda: outbox.item_count >= 3)
    assert [len(outbox.pop_batch()) for _ in range(3)] == [3, 1, 1]
    writer.join()
