"""Exercises an ecosystem through the generic code that uses it."""

import tempfile
from pathlib import Path

import anyio

from hive_subagent.claude.sandbox_policy import is_inside
from hive_subagent.ecosystems.base import CacheContext
from hive_subagent.processes.children import ProcessManager
from hive_subagent.sandbox import caches, tool_configs, toolchains
from hive_subagent.sandbox.git_environment import UserGitConfig
from hive_subagent.workspace.regenerable import is_regenerable


def write_files(directory, texts):
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def run_job(function, *arguments):
    with tempfile.TemporaryDirectory() as registry:
        return anyio.run(ProcessManager(Path(registry)).run_job, lambda: function(*arguments))


def is_readable(home, relative_path, **env):
    """Return whether the toolchain rules make `relative_path` readable in a denied `home`."""
    (home / relative_path).parent.mkdir(parents=True, exist_ok=True)
    return is_inside(home / relative_path, toolchains.find_toolchain_paths(env, [home], []))


def prepare_cache(home, source_directories=None, **env):
    """Return the cache directory and the variables of a subagent that works in `home`/project."""
    cache_directory = home / "subagent/cache"
    context = CacheContext(cache_directory, [home / "project"], env, source_directories or {})
    return cache_directory, run_job(caches.prepare_cache_env, context)


def copy_configs(home, **env):
    """Return the variables that select the copies of the configuration files in `home`."""
    return run_job(
        lambda: tool_configs.prepare_tool_configs(home / "copy", env, UserGitConfig(home))
    )[0]


def assert_output_requires_manifest(project_directory, output_name, manifest_name):
    (output_directory := project_directory / output_name).mkdir(parents=True)
    assert not is_regenerable(output_directory)
    (project_directory / manifest_name).touch()
    assert is_regenerable(output_directory)
