"""Rewrites the absolute paths in copies of installed dependencies."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hive_subagent.fs import text_files

_LAUNCHER_SCRIPT_PATTERN = r"\.?bin/[^/]+"  # which every installer generates
_MAX_REWRITTEN_BYTES = 1 << 20


@dataclass(frozen=True)
class Relocation:
    """A tree and its copy."""

    source_root: Path
    copy_root: Path
    cache_directory: Path | None = None  # the private cache that commands in the copy use

    def get_copy_path(self, source_path: Path) -> Path:
        """Raises ValueError if `source_path` is not under `source_root`."""
        return self.copy_root / source_path.relative_to(self.source_root)

    def get_source_path(self, copy_path: Path) -> Path:
        """Raises ValueError if `copy_path` is not under `copy_root`."""
        return self.source_root / copy_path.relative_to(self.copy_root)


def compile_file_selector(name_patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern to search paths with, for launcher scripts and for `name_patterns`."""
    return re.compile(f"/({'|'.join((_LAUNCHER_SCRIPT_PATTERN, *name_patterns))})$")


def rewrite_absolute_paths(path: Path, moved_directories: Mapping[Path, Path]) -> None:
    """In the regular file `path`, replace each key of `moved_directories` with its value.

    If several keys match at one position, the first is used.
    """
    replacements = {os.fsencode(old): os.fsencode(new) for old, new in moved_directories.items()}
    pattern = re.compile(rb"(%s)(?![\w.-])" % b"|".join(map(re.escape, replacements)))
    rewrite_text_file(path, lambda text: pattern.sub(lambda match: replacements[match[1]], text))


def rewrite_text_file(path: Path, transform: Callable[[bytes], bytes]) -> None:
    """Apply `transform` to the regular file `path`, keeping its mode. Skip big or binary files."""
    stat_result = path.stat()
    if stat_result.st_size >= _MAX_REWRITTEN_BYTES:
        return
    old_content = path.read_bytes()
    if b"\0" not in old_content and (new_content := transform(old_content)) != old_content:
        text_files.write_atomically(path, os.fsdecode(new_content))
        path.chmod(stat_result.st_mode)
