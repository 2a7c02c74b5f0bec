"""Build tools that normally write outside the project work in the sandbox."""

import json
import os
from pathlib import Path

import pytest

from hive_subagent.testing import bash
from tests.support import require_program


def assert_command_succeeds(daemon, program, command, package=None, **options):
    path = f"{Path(require_program(program, package)).parent}:{daemon.env['PATH']}"
    env = {"PATH": path, "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))}
    (output,) = daemon.collect_tool_results(
        bash(f"{command} && echo FINE"), worktree=True, env=env, **options
    )
    assert output.rstrip().endswith("FINE"), output


def format_cargo_manifest(name, extra_sections=""):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\n{extra_sections}'


def test_cargo_unpacks_and_builds_dependency(sandboxed_daemon):
    daemon = sandboxed_daemon
    daemon.commit_files({"Cargo.toml": format_cargo_manifest("dep"), "src/lib.rs": "pub fn f() {}"})
    daemon.run_shell("git clone -q . ../dep; git rm -q src/lib.rs")
    dependencies = f'[dependencies]\ndep = {{ git = "file://{daemon.root}/dep" }}\n'
    daemon.commit_files(
        {
            "Cargo.toml": format_cargo_manifest("app", dependencies),
            "src/main.rs": "fn main() { dep::f() }",
        }
    )
    assert_command_succeeds(daemon, "cargo", "cargo build", read_dirs=[daemon.root / "dep"])


def test_pnpm_adds_to_copied_dependencies(sandboxed_daemon):
    daemon, pnpm = sandboxed_daemon, require_program("pnpm")
    daemon.commit_files({"package.json": "{}", ".gitignore": "node_modules"})
    for name in ("one", "two"):
        manifest = json.dumps({"name": name, "version": "1.0.0"})
        daemon.run_shell(
            f"mkdir -p package; echo '{manifest}' > package/package.json; touch package/index.js"
        )
        daemon.run_shell(f"tar czf {name}.tgz package; rm -r package")
    daemon.run_shell(f"PATH={Path(pnpm).parent}:$PATH pnpm add --offline ./one.tgz")
    daemon.commit_files({"a": "a"})
    assert_command_succeeds(
        daemon, "pnpm", "pnpm exec node -r one -e 0 && pnpm add ./two.tgz && node -r two -e 0"
    )
    assert not (daemon.folder / "node_modules/two").exists()


POETRY_PROJECT = """
[tool.poetry]
name = "calc"
version = "1"
description = ""
authors = []
scripts = { calc = "calc:main" }
"""


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("config_command", ["", "poetry config virtualenvs.path ~/elsewhere;"])
def test_poetry_uses_copy_of_user_environment(sandboxed_daemon, worktree, config_command):
    daemon, poetry = sandboxed_daemon, require_program("poetry", "python3-poetry")
    source = "def main(): print('users')"
    daemon.commit_files(
        {"pyproject.toml": POETRY_PROJECT, "calc.py": source, ".gitignore": "__pycache__"}
    )
    daemon.run_shell(
        f"PATH={Path(poetry).parent}:$PATH; {config_command} poetry env use python3; poetry install"
    )
    user_environment = Path(daemon.run_shell(f"{poetry} env info --path"))
    next(user_environment.glob("lib/*/site-packages")).joinpath("dependency.py").touch()
    daemon.commit_files({"a": "a"})
    verify_command = f"{poetry} run python -c 'import dependency' && {poetry} run calc | grep its"
    edit_command = (
        f"sed -i s/users/its/ calc.py; {verify_command} && touch $({poetry} env info --path)/added"
    )
    view = daemon.run_subagent(
        "a", bash(edit_command), worktree=worktree, verify=verify_command, max_turns=1
    )
    assert view["verified"], view
    assert [entry["text"] for entry in daemon.read_log("a") if entry["kind"] == "result"] == ["its"]
    assert not (user_environment / "added").exists()


def test_yarn_user_cache_is_readable_and_private_cache_persists(sandboxed_daemon):
    """Plug'n'Play loads packages directly from the cache."""
    daemon = sandboxed_daemon
    daemon.run_shell("mkdir -p ~/.yarn/berry/cache; echo users > ~/.yarn/berry/cache/a.zip")
    download_call = bash("mkdir $YARN_GLOBAL_FOLDER; echo own > $YARN_GLOBAL_FOLDER/b.zip")
    load_call = bash("cat ~/.yarn/berry/cache/a.zip $YARN_GLOBAL_FOLDER/b.zip")
    assert daemon.collect_tool_results(download_call, load_call)[1].split() == ["users", "own"]


def test_java_has_writable_temporary_directory(sandboxed_daemon):
    body = 'java.io.File.createTempFile("abc", "");'
    main = f"public static void main(String[] a) throws Exception {{ {body} }}"
    sandboxed_daemon.commit_files({"A.java": f"class A {{ {main} }}"})
    assert_command_succeeds(sandboxed_daemon, "javac", "java A.java", "default-jdk-headless")


def test_remove_deletes_read_only_module_cache(sandboxed_daemon):
    daemon = sandboxed_daemon
    fill_command = "mkdir -p $GOMODCACHE/m && touch $GOMODCACHE/m/x && chmod -R a-w $GOMODCACHE"
    module_cache = Path(
        daemon.collect_tool_results(bash(f"{fill_command}; echo $GOMODCACHE"))[0].split()[0]
    )
    assert (module_cache / "m/x").exists()
    daemon.call("remove", name="a")
    assert not module_cache.exists()
