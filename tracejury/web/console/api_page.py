"""The API reference page, generated from the OpenAPI schema."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, Request, Response

from tracejury.web.console.render import render

router = APIRouter()


@router.get("/docs")
def api_reference(request: Request) -> Response:
    schema = request.app.openapi()
    groups = defaultdict(list)
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation, _body_of(operation, schema)))
    return render(request, "docs", groups=groups)


def _body_of(operation: dict[str, Any], schema: dict[str, Any]) -> Any:
    """Return the schema of an operation's body. For a body of one item or a list, return the item's."""
    if "requestBody" not in operation:
        return {}
    body = operation["requestBody"]["content"]["application/json"]["schema"]
    if "$ref" in body:
        return schema["components"]["schemas"][body["$ref"].removeprefix("#/components/schemas/")]
    return body["anyOf"][0]
