"""A repository's part of a checkpoint: its refs, its index, and the objects that they need."""

import filecmp
import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from hive_subagent.claude import placeholders
from hive_subagent.fs import files, text_files
from hive_subagent.git import objects
from hive_subagent.git.command import Git, GitError
from hive_subagent.git.repository import BRANCH_PREFIX, Repository, discover_repository
from hive_subagent.workspace.in_place import lfs_objects
from hive_subagent.workspace.in_place.history_copy import update_history_copy

_REF_FORMAT = "%(objectname) %(refname) %(symref) %(HEAD)"
# The index, and the state of any merge or rebase in progress.
_OPERATION_STATE_FILES = (
    "index",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
)
STASH_REF = "refs/stash"
_REFLOG_MESSAGE = "hive-subagent restore"


@dataclass(frozen=True)
class SavedRepository:
    root: str
    git_dir: str
    common_dir: str
    head: str  # a ref's name, or a commit
    refs: dict[str, str]
    stashes: list[str]  # oldest first, each as its commit and its message
    # Both map a file's path to the id of its copy in the store.
    state_files: dict[str, str]  # always restored
    fallback_files: dict[str, str]  # restored only if missing

    @property
    def git(self) -> Git:
        return Git(Path(self.root)).with_env(GIT_DIR=self.git_dir)

    @property
    def tips(self) -> set[str]:
        """The object ids of HEAD, every ref and every stash entry."""
        stash_commits = (entry.partition(" ")[0] for entry in self.stashes)
        return {self.head_commit, *self.refs.values(), *stash_commits} - {""}

    @property
    def head_commit(self) -> str:
        return self.refs.get(self.head, "") if self.head.startswith("refs/") else self.head

    @property
    def config_file_id(self) -> str:
        return self.fallback_files.get(f"{self.common_dir}/config", "")

    def get_objects_directory(self, store_directory: Path) -> Path:
        digest = hashlib.sha256(os.fsencode(self.common_dir)).hexdigest()
        return store_directory / "history" / digest[:16]

    def get_lfs_directory(self, store_directory: Path) -> Path:
        return self.get_objects_directory(store_directory) / "lfs"

    def get_index_copy(self, store_directory: Path) -> Path:
        """Return the path of the saved index. If none was saved, the path does not exist."""
        return store_directory / "files" / self.state_files.get(f"{self.git_dir}/index", "none")


def read_repository(root: Path) -> SavedRepository | None:
    """Return the HEAD, refs and stashes at `root` without copying. None if git fails."""
    try:
        repository = (
            Repository(root, root / ".git")
            if (root / ".git").is_dir()
            else discover_repository(root)
        )
        git_dir, common_dir = repository.get_git_dir(), repository.common_dir
        git = Git(root).with_env(GIT_DIR=git_dir)
        head, refs = read_refs(git)
        stashes = _list_stashes(git) if STASH_REF in refs else []
    except GitError:
        return None
    return SavedRepository(str(root), str(git_dir), str(common_dir), head, refs, stashes, {}, {})


def save_repository(
    root: Path, store_directory: Path, *, copies_history: bool = True
) -> SavedRepository | None:
    """Copy the repository at `root` to `store_directory`. Return None if git cannot read it."""
    if not (saved := read_repository(root)):
        return None
    git_dir, common_dir = Path(saved.git_dir), Path(saved.common_dir)
    state_files = [git_dir / name for name in _OPERATION_STATE_FILES]
    state_files.append(common_dir / "info/exclude")
    fallback_files = [common_dir / name for name in ("config", "shallow")]
    if git_dir != root / ".git":
        fallback_files += [root / ".git", git_dir / "commondir", git_dir / "gitdir"]
    fallback_files += git_dir.glob("sharedindex.*")
    saved = replace(
        saved,
        state_files=_save_files(state_files, store_directory),
        fallback_files=_save_files(fallback_files, store_directory),
    )
    if copies_history:
        target = saved.get_objects_directory(store_directory)
        update_history_copy(saved.git, common_dir / "objects", target)
        remote_tips = [tip for name, tip in saved.refs.items() if name.startswith("refs/remotes/")]
        lfs_objects.save_unpushed_objects(
            saved.git, common_dir, saved.tips, remote_tips, saved.get_lfs_directory(store_directory)
        )
    return saved


