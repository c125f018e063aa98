"""JSON on the wire, whole or as server-sent events.

It is all ASCII. An error may quote a lone surrogate, which has no UTF-8 form, and some clients end
a line at U+2028.
"""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

END_OF_STREAM = "data: [DONE]\n\n"


def read_object(data: bytes) -> dict[str, Any]:
    """Raises `ValueError`. Pydantic's parser refuses lone surrogates and deep nesting."""
    body = from_json(data, allow_inf_nan=False)
    if not isinstance(body, dict):
        raise ValueError(f"it is {json.dumps(body):.40}")
    return body


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def server_event(body: Any) -> str:
    name = f"event: {body['type']}\n" if "type" in body else ""
    return f"{name}data: {json.dumps(body)}\n\n"
