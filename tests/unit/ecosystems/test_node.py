from pathlib import Path

import pytest

from hive_subagent.sandbox import toolchains
from hive_subagent.workspace.clone import dependencies
from hive_subagent.workspace.regenerable import is_regenerable
from tests.unit.ecosystems.support import copy_configs, prepare_cache, run_job, write_files


def test_npmrc_copy_has_registry_and_no_token(home):
    npmrc = "registry=https://ada:hush@example.org/\n//registry.example.org/:email=hush\n"
    write_files(home, {".npmrc": npmrc})
    copy = Path(copy_configs(home)["NPM_CONFIG_USERCONFIG"])
    assert copy.read_text() == "registry=https://example.org/\n"


def test_pnpm_config_copies_have_registry_and_no_token(home):
    auth_text = "registry=https://example.org/\n//example.org/:_authToken=hush\n"
    settings_text = "minimumReleaseAge: 100\nstoreDir: /store\n_auth: {example.org: hush}\n"
    write_files(home / ".config/pnpm", {"auth.ini": auth_text, "config.yaml": settings_text})
    directory = Path(copy_configs(home)["XDG_CONFIG_HOME"], "pnpm")
    assert (directory / "auth.ini").read_text() == "registry=https://example.org/\n"
    assert (directory / "config.yaml").read_text() == "minimumReleaseAge: 100\n"


def test_global_program_needs_outermost_node_modules():
    program = Path("/prefix/lib/node_modules/a/node_modules/b/bin/b.js")
    expected_paths = [program, Path("/prefix/lib/node_modules")]
    assert list(toolchains.iter_installation_paths(program)) == expected_paths


def test_pinned_pnpm_is_linked_into_private_home(home):
    (pinned_version := home / "pnpm/.tools/pnpm/10.0.0").mkdir(parents=True)
    _, cache_env = prepare_cache(home, PNPM_HOME=f"{home}/pnpm")
    assert Path(cache_env["PNPM_HOME"], ".tools/pnpm/10.0.0").readlink() == pinned_version


@pytest.mark.parametrize("has_cache", [False, True])
def test_copied_modules_file_names_store_of_subagent(home, has_cache):
    cache_directory, cache_env = prepare_cache(home)
    source_root, copy_root = home / "project", home / "clone"
    template = "storeDir: {}/v10\nvirtualStoreDir: {}/node_modules/.pnpm\n"
    write_files(copy_root, {"node_modules/.modules.yaml": template.format("/store", source_root)})
    arguments = (source_root, copy_root, "node_modules", cache_directory if has_cache else None)
    run_job(dependencies.relocate_copied_path, *arguments)
    expected_store = cache_env["pnpm_config_store_dir"] if has_cache else "/store"
    modules_text = (copy_root / "node_modules/.modules.yaml").read_text()
    assert modules_text == template.format(expected_store, copy_root)


def test_dist_directory_requires_build_script(tmp_path):
    write_files(tmp_path, {"dist/app.js": "", "package.json": '{"scripts": {"test": "x"}}'})
    assert not is_regenerable(tmp_path / "dist")
    write_files(tmp_path, {"package.json": '{"scripts": {"build": "tsc"}}'})
    assert is_regenerable(tmp_path / "dist")
