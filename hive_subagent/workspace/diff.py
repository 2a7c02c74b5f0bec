"""The diff between two trees, in pages of bounded size."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from hive_subagent.api.diffs import MAX_PATCH_LENGTH, DiffPage, FileDiff, FileStatus
from hive_subagent.api.requests import Diff
from hive_subagent.core.text import replace_invalid_utf8
from hive_subagent.git.command import Git
from hive_subagent.git.temporary_repository import MAX_DIFF_FILE_BYTES
from hive_subagent.workspace.clone.index import GITLINK_MODE

MAX_PAGE_LENGTH = 1_000_000
# The total size of the blobs compared for one page, which bounds git's output.
_MAX_COMPARED_BYTES = 2 * MAX_DIFF_FILE_BYTES
_ABSENT_MODE, _REGULAR_FILE_MODE = "000000", "100644"
_FILE_ENTRY_PREFIX, _SUBMODULE_ENTRY_PREFIX = f"{_REGULAR_FILE_MODE} blob", f"{GITLINK_MODE} commit"
_STATUS_BY_LETTER: dict[str, FileStatus] = {"A": "added", "D": "deleted", "R": "renamed"}


@dataclass(frozen=True)
class _DiffRow:
    view: FileDiff
    modes: tuple[str, str]  # old and new
    blobs: tuple[str, str]


def build_diff_page(
    git: Git, old_tree: str, new_tree: str, request: Diff, check_paths: Collection[str]
) -> DiffPage:
    """Return the page that `request` selects from the diff of `old_tree` and `new_tree`.

    `git` must belong to a temporary repository, since this writes trees. The files in `check_paths`
    are marked and come first.
    """
    all_rows = _list_diff_rows(git, old_tree, new_tree)
    rows = [row for row in all_rows if _is_under_path(row.view, request.path)]
    for row in rows:
        if row.view["path"] in check_paths or row.view.get("old_path") in check_paths:
            row.view["check"] = True
    rows.sort(key=lambda row: "check" not in row.view)
    files = _attach_patches(
        git, rows[request.cursor : request.cursor + request.limit], request.full
    )
    page = DiffPage(
        name=request.name,
        files=files,
        total=len(rows),
        insertions=sum(row.view["insertions"] for row in rows),
        deletions=sum(row.view["deletions"] for row in rows),
    )
    if request.cursor + len(files) < len(rows):
        page["cursor"] = request.cursor + len(files)
    return page


def build_empty_diff_page(name: str) -> DiffPage:
    return DiffPage(name=name, files=[], total=0, insertions=0, deletions=0)


def _is_under_path(file: FileDiff, root: str) -> bool:
    names = (file["path"], file.get("old_path", file["path"]))
    return any(PurePath(name).is_relative_to(root) for name in names)


def _list_diff_rows(git: Git, old_tree: str, new_tree: str) -> list[_DiffRow]:
    """Parse diff-tree's output: a raw entry per file, then the counts in the same order."""
    flags = ("-r", "-M", "--raw", "--numstat")
    fields = git.run_nul_separated("diff-tree", *flags, old_tree, new_tree)[::-1]
    rows = []
    while fields and fields[-1].startswith(":"):
        old_mode, mode, old_blob, blob, letter = fields.pop()[1:].split(" ")
        status = _STATUS_BY_LETTER.get(letter[0], "modified")
        view = FileDiff(
            path=replace_invalid_utf8(fields.pop()), status=status, insertions=0, deletions=0
        )
        if status == "renamed":
            view["old_path"], view["path"] = view["path"], replace_invalid_utf8(fields.pop())
        if {old_mode, mode} - {_ABSENT_MODE, _REGULAR_FILE_MODE}:
            view["old_mode"], view["mode"] = old_mode, mode
        rows.append(_DiffRow(view, (old_mode, mode), (old_blob, blob)))
    for row in rows:
        insertions, deletions, path = fields.pop().split("\t", 2)
        if not path:  # a rename's two names follow
            del fields[-2:]
        if insertions == "-":
            row.view["omitted"] = "binary"
        else:
            row.view["insertions"], row.view["deletions"] = int(insertions), int(deletions)
    return rows


def _attach_patches(git: Git, rows: Sequence[_DiffRow], is_full: bool) -> list[FileDiff]:
    """Return the views of the first `rows` that fit in a page (at least one), with patches.

    Without `is_full`, a patch over MAX_PATCH_LENGTH is omitted.
    """
    batch_input = "".join(f"{blob}\n" for row in rows for blob in row.blobs)
    size_lines = git("cat-file", "--batch-check=%(objectsize)", input=batch_input).split("\n")
    sizes = [int(line) if line.isdecimal() else 0 for line in size_lines]
    compared_bytes = 0
    for row_index, row in enumerate(rows):
        blob_sizes = sizes[2 * row_index : 2 * row_index + 2]
        if max(blob_sizes) > MAX_DIFF_FILE_BYTES:
            row.view["omitted"] = "large"
        elif (compared_bytes := compared_bytes + sum(blob_sizes)) > _MAX_COMPARED_BYTES:
            rows = rows[:row_index]
            break
    patches, files, page_length = _compute_patches(git, rows), list[FileDiff](), 0
    for row_index, row in enumerate(rows):
        if len(patch := patches.get(row_index, "")) > MAX_PATCH_LENGTH and not is_full:
            row.view["omitted"] = "large"
        elif (page_length := page_length + len(patch)) > MAX_PAGE_LENGTH and files:
            break
        elif patch:
            row.view["patch"] = replace_invalid_utf8(patch)
        files.append(row.view)
    return files


def _compute_patches(git: Git, rows: Sequence[_DiffRow]) -> dict[int, str]:
    """Return the patches by row index. Git gets the indexes as names, since no path is safe."""

    def write_tree(side: int) -> str:
        entries = []
        for row_index, row in enumerate(rows):
            mode = row.modes[side]
            if mode != _ABSENT_MODE and "omitted" not in row.view:
                prefix = _SUBMODULE_ENTRY_PREFIX if mode == GITLINK_MODE else _FILE_ENTRY_PREFIX
                entries.append(f"{prefix} {row.blobs[side]}\t{row_index}\n")
        return git("mktree", "--missing", input="".join(entries))

    text = git("diff-tree", "-p", write_tree(0), write_tree(1)) + "\n"
    parts = re.split(r"^diff --git a/(\d+) .*", text, flags=re.MULTILINE)
    patches: dict[int, str] = {}
    for row_index, part in zip(map(int, parts[1::2]), parts[2::2], strict=True):
        _, hunk_marker, hunks = part.partition("\n@@")
        patches[row_index] = patches.get(row_index, "") + hunk_marker[1:] + hunks
    return patches
