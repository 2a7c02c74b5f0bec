"""A new clone is ready for work, for any layout and configuration of the source repository."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from hive_subagent.core.errors import ConflictError, InvalidInputError
from hive_subagent.git import objects
from hive_subagent.git.command import get_git_version_error
from hive_subagent.workspace.clone import clone_plan
from tests.support import require_program
from tests.unit.project import GIT_IDENTITY_SCRIPT, run_shell, snapshot_directory

PRUNE_UNREACHABLE = "git reflog expire --expire=now --all; git gc -q --prune=now"
GIT_WITH_FILE_PROTOCOL = "git -c protocol.file.allow=always"


def test_source_refs_are_copied_at_each_run_start(project):
    project.run_shell(
        "git branch gone; git branch $'no\\xc2\\xa0break'"
        "; git tag -am One v1; git update-ref refs/remotes/origin/main HEAD"
    )
    agent = project.start_subagent()
    assert agent.run_shell("git branch --show-current; git describe") == "hive/a\nv1"
    agent.run_shell("git branch fix; git checkout -q main")
    project.commit_changes("touch later; git branch -qD gone; git branch fix/a; git branch new")
    source_tips = project.run_shell("git rev-parse main new origin/main")
    assert agent.begin_run().run_shell("git rev-parse main new origin/main") == source_tips
    assert agent.run_shell("git branch --list gone fix; git status --short").split() == ["fix"]


@pytest.mark.parametrize("can_link", [True, False])
def test_clone_survives_history_rewrite_and_gc_in_source(project, monkeypatch, can_link):
    def raise_cross_device_error(*_):
        raise OSError(18, "Invalid cross-device link")

    if not can_link:
        monkeypatch.setattr(objects.os, "link", raise_cross_device_error)
    project.commit_changes("head -c 2000000 /dev/urandom > big; git gc -q; echo loose > c")
    project.run_shell("git gc -q; echo loose > d; git add d; git commit -qm Loose")
    agent = project.start_subagent()
    project.run_shell(
        f"git branch -qD hive/a; git checkout -q --orphan new; git rm -qrf ."
        f"; git commit -q --allow-empty -m New; git branch -qD main; {PRUNE_UNREACHABLE}"
    )
    agent.run_shell("git fsck --full")
    assert agent.begin_run().deliver_work("touch new").commit_error is None
    project.run_shell("git fsck --full; git show hive/a:big > /dev/null")


def test_concurrent_creation_during_gc_in_source(project):
    with ThreadPoolExecutor(21) as pool:
        futures = [pool.submit(project.start_subagent, f"w{number}") for number in range(20)]
        while not all(future.done() for future in futures):
            project.run_shell("date +%N > a; git commit -qam More; git gc -q", check=False)
    for future in futures:
        assert future.result().run_shell("git fsck --no-dangling; git status --short") == ""


def test_config_is_inherited_without_credentials_or_signing(project):
    project.run_shell(
        "echo '*.mine' > ../ignore; git config core.excludesFile $PWD/../ignore"
        "; echo '*.local' >> .git/info/exclude; git config commit.gpgSign true"
        "; git remote add origin https://me:hush@example.org/r; git config http.extraHeader hush"
        "; git config --unset user.email; printf '[user]\\nemail=work@example.org' > ../work"
        "; git config --global includeIf.gitdir:$PWD/.path $PWD/../work"
    )
    agent = project.start_subagent()
    result = agent.deliver_work("touch x.mine x.local new; git add -A; git commit -qm Work")
    assert result.changes.paths == ("new",)
    assert project.run_shell("git log -1 --format=%ae hive/a") == "work@example.org"
    assert "hush" not in agent.run_shell("git config --list")


def test_commit_succeeds_without_git_identity(project):
    project.run_shell(
        "git config --remove-section user; git config --global user.useConfigOnly true"
    )
    script = "touch one; git add -A; git commit -qm Work; touch two"
    assert project.start_subagent().deliver_work(script).changes.commit_count == 2


def test_dependencies_are_copied_and_retargeted_to_clone(project):
    checkout = project.directory
    project.commit_changes(
        "printf '%s\\n' node_modules .venv vendor '.env*' '*.local.md' dist _version.py"
        " > .gitignore"
        "; mkdir -p packages/lib src/calc; echo user > packages/lib/x; touch src/calc/__init__.py"
        "; echo .env.test > .worktreeinclude"
    )
    project.run_shell(
        "mkdir -p node_modules/.bin packages/lib/node_modules vendor dist ../linked"
        f"; ln -s ../packages/lib node_modules/relative"
        f"; ln -s {checkout}/packages/lib node_modules/absolute"
        "; ln -s ../../linked node_modules/outside; echo outside > ../linked/x"
        f"; echo 'echo {checkout}/node_modules {checkout}-other' > node_modules/.bin/tool"
        "; chmod +x node_modules/.bin/tool; touch packages/lib/node_modules/x vendor/x dist/x"
        "; touch .env .env.test CLAUDE.local.md src/calc/_version.py"
        f"; {sys.executable} -m venv --without-pip .venv"
        f"; echo {checkout}/src > $(echo .venv/lib/*/site-packages)/calc.pth"
    )
    snapshot_before = snapshot_directory(checkout)
    agent = project.start_subagent()
    agent.run_shell(
        "echo own > packages/lib/x; echo own | tee vendor/x packages/lib/node_modules/x"
    )
    linked_contents = agent.run_shell("cat node_modules/{relative,absolute,outside}/x")
    assert linked_contents.split() == ["own", "own", "outside"]
    tool_output = agent.run_shell("node_modules/.bin/tool")
    assert tool_output == f"{agent.directory}/node_modules {checkout}-other"
    module_path = agent.run_shell(
        ". .venv/bin/activate; python -Bc 'import calc._version as v; print(v.__file__)'"
    )
    assert module_path == f"{agent.directory}/src/calc/_version.py"
    listing = agent.run_shell("LC_ALL=C ls -d .env* CLAUDE* dist 2>/dev/null || :")
    assert listing.split() == [".env.test", "CLAUDE.local.md"]
    assert agent.deliver_work("rm .gitignore").changes.paths == (".gitignore", "packages/lib/x")
    assert snapshot_directory(checkout) == snapshot_before


UV_PROJECT = """
[project]
name = "calc"
version = "1"
[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""


@pytest.mark.parametrize(
    ("later_script", "is_built"),
    [
        (":", False),
        ("echo '# Mine' >> pyproject.toml; git commit -qam Mine", True),
        ("echo '# Mine' >> pyproject.toml; {uv} sync", True),
    ],
)
def test_uv_rebuilds_project_only_if_manifest_changed(project, later_script, is_built):
    cache = project.root / "uv-cache"
    uv = f"UV_PYTHON={sys.executable} {find_uv_bin()} --offline --no-config --cache-dir {cache}"
    (project.directory / "pyproject.toml").write_text(UV_PROJECT)
    project.commit_changes(f"mkdir -p src/calc; touch src/calc/__init__.py; {uv} sync")
    project.run_shell(later_script.format(uv=uv))
    agent = project.start_subagent()
    output = agent.run_shell(f"{uv} run python -Bc 'import calc; print(calc.__file__)' 2>&1")
    assert output.endswith(f"{agent.directory}/src/calc/__init__.py")
    assert ("Building calc" in output) == is_built


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbf.env\r\nconf/\r\n", b"# Mine\n\n/.env  \nconf/*.key"]
)
def test_worktreeinclude_uses_gitignore_syntax(project, content):
    (project.directory / ".worktreeinclude").write_bytes(content)
    project.run_shell("mkdir conf; touch .env conf/a.key .env.other")
    agent = project.start_subagent()
    assert sorted(snapshot_directory(agent.directory)) == [".env", "a", "b", "conf/a.key"]


