import pytest

from tests.unit.ecosystems.support import assert_output_requires_manifest, is_readable


def test_gems_are_readable_and_credentials_are_not(home):
    assert is_readable(home, ".gem/gems/rake")
    assert not is_readable(home, ".gem/credentials")


@pytest.mark.parametrize("output_name", ["vendor", "vendor/bundle"])
def test_vendor_directory_requires_gemfile(tmp_path, output_name):
    assert_output_requires_manifest(tmp_path, output_name, "Gemfile")
