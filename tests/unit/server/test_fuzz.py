"""Any client input is either rejected with a short error, or can be stored and read back.

The examples are deterministic. Set FUZZ_EXAMPLES=20000 to try that many random ones instead.
"""

import json
import logging
import os
from functools import partial
from unittest.mock import Mock
from urllib.parse import quote

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive_subagent.api.requests import GoalReached, NeedHelp
from hive_subagent.api.schema import validate_output, validate_schema
from hive_subagent.server.operations import build_operations
from tests.unit.server.support import RecordingSupervisor, build_rpc_request, open_test_client

RANDOM_EXAMPLE_COUNT = int(os.environ.get("FUZZ_EXAMPLES", 0))
pytestmark = [pytest.mark.timeout(0)] if RANDOM_EXAMPLE_COUNT else []
fuzz_settings = settings(
    max_examples=RANDOM_EXAMPLE_COUNT or 150,
    derandomize=not RANDOM_EXAMPLE_COUNT,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

OPERATIONS = build_operations(Mock(), Mock(), Mock())
ROUTES = [(route, operation.request_type) for operation in OPERATIONS for route in operation.routes]
TOOLS = [
    ("/mcp", operation.name, operation.request_type)
    for operation in OPERATIONS
    if operation.tool_description
]
TOOLS += [("/signal/mcp/t", "goal_reached", GoalReached), ("/signal/mcp/t", "need_help", NeedHelp)]
VALID_ARGUMENTS = {
    "name": "a",
    "names": ["a"],
    "prompt": "p",
    "dir": "/",
    "request": "r",
    "allow": True,
}
VALID_ARGUMENTS |= {"summary": "s", "question": "q"}
METHODS = ["tools/call", "tools/list", "initialize", "ping", "server/discover", "notifications/x"]
KEYWORDS = (
    "type items prefixItems properties required enum const anyOf oneOf allOf not if then pattern"
    " patternProperties maximum multipleOf minLength uniqueItems unevaluatedProperties format"
    " $ref $dynamicRef $defs $id $anchor $schema"
)

EDGE_CASE_STRINGS = [
    "",
    " ",
    "a",
    "/",
    "~",
    "~x/y",
    "\0",
    "\ud800",
    "/\udce9",
    "語",
    "true",
    "1e999",
    "nan",
]
EDGE_CASE_STRINGS += ["all", "full", "done", "plan", "#", "#/$defs/a", "object", "null", "9" * 5000]
texts = st.sampled_from(EDGE_CASE_STRINGS) | st.text(max_size=12)
numbers = st.integers() | st.floats(allow_nan=False) | st.sampled_from([2**63, 10**400, -1, 1])
scalars = st.none() | st.booleans() | numbers | texts


def generate_json(keys):
    return st.recursive(
        scalars,
        lambda children: (
            st.lists(children, max_size=3) | st.dictionaries(keys, children, max_size=3)
        ),
        max_leaves=6,
    )


values = generate_json(texts)
keywords = st.sampled_from(KEYWORDS.split())
schemas = st.dictionaries(keywords, generate_json(keywords), max_size=3)


def generate_arguments(model):
    """Generate valid arguments for `model` with a few replaced, to reach the later validators."""
    valid = {name: VALID_ARGUMENTS[name] for name in model.model_fields if name in VALID_ARGUMENTS}
    names = st.sampled_from([*model.model_fields, "unknown"])
    return st.dictionaries(names, values, max_size=2).map(lambda overrides: valid | overrides)


def encode_json(value):
    return json.dumps(value).replace("Infinity", "1e999").encode()


class ErrorLogHandler(logging.Handler):
    def emit(self, record):
        self.messages.append(self.format(record))


@pytest.fixture(scope="module")
def send_request():
    recorder, error_log = RecordingSupervisor(), ErrorLogHandler(logging.ERROR)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_test_client(recorder)) as client,
    ):

        def send_and_validate(method, path, **options):
            recorder.requests, error_log.messages = [], []
            response = portal.call(partial(client.request, method, path, **options))
            assert response.status_code < 500, response.text
            assert "internal: " not in response.text
            assert not error_log.messages
            for request in recorder.requests:
                assert type(request).model_validate_json(request.model_dump_json()) == request
            return response

        logging.root.addHandler(error_log)
        yield send_and_validate
        logging.root.removeHandler(error_log)


@fuzz_settings
@given(st.data(), st.sampled_from(ROUTES), st.just("a") | texts, st.booleans())
def test_routes_accept_or_reject_any_arguments(send_request, data, target, name, in_query):
    route, model = target
    arguments = data.draw(generate_arguments(model))
    escape = partial(quote, safe="", errors="surrogatepass")
    path = route.path.replace("{name}", f"a{escape(name)}")
    if in_query or route.method == "GET":
        query = "&".join(f"{key}={escape(str(value))}" for key, value in arguments.items())
        response = send_request(route.method, f"{path}?{query}")
    else:
        response = send_request(route.method, path, content=encode_json(arguments))
    if response.is_error:
        assert response.json()["error"].startswith(("invalid: ", "not_found: "))
        assert len(response.json()["error"]) < 2000


@fuzz_settings
@given(st.data(), st.sampled_from(TOOLS))
def test_tools_accept_or_reject_any_arguments(send_request, data, target):
    path, name, model = target
    call = build_rpc_request(
        "tools/call", name=name, arguments=data.draw(generate_arguments(model))
    )
    message = send_request("POST", path, content=encode_json(call)).json()
    if "error" in message:
        assert message["error"]["message"].startswith("invalid: ")
    elif message["result"].get("isError"):
        assert message["result"]["content"][0]["text"].startswith("invalid: ")


@fuzz_settings
@given(
    st.sampled_from(METHODS),
    st.dictionaries(st.sampled_from(["name", "arguments", "_meta", "cursor"]), values, max_size=2),
    st.dictionaries(st.sampled_from(["jsonrpc", "id", "method", "params"]), values, max_size=1),
    st.sampled_from([None, "2025-06-18", "2026-07-28", "1"]),
)
def test_any_mcp_envelope_gets_json_rpc_response(send_request, method, params, envelope, version):
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "wait", "arguments": {"names": ["a"]}, "_meta": meta, **params}
    headers = {"accept": "application/json, text/event-stream"}
    if version:
        headers |= {"mcp-protocol-version": version, "mcp-method": method, "mcp-name": "wait"}
    response = send_request(
        "POST",
        "/mcp",
        content=encode_json(build_rpc_request(method, **params) | envelope),
        headers=headers,
    )
    assert response.status_code == 202 or '"jsonrpc"' in response.text


@fuzz_settings
@given(
    st.sampled_from(["/mcp", "/signal/mcp/t", "/api/wait", "/api/subagents"]),
    st.integers(0, 120),
    st.integers(0, 20),
    st.binary(max_size=8) | st.sampled_from([b"[" * 5000, b"NaN", b"\xef\xbb\xbf", b'"\\u']),
)
def test_corrupted_body_causes_no_server_error(send_request, path, offset, length, replacement):
    body = encode_json(build_rpc_request("tools/call", name="wait", arguments={"names": ["a"]}))
    response = send_request(
        "POST", path, content=body[:offset] + replacement + body[offset + length :]
    )
    assert response.status_code in (200, 202, 400)


@fuzz_settings
@given(schemas, values)
def test_validation_handles_any_schema_and_output(schema, output):
    error = validate_output(output, schema)
    assert error is None or len(error.encode()) < 2000
    assert error or not validate_schema(schema)
