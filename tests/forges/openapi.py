"""Validates requests and replies against GitHub's published OpenAPI description."""

import json
import re
from functools import cache
from pathlib import Path

import jsonschema_rs

from tests.support import skip_missing_dependency

DESCRIPTION_PATH = (
    Path(__file__).parent / "node_modules/@octokit/openapi/generated/api.github.com.json"
)
_EMPTY_VALUES = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@cache
def load_description():
    if not DESCRIPTION_PATH.exists():
        skip_missing_dependency("@octokit/openapi, which scripts/setup-forges installs")
    return json.loads(DESCRIPTION_PATH.read_bytes())


def resolve_reference(node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = load_description()["components"][section][name]
    return node


def convert_schema(node):
    """Return the OpenAPI 3.0 schema `node` as a JSON Schema with no references."""
    node = resolve_reference(node)
    schema = {key: node[key] for key in ("type", "enum", "required", "maxLength") if key in node}
    schema |= {key: node[key] for key in ("minimum", "maximum", "pattern") if key in node}
    if "items" in node:
        schema["items"] = convert_schema(node["items"])
    if "properties" in node:
        properties = node["properties"].items()
        # Stricter than the description, so that a misspelled field is an error.
        schema["additionalProperties"] = False
        schema["properties"] = {name: convert_schema(value) for name, value in properties}
    if alternatives := node.get("anyOf") or node.get("oneOf"):
        schema["anyOf"] = list(map(convert_schema, alternatives))
    return {"anyOf": [schema, {"type": "null"}]} if node.get("nullable") else schema


def add_required_fields(value, schema):
    """Return `value` with an empty value for each required field that it lacks."""
    if alternatives := schema.get("anyOf"):
        is_null = value is None and {"type": "null"} in alternatives
        return None if is_null else add_required_fields(value, alternatives[0])
    if "properties" in schema:
        fields = dict.fromkeys(schema.get("required", ())) | (value or {})
        return {
            name: add_required_fields(field, schema["properties"].get(name, {}))
            for name, field in fields.items()
        }
    if isinstance(value, list):
        return [add_required_fields(item, schema["items"]) for item in value]
    if value is None:
        return schema["enum"][0] if "enum" in schema else _EMPTY_VALUES.get(schema.get("type"), {})
    return value


class Operation:
    def __init__(self, method, template):
        self.method = method
        self.pattern = re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template))
        self._node = load_description()["paths"][template][method.lower()]
        assert not self._node.get("deprecated")

    def validate_request(self, query, body):
        parameters = map(resolve_reference, self._node.get("parameters", ()))
        schemas = {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}
        for name, value in query.items():
            value = int(value) if value.isdecimal() else value
            jsonschema_rs.validate(convert_schema(schemas[name]), value)
        if body is not None:
            jsonschema_rs.validate(_get_body_schema(self._node["requestBody"]), body)

    def complete_reply(self, status, value):
        """Return `value`, completed and validated as the body of a reply with `status`."""
        response = resolve_reference(self._node["responses"][str(status)])
        if "content" not in response:
            assert value is None
            return None
        schema = _get_body_schema(response)
        value = add_required_fields(value, schema)
        jsonschema_rs.validate(schema, value)
        return value


def _get_body_schema(node):
    return convert_schema(node["content"]["application/json"]["schema"])
