"""Dart and Flutter."""

from hive_subagent.ecosystems.base import Ecosystem, OutputDirectory, PrefixLayout


class Dart(Ecosystem):
    prefix_layouts = (PrefixLayout("packages/flutter", ("packages", "version")),)
    dependency_manifest_patterns = (r"pubspec\.yaml",)
    generated_directory_patterns = (r"\.dart_tool",)
    output_directories = (OutputDirectory("build", ("pubspec.yaml",)),)
