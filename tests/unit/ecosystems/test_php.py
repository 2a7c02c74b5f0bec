from tests.unit.ecosystems.support import assert_output_requires_manifest


def test_vendor_directory_requires_composer_manifest(tmp_path):
    assert_output_requires_manifest(tmp_path, "vendor", "composer.json")
