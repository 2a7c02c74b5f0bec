"""Cleans up after a killed restore, so that it can be repeated or undone.

A kill can leave a temporary file, git's ref locks, or a partly rewritten stash list. A journal in
the store names these while the restore writes. It outlives the restore only if that is interrupted.
"""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from hive_subagent.core.errors import HiveError
from hive_subagent.fs import files, text_files
from hive_subagent.workspace.in_place import file_writer
from hive_subagent.workspace.in_place.checkpoint import Checkpoint
from hive_subagent.workspace.in_place.repositories import STASH_REF, SavedRepository, repair_stashes
from hive_subagent.workspace.in_place.store import CheckpointStore

STALE_LOCK_AGE_S = 2.0  # a live git holds a ref lock for milliseconds
_JOURNAL_NAME = "restore-journal.json"


@contextmanager
def journal_restore(
    checkpoints: CheckpointStore,
    paths: Iterable[str],
    planned_repositories: Sequence[SavedRepository],
    current: Checkpoint,
) -> Iterator[None]:
    """Record that the block writes `paths` and `planned_repositories` over `current`."""
    journal_path = checkpoints.store_directory / _JOURNAL_NAME
    journal = {
        "directories": sorted({str((checkpoints.work_directory / path).parent) for path in paths}),
        "repositories": list(map(asdict, planned_repositories)),
        "previous_stashes": {saved.root: saved.stashes for saved in current.repositories},
    }
    text_files.write_atomically(journal_path, json.dumps(journal))
    try:
        yield
    except HiveError, OSError:  # perhaps only its git was killed
        recover_interrupted_restores(checkpoints)
        raise
    journal_path.unlink()


def recover_interrupted_restores(checkpoints: CheckpointStore) -> None:
    """Clean up after any subagent's interrupted restore. On failure, the next call retries."""
    for journal_path in checkpoints.store_directory.parent.glob(f"*/{_JOURNAL_NAME}"):
        with suppress(HiveError, OSError):
            journal = json.loads(journal_path.read_bytes())
            file_writer.delete_temporary_files(map(Path, journal["directories"]))
            for fields in journal["repositories"]:
                planned = SavedRepository(**fields)
                _delete_stale_locks(planned, journal_path.stat().st_mtime)
                previous_stashes = journal["previous_stashes"].get(planned.root, [])
                repair_stashes(planned, previous_stashes, journal_path.parent)
            journal_path.unlink()


def _delete_stale_locks(planned: SavedRepository, started_at: float) -> None:
    """Delete the locks that a restore of `planned`, begun at `started_at`, left behind.

    A lock does not name its process. It counts as the restore's if the restore takes that lock, it
    is newer than `started_at`, it names no other commit, and it outlasts `STALE_LOCK_AGE_S`.
    """
    git_dir, common_dir = Path(planned.git_dir), Path(planned.common_dir)
    ref_locks = {
        git_dir / "HEAD.lock",
        *(common_dir / f"{name}.lock" for name in (*planned.refs, STASH_REF, planned.head)),
    }
    table_locks = {
        common_dir / "packed-refs.lock",
        common_dir / "packed-refs.new",
        *(directory / "reftable/tables.list.lock" for directory in (git_dir, common_dir)),
    }
    modified_times = {
        path: modified_at
        for path in ref_locks | table_locks
        if (modified_at := _get_modified_time(path)) >= started_at
        and files.has_symlink_free_parent(path)
    }
    if not modified_times:
        return
    age_s = max(0, time.time() - max(modified_times.values()))
    time.sleep(max(0, STALE_LOCK_AGE_S - age_s))
    expected_contents = {"", f"ref: {planned.head}", *planned.tips}
    for path in ref_locks & modified_times.keys():
        if text_files.read_regular_file(path).strip() not in expected_contents:
            raise HiveError(f"another git holds {path}")  # and perhaps the empty HEAD.lock too
    for path, modified_at in modified_times.items():
        if _get_modified_time(path) == modified_at:
            path.unlink()


def _get_modified_time(path: Path) -> float:
    return path.lstat().st_mtime if os.path.lexists(path) else 0
