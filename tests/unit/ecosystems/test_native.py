from hive_subagent.workspace.regenerable import is_regenerable
from tests.unit.ecosystems.support import write_files


def test_cmake_build_is_regenerable_unless_in_source(tmp_path):
    write_files(tmp_path, {"library/CMakeCache.txt": ""})
    assert is_regenerable(tmp_path / "library")
    write_files(tmp_path, {"library/CMakeLists.txt": ""})
    assert not is_regenerable(tmp_path / "library")
