from tests.unit.ecosystems.support import assert_output_requires_manifest, is_readable, write_files


def test_build_directory_requires_pubspec(tmp_path):
    assert_output_requires_manifest(tmp_path, "build", "pubspec.yaml")


def test_flutter_packages_are_readable_if_sdk_is_on_path(home):
    write_files(home, {"flutter/packages/flutter/a.dart": ""})
    assert not is_readable(home, "flutter/packages")
    assert is_readable(home, "flutter/packages", PATH=f"{home}/flutter/bin")
