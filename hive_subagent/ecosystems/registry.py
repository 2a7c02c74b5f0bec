"""The list of ecosystems, and functions that combine their attributes."""

import re
from collections.abc import Callable, Iterable

from hive_subagent.ecosystems.base import Ecosystem
from hive_subagent.ecosystems.dart import Dart
from hive_subagent.ecosystems.dotnet import Dotnet
from hive_subagent.ecosystems.elixir import Elixir
from hive_subagent.ecosystems.go import Go
from hive_subagent.ecosystems.haskell import Haskell
from hive_subagent.ecosystems.jvm import Jvm
from hive_subagent.ecosystems.native import Native
from hive_subagent.ecosystems.node import Node
from hive_subagent.ecosystems.ocaml import Ocaml
from hive_subagent.ecosystems.php import Php
from hive_subagent.ecosystems.python import Python
from hive_subagent.ecosystems.ruby import Ruby
from hive_subagent.ecosystems.rust import Rust
from hive_subagent.ecosystems.swift import Swift
from hive_subagent.ecosystems.tool_managers import ToolManagers

ECOSYSTEMS: tuple[Ecosystem, ...] = (
    Dart(),
    Dotnet(),
    Elixir(),
    Go(),
    Haskell(),
    Jvm(),
    Native(),
    Node(),
    Ocaml(),
    Php(),
    Python(),
    Ruby(),
    Rust(),
    Swift(),
    ToolManagers(),
)


def collect_values[Value](get_values: Callable[[Ecosystem], Iterable[Value]]) -> tuple[Value, ...]:
    """Return what `get_values` returns for all ecosystems, in order and without duplicates."""
    values = (value for ecosystem in ECOSYSTEMS for value in get_values(ecosystem))
    return tuple(dict.fromkeys(values))


def compile_patterns(
    get_patterns: Callable[[Ecosystem], Iterable[str]], *common_patterns: str
) -> re.Pattern[str]:
    """Compile the alternation of `common_patterns` and each ecosystem's `get_patterns`."""
    return re.compile("|".join((*common_patterns, *collect_values(get_patterns))))
