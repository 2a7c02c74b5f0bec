from tests.unit.ecosystems.support import assert_output_requires_manifest


def test_build_directory_requires_dune_project(tmp_path):
    assert_output_requires_manifest(tmp_path, "_build", "dune-project")
