"""The OpenAPI document, generated from the table of operations."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from hive_subagent import __version__
from hive_subagent.api.log import Entry
from hive_subagent.server.api import (
    IDEMPOTENCY_KEY_OPERATIONS,
    IDEMPOTENCY_KEY_PATTERN,
    JSON_MEDIA_TYPE,
)
from hive_subagent.server.auth import PUBLIC_PATHS
from hive_subagent.server.operations import Operation, OperationRoute

_ERROR_RESPONSE = {
    "description": "`error` starts with `kind`, followed by the cause and a hint",
    "content": {
        JSON_MEDIA_TYPE: {
            "schema": {
                "type": "object",
                "properties": {"error": {"type": "string"}, "kind": {"type": "string"}},
                "required": ["error", "kind"],
            }
        }
    },
}
_IDEMPOTENCY_KEY_PARAMETER: dict[str, Any] = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Unique per message. A retry sends nothing, and returns the current view.",
    "schema": {"type": "string", "pattern": IDEMPOTENCY_KEY_PATTERN},
}


def build_openapi_document(operations: Sequence[Operation]) -> dict[str, Any]:
    routes = [(operation, route) for operation in operations for route in operation.routes]
    response_types = [Entry, *(route.response_type for _, route in routes)]
    adapters = map(TypeAdapter, response_types)
    schemas, definitions = TypeAdapter.json_schemas(
        [(index, "serialization", adapter) for index, adapter in enumerate(adapters)],
        ref_template="#/components/schemas/{model}",
    )
    entry_schema, *response_schemas = schemas.values()
    paths: dict[str, dict[str, Any]] = {
        "/api/events": {
            "get": _describe_operation(
                "A stream of new log entries", "text/event-stream", entry_schema
            )
        },
        "/metrics": {
            "get": _describe_operation("Prometheus metrics", "text/plain", {"type": "string"})
        },
    }
    for (operation, route), response_schema in zip(routes, response_schemas, strict=True):
        description = _describe_operation(route.summary, JSON_MEDIA_TYPE, response_schema)
        description |= _describe_parameters(operation, route)
        if route.path in PUBLIC_PATHS:
            description["security"] = []
        if route.has_etag:
            description["responses"]["304"] = {"description": "Unchanged since that ETag"}
        paths.setdefault(route.path, {})[route.method.lower()] = description
    return {
        "openapi": "3.1.0",
        "info": {"title": "hive-subagent", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_operation(summary: str, media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    success = {"description": summary, "content": {media_type: {"schema": schema}}}
    return {"summary": summary, "responses": {"200": success, "default": _ERROR_RESPONSE}}


def _describe_parameters(operation: Operation, route: OperationRoute) -> dict[str, Any]:
    schema = operation.request_type.model_json_schema()
    fields, parameters = schema["properties"], []
    for name in re.findall(r"{(\w+)}", route.path):
        del fields[name]
        schema["required"] = [other for other in schema.get("required", []) if other != name]
        parameters.append(
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        )
    if operation.name in IDEMPOTENCY_KEY_OPERATIONS:
        parameters.append(_IDEMPOTENCY_KEY_PARAMETER)
    if route.method == "POST":
        return {
            "parameters": parameters,
            "requestBody": {"content": {JSON_MEDIA_TYPE: {"schema": schema}}},
        }
    parameters += [{"name": name, "in": "query", "schema": field} for name, field in fields.items()]
    return {"parameters": parameters}
