"""The two trees to compare for the diff of a clone.

Unlike the rest of this package, this module may run while the subagent's commands do. It therefore
writes nothing in the clone, and uses neither its index nor its config.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git import history, temporary_repository
from hive_subagent.git.command import Git
from hive_subagent.workspace.clone import clone_config, index, refs, squashes, staged_tree
from hive_subagent.workspace.clone.delivery import get_base_tips
from hive_subagent.workspace.clone.model import Clone

_OBJECT_ID_PATTERN = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"


@contextmanager
def open_branch_diff(
    clone: Clone, base_ref: str, recorded_base: str
) -> Iterator[tuple[Git, str, str]]:
    """Yield (git, old, new) for what a merge of the branch would add, or has added.

    `recorded_base` is the base of the last counted changes. It applies once the branch is merged.
    """
    source_refs, metadata = clone.source.snapshot_refs(), clone.metadata
    tip = source_refs.tips.get(clone.ref) or metadata.delivered_commit or recorded_base
    # The subagent can forge objects in the clone, so they are read only for a partial clone.
    is_partial = clone_config.is_partial_clone(clone)
    with _open_diff_repository(clone, include_clone_objects=is_partial) as git:
        base_tips = get_base_tips(clone, source_refs, base_ref)
        yield git, find_diff_bases(git, tip, recorded_base, base_tips)[0], tip


def find_diff_bases(git: Git, tip: str, recorded_base: str, base_tips: Iterable[str]) -> list[str]:
    """Return the newest ancestors of `tip` that are not the subagent's work, newest first.

    `diff` shows what follows them, and `merge` needs consent to land anything else.
    """
    merge_bases = squashes.find_merge_bases(git, tip, [recorded_base, *base_tips])
    return merge_bases if merge_bases and tip not in merge_bases else [recorded_base]


@contextmanager
def open_working_tree_diff(
    clone: Clone, base_ref: str, merged_tips: Iterable[str] = ()
) -> Iterator[tuple[Git, str, str]]:
    """Yield (git, old, new), where `new` has the current files of `clone`, committed or not."""
    metadata = clone.metadata
    with _open_diff_repository(clone, include_clone_objects=True) as git:
        head = git.resolve_commit(_read_head(clone)) or metadata.delivered_commit
        merge_head_text = text_files.read_regular_file(clone.git_dir / "MERGE_HEAD")
        merge_heads = re.findall(_OBJECT_ID_PATTERN, merge_head_text)[:1]
        base_tips = {*get_base_tips(clone, clone.source.snapshot_refs(), base_ref), *merged_tips}
        # During a merge, the files also contain the changes of MERGE_HEAD.
        merge_bases = [git.try_run("merge-base", tip, *base_tips) for tip in (head, *merge_heads)]
        candidates = [*filter(None, merge_bases), metadata.base_commit]
        diff_base = git("merge-base", "--independent", *candidates).split()[0]
        yield git, diff_base, _snapshot_working_tree(git, clone, head, diff_base)


@contextmanager
def _open_diff_repository(clone: Clone, *, include_clone_objects: bool) -> Iterator[Git]:
    source = clone.source
    object_stores = [source.common_dir / "objects", clone.object_store]
    object_stores += [clone.git_dir / "objects"] if include_clone_objects else []
    object_format = source.get_object_format()
    shallow_commits = text_files.read_regular_file(source.common_dir / "shallow")
    with temporary_repository.open_temporary_repository(
        list(filter(Path.is_dir, object_stores)), object_format, shallow_commits
    ) as git:
        yield git


def _read_head(clone: Clone) -> str:
    """Read HEAD without git, which would obey the subagent's config."""
    ref = refs.read_head_ref(clone) or "HEAD"
    loose_ref = text_files.read_regular_file(clone.git_dir / ref.replace("\0", ""))
    loose_match = re.match(_OBJECT_ID_PATTERN, loose_ref)
    packed_refs = text_files.read_regular_file(clone.git_dir / "packed-refs")
    match = loose_match or re.search(rf"{_OBJECT_ID_PATTERN}(?= {re.escape(ref)}\n)", packed_refs)
    return match[0] if match else clone.metadata.head_commit


