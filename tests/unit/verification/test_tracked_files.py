"""A checkout from the files of the last check equals a new one."""

import random
import sys

import pytest

from tests.unit.project import run_shell
from tests.unit.verification.support import (
    list_stored_paths,
    plan_record,
    run_with_maintenance,
    set_command,
)
from tests.unit.workspace.random_steps import get_seeds

PRINT_CTIME = "stat -c %z d/f"
LIST_FILES = (
    "git status --porcelain --ignored; git stash list"
    "; find . -mindepth 1 -name .git -prune -o -printf '%p %M %l\\n' -type f -exec cksum {} +"
    " | sort"
)


def list_files_of_new_clone(project):
    run_shell("rm -rf expected; git clone -q project expected", project.root)
    return run_shell(LIST_FILES, project.root / "expected")


async def run_check(project, agent, command):
    commit = project.run_shell("git rev-parse HEAD")
    result = await project.verifier.verify_commit(set_command(agent, command), commit, None)
    assert result.exit_code == 0, result.output_tail
    return result.output_tail.strip()


@pytest.mark.parametrize(
    ("script", "is_reused"),
    [
        ("mkdir -p d/x/y; touch d/new new; chmod 0 d/x/y", True),
        ("git update-index --assume-unchanged a; touch c; git add c", True),
        ("rm -rf .git", True),
        ("touch -r d/f .git/t; echo bad > d/f; touch -r .git/t d/f", False),
        ("chmod 600 a", False),
        ("chmod 700 d", False),
        pytest.param(
            """python3 -c 'import os; os.setxattr("d", "user.x", b"1")'""",
            False,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="os.setxattr is Linux's"),
        ),
        ("rm a", False),
        ("mv d real; ln -s real d", False),
    ],
)
def test_untouched_files_are_reused_and_nothing_else(project, script, is_reused):
    project.commit_changes("mkdir d; echo old > d/f")
    agent = plan_record(project, "")

    async def test():
        old_ctime = await run_check(project, agent, f"{PRINT_CTIME}; {script}")
        project.commit_changes("echo two > b")
        ctime, listing = (await run_check(project, agent, f"{PRINT_CTIME}; {LIST_FILES}")).split(
            "\n", 1
        )
        assert listing == list_files_of_new_clone(project)
        assert (ctime == old_ctime) == is_reused
        await project.verifier.delete_subagent_data(agent)
        assert list_stored_paths(project) == []

    run_with_maintenance(project, test)


@pytest.mark.parametrize(
    "script",
    [
        "echo 'a eol=crlf' > .gitattributes",
        "echo 'a eol=crlf' > .git/info/attributes",
        "mkdir -p ~/.config/git; echo 'a eol=crlf' > ~/.config/git/attributes",
        "echo 'a eol=crlf' > ../attributes",
        "git config core.autocrlf true",
    ],
)
def test_unchanged_blob_is_written_again_if_its_conversion_has_changed(project, script):
    if "../attributes" in script:
        project.run_shell(f"git config core.attributesFile {project.root}/attributes")
    agent = plan_record(project, "")

    async def test():
        assert await run_check(project, agent, "wc -c < a") == "4"
        project.commit_changes(f"touch c; {script}")
        assert await run_check(project, agent, "wc -c < a") == "5"

    run_with_maintenance(project, test)


@pytest.mark.parametrize("seed", get_seeds(3))
def test_random_commits_and_checks_leave_each_checkout_exact(project, seed):
    generator, agent = random.Random(seed), plan_record(project, "")
    commands = ("rm -rf {0}", "echo {1} > {0}", "rm -rf {0}; ln -s {1} {0}", "chmod +x {0}")

    def generate_script(step_count, content):
        paths = generator.choices(["a", "b", "d", "d/e", "d/e/f", "d/g", "h/i"], k=step_count)
        return "".join(
            f"(mkdir -p $(dirname {path}) && {generator.choice(commands).format(path, content)})"
            " 2>/dev/null || true; "
            for path in paths
        )

    async def test():
        for index in range(8):
            project.commit_changes(f"{generate_script(3, index)}echo {index} > counter")
            script = generate_script(generator.randrange(3), "check")
            listing = await run_check(project, agent, f"{LIST_FILES}; {script}")
            assert listing == list_files_of_new_clone(project)

    run_with_maintenance(project, test)
