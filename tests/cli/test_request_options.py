"""Each field of a request becomes a command-line option."""

from pathlib import Path
from typing import Literal

import typer
from pydantic import Field
from typer.testing import CliRunner

from hive_subagent.cli.request_options import add_request_options
from hive_subagent.core.field_types import AbsolutePath, Name
from hive_subagent.core.validation import Request


class ExampleRequest(Request):
    group: Name | None = Field(None, description="A label")
    budget_usd: float | None = None
    ports: tuple[int, ...] = ()
    file: AbsolutePath | None = None
    mode: Literal["slow", "fast"] = "slow"
    squash: bool = False
    sync: bool = True


def invoke_command(line):
    app, received_options = typer.Typer(), []

    @app.command()
    @add_request_options(ExampleRequest, {})
    def record_options(**options):
        received_options.append(options)

    return CliRunner().invoke(app, line.split()), received_options


def test_only_passed_options_are_sent():
    assert invoke_command("")[1] == [{}]
    line = "--group g --budget-usd 1.5 --ports 1 --ports 2 --file f --mode fast --squash --no-sync"
    expected = {"group": "g", "budget_usd": 1.5, "ports": [1, 2], "mode": "fast", "squash": True}
    assert invoke_command(line)[1] == [
        {**expected, "sync": False, "file": str(Path("f").absolute())}
    ]


def test_invalid_value_is_usage_error():
    for line in ("--ports x", "--mode other", "--budget-usd inf"):
        result, received_options = invoke_command(line)
        assert (result.exit_code, received_options) == (2, [])


def test_field_description_becomes_help_text():
    assert "A label." in invoke_command("--help")[0].output
