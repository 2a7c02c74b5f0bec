import json

import pytest

from hive_subagent.ecosystems import check_proposals
from hive_subagent.ecosystems.base import CheckProposal
from tests.unit.ecosystems.support import write_files

PIXI_MANIFEST = """
tasks.postinstall = "pip install -e ."
feature.t.tasks.test = "pytest"
environments = { lint = ["l"], ci = { features = ["t"] } }
"""
PYPROJECT = '[project.optional-dependencies]\ntest = ["pytest"]\n'


def format_package_json(**scripts):
    return json.dumps({"scripts": scripts})


def propose_checks(root, files):
    write_files(root, files)
    groups = check_proposals.propose_checks(root, set(files))
    return [proposal for group in groups for proposal in group.proposals]


@pytest.mark.parametrize(
    ("files", "expected_setup", "expected_verify"),
    [
        (
            {"a.py": "", "tox.ini": "[testenv]"},
            "python3 -m venv .venv && .venv/bin/pip install tox",
            ".venv/bin/tox -e py",
        ),
        (
            {"a.py": "", "tox.ini": "[flake8]", "pyproject.toml": PYPROJECT},
            "python3 -m venv .venv && .venv/bin/pip install -e '.[test]' pytest",
            ".venv/bin/python -m pytest",
        ),
        (
            {"a.py": "", "pixi.toml": PIXI_MANIFEST, "pixi.lock": ""},
            "pixi run --locked -e ci postinstall",
            "pixi run --locked -e ci test",
        ),
        (
            {"package.json": format_package_json(build="tsc", test="x"), "package-lock.json": ""},
            "npm ci",
            "npm run build && npm test",
        ),
        (
            {"package.json": format_package_json(test="x"), "Cargo.toml": "", "a.rs": ""},
            "",
            "cargo test --workspace",
        ),
        ({"go.mod": ""}, "", "go test ./..."),
        ({"pom.xml": ""}, "", "mvn -B -ntp test"),
    ],
)
def test_first_proposal(home, monkeypatch, files, expected_setup, expected_verify):
    monkeypatch.setenv("PATH", "")
    proposal = propose_checks(home / "project", files)[0]
    assert (proposal.setup, proposal.verify) == (expected_setup, expected_verify)


@pytest.mark.parametrize(
    "manifest", ["{", "[]", format_package_json(test='echo "Error: no test specified"')]
)
def test_manifest_without_tests_has_no_proposal(tmp_path, manifest):
    assert not propose_checks(tmp_path, {"package.json": manifest})


def test_install_that_reads_sources_has_no_setup_inputs(tmp_path):
    def get_inputs(files):
        return propose_checks(tmp_path, files)[0].setup_inputs

    assert get_inputs({"package.json": format_package_json(test="x")}) == ("package.json",)
    assert not get_inputs({"package.json": format_package_json(test="x", prepare="tsc")})
    assert get_inputs({"setup.py": ""}) == ("setup.py",)
    assert not get_inputs({"setup.py": "", "extension.c": ""})


@pytest.mark.parametrize(
    ("output", "empty_output"),
    [
        ("\x1b[32m10 passed\x1b[0m in 0.1s", "no tests ran in 0.01s"),
        ("Ran 1 test in 0.0s", "Ran 0 tests in 0.0s"),
        ("# tests 2\n# pass 2", "# tests 0\n# pass 0"),
        ("  3 passing (4ms)", "  0 passing (1ms)"),
        ("100% tests passed, 0 tests failed out of 7", "No tests were found!!!"),
        ("test result: ok. 4 passed; 0 failed", "test result: ok. 0 passed; 0 failed"),
        ("ok  \texample/a\t0.1s", "ok  \texample/a\t0.1s [no tests to run]"),
        ("Tests run: 5, Failures: 0", "No tests to run."),
    ],
)
def test_output_shows_whether_a_test_ran(output, empty_output):
    assert check_proposals.shows_test_run(f"{empty_output}\n{output}")
    assert not check_proposals.shows_empty_test_run(f"{empty_output}\n{output}")
    assert not check_proposals.shows_test_run(empty_output)
    assert check_proposals.shows_empty_test_run(empty_output)


def test_helper_script_is_not_a_language_with_tests(tmp_path):
    paths = {"go.mod", "a.go", "a_test.go", "tests/generate.py"}
    groups = check_proposals.propose_checks(tmp_path, paths)
    assert [group.has_tests for group in groups] == [True, False]


@pytest.mark.parametrize(("inputs", "expected_inputs"), [(("b",), ("a", "b")), ((), ())])
def test_combined_setup_has_inputs_only_if_each_setup_does(inputs, expected_inputs):
    proposals = [
        CheckProposal("x", "s", ("a",)),
        CheckProposal("y"),
        CheckProposal("z", "t", inputs),
    ]
    combined = check_proposals.combine_proposals(proposals)
    assert (combined.verify, combined.setup) == ("x && y && z", "s && t")
    assert combined.setup_inputs == expected_inputs
