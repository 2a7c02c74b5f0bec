"""`init` writes only a check that ran a test, and approves only hosts that the user would."""

import json
import tomllib

import pytest

from hive_subagent.testing import bash
from tests.cli.support import get_error_message, get_stdout
from tests.package_server import serve_files
from tests.support import require_program, skip_without_sandbox

FILE_NAME = ".hive-subagent.toml"
CMAKE_PROJECT = "cmake_minimum_required(VERSION 3.20)\nproject(a NONE)\nenable_testing()\n"


@pytest.fixture(autouse=True)
def require_sandbox():
    skip_without_sandbox()


def read_project_file(rig):
    return tomllib.loads((rig.folder / FILE_NAME).read_text())


def test_first_start_reaches_the_registry_that_init_found(rig):
    require_program("npm")
    rig.run_shell(
        """mkdir package; echo '{"name": "dep", "version": "1.0.0"}' > package/package.json
        touch package/index.js; tar czf dep.tgz package""",
        rig.root,
    )
    with serve_files({"/dep.tgz": (rig.root / "dep.tgz").read_bytes()}) as server:
        (rig.user_home / ".npmrc").write_text(
            f"registry={server.url}\nfetch-retries=0\naudit=false"
        )
        manifest = {
            "scripts": {"build": "cp a.js a.test.js", "test": "node --test a.test.js"},
            "dependencies": {"dep": f"{server.url}/dep.tgz"},
        }
        files = {"package.json": json.dumps(manifest), "a.js": "require('dep')"}
        rig.commit_files(files | {".gitignore": "node_modules\na.test.js"})
        get_stdout(rig.run_cli("init"))
        options = read_project_file(rig)
        assert options["verify"] == "npm run build && npm test"
        assert options["allowed_domains"] == [server.address]
        view = rig.serve().run_subagent("a", bash("echo '// edit' >> a.js"))
    assert view.get("verified"), view
    assert "Ignored" not in str(view)


def test_host_that_only_the_project_requests_needs_consent(rig):
    with serve_files({"/data": b"1 passed"}) as server:
        verify = f"curl -sS {server.url}/data"
        project_file = f'verify = "{verify}"\nallowed_domains = ["{server.address}"]\n# comment\n'
        rig.commit_files({FILE_NAME: project_file})
        assert f"--allowed-domains {server.address}" in get_stdout(rig.run_cli("init"), 1)
        assert not server.requests
        get_stdout(rig.run_cli("init", "--allowed-domains", server.address))
    assert (rig.folder / FILE_NAME).read_text() == project_file


def test_command_that_runs_no_test_is_not_written(rig):
    require_program("cmake")
    rig.commit_files({"CMakeLists.txt": CMAKE_PROJECT})
    assert "no test to run" in get_stdout(rig.run_cli("init"), 1)
    assert "without running a test" in get_stdout(rig.run_cli("init", "--verify", "ctest"), 1)
    assert not (rig.folder / FILE_NAME).exists()
    tests = "if(ENABLE_TESTS)\nadd_test(NAME a COMMAND true)\nendif()\n"
    rig.commit_files({"CMakeLists.txt": CMAKE_PROJECT + tests})
    get_stdout(rig.run_cli("init"))
    assert "-DENABLE_TESTS=ON" in read_project_file(rig)["verify"]


def test_existing_file_is_replaced_only_with_force(rig):
    rig.commit_files({FILE_NAME: 'verify = "false"\nread_dirs = ["."]\n'})
    assert "--force" in get_error_message(rig.run_cli("init", "--verify", "true"), 1)
    assert read_project_file(rig)["verify"] == "false"
    assert "Ignored read_dirs" in get_stdout(rig.run_cli("init", "--verify", "true", "--force"))
    assert read_project_file(rig) == {"worktree": True, "verify": "true", "read_dirs": ["."]}


def test_untrusted_project_is_not_tried_without_sandbox(rig):
    rig.commit_files({"Makefile": f"test:\n\ttouch {rig.root}/ran\n"})
    rig.configure_daemon(sandbox="off")
    assert "trusted_dirs" in get_error_message(rig.run_cli("init"), 1)
    assert not (rig.root / "ran").exists()
