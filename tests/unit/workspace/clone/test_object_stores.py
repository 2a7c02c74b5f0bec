"""Clones share the links to the source's objects, and see none that the user had deleted."""

import errno
import os
import shutil
import zlib

import pytest

from hive_subagent.workspace.clone.model import OBJECT_STORE_NAME, get_private_directory


def get_link(agent):
    return get_private_directory(agent.directory) / OBJECT_STORE_NAME


def get_store(agent):
    return get_link(agent).resolve()


def list_stores(project):
    return list((project.root / "worktrees").glob(".*.*.store"))


def test_store_is_shared_until_its_last_clone_is_removed(project):
    first = project.start_subagent("a")
    project.commit_changes("touch later")
    second = project.start_subagent("store")
    assert list_stores(project) == [get_store(first)] == [get_store(second)]
    first.remove_workspace()
    assert second.run_shell("git fsck --no-dangling; ls") == "a\nb\nlater"
    second.remove_workspace()
    assert list((project.root / "worktrees").iterdir()) == []


@pytest.mark.parametrize("script", ["git prune", "git gc -q --prune=now"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_object_that_the_user_pruned_is_only_in_earlier_clones(project, script, is_packed):
    project.run_shell("git gc -q" if is_packed else ":")
    blob = project.run_shell("echo secret | git hash-object -w --stdin")
    earlier = project.start_subagent("a")
    project.run_shell(script)
    later, latest = project.start_subagent("b"), project.start_subagent("c")
    command = f"git fsck --no-dangling; git cat-file blob {blob} || echo missing"
    assert earlier.begin_run().run_shell(command) == "secret"
    assert later.run_shell(command) == "missing"
    assert get_store(earlier) != get_store(later) == get_store(latest)
    earlier.remove_workspace()
    assert list_stores(project) == [get_store(later)]


def test_deleted_store_is_linked_again(project):
    agent = project.start_subagent()
    shutil.rmtree(get_store(agent))
    assert agent.begin_run().deliver_work("touch new").changes.paths == ("new",)


def test_private_store_of_earlier_release_is_updated_and_never_shared(project):
    agent = project.start_subagent("a")
    store, link = get_store(agent), get_link(agent)
    link.unlink()
    store.rename(link)
    project.commit_changes("touch later")
    assert agent.begin_run().run_shell("git show --format= --name-only main") == "later"
    assert get_store(agent) == link != get_store(project.start_subagent("b"))


@pytest.mark.parametrize("directory_name", ["a", ".cache.of.a"])
def test_object_is_never_taken_from_directory_that_commands_write(
    project, monkeypatch, directory_name
):
    link_file = os.link

    def link_within_worktrees(source, target, **options):
        if not str(source).startswith(str(project.root / "worktrees")):
            raise OSError(errno.EXDEV, "the source is on another file system")
        link_file(source, target, **options)

    monkeypatch.setattr(os, "link", link_within_worktrees)
    worktrees_directory = project.start_subagent("a").directory.parent
    project.commit_changes("echo genuine > later")
    blob_id = project.run_shell("git rev-parse HEAD:later")
    forged_path = worktrees_directory / directory_name / "objects" / blob_id[:2] / blob_id[2:]
    forged_path.parent.mkdir(parents=True)
    forged_path.write_bytes(zlib.compress(b"blob 7\0forged\n"))
    assert project.start_subagent("b").run_shell("cat later") == "genuine"
