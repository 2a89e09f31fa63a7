"""The OpenAPI document: FastAPI's paths and parameters, with msgspec's schemas."""

from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.responses import Response

from costbook.api.endpoints import Endpoint
from costbook.api.problems import MEDIA_TYPE, Problem

_ERRORS = {
    "4XX": "Refused: see `code`, `detail` and `faults`.",
    "503": "No answer could be had in time. It is safe to try again.",
}


def described(document: dict[str, Any], endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    types: list[Any] = [Problem]
    for endpoint in endpoints:
        types += (endpoint.takes, None if endpoint.returns is Response else endpoint.returns)
    (problem, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    for schema in components.values():
        if "op" in schema.get("required", ()):  # over HTTP, the path says it
            schema["required"].remove("op")
    for endpoint, takes, returns in zip(endpoints, schemas[::2], schemas[1::2], strict=True):
        operation = document["paths"][endpoint.path][endpoint.method.lower()]
        operation["description"] = f"{operation.get('description', '')}\n\nRole: {endpoint.allow}."
        if endpoint.takes:
            operation["requestBody"] = {"required": True, "content": _content(takes)}
        content: dict[str, Any] = {kind: {} for kind in endpoint.gives} or _content(returns)
        operation["responses"] = {"200": {"description": "Done.", "content": content}} | {
            status: {"description": text, "content": _content(problem, MEDIA_TYPE)}
            for status, text in _ERRORS.items()
        }
    token = {"type": "http", "scheme": "bearer"}
    return document | {
        "components": {"schemas": components, "securitySchemes": {"token": token}},
        "security": [{"token": []}],
    }


def _content(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    return {media_type: {"schema": schema}}