def list_moved_refs(saved: SavedRepository, current: SavedRepository | None) -> list[str]:
    """Return HEAD and the refs of `saved` that differ in `current`.

    Remote-tracking refs and subagents' branches are left out, since they move independently.
    """
    refs = current.refs if current else {}
    names = [
        name
        for name, tip in saved.refs.items()
        if refs.get(name) != tip and not name.startswith(("refs/remotes/", BRANCH_PREFIX))
    ]
    if current and current.stashes != saved.stashes and STASH_REF not in names:
        names.append(STASH_REF)
    return names if current and current.head == saved.head else ["HEAD", *names]


def list_differing_refs(saved: SavedRepository, current: SavedRepository | None) -> list[str]:
    """Return the names of the refs that restoring `saved` over `current` would move."""
    if not current:
        return ["HEAD", *saved.refs]
    names = [
        name
        for name, commit in saved.refs.items()
        if current.refs.get(name) != commit
        and not (name in current.refs and name.startswith(BRANCH_PREFIX))
    ]
    if current.stashes != saved.stashes and STASH_REF not in names:
        names.append(STASH_REF)
    return ["HEAD", *names] if current.head != saved.head else names


def is_equivalent(
    saved: SavedRepository, current: SavedRepository | None, store_directory: Path
) -> bool:
    """Whether restoring `saved` over `current` would change only the index's stat cache."""
    if not current:
        return False
    if replace(saved, state_files={}, fallback_files={}) != replace(
        current, state_files={}, fallback_files={}
    ):
        return False
    index_path = f"{saved.git_dir}/index"
    differing_paths = {path for path, _ in saved.state_files.items() ^ current.state_files.items()}
    if differing_paths != {index_path}:
        return not differing_paths
    git, index_copy = saved.git, saved.get_index_copy(store_directory)
    entries = git.with_env(GIT_INDEX_FILE=index_copy).try_run("ls-files", "--stage")
    return entries == git.try_run("ls-files", "--stage")


def read_refs(git: Git) -> tuple[str, dict[str, str]]:
    """Return HEAD, and every ref that is not symbolic."""
    rows = [line.split(" ") for line in git("for-each-ref", f"--format={_REF_FORMAT}").split("\n")]
    refs = {row[1]: row[0] for row in rows if row[0] and not row[2]}
    head = next((row[1] for row in rows if row[-1] == "*"), None)
    return head or git.try_run("symbolic-ref", "--quiet", "HEAD") or git("rev-parse", "HEAD"), refs


def restore_repository(saved: SavedRepository, store_directory: Path) -> list[str]:
    """Restore `saved`, and return the names of the refs that were moved.

    A ref that was created since then stays. So does a subagent's branch, or a branch of another
    checkout, that has only moved, since its new commits are not the work of the undone run.
    """
    root, git_dir, common_dir = Path(saved.root), Path(saved.git_dir), Path(saved.common_dir)
    if not all(
        files.has_symlink_free_parent(directory / "HEAD") for directory in (git_dir, common_dir)
    ):
        raise GitError(f"a symlink has replaced {git_dir}. Delete it, then restore again.")
    for name in ("objects", "refs", "logs"):  # git would write through a link
        for path in (common_dir / name, *map(Path, files.walk_directory(common_dir / name))):
            if path.is_symlink() and path != common_dir / "objects":
                path.unlink()
        (common_dir / name).mkdir(parents=True, exist_ok=True)
    missing_files = {
        path: copy_id for path, copy_id in saved.fallback_files.items() if not Path(path).exists()
    }
    _restore_files(missing_files, store_directory)
    # Git does not create this directory itself.
    if "reftable" in text_files.read_regular_file(common_dir / "config"):
        (git_dir / "reftable").mkdir(exist_ok=True)
    if not text_files.read_regular_file(git_dir / "HEAD"):
        text_files.write_atomically(git_dir / "HEAD", "ref: refs/heads/.invalid\n")
    git = saved.git
    _restore_objects(saved, store_directory)
    lfs_objects.restore_objects(common_dir, saved.get_lfs_directory(store_directory))

    head, current_refs = read_refs(git) if git.resolve_commit("HEAD") else ("", git.list_refs())
    other_checkout_refs = Repository(root, common_dir).snapshot_refs().checked_out - {
        head,
        saved.head,
    }
    moved_refs = {
        name: commit
        for name, commit in saved.refs.items()
        if current_refs.get(name) != commit
        and not (
            name in current_refs and (name.startswith(BRANCH_PREFIX) or name in other_checkout_refs)
        )
    }
    updates = "".join(f"update {name} {commit}\n" for name, commit in moved_refs.items())
    git("update-ref", "--no-deref", "-m", _REFLOG_MESSAGE, "--stdin", input=updates)
    if head != saved.head and saved.head.startswith("refs/"):
        git("symbolic-ref", "-m", _REFLOG_MESSAGE, "HEAD", saved.head)
    elif head != saved.head:
        git("update-ref", "--no-deref", "-m", _REFLOG_MESSAGE, "HEAD", saved.head)
    if _list_stashes(git) != saved.stashes:
        moved_refs.setdefault(STASH_REF, "")
        _write_stashes(git, saved.stashes)
    for name in _OPERATION_STATE_FILES:
        # A saved file is replaced atomically, so a failed write does not leave it missing.
        if str(path := git_dir / name) not in saved.state_files or path.is_dir():
            files.delete_path(path)
    _restore_files(saved.state_files, store_directory)
    return [*(["HEAD"] if head != saved.head else []), *moved_refs]


