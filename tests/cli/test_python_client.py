"""The public `Client`, and the example in docs/python.md."""

import inspect
import re
import sys
from typing import get_type_hints

import pytest

from hive_subagent import Client
from hive_subagent.api import requests
from hive_subagent.client import options
from hive_subagent.testing import bash, goal_reached
from tests.cli.support import get_stdout
from tests.support import REPOSITORY_ROOT

PAGE_TEXT = (REPOSITORY_ROOT / "docs/python.md").read_text()


@pytest.mark.parametrize(
    ("options_type", "request_type", "other_fields"),
    [
        (options.StartOptions, requests.Start, {"name", "prompt", "dir", "dry_run"}),
        (options.ContinueOptions, requests.Continue, {"name", "group", "prompt"}),
        (options.MergeOptions, requests.Merge, {"names"}),
        (options.ListOptions, requests.Status, {"name"}),
        (options.RestoreOptions, requests.Restore, {"name"}),
    ],
)
def test_option_types_match_requests(options_type, request_type, other_fields):
    assert get_type_hints(options_type).keys() == request_type.model_fields.keys() - other_fields


def test_each_method_is_documented():
    names = [name for name, _ in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"]
    assert names
    assert [name for name in names if f"`{name}" not in PAGE_TEXT] == []


def test_documented_example_runs(daemon):
    daemon.commit_files({"check.sh": "test -f parser.py"})
    daemon.api.script("Add the parser", bash("touch parser.py"), goal_reached("Added."))
    (example,) = re.findall(r"```python\n(.*?)```", PAGE_TEXT, re.DOTALL)
    stdout = get_stdout(daemon.run_command([sys.executable, "-c", example]))
    assert stdout == f"parser {daemon.run_git('rev-parse', 'HEAD')}\n"


def test_merge_queue_lists_a_blocked_merge(daemon):
    daemon.commit_files({"parser.py": ""})
    (daemon.folder / "parser.py").write_text("uncommitted")
    daemon.api.script("Add the parser", bash("echo 1 > parser.py"), goal_reached("Added."))
    client = Client(daemon.home.path)
    assert client.get_merge_queues() == {"queues": []}
    options = {"worktree": True, "verify": "true", "auto_merge": True, "wait_s": 120}
    assert client.start_subagent("a", "Add the parser.", daemon.folder, **options)["stalled"]
    (queue,) = client.get_merge_queues()["queues"]
    assert (queue["project"], queue["into"]) == (str(daemon.folder), "main")
    assert [(entry["name"], entry["step"]) for entry in queue["entries"]] == [("a", "queued")]


def test_package_import_loads_no_other_module(rig):
    program = "import sys; old = {*sys.modules}; import hive_subagent; print(*{*sys.modules} - old)"
    assert get_stdout(rig.run_command([sys.executable, "-c", program])) == "hive_subagent\n"
