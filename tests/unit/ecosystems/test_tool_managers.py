import tomllib

from hive_subagent.sandbox import caches
from tests.unit.ecosystems.support import copy_configs, prepare_cache, write_files


def test_mise_copy_has_tools_and_no_env(home):
    write_files(home, {".config/mise/config.toml": '[tools]\nnode = "26"\n[env]\nINDEX = "hush"'})
    copy_configs(home)
    assert tomllib.loads((home / "copy/mise/config.toml").read_text()) == {"tools": {"node": "26"}}


def test_pre_commit_uses_existing_user_cache(home):
    (user_cache := home / ".cache/pre-commit").mkdir(parents=True)
    _, cache_env = prepare_cache(home)
    assert cache_env["PRE_COMMIT_HOME"] == str(user_cache)
    assert caches.list_user_cache_paths(cache_env) == [user_cache]
