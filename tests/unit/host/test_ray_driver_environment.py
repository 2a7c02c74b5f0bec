"""The environment of the Ray driver. No Ray is started."""

import json

import anyio
import pytest

from hive_subagent.host.ray import connection

PRINT_ENVIRONMENT = """
import json, os
os.write(0, json.dumps(dict(os.environ)).encode() + b"\\n")
"""


@pytest.mark.anyio
async def test_uv_hook_is_disabled(tmp_path, monkeypatch):
    await anyio.Path(tmp_path / "fake_driver.py").write_text(PRINT_ENVIRONMENT)
    monkeypatch.setattr(connection, "DRIVER_MODULE", "fake_driver")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with connection._open_driver() as (reader, _):
        assert json.loads(await reader.readline())["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"
