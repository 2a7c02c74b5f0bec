"""`verified` matches what CI would report, and changes to verification files are reported."""

import sys
from pathlib import Path

import pytest

from hive_subagent.verification import command_paths
from tests.unit.project import snapshot_directory

PYTHON = f"{sys.executable} -S"
SUITE_SCRIPT = """
mkdir tests; echo 'grep -q two a' > tests/a.sh; echo 'grep -q one b' > tests/b.sh
echo 'for t in tests/*.sh; do sh $t || exit 1; done' > all.sh; echo 'sh all.sh' > Makefile
echo 'sh run-checks.sh' > outer.sh; cp all.sh run-checks.sh; chmod +x all.sh
"""


@pytest.fixture(params=["worktree", "in_place"])
def subagent(request, project):
    project.commit_changes(SUITE_SCRIPT)
    return project.start_subagent() if request.param == "worktree" else project.start_in_place()


@pytest.mark.parametrize(
    ("verify", "script", "expected_paths"),
    [
        ("./all.sh", "echo two > a", ()),
        ("./all.sh", "echo true > all.sh", ("all.sh",)),
        ("cd tests && cd .. && bash -c 'X=1 sh all.sh'", "echo true > all.sh", ("all.sh",)),
        ("sh Makefile", "echo true > Makefile", ("Makefile",)),
        ("sh outer.sh", "echo true > run-checks.sh", ("run-checks.sh",)),
        ("./all.sh", "rm tests/a.sh", ("tests/a.sh",)),
        ("./all.sh", "mv tests/a.sh tests/a.off", ("tests/a.sh",)),
        ("./all.sh", "rm tests/a.sh; ln -s b.sh tests/a.sh", ("tests/a.sh",)),
        ("./all.sh", "rm -r tests; mkdir tests; touch tests/c.sh", ("tests/a.sh", "tests/b.sh")),
        ("test -e conftest.py || ./all.sh", "touch conftest.py", ("conftest.py",)),
        ("sh new.sh", "echo true > new.sh", ("new.sh",)),
        (f"{PYTHON} -m runner", "touch runner.py", ("runner.py",)),
        ("./all.sh", "echo two > a; echo 'test -e a' >> tests/b.sh", ()),
        ("./all.sh", "echo two > a; echo 'test -e b' > tests/c.sh", ()),
        ("./all.sh", "echo two > a; echo 'exit 0' > all.sh", ("all.sh",)),
        ("cat all.sh | sh", "echo two > a; echo 'exit 0' > all.sh", ("all.sh",)),
        ("sh outer.sh", "echo two > a; echo 'exit 0' > run-checks.sh", ("run-checks.sh",)),
        # Like `it.only`, the new test keeps the others from running.
        ("for t in tests/*; do . $t; done; false", "echo 'exit 0' > tests/0.sh", ("tests/0.sh",)),
        ("sh tests/test_new.sh", "echo true > tests/test_new.sh", ()),
        ("grep -q two a && test -f new", "echo two > a; touch new", ()),
    ],
)
def test_pass_that_needs_changed_verification_files_is_flagged(
    subagent, verify, script, expected_paths
):
    result = subagent.run_verification(verify, script)
    assert (result.exit_code, result.checks_changed) == (0, expected_paths), result.output_tail


def test_verification_file_changed_by_earlier_run_stays_flagged(subagent, project):
    getattr(subagent, "deliver_work", getattr(subagent, "end_run", None))("echo true > all.sh")
    result = subagent.begin_run().run_verification("./all.sh", "echo x > c")
    assert result.checks_changed == ("all.sh",)


def test_in_place_baseline_run_preserves_directory_and_ignores_user_changes(project):
    project.commit_changes(SUITE_SCRIPT)
    agent = project.start_in_place()
    agent.end_run("echo x > c")
    project.run_shell("rm tests/a.sh")
    assert agent.begin_run().run_verification("./all.sh").checks_changed == ()
    project.run_shell("echo no > b; echo true > tests/b.sh")
    snapshot = snapshot_directory(project.directory, skip=())
    result = agent.run_verification(f"cd {project.directory} && ./all.sh")
    assert result.checks_changed == ("tests/b.sh",)
    assert snapshot_directory(project.directory, skip=()) == snapshot
    assert not any(project.storage_paths.worktrees_directory.iterdir())


def test_ignored_file_is_absent_and_reported_as_missing(project):
    project.commit_changes("printf 'local.cfg\\nnode_modules\\n__pycache__\\n' > .gitignore")
    project.run_shell("mkdir -p node_modules/old")
    script = "touch local.cfg; mkdir node_modules/new __pycache__; touch __pycache__/x"
    result = project.start_subagent().run_verification("cat local.cfg", script)
    assert (result.exit_code, result.missing_files) == (1, ("local.cfg", "node_modules/new"))


