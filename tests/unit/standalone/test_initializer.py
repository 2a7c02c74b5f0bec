"""The check that `init` writes covers each language that has tests."""

import json
import tomllib

from tests.cli.support import get_stdout
from tests.package_server import serve_files
from tests.support import require_program, skip_without_sandbox


def test_check_covers_each_language_with_tests(rig):
    skip_without_sandbox()
    require_program("npm")
    require_program("make")
    manifest = json.dumps({"scripts": {"test": "echo 1 passed"}})
    rig.commit_files(
        {
            "package.json": manifest,
            "a.test.js": "",
            "Makefile": "test:\n\techo ok 1",
            "test_a.c": "",
        }
    )
    with serve_files({}) as server:
        (rig.user_home / ".npmrc").write_text(f"registry={server.url}")
        get_stdout(rig.run_cli("init", "--setup", ""))
    options = tomllib.loads((rig.folder / ".hive-subagent.toml").read_text())
    assert options["verify"] == "make test && npm test"
