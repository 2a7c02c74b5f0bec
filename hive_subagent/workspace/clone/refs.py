"""A clone's refs: the copies of the source's refs, and the refs that hold the subagent's work."""

import re
from collections.abc import Iterator

from hive_subagent.fs import text_files
from hive_subagent.git.repository import RefSnapshot
from hive_subagent.workspace.clone import object_stores
from hive_subagent.workspace.clone.model import Clone

BACKUP_REF_PREFIX = "refs/kept/"
_UPDATE_REFS = ("update-ref", "--no-deref", "--stdin")
_REFLOG_COMMIT_PATTERN = re.compile(r"^[0-9a-f]+ ([0-9a-f]+) ", re.MULTILINE)
_DETACHED_CHECKOUT_PATTERN = re.compile(r"\tcheckout: moving from ([0-9a-f]{40,64}) to ")


def fetch_source_objects(clone: Clone) -> RefSnapshot:
    """Return the source's current refs, after linking their objects into `clone.object_store`."""
    if not clone.source.exists:
        return RefSnapshot({})
    # The snapshot comes first, so that no ref is newer than the linked objects.
    source_refs = clone.source.snapshot_refs()
    object_stores.update_store(clone)
    return source_refs


def read_head_ref(clone: Clone) -> str | None:
    """Return the ref that HEAD points to, or None if HEAD is detached."""
    head = text_files.read_regular_file(clone.git_dir / "HEAD").strip()
    return head.removeprefix("ref: ") if head.startswith("ref: ") else None


def copy_source_refs(clone: Clone, source_refs: RefSnapshot) -> None:
    """Copy `source_refs` into `clone`, without changing its branch or the refs only it has."""
    git, metadata, clone_refs = clone.git, clone.metadata, clone.git.list_refs()
    expected_refs = {name: tip for name, tip in source_refs.tips.items() if name != clone.ref}
    deleted_refs = [
        name
        for name, tip in metadata.copied_refs.items()
        if name not in expected_refs and clone_refs.get(name) == tip
    ]
    moved_refs = {name: tip for name, tip in expected_refs.items() if clone_refs.get(name) != tip}
    for name in moved_refs:
        if name in clone_refs and clone_refs[name] != metadata.copied_refs.get(name):
            create_backup_ref(clone, clone_refs[name])
    head = read_head_ref(clone)
    if head in clone_refs and (head in deleted_refs or head in moved_refs):
        git("update-ref", "--no-deref", "HEAD", clone_refs[head])  # changes no file
    if deleted_refs:
        deletions = "".join(f"delete {name}\n" for name in deleted_refs)
        git(*_UPDATE_REFS, input=deletions)
    updates = [f"update {name} {tip}\n" for name, tip in moved_refs.items()]
    if updates and git.try_run(*_UPDATE_REFS, input="".join(updates)) is None:
        # Some name conflicts with a ref of the clone, as fix/a does with fix.
        for update in updates:
            git.try_run(*_UPDATE_REFS, input=update)
    metadata.copied_refs = expected_refs
    clone.save_metadata()


def create_backup_ref(clone: Clone, commit: str) -> str:
    """Create a ref that keeps `commit` reachable, and return its name."""
    name = f"{BACKUP_REF_PREFIX}{commit[:12]}"
    clone.git("update-ref", name, commit)
    return name


def list_unreferenced_work(clone: Clone, clone_refs: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield (label, commit) for each commit outside the clone's branch that may hold work."""
    for name, tip in clone_refs.items():
        if name not in (clone.ref, "refs/stash") and clone.metadata.copied_refs.get(name) != tip:
            yield name.replace("refs/heads/", "branch ").replace("refs/tags/", "tag "), tip
    stash_reflog = text_files.read_regular_file(clone.git_dir / "logs/refs/stash")
    stash_commits = _REFLOG_COMMIT_PATTERN.findall(stash_reflog)
    for stash_index, commit in enumerate(reversed(stash_commits)):
        yield f"stash@{{{stash_index}}}", commit
    if "refs/stash" in clone_refs and not stash_commits:
        yield "the stash", clone_refs["refs/stash"]
    head_reflog = text_files.read_regular_file(clone.git_dir / "logs/HEAD")
    for commit in dict.fromkeys(_DETACHED_CHECKOUT_PATTERN.findall(head_reflog)):
        yield f"commit {commit[:12]}, on no branch", commit
