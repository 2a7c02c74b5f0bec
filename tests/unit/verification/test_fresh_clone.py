"""The verdict on a commit equals that of an independent fresh clone, whatever ran before."""

import os
import random
import subprocess

import pytest

from tests.support import require_program
from tests.unit.verification.test_reuse import run_with_maintenance, set_command

SEED_COUNT = int(os.environ.get("RULE_SEEDS", "3"))
STEP_COUNT = 8

# The Makefile lists no headers, and links every object that it finds.
FILES = {
    ".gitignore": "*.o\napp\npackages\n",
    "Makefile": (
        "CFLAGS = -Wall -Werror\n"
        "test: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc *.o -o app\n\tsh check.sh\n"
    ),
    "check.sh": "for test in tests/*.sh; do . ./$test || exit 1; done\n",
    "value.h": "#define VALUE 1\n",
    "old.c": '#include "value.h"\nint get_value(void) { return VALUE; }\n',
    "main.c": "int get_value(void);\nint main(void) { return get_value(); }\n",
    "requirements.txt": "x\n",
    "tests/value.sh": "./app; test $? = 1\n",
    "tests/package.sh": "test -e packages/x\n",
}
SETUP = "mkdir -p packages && (cd packages; xargs -r touch) < requirements.txt"
WARNING_SOURCE = "void warn(void) { int unused; }\n"
EDITS = (
    ("old.c", None),
    ("value.h", "#define VALUE 2\n"),
    ("warn.c", WARNING_SOURCE),
    ("requirements.txt", "y\n"),
    ("requirements.txt", "x\ny\n"),
    ("tests/value.sh", "./app; test $? = 2\n"),
    ("tests/added.sh", "rm packages/x; touch packages/x packages/y\n"),
    ("tests/other.sh", "test -e packages/y\n"),
    ("README", "text\n"),
)


def write_files(directory, texts):
    for name, text in texts.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True) if text is None else path.write_text(text)


def passes_in_fresh_clone(project, commit):
    script = f"rm -rf fresh; git clone -q project fresh && cd fresh && git checkout -q {commit}"
    subprocess.run(["bash", "-ec", script], cwd=project.root, check=True)
    arguments = ["bash", "-c", f"{SETUP} && make test"]
    return not subprocess.run(arguments, cwd=project.root / "fresh", capture_output=True).returncode


@pytest.fixture
def c_project(project):
    require_program("make", "make")
    require_program("cc", "gcc")
    write_files(project.directory, FILES)
    project.commit_changes(":")
    return project


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_verdict_equals_that_of_fresh_clone(c_project, seed):
    project, generator = c_project, random.Random(seed)
    setup_inputs = ("requirements.txt",) if seed % 2 else ()
    agents = [project.plan_subagent(name, setup=SETUP, setup_inputs=setup_inputs) for name in "ab"]
    project.run_shell("git worktree add -q --detach ../edits")
    original_files = dict.fromkeys(name for name, _ in EDITS) | FILES

    async def test():
        for _ in range(STEP_COUNT):
            edits = dict(generator.sample(EDITS, generator.randrange(3)))
            write_files(project.root / "edits", original_files | edits)
            commit = project.run_shell(
                "cd ../edits; git add -A; git commit -qm Edit --allow-empty; git rev-parse HEAD"
            )
            agent = set_command(generator.choice(agents).agent, "make test")
            result = await project.verifier.verify_commit(agent, commit, None)
            assert (result.exit_code == 0) == passes_in_fresh_clone(project, commit), (
                edits,
                result,
            )

    run_with_maintenance(project, test)


@pytest.mark.parametrize("script", ["rm old.c", "echo '#define VALUE 2' > value.h"])
def test_object_of_earlier_check_is_not_reused(c_project, script):
    agent = c_project.start_subagent(setup=SETUP)
    assert agent.run_verification("make test").exit_code == 0
    assert agent.run_verification("make test", script).exit_code == 2


def test_removed_compiler_flag_needs_consent_even_with_build_cache(c_project):
    agent = c_project.start_subagent(setup=SETUP, cache_dirs=("out",))
    script = f"echo '{WARNING_SOURCE}' > warn.c; sed -i 's/ -Werror//' Makefile"
    result = agent.run_verification(
        "mkdir -p out; cp out/* . 2>&-; make test && cp *.o out", script
    )
    assert (result.exit_code, result.checks_changed) == (0, ("Makefile",))