def test_utf16_worktreeinclude_is_rejected(project):
    (project.directory / ".worktreeinclude").write_text(".env\n", encoding="utf-16")
    with pytest.raises(InvalidInputError, match="Save it as UTF-8"):
        project.plan_subagent()


def test_unignored_dependencies_are_not_reported_as_uncommitted(project):
    project.run_shell("mkdir .venv; touch .venv/pyvenv.cfg new")
    agent = project.start_subagent()
    assert (agent.directory / ".venv/pyvenv.cfg").exists()
    (note,) = project.run_job(clone_plan.get_uncommitted_file_notes, agent.agent.location.worktree)
    assert note.endswith("worktree: new.")


def test_dependencies_are_not_copied_with_setup(project):
    project.run_shell("mkdir node_modules; touch node_modules/x CLAUDE.local.md")
    agent = project.start_subagent(setup="npm ci")
    assert sorted(snapshot_directory(agent.directory)) == ["CLAUDE.local.md", "a", "b"]


def test_submodules_are_cloned_from_source_and_their_work_is_kept(project):
    for name in ("inner", "lib"):
        run_shell(
            f"git init -qb main {name}; cd {name}; {GIT_IDENTITY_SCRIPT}; echo one > x"
            "; git add x; git commit -qm One",
            project.root,
        )
    submodule = f"{GIT_WITH_FILE_PROTOCOL} submodule -q"
    run_shell(f"{submodule} add ../inner; git commit -qm Inner", project.root / "lib")
    project.commit_changes(f"{submodule} add ../lib; {submodule} update --init --recursive")
    for name in ("inner", "lib"):
        shutil.rmtree(project.root / name)
    idle, agent = project.start_subagent("idle"), project.start_subagent()
    assert idle.run_shell("cat lib/inner/x; git status --short") == "one"
    assert idle.deliver_work().changes.file_count == 0
    idle.remove_workspace()

    agent.run_shell("echo two > lib/inner/x")
    with pytest.raises(ConflictError, match="uncommitted files: x"):
        agent.remove_workspace()
    assert agent.deliver_work().changes.paths == ("lib",)
    project.run_shell("git merge -q hive/a")
    with pytest.raises(ConflictError, match=r"1 unmerged commit in .*/lib"):
        agent.remove_workspace()
    project.run_shell("git submodule -q update --recursive --no-fetch")
    assert project.run_shell("cat lib/inner/x") == "two"
    agent.remove_workspace()


