"""Finds the changes to the check between two trees, and the edits that revert them."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from hive_subagent.ecosystems import file_classification
from hive_subagent.git.history import TreeEdit
from hive_subagent.verification import manifests
from hive_subagent.verification.command_files import CommandFiles
from hive_subagent.verification.trees import Tree


@dataclass(frozen=True)
class CheckChanges:
    paths: tuple[str, ...] = ()  # the changed tests and other files of the check
    script_paths: tuple[str, ...] = ()  # those that need consent whatever the baseline run says
    # They turn the new tree into the new code with the old check. Empty if no run is needed.
    revert_edits: tuple[TreeEdit, ...] = ()
    added_test_paths: frozenset[str] = frozenset()

    def get_consent_paths(self, *, has_baseline_passed: bool) -> tuple[str, ...]:
        """Return the paths that need consent. Added tests count only if nothing else changed."""
        if has_baseline_passed:
            return self.script_paths
        return tuple(path for path in self.paths if path not in self.added_test_paths) or self.paths


def find_check_changes(old: Tree, new: Tree, command: str, directory: str) -> CheckChanges:
    """Return the changes from `old` to `new` to the check `command`, which runs in `directory`."""
    if not (changed_paths := old.list_changed_paths(new)):
        return CheckChanges()
    used = CommandFiles(old, new)
    used.add_command(command, directory)
    edited_recipe_paths = _follow_recipes(used, directory)
    script_paths = {*edited_recipe_paths, *used.script_paths}
    edits = {}
    added_test_paths = set()
    for path in changed_paths:
        is_named = path in used.named_paths or path in used.script_paths
        if file_classification.is_generated(path) and not (is_named and path in old.entries):
            continue
        if file_classification.is_configuration(path):
            if edit := _build_configuration_edit(old, new, path):
                edits[path] = edit
        elif path not in old.entries and _is_test(path, is_named=is_named):
            added_test_paths.add(path)
        elif is_named or path in used.matched_paths or _is_in_test_directory(path, used):
            edits[path] = old.build_revert_edit(path)
    paths = tuple(sorted({*edits, *added_test_paths}))
    script_paths &= edits.keys()
    needs_run = bool(edits.keys() - script_paths)
    # With no tests at all, or without the one that it names, the old check has nothing to run.
    if added_test_paths and any(map(file_classification.is_test_file, old.entries)):
        for path in added_test_paths - used.named_paths:
            if not _is_in_new_named_directory(path, used):
                edits[path], needs_run = old.build_revert_edit(path), True
    return CheckChanges(
        paths,
        tuple(sorted(script_paths)),
        tuple(edits.values()) if needs_run else (),
        frozenset(added_test_paths),
    )


def _follow_recipes(used: CommandFiles, directory: str) -> list[str]:
    """Add the scripts that recipes run to `used`. Return the files whose recipes lost a line."""
    edited_paths = []
    old, new = used.old_tree, used.new_tree
    directories = dict.fromkeys(PurePosixPath(name) for name in (directory, *sorted(used.words)))
    for name in ("Makefile", "GNUmakefile", "makefile", "package.json"):
        for path in dict.fromkeys(
            str(PurePosixPath(parent, child, name))
            for parent in (".", directory)
            for child in directories
            if child.parts or parent == directory
        ):
            if path not in old.entries or not manifests.has_recipes(path, used.words):
                continue
            old_lines = manifests.list_recipe_lines(path, old.read_text(path), used.words)
            if old.entries[path] != new.entries.get(path):
                new_lines = manifests.list_recipe_lines(path, new.read_text(path), used.words)
                if not set(old_lines) <= set(new_lines):
                    edited_paths.append(path)
            used.add_script_text("\n".join(old_lines), str(PurePosixPath(path).parent))
    return edited_paths


def _build_configuration_edit(old: Tree, new: Tree, path: str) -> TreeEdit | None:
    """Return the edit that reverts `path` apart from its dependencies, or None if that is all."""
    edit = old.build_revert_edit(path)
    if not (file_classification.is_dependency_manifest(path) and path in old.entries):
        return edit
    old_text, new_text = old.read_text(path), new.read_text(path)
    text = manifests.apply_new_dependencies(path, old_text, new_text)
    if text == old_text:
        return edit
    if text == new_text:
        return None
    return edit._replace(blob=old.git("hash-object", "-w", "--stdin", input=text + "\n"))


def _is_test(path: str, *, is_named: bool) -> bool:
    if is_named:
        return file_classification.is_test_case(path)
    return file_classification.is_test_file(path)


def _is_in_test_directory(path: str, used: CommandFiles) -> bool:
    """Return whether `path` is a test, or was in a directory like `checks` that is named."""
    return file_classification.is_test_file(path) or (
        path in used.old_tree.entries
        and any(map(file_classification.has_verification_name, _list_named_parents(path, used)))
    )


def _is_in_new_named_directory(path: str, used: CommandFiles) -> bool:
    return any(
        not any(old_path.startswith(f"{parent}/") for old_path in used.old_tree.entries)
        for parent in _list_named_parents(path, used)
    )


def _list_named_parents(path: str, used: CommandFiles) -> list[str]:
    return [
        parent
        for parent in map(str, PurePosixPath(path).parents[:-1])
        if not used.words.isdisjoint((parent, f"{parent}/", f"./{parent}", f"./{parent}/"))
    ]
