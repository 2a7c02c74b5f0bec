"""Oversized and non-UTF-8 requests are rejected before they consume resources."""

import json
import tracemalloc
from typing import get_args, get_origin

import pytest

from hive_subagent.api import requests
from hive_subagent.core.errors import InvalidInputError
from hive_subagent.core.validation import Request
from tests.unit.server.support import ALLOWED_ORIGIN, build_tool_call, get_result_text

pytestmark = pytest.mark.anyio

MODELS = [
    model
    for model in vars(requests).values()
    if isinstance(model, type) and issubclass(model, Request)
]
FIELDS = [(model, name) for model in MODELS for name in model.model_fields]


def get_container_type(annotation):
    """Return list or dict if `annotation` is such a container, otherwise None."""
    if container_type := {tuple: list, list: list, dict: dict}.get(get_origin(annotation)):
        return container_type
    return next(filter(None, map(get_container_type, get_args(annotation))), None)


def test_container_length_is_validated_before_items():
    keys = [f"bad name {index}" for index in range(100_000)]
    oversized = {list: keys, dict: dict.fromkeys(keys, 1)}
    cases = [(requests.Start, oversized[dict])]
    for model, name in FIELDS:
        if container_type := get_container_type(model.model_fields[name].annotation):
            cases.append((model, {name: oversized[container_type]}))
    assert len(cases) > 6
    tracemalloc.start()
    try:
        for model, arguments in cases:
            with pytest.raises(
                InvalidInputError, match=r"100000 (items|arguments)|over 64000 bytes"
            ):
                model.parse(arguments)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


async def test_oversized_name_list_gets_one_short_error(client):
    names, expected = ["B!"] * 500_000, "invalid: names: has 500000 items; give at most 1000."
    assert (await client.post("/api/wait", json={"names": names})).json()["error"] == expected
    response = await client.post("/mcp", json=build_tool_call("wait", names=names))
    assert get_result_text(response) == expected


@pytest.mark.parametrize("field", ["dir", "prompt", "goal", "model"])
async def test_lone_surrogate_is_invalid(client, recorder, field):
    arguments = {"name": "a", "prompt": "p", "dir": "/", field: "/caf\udce9"}
    with pytest.raises(InvalidInputError, match=f"{field}: is not UTF-8"):
        requests.Start.parse(arguments)
    for path, body in (
        ("/api/subagents", arguments),
        ("/mcp", build_tool_call("start", **arguments)),
    ):
        response = await client.post(path, content=json.dumps(body))
        assert response.status_code == 400
        assert "invalid: the body is not JSON in UTF-8" in response.text
    assert not recorder.requests


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("path", "mib"), [("/api/wait", 8), ("/mcp", 8), ("/signal/mcp/t", 2)])
async def test_oversized_body_gets_documented_error(client, path, mib, chunked):
    body = b" " * ((mib << 20) + 1)

    async def generate_chunks():
        yield body

    response = await client.post(path, content=generate_chunks() if chunked else body)
    error = response.json()["error"]
    assert response.status_code == 400
    assert (error["message"] if "mcp" in path else error).startswith(
        f"invalid: the request is over {mib} MiB"
    )


async def test_largest_signal_fits_when_fully_escaped(client):
    call = json.dumps(build_tool_call("goal_reached", summary="~" * 64_000, output="~" * 255_998))
    response = await client.post("/signal/mcp/t", content=call.replace("~", r"\u007e"))
    assert get_result_text(response) == "Accepted."


async def test_allowed_origin_can_read_etags_and_errors(client):
    for token, status in (("read", 200), ("wrong", 401)):
        headers = {"origin": ALLOWED_ORIGIN, "authorization": f"Bearer {token}"}
        response = await client.get("/api/subagents", headers=headers)
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == ALLOWED_ORIGIN
        assert response.headers["access-control-expose-headers"] == "etag"
    preflight_headers = {"origin": "https://other.test", "access-control-request-method": "GET"}
    assert (await client.options("/api/subagents", headers=preflight_headers)).status_code == 403


async def test_container_limit_ignores_brackets_in_strings(client):
    response = await client.post("/api/wait", json={"names": [[]] * 200_000})
    assert response.json()["error"].startswith("invalid: the body has over 150000 arrays")
    prompt = '\\"[{' * 200_000
    assert (await client.post("/api/subagents/a/continue", json={"prompt": prompt})).is_success
