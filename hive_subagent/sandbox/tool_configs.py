"""Gives commands copies of the user's tool configuration, with only the public settings."""

from collections.abc import Mapping
from pathlib import Path

from hive_subagent.ecosystems.base import ConfigCopy
from hive_subagent.ecosystems.config_filter import list_referenced_paths, read_config_file
from hive_subagent.ecosystems.registry import collect_values
from hive_subagent.fs import files, text_files
from hive_subagent.home import get_config_home
from hive_subagent.sandbox.git_environment import UserGitConfig

_SHELL_SETUP = "\n".join(collect_values(lambda ecosystem: [ecosystem.shell_setup])).strip()
# Shell code for the start of each command. One that is approved to leave the sandbox skips it.
SHELL_SETUP = f'if [ -n "${{SANDBOX_RUNTIME-}}" ]; then\n{_SHELL_SETUP}\nfi'


def prepare_tool_configs(
    output_directory: Path, env: Mapping[str, str], git_config: UserGitConfig
) -> tuple[dict[str, str], list[Path]]:
    """Recreate `output_directory` with the copies.

    Return the variables that select them, and the public files that they name. `env`
    is the user's environment, which locates the originals.
    """
    files.delete_path(output_directory)  # an earlier command may have left symbolic links in it
    output_directory.mkdir()
    # Written even if it is empty, since GIT_CONFIG_GLOBAL always names it.
    git_config_path = output_directory / "git/config"
    text_files.write_atomically(git_config_path, git_config.format_public_config())
    config_env = {
        "XDG_CONFIG_HOME": str(output_directory),
        "GIT_CONFIG_GLOBAL": str(git_config_path),
    }
    config_home = get_config_home(env)
    config_copies = (
        ConfigCopy("git/attributes", read_config_file(config_home / "git/attributes")),
        *collect_values(lambda ecosystem: ecosystem.list_config_copies(config_home, env)),
    )
    referenced_paths: list[Path] = []
    for relative_path, text, variable, paths in config_copies:
        if text:
            referenced_paths += paths or list_referenced_paths(text)
            text_files.write_atomically(output_directory / relative_path, text)
            if variable:
                config_env[variable] = str(output_directory / relative_path)
    return config_env, referenced_paths
