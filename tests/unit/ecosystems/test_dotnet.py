from hive_subagent.workspace.regenerable import is_regenerable
from tests.unit.ecosystems.support import is_readable, write_files


def test_sdk_is_readable_and_certificate_store_is_not(home):
    assert is_readable(home, ".dotnet/sdk/10.0")
    assert not is_readable(home, ".dotnet/corefx/cryptography")


def test_restore_output_is_regenerable(tmp_path):
    write_files(tmp_path, {"obj/project.assets.json": "", "models/cube.obj": ""})
    assert is_regenerable(tmp_path / "obj")
    assert not is_regenerable(tmp_path / "models")
