"""Keeps uv from reinstalling a project only because it is now in a clone.

uv records the timestamps of a project's files when it installs it, and `uv run` rebuilds the
project if they differ. That fetches a build backend, so the first test run would need approval
for a host.

The file is private to uv. UV_NO_SYNC is no substitute: it also stops `uv run` and `uv add` from
installing a dependency that the subagent adds. If the format changes, uv only rebuilds.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hive_subagent.ecosystems.python.layout import MANIFEST_NAMES
from hive_subagent.ecosystems.relocation import Relocation
from hive_subagent.fs import files, text_files
from hive_subagent.processes import jobs

CACHE_FILE_NAME = "uv_cache.json"

# Python cannot read a directory's birth time with nanosecond precision.
_BIRTH_TIME_COMMAND = (
    ["/usr/bin/stat", "-f", "%.9FB"] if sys.platform == "darwin" else ["stat", "-c", "%.9W"]
)


def update_cache_file(copied_file: Path, relocation: Relocation) -> None:
    """Write the copied project's timestamps to `copied_file`, if its original is up to date.

    This applies only to an editable install whose manifests are equal in both trees.
    """
    with suppress(OSError, ValueError, LookupError, TypeError):  # uv then rebuilds the project
        original = relocation.get_source_path(copied_file)
        cache_info = json.loads(text_files.read_regular_file(original))
        direct_url = json.loads(text_files.read_regular_file(original.with_name("direct_url.json")))
        source_project = Path(unquote(urlsplit(direct_url["url"]).path))
        copy_project = relocation.get_copy_path(source_project)
        if (
            direct_url["dir_info"]["editable"]
            and cache_info["timestamp"] == _get_manifest_ctime(source_project)
            and _hash_manifests(source_project) == _hash_manifests(copy_project)
        ):
            cache_info["timestamp"] = _get_manifest_ctime(copy_project)
            cache_info["directories"] = {
                name: _get_birth_time(copy_project / name) for name in cache_info["directories"]
            }
            text_files.write_atomically(copied_file, json.dumps(cache_info))


def _hash_manifests(project_directory: Path) -> list[str]:
    return [files.compute_blob_id(project_directory / name, "sha1") for name in MANIFEST_NAMES]


def _get_manifest_ctime(project_directory: Path) -> dict[str, int]:
    manifests = filter(Path.exists, (project_directory / name for name in MANIFEST_NAMES))
    return _encode_timestamp(max(path.stat().st_ctime_ns for path in manifests))


def _get_birth_time(directory: Path) -> dict[str, int] | int | None:
    """Return the inode number instead, as uv does, if the file system records no birth time."""
    if not directory.is_dir():
        return None
    argv = [*_BIRTH_TIME_COMMAND, str(directory)]
    process = jobs.run_subprocess(argv, directory, {**os.environ, "LC_ALL": "C"})
    nanoseconds = int(process.stdout.replace(b".", b""))
    return _encode_timestamp(nanoseconds) if nanoseconds else directory.stat().st_ino


def _encode_timestamp(nanoseconds: int) -> dict[str, int]:
    seconds, remainder_ns = divmod(nanoseconds, 10**9)
    return {"secs_since_epoch": seconds, "nanos_since_epoch": remainder_ns}
