"""A subagent's private cache. The user's caches are read-only, and a shared one could be poisoned.

Where a tool allows it, the user's downloads stay readable, so that the tool needs no network.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from hive_subagent.ecosystems.base import CacheContext
from hive_subagent.ecosystems.registry import ECOSYSTEMS, collect_values
from hive_subagent.fs import files
from hive_subagent.sandbox.environment import PROGRAM_CACHES


def prepare_cache_env(context: CacheContext) -> dict[str, str]:
    """Create `context.cache_directory` if missing, and return the variables that select it."""
    # An existing cache is not written again, since the subagent could have created links in it.
    if not context.cache_directory.exists():
        _create_cache(context)
    cache_env = {
        "XDG_CACHE_HOME": str(context.cache_directory),
        "XDG_RUNTIME_DIR": str(context.temporary_directory),  # or tools put their locks in /tmp
    }
    user_cache_home = Path(context.env.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    for variable, default_path in PROGRAM_CACHES:
        if variable not in context.env and (user_cache_home / default_path).is_dir():
            cache_env[variable] = str(user_cache_home / default_path)
    for ecosystem in ECOSYSTEMS:
        cache_env |= ecosystem.build_cache_env(context)
    return cache_env


def list_user_cache_paths(cache_env: Mapping[str, str]) -> list[Path]:
    """Return the user's downloads that `cache_env`, from `prepare_cache_env`, refers to."""
    return [
        *(Path(cache_env[variable]) for variable, _ in PROGRAM_CACHES if variable in cache_env),
        *collect_values(lambda ecosystem: ecosystem.list_download_paths(cache_env)),
    ]


def _create_cache(context: CacheContext) -> None:
    """Create the cache atomically: a subagent's `claude` and its executor start concurrently."""
    cache_directory = context.cache_directory
    cache_directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(prefix="new-cache-", dir=cache_directory.parent))
    try:
        (staging_directory / context.temporary_directory.name).mkdir(mode=0o700)
        for ecosystem in ECOSYSTEMS:
            ecosystem.populate_cache(staging_directory, context)
        staging_directory.rename(cache_directory)
    except OSError:
        if not cache_directory.exists():
            raise
    finally:
        files.delete_path(staging_directory)
