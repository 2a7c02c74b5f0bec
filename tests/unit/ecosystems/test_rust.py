import tomllib

import pytest

from tests.unit.ecosystems.support import is_readable, prepare_cache, write_files

CRATE = "registry/cache/index/serde.crate"


def test_registry_is_readable_and_credentials_are_not(home):
    assert is_readable(home, f".cargo/{CRATE}")
    assert not is_readable(home, ".cargo/credentials.toml")


@pytest.mark.parametrize(
    ("project_file", "is_linked"),
    [("Cargo.toml", True), ("native/Cargo.toml", True), ("README.md", False)],
)
def test_downloads_are_linked_only_for_cargo_project(home, project_file, is_linked):
    write_files(home, {f".cargo/{CRATE}": "", f"project/{project_file}": ""})
    cache_directory, cache_env = prepare_cache(home)
    assert cache_env["CARGO_HOME"] == str(cache_directory / "cargo")
    assert (cache_directory / "cargo" / CRATE).is_symlink() == is_linked


@pytest.mark.parametrize("name", ["config.toml", "config"])
def test_private_home_has_public_config(home, name):
    write_files(home, {f".cargo/{name}": '[net]\nretry = 7\n[registry]\ntoken = "hush"'})
    cache_directory, _ = prepare_cache(home)
    config_text = (cache_directory / "cargo/config.toml").read_text()
    assert tomllib.loads(config_text) == {"net": {"retry": 7}}
