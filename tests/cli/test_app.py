"""The CLI as a whole: its coverage of the tools, its imports, and shell completion."""

import sys
from unittest.mock import Mock

import pytest
import typer

from hive_subagent import __version__
from hive_subagent.cli.app import build_cli
from hive_subagent.server.operations import build_operations
from tests.cli.support import get_error_message, get_stdout, run_json_command

REQUEST_TYPE_BY_TOOL = {
    operation.name: operation.request_type
    for operation in build_operations(Mock(), Mock(), Mock())
    if operation.tool_description
}
SLOW_MODULES = {
    "pydantic",
    "mcp",
    "anyio",
    "asyncio",
    "httpx",
    "httpx2",
    "starlette",
    "claude_agent_sdk",
}
SLOW_MODULES |= {"filelock", "jsonschema_rs"}
SLOW_MODULES |= {
    f"hive_subagent.{name}" for name in ("config", "api.requests", "server", "testing")
}
PRINT_MODULES_AT_EXIT = (
    "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
)


@pytest.mark.parametrize("tool", REQUEST_TYPE_BY_TOOL)
def test_each_tool_is_a_command_with_all_its_arguments(tool):
    command = typer.main.get_command(build_cli()).commands[tool]
    assert {param.name for param in command.params} >= {
        *REQUEST_TYPE_BY_TOOL[tool].model_fields,
        "as_json",
    }


def test_common_commands_import_no_slow_modules(daemon):
    program = PRINT_MODULES_AT_EXIT + "import hive_subagent.__main__"
    for command in ("start a hi -w", "status", "status a", "wait a", "log a", "daemon status"):
        result = daemon.run_command([sys.executable, "-c", program, *command.split()])
        loaded_modules = set(get_error_message(result, 0).split())
        assert "http.client" in loaded_modules
        model_modules = {"pydantic", "hive_subagent.api.requests"}
        assert loaded_modules & SLOW_MODULES == (
            model_modules if command.startswith("start") else set()
        )


def test_version_and_help(rig):
    assert get_stdout(rig.run_cli("--version")) == f"hive-subagent {__version__}\n"
    assert "124 timeout" in " ".join(get_stdout(rig.run_cli("-h")).split())
    assert "--worktree" in get_stdout(rig.run_cli("start", "--help"))
    assert "Did you mean 'status'" in get_error_message(rig.run_cli("stauts"), 2)


def test_shell_completes_commands_and_names(rig):
    def get_completions(line):
        completion_env = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        result = rig.run_cli(env={**completion_env, "_HIVE_SUBAGENT_COMPLETE": "complete_bash"})
        assert not result.stderr
        return sorted(get_stdout(result).split())

    assert get_completions("hive-subagent con") == ["connect", "continue"]
    assert get_completions("hive-subagent log f") == []
    rig.serve(sandbox="external")
    for name in ("fix-a", "fix-b", "other"):
        run_json_command(rig, "start", name, "hi")
    assert get_completions("hive-subagent log f") == ["fix-a", "fix-b"]
    assert get_completions("hive-subagent wait fix-a o") == ["other"]
