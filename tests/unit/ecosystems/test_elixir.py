import pytest

from tests.unit.ecosystems.support import assert_output_requires_manifest


@pytest.mark.parametrize(
    ("output_name", "manifest_name"),
    [("deps", "mix.exs"), ("_build", "mix.exs"), ("_build", "rebar.config")],
)
def test_output_directory_requires_manifest(tmp_path, output_name, manifest_name):
    assert_output_requires_manifest(tmp_path, output_name, manifest_name)
