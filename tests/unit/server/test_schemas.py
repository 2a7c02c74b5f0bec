"""No schema or output can block the daemon or make it fetch a resource."""

import json
import socket

import anyio
import pytest

from hive_subagent.api.schema import validate_output
from hive_subagent.testing import goal_reached
from tests.unit.server.support import build_tool_call, get_result_text

pytestmark = pytest.mark.anyio

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PAIR_SCHEMA = {"items": [{"type": "string"}, {"type": "integer"}]}
BRANCH_SCHEMA = {"type": "array", "items": {"$ref": "#"}}
RECURSIVE_SCHEMA = {"anyOf": [BRANCH_SCHEMA, {**BRANCH_SCHEMA, "minItems": 1}]}
WORDS_SCHEMA = {"pattern": r"^(\w+\s?)*$"}
LOOKAHEAD_SCHEMA = {"pattern": "(?=.*x)a"}  # takes quadratic time in jsonschema-rs
UNIQUE_ITEMS = [{"n": index} for index in range(15_000)]


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else 1


async def send_output(client, output):
    call = build_tool_call("goal_reached", summary="s", output=output)
    return get_result_text(await client.post("/signal/mcp/t", json=call))


async def start_with_schema(client, schema):
    """POST a start request. json.dumps writes 1e999 as Infinity, which is not JSON."""
    body = json.dumps({"name": "a", "prompt": "p", "dir": "/", "output_schema": schema})
    return await client.post("/api/subagents", content=body.replace("Infinity", "1e999"))


OUTPUT_CASES = {
    "words": (WORDS_SCHEMA, "two words", None),
    "backtracking": (WORDS_SCHEMA, "a" * 100_000 + "!", "does not match"),
    "unique": ({"uniqueItems": True}, UNIQUE_ITEMS, None),
    "not unique": ({"uniqueItems": True}, [*UNIQUE_ITEMS, {"n": 7}], "non-unique"),
    "150 KB of CJK": ({"type": "string"}, "語" * 50_000, None),
    "too long": (None, "語" * 90_000, "is over 256000 bytes"),
    "too many": (None, [[]] * 300_000, "is over 256000 bytes"),
    "deepest": (None, build_nested_list(50), None),
    "too deep": (None, build_nested_list(51), "is over 50 levels deep"),
    "infinite": (None, [float("inf")], "not finite"),
    "surrogate": (None, {"\ud800": 1}, "not UTF-8"),
    "draft 7": ({"$schema": DRAFT_7, **PAIR_SCHEMA}, ["a", "b"], "does not fit at $[1]"),
    "format is a hint": ({"$schema": DRAFT_7, "format": "email"}, "nobody", None),
    "unknown draft": ({"$schema": "urn:mine", "type": "string"}, 1, "does not fit at $:"),
    "missing": ({}, None, "is missing"),
    "null": ({"type": ["null", "string"]}, None, None),
    "stored bad type": ({"type": 5}, None, "output_schema is not a JSON Schema"),
    "stored bad draft": ({"$schema": 5}, 1, "output_schema is not a JSON Schema"),
    "stored null bound": ({"maximum": None}, 1, "output_schema is not a JSON Schema"),
    "stored infinity": ({"maximum": float("inf")}, 1, "output_schema contains a number"),
}


@pytest.mark.parametrize("case", OUTPUT_CASES)
def test_validate_output(case):
    schema, output, expected_error = OUTPUT_CASES[case]
    error = validate_output(output, schema)
    if expected_error is None:
        assert error is None
    else:
        assert expected_error in error
        assert len(error) < 500


@pytest.mark.parametrize(
    ("schema", "expected_error"),
    [
        ({"maximum": float("inf")}, "contains a number that is too large"),
        ({"$schema": 5}, "is not a JSON Schema"),
        (PAIR_SCHEMA, "is not a JSON Schema at $.items"),
        ({"pattern": "("}, "is not a JSON Schema"),
        ({"$ref": "#/nowhere"}, "$ref must stay inside it"),
        ({"enum": build_nested_list(60)}, "is over 50 levels deep"),
    ],
)
async def test_invalid_schema_is_rejected(client, recorder, schema, expected_error):
    response = await start_with_schema(client, schema)
    assert response.json()["error"].startswith(f"invalid: output_schema: {expected_error}")
    assert not recorder.requests


async def test_schema_that_is_slow_to_compile_is_rejected(client):
    patterns = {f"p{index}": {"pattern": rf"\p{{L}}{{100}}{index}"} for index in range(1400)}
    assert (
        "takes over 1 s"
        in (await start_with_schema(client, {"properties": patterns})).json()["error"]
    )


async def test_schema_cannot_read_file_or_fetch_url(client, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema"
        for schema in ({"$ref": file.as_uri()}, {"$ref": url}, {"$id": url, "$ref": "other"}):
            assert (
                "$ref must stay inside" in (await start_with_schema(client, schema)).json()["error"]
            )
        assert validate_output(1, {"$schema": url}) is None
        assert validate_output(1, {"$dynamicRef": url})
        validate_output([1], {"items": {"$id": "urn:part", "$schema": url}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_mismatch_is_reported_when_locating_it_times_out(client, recorder):
    recorder.schema = RECURSIVE_SCHEMA
    assert (await send_output(client, build_nested_list(45))).startswith(
        "invalid: output does not fit"
    )
    assert await send_output(client, [[[]]]) == "Accepted."


async def test_schema_validation_timeout_does_not_block_requests(client, recorder):
    recorder.schema, results = LOOKAHEAD_SCHEMA, []

    async def send_slow_output():
        results.append(await send_output(client, "a" * 250_000))

    async with anyio.create_task_group() as task_group:
        task_group.start_soon(send_slow_output)
        await anyio.wait_all_tasks_blocked()
        results.append((await client.get("/api/status")).json()["status"])
    assert results[0] == "ok"
    assert results[1].startswith("invalid: output takes over 1 s")
    assert not recorder.requests


def test_subagent_corrects_output_and_delivers_150_kb_of_cjk(daemon):
    output = ["語" * 50_000, 1]
    steps = goal_reached("s", output=["a", "b"]), goal_reached("s", output=output)
    script = daemon.start_subagent(
        "a", *steps, output_schema={"$schema": DRAFT_7, "type": "array", **PAIR_SCHEMA}
    )
    assert daemon.wait_until_settled("a")["output"] == output
    assert "does not fit at $[1]" in script.requests[1].results[0]
