import pytest

from hive_subagent.ecosystems.declared_dependencies import find_dependency_changes, plan_install
from tests.unit.ecosystems.support import write_files

PYPROJECT = '[project]\nversion = "1"\ndependencies = ["a", "b"]\n[tool.ruff]\nfix = true\n'
SETUP_PY = 'NEEDS = ["a"]\nsetup(version="1", install_requires=NEEDS)\n'
PACKAGE_JSON = '{"version": "1", "scripts": {"test": "x"}, "devDependencies": {"a": "2"}}'
PACKAGE_LOCK = '{"version": "1", "packages": {"": {"version": "1"}, "node_modules/a": {"v": "2"}}}'
UV_LOCK = (
    '[[package]]\nname = "own"\nversion = "1"\nsource = {editable = "."}\n'
    '[[package]]\nname = "a"\nversion = "2"\n'
)


def find_changes(path, old_text, new_text):
    return find_dependency_changes([path], lambda _: old_text, lambda _: new_text)


def plan_change(root, path, old_text, new_text, verify="make test"):
    write_files(root, {path: new_text})
    return plan_install(find_changes(path, old_text, new_text), root, verify)


def create_environment(root, distributions):
    write_files(root, {".venv/pyvenv.cfg": "", ".venv/bin/pip": ""})
    for name, lines in distributions.items():
        metadata = f"Name: {name}\n" + "".join(f"Requires-Dist: {line}\n" for line in lines)
        write_files(root, {f".venv/lib/python3/site-packages/{name}.dist-info/METADATA": metadata})


@pytest.mark.parametrize(
    ("path", "text", "other_edit", "dependency_edit"),
    [
        ("pyproject.toml", PYPROJECT, ("true", "false"), ('"b"', '"b>=99"')),
        ("pyproject.toml", PYPROJECT, ('"a", "b"', '"b", "a"'), ("[project]", "[project")),
        ("setup.py", SETUP_PY, ('"1"', '"2"'), ('"a"', '"b"')),
        ("setup.py", SETUP_PY + "NEEDS.append('c')", ("\n", " # x\n"), ("'c'", "'d'")),
        ("setup.cfg", "[options]\nzip_safe=1\ninstall_requires=\n  a", ("1", "0"), (" a", " b")),
        ("requirements/dev.txt", "a==1\nb # why\n", ("why", "reason"), ("a==1\n", "")),
        ("uv.lock", UV_LOCK, ('"1"', '"3"'), ('"2"', '"3"')),
        ("web/package.json", PACKAGE_JSON, ('"x"', '"y"'), ('"2"', '"3"')),
        ("package-lock.json", PACKAGE_LOCK, ('"1"', '"3"'), ('"2"', '"3"')),
        ("composer.json", '{"name": "x", "require": {"a": "2"}}', ("x", "y"), ("2", "3")),
    ],
)
def test_only_an_edit_of_dependencies_is_a_change(path, text, other_edit, dependency_edit):
    assert not find_changes(path, text, text.replace(*other_edit))
    assert not find_changes(path, text, "\ufeff" + text.replace("\n", "\r\n"))
    assert find_changes(path, text, text.replace(*dependency_edit))
    assert find_changes(path, text, "")


@pytest.mark.parametrize("path", ["Cargo.toml", "go.mod", "pom.xml", "build.gradle", "notes.txt"])
def test_build_tool_that_fetches_dependencies_needs_no_install(path):
    assert not find_changes(path, "a", "b")


def test_removed_requirement_is_uninstalled_with_what_only_it_needs(tmp_path):
    create_environment(
        tmp_path,
        {
            "Removed": ["private", "shared>=1", "of_tool", 'unused; extra == "x"'],
            "kept": ["shared"],
            "undeclared-tool": ["of-tool"],
            **{name: [] for name in ("private", "shared", "of-tool", "unused")},
        },
    )
    plan = plan_change(tmp_path, "requirements.txt", "removed==1\nkept\n", "kept\n")
    assert plan.command == (
        "./.venv/bin/python -m pip uninstall --yes private removed"
        " && ./.venv/bin/python -m pip install -r ./requirements.txt"
    )


def test_unused_extra_is_not_installed(tmp_path):
    create_environment(tmp_path, {"a": [], "b": []})
    text = PYPROJECT + '[project.optional-dependencies]\ndocs = ["sphinx"]\n'
    plan = plan_change(tmp_path, "pyproject.toml", text, text.replace('"b"', '"b", "c>=99"'))
    assert plan.command == "./.venv/bin/python -m pip install a b 'c>=99'"


@pytest.mark.parametrize(
    ("verify", "unsupported_paths"),
    [("pytest", ("requirements.txt",)), ("cat tox.ini", ("requirements.txt",)), ("tox -e py", ())],
)
def test_environment_outside_the_project_is_not_updated(tmp_path, verify, unsupported_paths):
    plan = plan_change(tmp_path, "requirements.txt", "a", "b", verify)
    assert (plan.command, plan.unsupported_paths) == ("", unsupported_paths)


@pytest.mark.parametrize(
    ("lock_path", "expected_command"),
    [
        ("package-lock.json", "npm ci"),
        ("my app/yarn.lock", "(cd './my app' && yarn install --frozen-lockfile)"),
        ("other/yarn.lock", "(cd './my app' && npm install --no-package-lock)"),
    ],
)
def test_node_installs_beside_the_nearest_lock_file(tmp_path, lock_path, expected_command):
    write_files(tmp_path, {lock_path: ""})
    assert (
        plan_change(tmp_path, "my app/package.json", "", PACKAGE_JSON).command == expected_command
    )
