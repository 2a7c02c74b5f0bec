"""PHP: Composer."""

from hive_subagent.ecosystems.base import Ecosystem, OutputDirectory


class Php(Ecosystem):
    dependency_manifest_patterns = (r"composer\.json",)
    dependency_directory_globs = ("vendor",)
    output_directories = (OutputDirectory("vendor", ("composer.json",)),)
