"""Ruby: RubyGems, Bundler, rbenv and RVM."""

import os
from collections.abc import Sequence
from pathlib import Path

from hive_subagent.ecosystems.base import (
    RBENV_ENTRIES,
    DependencyChange,
    DependencyFile,
    Ecosystem,
    OutputDirectory,
    ToolchainHome,
)
from hive_subagent.ecosystems.project_files import list_commands_beside


class Ruby(Ecosystem):
    toolchain_homes = (
        ToolchainHome("GEM_HOME", ".gem", ("bin", "gems", "extensions", "specifications", "ruby")),
        ToolchainHome("RBENV_ROOT", ".rbenv", (*RBENV_ENTRIES, "rbenv.d")),
    )
    readable_home_paths = (".ruby-version", ".local/share/gem/ruby", ".rvm/rubies", ".rvm/gems")
    interpreter_patterns = ("ruby",)
    dependency_manifest_patterns = ("Gemfile", r".+\.gemspec")
    dependency_files = (DependencyFile(r"Gemfile(\.lock)?|[^/]+\.gemspec"),)
    dependency_directory_globs = ("vendor", "vendor/bundle")
    generated_directory_patterns = (r"\.sass-cache",)
    output_directories = (OutputDirectory("vendor", ("Gemfile",)),)

    def is_build_output(self, directory: Path) -> bool:
        gemfile = directory.parent.parent / "Gemfile"
        return directory.match("vendor/bundle") and os.path.lexists(gemfile)

    def list_install_commands(
        self, changes: Sequence[DependencyChange], root: Path, verify: str
    ) -> list[str]:
        return list_commands_beside(root, changes, "Gemfile", "bundle install")