def _snapshot_working_tree(bare_git: Git, clone: Clone, head: str, diff_base: str) -> str:
    metadata, root, git_dir = clone.metadata, clone.path, bare_git.cwd
    copied_patterns = map(text_files.format_ignore_pattern, metadata.copied_paths)
    text_files.write_atomically(
        git_dir / "info/exclude", "\n".join([metadata.exclude_patterns, *copied_patterns, ""])
    )
    git = replace(bare_git, cwd=root).with_env(GIT_WORK_TREE=root)
    git = git.with_config(clone_config.get_file_reading_config(clone))
    _init_index(git, head, git_dir / "index", clone.private_directory / "diff-index")

    changed_paths = set(
        git.run_nul_separated("ls-files", "--modified", "--others", "--exclude-standard")
    )
    managed_blob_ids = metadata.setup_blob_ids | metadata.unmodified_blob_ids
    changed_paths -= index.filter_unchanged_files(clone, managed_blob_ids).keys()
    changed_paths -= {
        *index.list_gitlinks(index.read_index(git)),
        *_list_excluded_paths(git, clone, changed_paths),
    }
    max_size = temporary_repository.MAX_DIFF_FILE_BYTES
    large_paths = {path for path in changed_paths if _get_file_size(root / path) > max_size}
    staged_tree.stage_paths(git, root, changed_paths - large_paths)
    if large_paths:  # their patches are omitted, so one oversized dummy blob avoids reading them
        blob = git("hash-object", "-w", "--stdin", input="\0" * (max_size + 1))
        history.stage_edits(git, (history.TreeEdit(path, "100644", blob) for path in large_paths))
    # A merge updates protected files only in the index, so take them from the merged commit.
    if merge_base := git.try_run("merge-base", head, diff_base):
        incoming_edits = history.diff_trees(git, merge_base, diff_base)
        history.stage_edits(
            git, (edit for edit in incoming_edits if placeholders.is_protected_path(edit.path))
        )
    return git("write-tree", "--missing-ok")


def _init_index(git: Git, head: str, index_path: Path, cached_index_path: Path) -> None:
    """Read `head` into `index_path`, reusing the stat data in `cached_index_path`."""
    with files.lock_path(cached_index_path):
        with suppress(OSError):
            shutil.copy2(cached_index_path, index_path)
        if git.try_run("read-tree", "--reset", head) is None:
            index_path.unlink(missing_ok=True)
            git("read-tree", head)
        git.try_run("update-index", "-q", "--ignore-submodules", "--refresh")
        with suppress(OSError):  # the clone may have been removed concurrently
            shutil.copy2(index_path, cached_index_path)


def _list_excluded_paths(git: Git, clone: Clone, changed_paths: set[str]) -> Iterator[str]:
    """Yield the `changed_paths` that the diff omits. A filtered file appears once committed."""
    attributes = git.run_on_paths("check-attr", "filter", paths=changed_paths)
    filters = zip(attributes[::3], attributes[2::3], strict=True)
    yield from (path for path, name in filters if name != "unspecified")
    missing_paths = {path for path in changed_paths if not os.path.lexists(clone.path / path)}
    if clone.metadata.sparse_patterns:
        patterns_path = Path(git.env["GIT_DIR"], "sparse")
        text_files.write_atomically(patterns_path, clone.metadata.sparse_patterns)
        yield from missing_paths - {
            *git.run_nul_separated("ls-files", "-c", "-i", f"--exclude-from={patterns_path}")
        }
    for path in changed_paths:
        is_unwritten = path in missing_paths and placeholders.is_protected_path(path)
        if path.endswith("/") or is_unwritten or placeholders.is_placeholder(clone.path / path):
            yield path


def _get_file_size(path: Path) -> int:
    try:
        stat_result = path.lstat()
    except OSError:
        return 0
    return stat_result.st_size if stat.S_ISREG(stat_result.st_mode) else 0