CLONE_BARE = "git clone -q --bare . ../x/.bare"
LAYOUTS = {
    "worktree of a bare repository": (
        f"{CLONE_BARE}; git -C ../x/.bare worktree add -q ../main",
        "x/main",
    ),
    "parent of a bare repository": (f"{CLONE_BARE}; echo 'gitdir: .bare' > ../x/.git", "x"),
    "bare": ("git clone -q --bare . ../x", "x"),
    "git directory elsewhere": ("git clone -q --separate-git-dir ../elsewhere . ../x", "x"),
    "linked worktree": ("git worktree add -q ../x", "x"),
    "shallow": ("git clone -q --depth 1 file://$PWD ../x", "x"),
    "alternates": ("git clone -q --shared . ../x", "x"),
    "special characters in path": ("git clone -q . '../x \"é'\\''$:#'", "x \"é'$:#"),
    "sha256": (
        f"git init -q --object-format=sha256 ../x; cp a b ../x"
        f"; cd ../x; {GIT_IDENTITY_SCRIPT}; git add .; git commit -qm One",
        "x",
    ),
    "explicit bare only": ("git config --global safe.bareRepository explicit", "project"),
    "split index": (
        "git config --global core.splitIndex true; git update-index --split-index",
        "project",
    ),
}


@pytest.mark.parametrize(("layout_script", "name"), LAYOUTS.values(), ids=LAYOUTS)
def test_repository_layout_is_supported(project, layout_script, name):
    project.commit_changes("echo two > b")
    project.run_shell(layout_script)
    directory = project.root / name
    agent = project.start_subagent(directory=directory)
    assert agent.deliver_work("git log > /dev/null; echo new > a").changes.paths == ("a",)
    assert run_shell("git show hive/a:a; git tag keep hive/a", directory) == "new"
    agent.remove_workspace()
    assert run_shell("git branch --list 'hive/*'; git fsck --no-dangling", directory) == ""


def test_unusable_repository_error_names_the_cause(project):
    project.run_shell("git config core.repositoryFormatVersion 99")
    with pytest.raises(InvalidInputError, match=r"found 99.*Fix that"):
        project.plan_subagent()


def test_partial_clone_fetches_its_base(project):
    project.commit_changes("echo two > a; git config uploadpack.allowFilter true")
    project.run_shell("git clone -q --filter=blob:none file://$PWD ../x")
    agent = project.start_subagent(base="HEAD~1", directory=project.root / "x")
    assert agent.run_shell("cat a") == "one"
    assert agent.deliver_work("echo new > b").changes.paths == ("b",)
    assert run_shell("git show hive/a:b; git tag keep hive/a", project.root / "x") == "new"
    agent.remove_workspace()


def test_sparse_checkout_stays_sparse(project):
    project.commit_changes("mkdir in out; touch in/x out/x")
    project.run_shell("git sparse-checkout init --cone; git sparse-checkout set in")
    agent = project.start_subagent()
    assert sorted(snapshot_directory(agent.directory)) == ["a", "b", "in/x"]
    assert agent.deliver_work("echo new > in/x").changes.paths == ("in/x",)


def test_lfs_objects_are_copied_both_ways_without_hard_links(project):
    require_program("git-lfs")
    project.commit_changes("git lfs install; git lfs track '*.bin'; echo large > old.bin")
    agent = project.start_subagent()
    assert agent.run_shell("cat old.bin; find .git -type f -links +1") == "large"
    agent.deliver_work("echo theirs > one.bin; git add -A; git commit -qm One; echo ours > two.bin")
    assert project.run_shell("git show hive/a:two.bin").startswith("version ")
    project.run_shell("git tag keep hive/a")
    agent.remove_workspace()
    assert project.run_shell("git merge -q keep; cat one.bin two.bin") == "theirs\nours"


def test_unlocked_git_crypt_repository_stays_encrypted(project):
    require_program("git-crypt")
    attributes = "echo '*.key filter=git-crypt diff=git-crypt' > .gitattributes"
    project.commit_changes(f"git-crypt init; {attributes}; echo hush > old.key")
    agent = project.start_subagent()
    assert agent.run_shell("cat old.key") == "hush"
    assert agent.deliver_work("echo more > new.key").changes.paths == ("new.key",)
    assert "GITCRYPT" in project.run_shell("git cat-file blob hive/a:new.key")
    assert project.run_shell("git merge -q hive/a; cat new.key") == "more"
    agent.remove_workspace()


@pytest.mark.parametrize(
    ("version_output", "is_supported"),
    [
        ("git version 2.37.7", False),
        ("git version 2.38.0", True),
        ("", False),
        ("git version 2.39.5 (Apple Git-154)", True),
    ],
)
def test_minimum_git_version(version_output, is_supported):
    assert (get_git_version_error(version_output) is None) == is_supported
