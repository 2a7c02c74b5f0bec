"""The work that removing a worktree and its branch would destroy, judged by the current refs."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from hive_subagent.core.errors import ForceRequiredError, HiveError
from hive_subagent.core.text import format_count, format_truncated_list, replace_invalid_utf8
from hive_subagent.fs import disk, files, text_files
from hive_subagent.git import history
from hive_subagent.git.command import Git
from hive_subagent.git.repository import BRANCH_PREFIX, RefSnapshot
from hive_subagent.workspace.clone import refs, staged_tree
from hive_subagent.workspace.clone.branch import Branch
from hive_subagent.workspace.clone.model import Clone
from hive_subagent.workspace.clone.sanitize import sanitize_git_dir


@dataclass(frozen=True)
class Loss:
    """One kind of work that has no other copy."""

    description: str
    hint: str  # how to keep it, as an imperative clause
    fingerprint: str = ""  # changes with the work, even where `description` does not


def create_force_required_error(losses: Sequence[Loss]) -> ForceRequiredError:
    """Return the error that names all `losses`. Its `at_stake_id` identifies exactly these."""
    at_stake = replace_invalid_utf8("; ".join(loss.description for loss in losses))
    hints = ", ".join(dict.fromkeys(loss.hint for loss in losses))
    error = ForceRequiredError(
        f"{at_stake}. {hints[0].upper()}{hints[1:]}, or pass force to discard the work."
    )
    error.extra_fields |= {"at_stake": at_stake, "at_stake_id": _hash_values(losses)}
    return error


def list_branch_losses(
    branch: Branch,
    source_refs: RefSnapshot,
    kept_commits: Sequence[str],
    inherited_tips: Sequence[str] = (),
    description_suffix: str = "",
) -> list[Loss]:
    """Return what deleting `branch` would lose.

    `kept_commits` are known to survive elsewhere. `inherited_tips` were the user's tips when the
    clone was created. `description_suffix` is appended to the description.
    """
    git, tip = branch.repository.git, source_refs.tips[branch.ref]
    sibling_tips = {
        name.removeprefix("refs/heads/"): commit
        for name, commit in source_refs.tips.items()
        if name.startswith(BRANCH_PREFIX) and name != branch.ref
    }
    durable_tips = [
        *source_refs.get_user_tips(),
        *branch.repository.list_checkout_heads(),
        *kept_commits,
    ]
    if not git.list_commits([tip], [*durable_tips, *sibling_tips.values()], "--max-count=1"):
        return []
    durable_tips += _list_rewritten_bases(git, tip, inherited_tips, durable_tips)
    exclusive_count = history.count_unmerged_commits(
        git, tip, [*durable_tips, *sibling_tips.values()]
    )
    if not exclusive_count:
        return []
    # A sibling needs no force while this branch has its commits, so those are at stake too.
    commits = set(git.list_commits([tip], durable_tips))
    exclusive_commits = git.list_commits([tip], [*durable_tips, *sibling_tips.values()])
    shared_commits = commits.difference(exclusive_commits)
    commit_count_text = format_count(exclusive_count + len(shared_commits), "unmerged commit")
    description = f"{branch.name} has {commit_count_text}{description_suffix}"
    if shared_commits:
        siblings = [
            name
            for name, commit in sibling_tips.items()
            if not shared_commits.isdisjoint(git.list_commits([commit], durable_tips))
        ]
        description += f" ({len(shared_commits)} also on {format_truncated_list(siblings)})"
    return [Loss(description, "merge it", _hash_values(exclusive_commits))]


def list_worktree_losses(clone: Clone, kept_commits: Sequence[str]) -> list[Loss]:
    """Return what deleting the directory of `clone` would lose, apart from its submodules."""
    try:
        if not clone.metadata.is_created:
            raise HiveError(f"its metadata in {clone.private_directory} is missing")
        return list(_inspect_worktree(clone, kept_commits))
    except (HiveError, OSError) as error:
        fingerprint = _fingerprint_files(clone.path, ["."])
        return [create_unchecked_loss(clone, str(clone.path), error, fingerprint)]


def create_unchecked_loss(
    clone: Clone, subject: str, error: HiveError | OSError, fingerprint: str
) -> Loss:
    """Return the loss for a `subject` whose check raised `error`, so that it may hold anything."""
    reason = error.message if isinstance(error, HiveError) else error.strerror
    hint = "save what you need"
    if disk.is_full(clone.path):
        reason, hint = "the disk is full", "free some space"
    return Loss(f"{subject} cannot be checked for work ({reason})", hint, fingerprint)


def _list_rewritten_bases(
    git: Git, tip: str, inherited_tips: Sequence[str], durable_tips: Sequence[str]
) -> list[str]:
    """Return the inherited ancestors of `tip` that the user has amended, rebased or squashed.

    One that the user has dropped, as with `git reset`, is not returned: `tip` is its last copy.
    """
    commits = git.list_commits([tip], [*inherited_tips, *durable_tips], "--boundary")
    bases = [commit[1:] for commit in commits if commit.startswith("-")] if commits else [tip]
    bases = [base for base in bases if git.list_commits([base], durable_tips, "--max-count=1")]
    if not bases:
        return []
    retained_tips = [*durable_tips, *_list_amended_commits(git, durable_tips)]
    return [base for base in bases if not history.count_unmerged_commits(git, base, retained_tips)]


def _list_amended_commits(git: Git, durable_tips: Sequence[str]) -> list[str]:
    """Return each commit that `git commit --amend` replaced with one that is still kept."""
    reflog = git.try_run("log", "-g", "--no-show-signature", "--format=%H,%P,%gs", "HEAD") or ""
    entries = [line.split(",", 2) for line in reflog.split("\n") if line]
    replacements = [
        (new_commit, old_commit)
        for (new_commit, parents, action), (old_commit, old_parents, _) in pairwise(entries)
        # The entry in between may have expired, so the parents are compared too.
        if action.startswith("commit (amend)") and parents == old_parents
    ]
    unreachable = set(git.list_commits((commit for commit, _ in replacements), durable_tips))
    amended_commits: list[str] = []
    for new_commit, old_commit in replacements:  # newest first, so a chain resolves in one pass
        if new_commit not in unreachable or new_commit in amended_commits:
            amended_commits.append(old_commit)
    return amended_commits


def _inspect_worktree(clone: Clone, kept_commits: Sequence[str]) -> Iterator[Loss]:
    sanitize_git_dir(clone)
    root, staged = clone.path, staged_tree.stage_working_tree(clone, {})
    head, head_tree = clone.git("rev-parse", "HEAD", "HEAD^{tree}").split()
    tips = _list_work_tips(clone, head)
    trees = {staged.tree, clone.git.try_run("write-tree") or ""} - {"", head_tree}
    retained_tips: list[str] = []
    if trees or not tips.keys() <= set(kept_commits):
        retained_tips = [*_list_retained_tips(clone), *kept_commits]
    if commits := {
        label: commit
        for commit, label in tips.items()
        if commit not in kept_commits
        and history.count_unmerged_commits(clone.git, commit, retained_tips)
    }:
        yield Loss(
            f"{root} has unmerged work in {format_truncated_list(list(commits))}",
            f"continue it to have that put on {clone.branch}",
            _hash_values(commits.items()),
        )
    edits = _find_uncommitted_edits(clone.git, trees, head, retained_tips)
    unstaged_paths = {
        *staged.unmerged_paths,
        *staged.nested_repositories,
        *staged.filtered_paths,
        *staged.unmanaged_submodules,
    }
    if paths := sorted(unstaged_paths | {edit.path for edit in edits}):
        yield Loss(
            f"{root} has uncommitted files: {format_truncated_list(paths)}",
            "continue it to have the files committed",
            _hash_values([*sorted(edits), _fingerprint_files(root, unstaged_paths)]),
        )
    if staged.ignored_paths:
        yield Loss(
            f"{root} has files that git ignores: {format_truncated_list(staged.ignored_paths)}",
            "copy the ignored files to your checkout",
            _fingerprint_files(root, staged.ignored_paths),
        )


def _list_retained_tips(clone: Clone) -> list[str]:
    """Return the commits that outlast the directory of `clone`.

    The source branch is either checked separately or not deleted. The inherited tips count too,
    since no other removal relies on the clone's copy of them.
    """
    source_tips = refs.fetch_source_objects(clone).tips.values()
    checkout_heads = clone.source.list_checkout_heads() if clone.source.exists else []
    return [*source_tips, *clone.metadata.inherited_tips, *checkout_heads]


def _find_uncommitted_edits(
    git: Git, trees: Iterable[str], head: str, retained_tips: Sequence[str]
) -> set[history.TreeEdit]:
    """Return the edits from `head` to each of `trees` that `retained_tips` lack."""
    uncommitted_edits = set[history.TreeEdit]()
    for tree in trees:
        if edits := history.diff_trees(git, head, tree):
            commit = staged_tree.commit_tree(git, tree, [head], "Uncommitted files")
            if history.count_unmerged_commits(git, commit, [head, *retained_tips]):
                uncommitted_edits |= edits
    return uncommitted_edits


def _list_work_tips(clone: Clone, head: str) -> dict[str, str]:
    """Return each commit in `clone` that may hold work, with its first label."""
    clone_refs = clone.git.list_refs()
    tips = {"HEAD": head, **dict(refs.list_unreferenced_work(clone, clone_refs))}
    if clone.ref in clone_refs:
        tips = {f"its own {clone.branch}": clone_refs[clone.ref], **tips}
    for name in ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"):
        if words := text_files.read_regular_file(clone.git_dir / name).split():
            tips["the autostash"] = words[0]
    labels: dict[str, str] = {}
    for label, commit in tips.items():
        labels.setdefault(commit, label)
    return labels


def _fingerprint_files(root: Path, names: Iterable[str]) -> str:
    """Hash the path, size and mtime of each file at or under `names`, except in `root`/.git."""
    versions, git_directory = [], str(root / ".git")
    for path in (root / name for name in names):
        is_directory = path.is_dir(follow_symlinks=False)
        entries = files.walk_directory(path, lambda entry: entry.path != git_directory)
        for file in map(Path, entries) if is_directory else [path]:
            with suppress(OSError):
                if not file.is_dir(follow_symlinks=False):
                    stat_result = file.lstat()
                    versions.append((str(file), stat_result.st_size, stat_result.st_mtime_ns))
    return _hash_values(sorted(versions))


def _hash_values(values: Iterable[object]) -> str:
    return hashlib.blake2s(ascii(list(values)).encode(), digest_size=12).hexdigest()
