"""Which ignored paths a tool can generate again. Every other ignored path may be the only copy.

A name that only one tool uses is sufficient evidence. A common name such as `build` also needs a
marker file inside the directory, or the manifest of a tool that generates it beside the directory.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from hive_subagent.ecosystems.registry import ECOSYSTEMS, collect_values, compile_patterns

_GENERATED_FILE_PATTERN = compile_patterns(
    lambda ecosystem: ecosystem.generated_file_patterns, r"\.DS_Store|.+\.pid|.+\.\w+-shm"
)
_GENERATED_DIRECTORY_PATTERN = compile_patterns(
    lambda ecosystem: ecosystem.generated_directory_patterns
)
_OUTPUT_DIRECTORIES = collect_values(lambda ecosystem: ecosystem.output_directories)
_OUTPUT_MARKERS = (
    "CACHEDIR.TAG",
    "lcov.info",
    *collect_values(lambda ecosystem: ecosystem.output_markers),
)
_SOURCE_MARKERS = (".git", *collect_values(lambda ecosystem: ecosystem.source_markers))


def is_regenerable(path: Path) -> bool:
    """Return whether the ignored `path` holds installed dependencies, build output or a cache."""
    if _GENERATED_DIRECTORY_PATTERN.fullmatch(path.name):
        return True
    if not os.path.isdir(path):  # noqa: PTH112 - never raises
        return is_generated_file_name(path.name)
    if _contains_any(path, _SOURCE_MARKERS):
        return False
    return _contains_any(path, _OUTPUT_MARKERS) or _is_output_of_manifest(path)


def is_generated_file_name(name: str) -> bool:
    """Return whether a regular file called `name` is regenerable. Makes no system call."""
    return bool(_GENERATED_FILE_PATTERN.fullmatch(name))


def _is_output_of_manifest(directory: Path) -> bool:
    for name, manifests in _OUTPUT_DIRECTORIES:
        if name == directory.name and _contains_any(directory.parent, manifests):
            return True
    return any(ecosystem.is_build_output(directory) for ecosystem in ECOSYSTEMS)


def _contains_any(directory: Path, names: Iterable[str]) -> bool:
    return any(os.path.lexists(directory / name) for name in names)
