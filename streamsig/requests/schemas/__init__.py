"""Convert JSON Schemas to the forms that upstreams accept."""

from streamsig.requests.schemas.openapi import camel_case, from_openapi
from streamsig.requests.schemas.rewriter import SchemaRewriter, can_be_strict, has_map

__all__ = ["SchemaRewriter", "camel_case", "can_be_strict", "from_openapi", "has_map"]
