"""Copies the Git LFS objects that no remote has. Git's history holds only pointers to them."""

import filecmp
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hive_subagent.fs import files
from hive_subagent.git import objects
from hive_subagent.git.command import Git, GitError

_OID_PATTERN = "[0-9a-f]{64}"
_POINTER_PATTERN = re.compile(f"^oid sha256:({_OID_PATTERN})$", re.MULTILINE)
# A pointer has fewer than 1024 bytes.
_POINTER_FLAGS = (
    *("--objects", "--indexed-objects", "--no-object-names", "--missing=allow-any"),
    *("--filter=blob:limit=1024", "--filter=object:type=blob", "--filter-provided-objects"),
)


def save_unpushed_objects(
    git: Git,
    common_dir: Path,
    tips: Iterable[str],
    remote_tips: Iterable[str],
    copy_directory: Path,
) -> None:
    """Add to `copy_directory` the objects of the index and `tips` that `remote_tips` lack."""
    if not (common_dir / "lfs/objects").is_dir():
        return
    with suppress(GitError):  # the history is damaged, and is saved as it is
        blob_ids = git.list_commits(tips, remote_tips, *_POINTER_FLAGS)
        contents = git("cat-file", "--batch", input="".join(f"{blob}\n" for blob in blob_ids))
        for oid in _POINTER_PATTERN.findall(contents):
            path = _get_object_path(common_dir, oid)
            # A link may be the subagent's, and point to a secret.
            is_regular = path.is_file(follow_symlinks=False) and files.has_symlink_free_parent(path)
            if is_regular and not (copy_directory / oid).exists():
                copy_directory.mkdir(parents=True, exist_ok=True)
                objects.copy_file(path, copy_directory / oid)


def restore_objects(common_dir: Path, copy_directory: Path) -> None:
    """Copy back each object in `copy_directory` that is missing or has changed."""
    for copy_path in copy_directory.glob("*"):
        path = _get_object_path(common_dir, copy_path.name)
        if not (re.fullmatch(_OID_PATTERN, copy_path.name) and files.has_symlink_free_parent(path)):
            continue
        if not (path.is_file() and filecmp.cmp(copy_path, path, shallow=False)):
            files.delete_path(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            objects.copy_file(copy_path, path)


def _get_object_path(common_dir: Path, oid: str) -> Path:
    return common_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid
