"""Convert JSON Schemas to the forms that upstreams accept."""

from streamsig.formats.jsonio import JSONObject
from streamsig.limits import DEFAULT_LIMITS
from streamsig.notes import Notes
from streamsig.requests.schemas.openapi import camel_case, from_openapi
from streamsig.requests.schemas.rewriter import SchemaRewriter
from streamsig.requests.schemas.strictness import can_be_strict, has_map

__all__ = ["SchemaRewriter", "camel_case", "can_be_strict", "from_openapi", "has_map"]


def object_root(schema: JSONObject) -> JSONObject:
    return SchemaRewriter(Notes(), DEFAULT_LIMITS).for_tool(schema, "tools")


def closed(schema: JSONObject) -> JSONObject:
    return SchemaRewriter(Notes(), DEFAULT_LIMITS).for_claude_output(schema, "response_format")


def to_openapi(schema: JSONObject, field: str) -> JSONObject:
    return SchemaRewriter(Notes(), DEFAULT_LIMITS).for_openapi_tool(schema, field)
