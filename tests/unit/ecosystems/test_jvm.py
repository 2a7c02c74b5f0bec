import pytest

from hive_subagent.sandbox.environment import apply_parent_overrides
from tests.unit.ecosystems.support import (
    assert_output_requires_manifest,
    is_readable,
    prepare_cache,
)


def test_maven_repository_is_readable_and_settings_are_not(home):
    assert is_readable(home, ".m2/repository/junit")
    assert not is_readable(home, ".m2/settings.xml")
    assert not is_readable(home, ".gradle/gradle.properties")


def test_maven_options_select_private_repository_and_keep_parent_options(home):
    cache_directory, cache_env = prepare_cache(home)
    assert apply_parent_overrides(cache_env, {"MAVEN_OPTS": "-Xmx1g"})["MAVEN_OPTS"].split() == [
        f"-Dmaven.repo.local={cache_directory}/maven",
        "-Daether.offline.protocols=file",
        f"-Dmaven.user.home={home}/.m2",
        "-Xmx1g",
    ]


@pytest.mark.parametrize(
    ("output_name", "manifest_name"), [("target", "pom.xml"), ("build", "build.gradle.kts")]
)
def test_output_directory_requires_manifest(tmp_path, output_name, manifest_name):
    assert_output_requires_manifest(tmp_path, output_name, manifest_name)
