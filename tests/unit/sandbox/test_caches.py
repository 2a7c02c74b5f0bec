"""A subagent's private cache."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from hive_subagent.ecosystems.base import CacheContext
from hive_subagent.sandbox import caches


def test_concurrent_creation_leaves_one_cache(tmp_path):
    cache_directory, creation_barrier = tmp_path / "subagent/cache", Barrier(2, timeout=30)

    class BlockingEnv(dict):
        def get(self, name, default=None):
            if name == "CARGO_HOME":  # read while the cache is being created
                creation_barrier.wait()
            return super().get(name, default)

    env = BlockingEnv(CARGO_HOME=str(tmp_path / "cargo"), PNPM_HOME=str(tmp_path / "pnpm"))
    context = CacheContext(cache_directory, [tmp_path], env, {})
    with ThreadPoolExecutor(2) as pool:
        first_env, second_env = pool.map(caches.prepare_cache_env, [context, context])
    assert first_env == second_env
    assert (cache_directory / "tmp").is_dir()
    assert list(cache_directory.parent.iterdir()) == [cache_directory]
