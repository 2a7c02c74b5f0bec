"""The paths in a working tree that the user's git obeys."""

import subprocess

import pytest

from hive_subagent.claude.placeholders import PlaceholderScope
from hive_subagent.sandbox.git_environment import UserGitConfig, list_writable_hook_paths
from tests.unit.ecosystems.support import run_job


@pytest.mark.parametrize(
    ("script", "expected_paths"),
    [
        (":", []),
        ("git config core.hooksPath .githooks", [".githooks"]),
        ("git config core.hooksPath $PWD/a/hooks", ["a/hooks"]),
        ("git config core.hooksPath old; git config --add core.hooksPath new", ["new"]),
        ("git config --global core.hooksPath .githooks", [".githooks"]),
        ("git config core.hooksPath .husky/_", [".husky/_", ".husky"]),
        ("git config core.hooksPath /dev/null", []),
        ("git config core.hooksPath .", []),
        ("ln -s a b; git config core.hooksPath ''", []),
        ("mkdir h; ln -s ../lint h/pre-push; git config core.hooksPath h", ["h", "lint"]),
        ("ln -s ../../scripts/lint .git/hooks/pre-commit", ["scripts/lint"]),
        ("rm -r .git/hooks; ln -s ../hooks .git/hooks", ["hooks"]),
        ("touch lint.sh; git config hook.x.command 'sh -e lint.sh a'", ["lint.sh"]),
        ("git config hook.x.command 'make lint'", []),
        ("git config include.path ../team.gitconfig", ["team.gitconfig"]),
        ("git config --global include.path .gitconfig.local", []),
    ],
)
def test_hook_paths(tmp_path, monkeypatch, script, expected_paths):
    root = tmp_path / "project"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    argv = ["sh", "-ec", f"git init -q project; cd project; {script}"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    scope = PlaceholderScope(root, root, (root / ".git",), is_in_place=True)
    paths = list_writable_hook_paths(scope, run_job(UserGitConfig, root))
    assert paths == [root / path for path in expected_paths]