def repair_stashes(
    planned: SavedRepository, previous_stashes: list[str], store_directory: Path
) -> None:
    """Finish an interrupted rewrite of the stash list from `previous_stashes` to `planned`.

    Entries that the user has pushed since then stay.
    """
    if planned.stashes == previous_stashes:
        return
    stashes = _list_stashes(planned.git)
    if any(entry in previous_stashes and entry not in stashes for entry in planned.stashes):
        old_entries = {*previous_stashes, *planned.stashes}
        new_entries = [entry for entry in stashes if entry not in old_entries]
        _restore_objects(planned, store_directory)
        _write_stashes(planned.git, [*planned.stashes, *new_entries])


def _list_stashes(git: Git) -> list[str]:
    output = git.try_run("log", "-g", "--no-show-signature", "--format=%H %gs", STASH_REF, "--")
    return output.split("\n")[::-1] if output else []


def _write_stashes(git: Git, stashes: list[str]) -> None:
    """Replace the stash list. Git cannot do that atomically; see `repair_stashes`."""
    git("update-ref", "-d", STASH_REF)
    for commit, _, message in (entry.partition(" ") for entry in stashes):
        git("update-ref", "--create-reflog", "-m", message or "stash", STASH_REF, commit)


def _restore_objects(saved: SavedRepository, store_directory: Path) -> None:
    """Copy objects back only if one is missing or corrupt.

    The store also has packs that `git gc` has replaced, which would otherwise come back.
    """
    git = saved.git.with_env(GIT_INDEX_FILE=saved.get_index_copy(store_directory))
    flags = ("--verify-objects", "--indexed-objects", "--reflog", "--quiet", "--stdin")
    tips = "".join(f"{tip}\n" for tip in saved.tips)
    if git.try_run("rev-list", *flags, input=tips) is not None:
        return
    source = saved.get_objects_directory(store_directory)
    target = Path(saved.common_dir, "objects")
    for entry in files.walk_directory(source):
        path = target / Path(entry).relative_to(source)
        if entry.is_file() and path.exists() and not filecmp.cmp(entry, path, shallow=False):
            path.unlink()
    objects.mirror_objects(source, target, objects.copy_file)


def _save_files(paths: list[Path], store_directory: Path) -> dict[str, str]:
    """Copy each regular file at or under `paths`. Return the id of each copy, by path."""
    copy_ids = {}
    for path in paths:
        for file in (path, *map(Path, files.walk_directory(path))) if not path.is_symlink() else ():
            if file.is_file() and not file.is_symlink():
                # The lines that a sibling's sandbox has in info/exclude must not be restored.
                text = text_files.replace_managed_block(
                    text_files.read_regular_file(file), placeholders.EXCLUDE_LABEL, []
                )
                copy_id = copy_ids[str(file)] = hashlib.sha256(os.fsencode(text)).hexdigest()
                if not (copy_path := store_directory / "files" / copy_id).exists():
                    text_files.write_atomically(copy_path, text)
    return copy_ids


def _restore_files(copy_ids: dict[str, str], store_directory: Path) -> None:
    for path, copy_id in copy_ids.items():
        text = text_files.read_regular_file(store_directory / "files" / copy_id)
        text_files.write_atomically(Path(path), text)
