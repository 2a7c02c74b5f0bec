"""Writes stored files into the user's directory. Each file is replaced atomically or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from hive_subagent.fs import files
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.history import TreeEdit
from hive_subagent.workspace.in_place.disk_space import is_disk_full_error

_TEMPORARY_NAME = ".hive-restore"
_SYMLINK_MODE = "120000"
_MAX_BATCH_BYTES = 16 << 20  # read into memory at once; a larger blob is streamed


def write_files(
    git: Git, directory: Path, edits: Sequence[TreeEdit], modes: Mapping[str, int]
) -> None:
    """Write `edits`, starting with those that free the most disk space.

    The caller must have saved the files that they replace. `modes` overrides git's permissions.
    """
    if not edits:
        return
    output = git("cat-file", "--batch-check=%(objectsize)", input=_format_blob_ids(edits))
    sizes = dict(zip(edits, map(int, output.split("\n")), strict=True))
    growth = {edit: sizes[edit] - _get_file_size(directory / edit.path) for edit in edits}
    for edit, content in _read_blobs(git, sorted(edits, key=growth.__getitem__), sizes):
        path = directory / edit.path
        mode = modes.get(edit.path, int(edit.mode, 8) & 0o777)
        _create_parents(directory, PurePath(edit.path))
        try:
            _replace_file(git, path, edit, content, mode)
        except (OSError, GitError) as error:
            if not is_disk_full_error(error) or growth[edit] > 0:
                raise
            files.delete_path(path)  # its blocks suffice for the replacement
            _replace_file(git, path, edit, content, mode)


def delete_temporary_files(directories: Iterable[Path]) -> None:
    """Delete the partial file that a killed `write_files` may have left in `directories`."""
    for path in (directory / _TEMPORARY_NAME for directory in directories):
        if os.path.lexists(path) and files.has_symlink_free_parent(path):
            path.unlink()


def _read_blobs(
    git: Git, edits: Sequence[TreeEdit], sizes: Mapping[TreeEdit, int]
) -> Iterator[tuple[TreeEdit, bytes | None]]:
    """Yield each edit with its content, or with None if that exceeds `_MAX_BATCH_BYTES`."""
    batches: list[list[TreeEdit]] = [[]]
    batch_bytes = 0
    for edit in edits:
        batch_bytes += sizes[edit]
        if batch_bytes > _MAX_BATCH_BYTES:
            batches.append([])
            batch_bytes = sizes[edit]
        batches[-1].append(edit)
    for batch in filter(None, batches):
        if sizes[batch[0]] > _MAX_BATCH_BYTES:
            yield batch[0], None
            continue
        output = os.fsencode(git("cat-file", "--batch", input=_format_blob_ids(batch)))
        offset = 0
        for edit in batch:  # a header line, the content, and a newline
            start = output.index(b"\n", offset) + 1
            offset = start + sizes[edit] + 1
            yield edit, output[start : offset - 1]


def _replace_file(git: Git, path: Path, edit: TreeEdit, content: bytes | None, mode: int) -> None:
    temporary_path = path.with_name(_TEMPORARY_NAME)
    temporary_path.unlink(missing_ok=True)
    try:
        if edit.mode == _SYMLINK_MODE:
            temporary_path.symlink_to(os.fsdecode(content or b""))
        else:
            with temporary_path.open("xb") as file:
                os.fchmod(file.fileno(), mode)
                if content is None:
                    git("cat-file", "blob", edit.blob, output=file)
                else:
                    file.write(content)
        if path.is_dir(follow_symlinks=False):
            files.delete_path(path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_parents(directory: Path, relative_path: PurePath) -> None:
    """Replace any file or symlink at a parent's path, so that no write follows a link."""
    for parent in reversed(relative_path.parents[:-1]):
        if not (path := directory / parent).is_dir(follow_symlinks=False):
            path.unlink(missing_ok=True)
            path.mkdir()


def _get_file_size(path: Path) -> int:
    return path.lstat().st_size if os.path.lexists(path) else 0


def _format_blob_ids(edits: Sequence[TreeEdit]) -> str:
    return "".join(f"{edit.blob}\n" for edit in edits)
