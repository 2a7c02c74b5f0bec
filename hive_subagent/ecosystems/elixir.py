"""Elixir and Erlang: Mix and rebar3."""

from collections.abc import Sequence
from pathlib import Path

from hive_subagent.ecosystems.base import (
    DependencyChange,
    DependencyFile,
    Ecosystem,
    OutputDirectory,
)
from hive_subagent.ecosystems.project_files import list_commands_beside


class Elixir(Ecosystem):
    dependency_manifest_patterns = (r"mix\.exs",)
    dependency_files = (DependencyFile(r"mix\.(exs|lock)"),)
    output_directories = (
        OutputDirectory("deps", ("mix.exs",)),
        OutputDirectory("_build", ("mix.exs", "rebar.config")),
    )

    def list_install_commands(
        self, changes: Sequence[DependencyChange], root: Path, verify: str
    ) -> list[str]:
        return list_commands_beside(root, changes, "mix.exs", "mix deps.get")
