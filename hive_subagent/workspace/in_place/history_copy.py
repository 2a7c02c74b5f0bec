"""The store's copy of a repository's objects. Repacking adds no duplicate to it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hive_subagent.fs import text_files
from hive_subagent.git import objects
from hive_subagent.git.command import Git, GitError


def update_history_copy(git: Git, source: Path, target: Path) -> None:
    """Add to the object directory `target` each object of `source` that it lacks.

    Nothing is deleted from `target`, since earlier checkpoints refer to its objects.
    """
    record_path = target / "extracted-packs"
    source_packs = _list_packs(source)
    extracted = set(text_files.read_regular_file(record_path).split()) & source_packs
    if target.exists():
        for name in sorted(source_packs - extracted - _list_packs(target)):
            with suppress(GitError, FileNotFoundError):  # `mirror_objects` then copies the pack
                if _extract_missing_objects(git, source / "pack" / f"{name}.idx", target):
                    extracted.add(name)
                    text_files.write_atomically(record_path, "\n".join(sorted(extracted)))
    objects.mirror_objects(source, target, objects.copy_file, skipped_packs=extracted)


def add_alternate(git: Git, object_directory: Path) -> Git:
    """Return `git` with read access to the objects in `object_directory`."""
    quoted_path = json.dumps(str(object_directory), ensure_ascii=False)  # it may contain a colon
    return git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=quoted_path)


def list_missing_objects(git: Git, object_ids: Iterable[str]) -> list[str]:
    if not (query := "".join(f"{object_id}\n" for object_id in object_ids)):
        return []
    lines = git("cat-file", "--batch-check=%(objectname)", input=query).split("\n")
    return [line.removesuffix(" missing") for line in lines if line.endswith(" missing")]


def _list_packs(object_directory: Path) -> set[str]:
    paths = object_directory.glob("pack/pack-*.idx")
    return {path.stem for path in paths if path.is_file(follow_symlinks=False)}


def _extract_missing_objects(git: Git, pack_index: Path, target: Path) -> bool:
    """Return False, having written nothing, if `target` has none of the pack's objects."""
    git = git.with_env(GIT_OBJECT_DIRECTORY=target)
    with pack_index.open("rb") as file:
        object_ids = [line.split()[1] for line in git("show-index", input=file).splitlines()]
    missing_ids = list_missing_objects(git, object_ids)
    if len(missing_ids) == len(object_ids):
        return False
    if missing_ids:
        (target / "pack").mkdir(exist_ok=True)
        add_alternate(git, pack_index.parents[1])(
            "pack-objects", "-q", str(target / "pack/pack"), input="\n".join([*missing_ids, ""])
        )
    return True
