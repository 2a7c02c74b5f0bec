"""The paginated, per-file diff of a subagent's changes."""

from dataclasses import replace

import pytest

from hive_subagent.core.outcomes import TurnCap
from hive_subagent.core.run import Ended
from hive_subagent.core.updates import update_run
from hive_subagent.workspace import diff
from tests.unit.project import snapshot_directory

ALL_CHANGE_KINDS = r"""
echo two > a; rm b; git mv long moved; chmod +x tool; ln -s /etc/passwd link; printf 'x\0y' > data
head -c 5000000 /dev/zero | tr '\0' x > huge; seq 100000 > wide; echo '* -diff' > .gitattributes
printf 'diff --git a/0 b/0\n\377\n' > $'odd\nname\377'
"""


def index_by_path(page):
    return {file.pop("path"): file for file in page["files"]}


@pytest.mark.parametrize("live", [True, False])
@pytest.mark.parametrize("worktree", [True, False])
def test_each_change_kind_has_patch_or_omitted_reason(project, worktree, live):
    project.commit_changes("seq 50 > long; echo hi > tool")
    agent = project.start_subagent() if worktree else project.start_in_place()
    if live:
        (agent if worktree else project).run_shell(ALL_CHANGE_KINDS)
    else:
        (agent.deliver_work if worktree else agent.end_run)(ALL_CHANGE_KINDS)
    files = index_by_path(agent.get_diff(live=live))
    assert files["a"]["patch"] == "@@ -1 +1 @@\n-one\n+two\n"
    assert (files["b"]["status"], files["b"]["deletions"]) == ("deleted", 1)
    assert (files["moved"]["old_path"], files["tool"]["mode"]) == ("long", "100755")
    assert "+/etc/passwd\n" in files["link"]["patch"]
    assert files["odd\nname\ufffd"]["patch"].endswith("+diff --git a/0 b/0\n+\ufffd\n")
    omitted = {path: file["omitted"] for path, file in files.items() if "omitted" in file}
    assert omitted == {"data": "binary", "huge": "large", "wide": "large"}
    assert not any("patch" in files[path] for path in omitted)
    (huge_file,) = agent.get_diff(live=live, path="huge", full=True)["files"]
    assert (huge_file["insertions"], huge_file["patch"].count("x")) == (1, 5_000_000)


def test_pages_are_bounded_and_list_each_file_once_with_checks_first(project):
    agent = project.start_subagent()
    agent.deliver_work("mkdir d; for n in $(seq 30); do seq $n 20000 > d/$n; done; echo two > z")
    agent.agent = update_run(agent.agent, checks_changed=("z",))
    pages = [agent.get_diff()]
    while "cursor" in pages[-1]:
        pages.append(agent.get_diff(cursor=pages[-1]["cursor"]))
    paths = [file["path"] for page in pages for file in page["files"]]
    assert len(pages) > 1
    assert (paths[0], len(paths), len(set(paths)), pages[0]["total"]) == ("z", 31, 31, 31)
    assert all(
        sum(len(file["patch"]) for file in page["files"]) <= diff.MAX_PAGE_LENGTH for page in pages
    )
    assert list(index_by_path(agent.get_diff(path="d/1"))) == ["d/1"]
    assert agent.get_diff(path="d", limit=2)["cursor"] == 2


def test_live_diff_is_read_only_and_ignores_clone_index_and_config(project):
    project.commit_changes("echo junk > .gitignore")
    agent = project.start_subagent()
    agent.run_setup("echo made > by-setup")
    agent.run_shell(f"""
        echo two > b; git commit -qam b; echo two > a; git update-index --assume-unchanged a
        git config core.fsmonitor 'touch {project.root}/ran'; touch .git/index.lock junk
    """)
    snapshot_before = snapshot_directory(agent.directory, skip=())
    for _ in range(2):  # the second call uses the cached index
        assert list(index_by_path(agent.get_diff(live=True))) == ["a", "b"]
    assert snapshot_directory(agent.directory, skip=()) == snapshot_before
    assert not (project.root / "ran").exists()


def test_diff_excludes_merged_in_changes_and_survives_merge_of_branch(project):
    agent = project.start_subagent()
    agent.deliver_work("echo two > a")
    project.commit_changes("echo user > b; mkdir .vscode; echo {} > .vscode/settings.json")
    agent.begin_run().run_shell("git merge --no-commit main")
    assert list(index_by_path(agent.get_diff(live=True))) == ["a"]
    changes = agent.deliver_work("git commit -qm Merge").changes
    agent.agent = replace(agent.agent, changes=changes)
    project.run_shell("git merge -q hive/a")
    assert list(index_by_path(agent.get_diff())) == ["a"]


def test_diff_excludes_later_user_edits(project):
    agent = project.start_in_place()
    agent.end_run("echo two > a")
    project.run_shell("echo mine > b")
    assert list(index_by_path(agent.get_diff())) == ["a"]


def test_diff_shows_work_rejected_by_hook(project):
    agent = project.start_subagent()
    agent.run_shell("echo two > a")
    assert not agent.get_diff()["files"]
    agent.agent = update_run(agent.agent, phase=Ended(TurnCap("hook"), 0))
    assert list(index_by_path(agent.get_diff())) == ["a"]
