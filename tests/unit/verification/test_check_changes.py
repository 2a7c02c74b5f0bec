"""Which changed files belong to the check, and which need consent without a baseline run."""

import json

import pytest

from hive_subagent.verification.baseline import find_check_changes
from hive_subagent.verification.trees import Tree


class FakeGit:
    """Each blob's id is its text."""

    def try_run(self, *arguments):
        return bytes.fromhex(arguments[-1]).decode()

    def __call__(self, *arguments, input):
        return input


def find_changes(command, old_files, changed_files, directory="."):
    old_tree, new_tree = (
        Tree(
            FakeGit(),
            "0" * 40,
            {path: f"100644 blob {text.encode().hex()}" for path, text in texts.items()},
            "",
        )
        for texts in (old_files, old_files | changed_files)
    )
    return find_check_changes(old_tree, new_tree, command, directory)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("sh gate.sh", "gate.sh"),
        ("cat gate.sh | sh", "gate.sh"),
        ("cat gate.sh |\n sh", "gate.sh"),
        ("sh < gate.sh", "gate.sh"),
        ('eval "$(cat gate.sh)"', "gate.sh"),
        ("eval `cat gate.sh`", "gate.sh"),
        ("bash <(cat gate.sh)", "gate.sh"),
        ("bash -c 'grep x a; . ./gate.sh'", "gate.sh"),
        ("grep -q x a && timeout 5 ./gate", "gate"),
        ("set -o pipefail; sh gate.sh 2>&1 | tee log", "gate.sh"),
        ("sh check.sh | grep -q OK", "check.sh"),
        ("cd ci && unknown-runner --script=gate.py", "ci/gate.py"),
        ('sh "$PWD/ci/gate.sh"', "ci/gate.sh"),
        ("sh 'my gate.sh'", "my gate.sh"),
        ("python -m tools.gate", "tools/gate.py"),
    ],
)
def test_changed_script_needs_consent(command, path):
    assert find_changes(command, {path: "old"}, {path: "new"}).script_paths == (path,)


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("grep -q x a.txt", "a.txt"),
        ("grep -qE 'x|y;z' a.sh", "a.sh"),
        ("test -f out", "out"),
        ("cat a.py | wc -l", "a.py"),
        ("ruff check app.py && python -m mypy app.py", "app.py"),
        ("python app.py | grep -q hello", "app.py"),
        ('test "$(sh greet.sh)" = hello', "greet.sh"),
        ("sh gate.sh", "docs/gate.sh"),
        ("sh ci/gate.sh", "gate.sh"),
    ],
)
def test_subject_of_check_is_no_check_file(command, path):
    assert find_changes(command, {path: "old"}, {path: "new"}).paths == ()


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("pytest tests/test_a.py", "tests/test_a.py"),
        ("./prog | diff - expected.txt", "expected.txt"),
        ("pytest", "pyproject.toml"),
    ],
)
def test_changed_test_or_data_needs_only_baseline_run(command, path):
    changes = find_changes(command, {path: "a = 1"}, {path: "a = 2"})
    assert (changes.paths, changes.script_paths, len(changes.revert_edits)) == ((path,), (), 1)


MAKEFILE = "FLAGS = -O\nall: app\ntest: app\n\tsh gate.sh\n\t./app\napp:\n\tcc a.c\ndoc:\n\techo\n"


@pytest.mark.parametrize(
    ("changed_files", "expected_paths"),
    [
        ({"Makefile": MAKEFILE.replace("sh gate.sh", "true")}, ("Makefile",)),
        ({"Makefile": MAKEFILE.replace("test: app", "test:")}, ("Makefile",)),
        ({"Makefile": MAKEFILE.replace("\t./app\n", "\t./app\n\t./more\n")}, ()),
        ({"Makefile": MAKEFILE.replace("echo", "true")}, ()),
        ({"gate.sh": "true"}, ("gate.sh",)),
        ({"app.py": "new"}, ()),
    ],
)
def test_recipe_that_make_runs_is_a_script(changed_files, expected_paths):
    old_files = {"Makefile": MAKEFILE, "gate.sh": "python app.py", "app.py": "old"}
    assert find_changes("make test", old_files, changed_files).script_paths == expected_paths


def format_package(dependencies=None, **scripts):
    scripts = {"test": "npm run unit", "unit": "mocha", "doc": "typedoc", **scripts}
    return {"web/package.json": json.dumps({"scripts": scripts, "dependencies": dependencies})}


@pytest.mark.parametrize(
    ("command", "directory"), [("npm test", "web"), ("cd web; yarn test", ".")]
)
def test_package_script_that_runs_needs_consent(command, directory):
    for scripts, expected_paths in ({"unit": "true"}, ("web/package.json",)), ({"doc": "x"}, ()):
        changes = find_changes(command, format_package(), format_package(**scripts), directory)
        assert changes.script_paths == expected_paths


def test_baseline_keeps_new_dependencies():
    assert find_changes("x", format_package(), format_package({"a": "1"})).paths == ()
    (edit,) = find_changes("x", format_package(), format_package({"a": "1"}, doc="x")).revert_edits
    assert json.loads(edit.blob) == json.loads(format_package({"a": "1"})["web/package.json"])


def test_first_tests_and_named_new_tests_are_listed_and_kept():
    old_tests, new_tests = {"tests/test_old.py": "x"}, {"tests/new/test_new.py": "x"}
    for command, old_files in ("pytest", {}), ("pytest tests/new", old_tests):
        changes = find_changes(command, old_files, new_tests)
        assert (changes.paths, changes.revert_edits) == (tuple(new_tests), ())
    assert len(find_changes("pytest tests", old_tests, new_tests).revert_edits) == 1
