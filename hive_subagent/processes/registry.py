"""A daemon's process registry: a directory with one `<tag>.json` file for each child or job.

A daemon cleans up the registries of earlier releases too, so the JSON keys must not change.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class RegistryEntry:
    """What the reaper needs to clean up after one child if the daemon is killed."""

    temp_directory: Path | None = None
    placeholder_directories: Sequence[Path] = ()
    stop_lock: Path | None = None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Return the entry stored at `path`, or an empty entry if the file is unreadable."""
        try:
            fields = json.loads(path.read_bytes())
        except OSError, ValueError:
            return cls()
        return cls(
            Path(fields["temp"]) if fields["temp"] else None,
            list(map(Path, fields["folders"])),
            Path(fields["refresh_lock"]) if "refresh_lock" in fields else None,
        )

    def write_file(self, path: Path) -> None:
        """With no directory to clean up, write an empty file, which succeeds on a full disk."""
        fields = {
            "temp": str(self.temp_directory or ""),
            "folders": list(map(str, self.placeholder_directories)),
        }
        if self.stop_lock:
            fields["refresh_lock"] = str(self.stop_lock)
        has_directories = self.temp_directory or self.placeholder_directories
        path.write_text(json.dumps(fields) if has_directories else "")
