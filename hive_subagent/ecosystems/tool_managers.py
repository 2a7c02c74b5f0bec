"""Programs that install the tools of any language: asdf, mise and pre-commit."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hive_subagent.ecosystems.base import ConfigCopy, Ecosystem, ProgramCache, ToolchainHome
from hive_subagent.ecosystems.config_filter import ConfigFilter

_ASDF_ENTRIES = ("installs", "shims", "plugins", "bin", "lib", "libexec")
_CONFIG_FILTER = ConfigFilter()


class ToolManagers(Ecosystem):
    toolchain_homes = (
        ToolchainHome("ASDF_DATA_DIR", ".asdf", _ASDF_ENTRIES),
        ToolchainHome("MISE_DATA_DIR", ".local/share/mise", ("installs", "shims", "plugins")),
    )
    readable_home_paths = (".tool-versions",)
    program_caches = (ProgramCache("PRE_COMMIT_HOME", "pre-commit"),)
    dependency_manifest_patterns = (r"\.[\w-]+-versions?",)

    def list_config_copies(self, config_home: Path, env: Mapping[str, str]) -> Iterator[ConfigCopy]:
        name = "mise/config.toml"
        yield ConfigCopy(name, _CONFIG_FILTER.filter_toml(config_home / name))
