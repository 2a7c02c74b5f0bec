from pathlib import Path

from hive_subagent.sandbox import caches
from tests.unit.ecosystems.support import copy_configs, prepare_cache, write_files


def test_user_module_cache_is_first_proxy_in_go_project(home):
    output = f"{home}/go modules\nhttps://ada:hush@example.org,direct"
    write_files(home, {"bin/go": f"#!/bin/sh\necho '{output}'"})
    (home / "bin/go").chmod(0o755)
    assert "GOPROXY" not in prepare_cache(home, PATH=f"{home}/bin")[1]
    write_files(home, {"project/go.mod": ""})
    _, cache_env = prepare_cache(home, PATH=f"{home}/bin")
    downloads = home / "go modules/cache/download"
    assert cache_env["GOPROXY"] == f"{downloads.as_uri()},https://example.org,direct"
    assert caches.list_user_cache_paths(cache_env) == [downloads]


def test_env_file_copy_has_only_public_settings(home):
    write_files(home, {".config/go/env": "GOPRIVATE=example.org\nGOAUTH=hush\n"})
    assert Path(copy_configs(home)["GOENV"]).read_text() == "GOPRIVATE=example.org\n"