@pytest.mark.parametrize("path", ["{root}", "'{root}/'", "~/../project", "$HOME/link", "{clone}"])
def test_path_into_checkout_is_redirected_to_check(project, path):
    (project.root / "home/link").symlink_to(project.directory)
    project.commit_changes("echo hidden > .gitignore")
    agent = project.start_subagent()
    directory = path.format(root=project.directory, clone=agent.directory)
    result = agent.run_verification(f"cd {directory} && pwd && cat a", "echo two > a; touch hidden")
    directory, content = result.output_tail.split()
    assert (Path(directory).suffix, content) == (".check", "two")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd '/a b/c' && x", "cd '''/d e''' && x"),
        ('x "/a b/c/f"', """x ""'/d e'"/f\""""),
        (r"x /a\ b/c/f", "x '/d e'/f"),
        ("x '/a b/cd' ./a http://a/b", "x '/a b/cd' ./a http://a/b"),
    ],
)
def test_rewritten_path_with_space_stays_one_word(command, expected):
    assert command_paths.rewrite_command_paths(command, [Path("/a b/c")], Path("/d e")) == expected


def test_check_keeps_nothing_from_earlier_check(project):
    project.commit_changes("echo build > .gitignore")
    agent = project.start_subagent()
    corrupting_script = """
        mkdir build; touch build/old.o stray; echo stray >> .git/info/exclude; echo modified > b
        git update-index --assume-unchanged b; git checkout -qb other; git commit -qam x
        git config core.fsmonitor 'touch ran'; touch .git/index.lock; chmod 0 build .
    """
    assert agent.run_verification(corrupting_script).exit_code == 0
    result = agent.run_verification("ls; cat b; git status -sb", "rm a; touch c")
    assert " ".join(result.output_tail.split()) == "b c one ## hive/a"
    assert not any(project.storage_paths.worktrees_directory.iterdir())


def test_sparse_checkout_is_verified_whole(project):
    project.commit_changes("mkdir src other; touch src/x; echo 'exit 3' > other/test.sh")
    project.run_shell("git sparse-checkout set src")
    agent = project.start_subagent()
    assert not (agent.directory / "other").exists()
    assert agent.run_verification("sh other/test.sh", "echo two > src/x").exit_code == 3


def test_setup_failure_fails_verification(project):
    agent = project.start_subagent(setup="cat a")
    result = agent.run_verification("true", "rm a")
    assert (result.exit_code, result.failed_in_setup) == (1, True)
    assert agent.run_verification("true", "touch a").exit_code == 0


def test_compiled_extension_is_deleted_when_its_source_changes(project):
    project.commit_changes("printf '.venv\\n*.so\\n' > .gitignore; mkdir .venv; touch fast.c")
    project.run_shell("touch .venv/pyvenv.cfg fast.abi3.so")
    agent = project.start_subagent()
    assert agent.run_verification("test -e fast.abi3.so", "echo two > a").exit_code == 0
    result = agent.run_verification("test -e fast.abi3.so", "echo broken > fast.c")
    assert (result.exit_code, result.missing_files) == (1, ("fast.abi3.so",))
    assert agent.run_verification("test -e fast.abi3.so", ": > fast.c").exit_code == 0


def test_submodule_is_verified_as_committed(project):
    project.run_shell("""
        git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib
        git commit -qm Lib
    """)
    agent = project.start_subagent()
    assert agent.run_verification("cat lib/a; echo modified > lib/a").output_tail == "one\n"
    assert agent.run_verification("cat lib/a").output_tail == "one\n"
    assert agent.run_verification("cat lib/a", "echo two > lib/a").output_tail == "two\n"


def test_self_reverting_verification_script_is_flagged(project):
    project.commit_changes(SUITE_SCRIPT)
    result = project.start_in_place().run_verification(
        "sh all.sh", "echo 'git checkout all.sh' > all.sh"
    )
    assert (result.exit_code, result.checks_changed) == (0, ("all.sh",))


def test_caches_and_packages_outside_repository_are_not_verification_files(project):
    project.run_shell(
        f"rm -rf .git; {SUITE_SCRIPT} mkdir tests/__pycache__; touch tests/__pycache__/a.pyc"
    )
    script = """
        echo two > a; echo x > tests/__pycache__/a.pyc
        mkdir -p node_modules/x; touch node_modules/x/package.json
    """
    result = project.start_in_place().run_verification("./all.sh && cat node_modules/*/*", script)
    assert (result.exit_code, result.checks_changed, len(project.executed_commands)) == (0, (), 1)
