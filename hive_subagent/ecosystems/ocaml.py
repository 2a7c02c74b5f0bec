"""OCaml: Dune."""

from hive_subagent.ecosystems.base import Ecosystem, OutputDirectory


class Ocaml(Ecosystem):
    output_directories = (OutputDirectory("_build", ("dune-project",)),)
